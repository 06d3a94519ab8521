"""NATTEN's interface on nearattn's operators, for programs that import `natten`."""

import importlib.machinery
import importlib.metadata
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

from ._names import Release, names_by_module

__all__ = ["install"]

_SERIES = (14, 15, 17, 20, 21)


def _parse(version: str) -> tuple[str, Release]:
    """Takes a version as it is pinned: "0.14.6", "v0.14.2.post4", "0.17.1+torch230cu121"."""
    if not isinstance(version, str):
        raise TypeError(f'version is {version!r}, expected a string such as "0.14.6"')
    pattern = r"(?:natten\s*==\s*|v)?(0\.(\d+)(?:\.(\d+))?(?:\.?(?:post|dev)\d*)?(?:\+[\w.]+)?)"
    match = re.fullmatch(pattern, version.strip(), re.ASCII | re.IGNORECASE)
    if match is None or int(match[2]) not in _SERIES:
        series = ", ".join(f"0.{minor}" for minor in _SERIES)
        raise ValueError(f'version is {version!r}, expected a release of NATTEN {series}: "0.14.6"')
    if int(match[2]) == 14 and match[3] is None:
        raise ValueError(
            'version is "0.14", whose releases order their arguments differently: '
            'give all three numbers, as in "0.14.6"'
        )
    return match[1], (int(match[2]), int(match[3] or 0))


class _Module(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"nearattn.compat does not provide {self.__name__}.{name}")


class _Metadata(importlib.metadata.Distribution):
    """Answers importlib.metadata.version("natten"), from a place in sys.meta_path."""

    def __init__(self, version: str) -> None:
        self._text = f"Metadata-Version: 2.1\nName: natten\nVersion: {version}\n"

    def read_text(self, filename: str) -> str | None:
        return self._text if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return path

    def find_distributions(self, context: Any = None) -> Iterator["_Metadata"]:
        if (getattr(context, "name", None) or "natten").lower() == "natten":
            yield self

    def find_spec(self, *_: Any) -> None:
        """The modules are in sys.modules already."""


def install(version: str) -> None:
    """Makes `import natten` give the interface of that release of NATTEN, 0.14 to 0.21.

    Call it before importing whatever looks for natten. Argument orders and defaults differ between
    releases, so a process has one: asking for a second is an error.
    """
    version, release = _parse(version)
    # The opt-in natten wheel calls this while its own, still empty, module is being imported.
    present = sys.modules.get("natten")
    if present is not None and hasattr(present, "__version__"):
        if isinstance(present, _Module) and _parse(present.__version__)[1] == release:
            return
        raise RuntimeError(f"cannot install {version}: natten {present.__version__} is imported")

    contents = names_by_module(version, release)
    modules = {name: _Module(name) for name in contents}
    for name, module in modules.items():
        module.__spec__ = importlib.machinery.ModuleSpec(name, None, is_package=True)
        module.__path__, module.__package__ = [], name
        vars(module).update(contents[name])
    for name, module in modules.items():
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, module)
    sys.modules.update(modules)
    sys.meta_path.insert(0, _Metadata(version))
