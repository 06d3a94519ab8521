"""Results as Markdown tables and as a plot."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from .shapes import Shape


@dataclass
class Row:
    shape: Shape
    floor: float
    seconds: dict[str, float] = field(default_factory=dict)  # by route
    peak_bytes: dict[str, int] = field(default_factory=dict)

    def share(self, route: str = "python") -> float:
        return self.floor / self.seconds[route]


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:.3g}" if seconds < 1 else f"{seconds * 1e3:.0f}"


def table(rows: Sequence[Row]) -> str:
    """Times in ms. A peer's is followed by how many times as long it takes as nearattn."""
    routes = list(dict.fromkeys(route for row in rows for route in row.seconds))[1:]
    measured = list(dict.fromkeys(route for row in rows for route in row.peak_bytes))

    def ratios(route: str) -> list[float]:
        return [row.seconds[route] / row.seconds["python"] for row in rows if route in row.seconds]

    def cell(row: Row, route: str) -> str:
        if route not in row.seconds:
            return "-"
        ratio = row.seconds[route] / row.seconds["python"]
        note = f"{row.share(route):.0%}" if route == "c" else f"{ratio:.1f}x"
        return f"{_ms(row.seconds[route])} ({note})"

    def mean(route: str) -> str:
        if route == "c":
            return f"{statistics.geometric_mean(row.share('c') for row in rows):.0%}"
        return f"{statistics.geometric_mean(ratios(route)):.1f}x"

    memory = ["nearattn MB" if route == "python" else f"{route} MB" for route in measured]
    lines = [
        [
            "shape",
            "floor",
            "nearattn",
            "share",
            *(r.replace("c", "C", r == "c") for r in routes),
            *memory,
        ]
    ]
    for row in rows:
        own = [row.shape.name, _ms(row.floor), _ms(row.seconds["python"]), f"{row.share():.0%}"]
        sizes = [f"{row.peak_bytes[r] / 1e6:.1f}" if r in row.peak_bytes else "-" for r in measured]
        lines.append([*own, *(cell(row, route) for route in routes), *sizes])
    share = f"{statistics.geometric_mean(row.share() for row in rows):.0%}"
    lines.append(["geometric mean", "", "", share, *map(mean, routes), *[""] * len(measured)])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def plot(results: dict[str, list[Row]], title: str, path: str) -> None:
    """Each route's share of floor speed, one panel for each operator."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 0.6 + 2.4 * len(results)), layout="constrained")
    figure.suptitle(title, fontsize=10)
    panels = figure.subplots(len(results), squeeze=False)[:, 0]
    colours: dict[str, str] = {}
    for panel, (operator, rows) in zip(panels, results.items(), strict=True):
        routes = [r for r in dict.fromkeys(r for row in rows for r in row.seconds) if r != "c"]
        for index, route in enumerate(routes):
            offset = 0.8 * ((index + 0.5) / len(routes) - 0.5)
            panel.bar(
                [place + offset for place in range(len(rows))],
                [100 * row.share(route) if route in row.seconds else 0 for row in rows],
                0.8 / len(routes),
                color=colours.setdefault(route, f"C{len(colours)}"),
                label="nearattn" if route == "python" else route,
            )
        panel.set_xticks(range(len(rows)), [row.shape.name for row in rows])
        panel.set(title=operator, ylabel="% of floor speed")
        panel.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.savefig(path, dpi=100)
