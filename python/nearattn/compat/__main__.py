"""python -m nearattn.compat VERSION script.py [arguments]"""

import argparse
import os
import runpy
import sys

from . import install


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m nearattn.compat",
        description="Run a program written for NATTEN, unchanged, on nearattn.",
    )
    parser.add_argument("version", help="the release of NATTEN it was written for, such as 0.14.6")
    parser.add_argument("script", help="the program; what follows is passed to it")
    arguments = parser.parse_args(sys.argv[1:3])
    if not os.path.exists(arguments.script):
        parser.error(f"there is no script {arguments.script!r}")
    try:
        install(arguments.version)
    except ValueError as error:
        parser.error(str(error))
    sys.argv = sys.argv[2:]
    if not getattr(sys.flags, "safe_path", False):  # as `python script.py` would have it
        sys.path[0] = os.path.dirname(os.path.realpath(arguments.script))
    runpy.run_path(arguments.script, run_name="__main__")


if __name__ == "__main__":
    main()
