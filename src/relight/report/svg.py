"""Just enough plotting for the report: inline SVG, coloured by the page's style sheet."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from markupsafe import Markup

from relight.report.wording import figure

Point = tuple[float, float]

WIDTH, HEIGHT = 440, 230
LEFT, RIGHT, TOP, BOTTOM = 58, WIDTH - 14, 10, HEIGHT - 36
COLOURS = 10
MOST_LINE_POINTS = 400
LABEL_CHARACTERS = 20


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float

    @classmethod
    def covering(cls, label: str, values: Iterable[float], *, from_zero: bool = False) -> Self:
        finite = [value for value in values if math.isfinite(value)] or [0.0]
        low, high = min(finite), max(finite)
        if from_zero:
            return cls(label, 0.0, high * 1.04 or 1.0)
        margin = max((high - low) * 0.04, abs(high) * 1e-9) if high > low else abs(high) / 2 or 1.0
        return cls(label, low - margin, high + margin)

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)

    def ticks(self, *, whole: bool = False) -> list[tuple[float, str]]:
        """Round values, each with just enough digits to tell it from the next."""
        rough = (self.high - self.low) / 6
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * size for size in (1, 2, 5, 10) if power * size >= rough)
        step = max(step, 1) if whole else step
        largest = max(abs(self.low), abs(self.high))
        unit, suffix = next(
            (pair for pair in ((1e12, "T"), (1e9, "G"), (1e6, "M")) if largest >= pair[0]),
            (1e3, "k") if largest >= 1e4 else (1, ""),
        )
        counts = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(n * step, f"{n * step / unit:.7g}{suffix}" if n else "0") for n in counts]


class Plot:
    """A pair of axes to draw on. Points that are not finite are left out."""

    def __init__(self, x: Axis, y: Axis, *, whole_x: bool = False) -> None:
        self.x, self.y = x, y
        self._shapes: list[Markup] = []
        for value, text in y.ticks():
            height = self._y(value)
            self._add("line", "grid", x1=LEFT, x2=RIGHT, y1=height, y2=height)
            self._add("text", "end", text, x=LEFT - 6, y=height + 4)
        for value, text in x.ticks(whole=whole_x):
            self._add("text", "middle", text, x=self._x(value), y=BOTTOM + 15)
        self._add("line", "axis", x1=LEFT, x2=RIGHT, y1=BOTTOM, y2=BOTTOM)
        self._add("text", "middle", _short(x.label, 50), x=(LEFT + RIGHT) / 2, y=HEIGHT - 3)
        turned = f"translate(10 {(TOP + BOTTOM) / 2}) rotate(-90)"
        self._add("text", "middle", _short(y.label, 30), transform=turned)

    def line(self, points: Sequence[Point], colour: int = 0) -> None:
        # Each run of points keeps its highest, so that a peak in memory is never thinned away.
        step = math.ceil(len(points) / MOST_LINE_POINTS) or 1
        runs = (points[start : start + step] for start in range(0, len(points), step))
        placed = self._place(
            [*(max(run, key=lambda point: point[1]) for run in runs), *points[-1:]]
        )
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in placed)
        self._add("polyline", f"line c{colour % COLOURS}", points=path)
        self.dots(points[-1:], colour, "tip")

    def dots(self, points: Iterable[Point], colour: int = 0, style: str = "dots") -> None:
        path = "".join(f"M{x:.1f} {y:.1f}h0" for x, y in self._place(points))
        self._add("path", f"{style} c{colour % COLOURS}", d=path)

    def crosses(self, points: Iterable[Point]) -> None:
        path = "".join(f"M{x - 3:.1f} {y - 3:.1f}l6 6m0 -6l-6 6" for x, y in self._place(points))
        self._add("path", "cross", d=path)

    def column(self, start: float, stop: float, value: float) -> None:
        left, top = self._x(start), self._y(value)
        self._add("rect", "bar c0", x=left, y=top, width=self._x(stop) - left, height=BOTTOM - top)

    def mark_x(self, value: float, label: str) -> None:
        x = self._x(value)
        self._add("line", "mark", x1=x, x2=x, y1=TOP, y2=BOTTOM)
        side, shift = ("end", -4) if self.x.share(value) > 0.5 else ("start", 4)
        self._add("text", side, label, x=x + shift, y=TOP + 22)

    def mark_y(self, value: float, label: str) -> None:
        y = self._y(value)
        self._add("line", "mark", x1=LEFT, x2=RIGHT, y1=y, y2=y)
        self._add("text", "start", label, x=LEFT + 4, y=y + 12)

    def render(self) -> Markup:
        return _picture(self._shapes, HEIGHT)

    def _x(self, value: float) -> float:
        return LEFT + self.x.share(value) * (RIGHT - LEFT)

    def _y(self, value: float) -> float:
        return BOTTOM - self.y.share(value) * (BOTTOM - TOP)

    def _place(self, points: Iterable[Point]) -> list[Point]:
        return [(self._x(x), self._y(y)) for x, y in points if math.isfinite(x + y)]

    def _add(self, tag: str, style: str, text: str = "", **attributes: float | str) -> None:
        self._shapes.append(_shape(tag, style, text, **attributes))


def share_bars(shares: Sequence[tuple[str, float]]) -> Markup:
    """A labelled bar for each share of a whole."""
    left = 12 + 8 * min(LABEL_CHARACTERS, max(len(name) for name, _ in shares))
    longest, pitch = WIDTH - left - 56, 22
    largest = max(share for _, share in shares) or 1.0
    shapes = []
    for index, (name, share) in enumerate(shares):
        top, length = index * pitch + 4, longest * share / largest
        label = _short(name, LABEL_CHARACTERS) + _shape("title", "", name)
        shapes += [
            _shape("text", "end name", label, x=left - 8, y=top + 11),
            _shape("rect", "bar c0", x=left, y=top, width=length, height=14, rx=2),
            _shape(
                "text",
                "start",
                f"{figure(round(100 * share, 1))}%",
                x=left + length + 6,
                y=top + 11,
            ),
        ]
    return _picture(shapes, len(shares) * pitch + 4)


def _short(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _shape(tag: str, style: str, text: str = "", **attributes: float | str) -> Markup:
    pairs = Markup("").join(
        Markup(' {}="{}"').format(name, value if isinstance(value, str) else round(value, 1))
        for name, value in attributes.items()
    )
    return Markup('<{0} class="{1}"{2}>{3}</{0}>').format(tag, style, pairs, text)


def _picture(shapes: list[Markup], height: int) -> Markup:
    frame = Markup('<svg viewBox="0 0 {} {}" role="img">{}</svg>')
    return frame.format(WIDTH, height, Markup("").join(shapes))
