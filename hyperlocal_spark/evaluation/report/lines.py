"""Line charts, small enough to read on a phone."""

from collections.abc import Sequence
from dataclasses import dataclass

from hyperlocal_spark.evaluation.report.rendering import Drawing, render

TEAL, ORANGE, INDIGO, GREY = "#0b7a75", "#d9662b", "#5457b5", "#8993a0"
LEFT, RIGHT, TOP, BOTTOM = 44, 366, 26, 216  # The plot's edges.


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: dict[float, str]  # From the first to the last, they span the axis.

    @classmethod
    def percentages(cls, title: str, low: int = 0, high: int = 100, step: int = 20) -> Axis:
        return cls(title, {value: f"{value}%" for value in range(low, high + 1, step)})

    @classmethod
    def steps(cls, title: str, labels: Sequence[str]) -> Axis:
        return cls(title, dict(enumerate(labels)))

    def place(self, value: float, start: int, end: int) -> float:
        low, high = min(self.ticks), max(self.ticks)
        return round(start + (end - start) * (value - low) / ((high - low) or 1), 1)


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    points: Sequence[tuple[float | None, float | None]]  # One with a suppressed figure is not drawn.
    dashed: bool = False
    note: str = ""  # Written beside its one point, and not in the legend.


def draw_lines(title: str, x: Axis, y: Axis, series: Sequence[Series]) -> Drawing:
    def placed(line: Series) -> list[tuple[float, float]]:
        whole = ((across, up) for across, up in line.points if across is not None and up is not None)
        return [(x.place(across, LEFT, RIGHT), y.place(up, BOTTOM, TOP)) for across, up in whole]

    return Drawing(
        render(
            "lines.svg",
            title=title,
            x=x,
            y=y,
            across=[(x.place(value, LEFT, RIGHT), label) for value, label in x.ticks.items()],
            up=[(y.place(value, BOTTOM, TOP), label) for value, label in y.ticks.items()],
            series=[(line, points) for line in series if (points := placed(line))],
            plot={"left": LEFT, "right": RIGHT, "bottom": BOTTOM},
        )
    )
