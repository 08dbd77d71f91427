"""Draws shapes between two axes as SVG, which charts.css colours.

The shapes stretch to the width that the page gives them, while the text and the lines keep their size.
"""

import html
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from monitor.model.text import printable

Point = tuple[float, float]
# The width and the height of the box in which shapes are drawn.
_BOX = 1000


class Axis(NamedTuple):
    """The values at the two ends of an axis, and its labels by their values."""

    low: float
    high: float
    labels: dict[float, str]
    title: str = ""

    def share(self, value: float) -> float:
        """Returns how far along the axis a value is, from 0 to 1."""
        return (value - self.low) / (self.high - self.low)


class Canvas:
    """One chart that is being drawn. A `look` is the classes in charts.css that colour a shape."""

    def __init__(self, x: Axis, y: Axis) -> None:
        self._x, self._y = x, y
        self._shapes: list[str] = []
        self._words: list[str] = []
        self._key: dict[str, str] = {}

    def area(self, outline: Iterable[Point], look: str, tooltip: str) -> None:
        """Fills the inside of an outline."""
        self._shapes.append(f'<path class="area {look}" d="{self._path(outline)}Z"><title>{tooltip}</title></path>')

    def line(self, points: Sequence[Point], look: str) -> None:
        """Joins some points. A single point is drawn as a dot."""
        path, kind = self._path(points), "line" if len(points) > 1 else "line dot"
        self._shapes.append(f'<path class="{kind} {look}" d="{path}{"" if len(points) > 1 else "h0"}"/>')

    def word(self, at: Point, text: str) -> None:
        """Writes a word on the shapes, centred on a point."""
        x, y = self._x.share(at[0]), 1 - self._y.share(at[1])
        self._words.append(f'<text class="word" x="{x:.1%}" y="{y:.1%}">{text}</text>')

    def explain(self, look: str, text: str) -> None:
        """Adds an entry to the key above the chart. The text may be other people's."""
        self._key.setdefault(look, html.escape(printable(text)))

    def to_html(self, description: str) -> str:
        """Returns the chart with its key. `description` stands for it where it can't be seen."""
        key = "".join(f'<li><i class="{look}"></i>{text}</li>' for look, text in self._key.items())
        grid = labels = ""
        for value, text in self._y.labels.items():
            y = f"{1 - self._y.share(value):.1%}"
            grid += f'<line class="grid" x2="100%" y1="{y}" y2="{y}"/>'
            labels += f'<text class="y" dx="-8" y="{y}">{text}</text>'
        for value, text in self._x.labels.items():
            labels += f'<text class="x" x="{self._x.share(value):.1%}" y="100%" dy="17">{text}</text>'
        shapes = f'<svg viewBox="0 0 {_BOX} {_BOX}" preserveAspectRatio="none">{"".join(self._shapes)}</svg>'
        drawing = f'<svg role="img" aria-label="{description}">{grid}{shapes}{labels}{"".join(self._words)}</svg>'
        title = f"<figcaption>{self._x.title}</figcaption>" if self._x.title else ""
        return f'<figure class="chart"><ul>{key}</ul>{drawing}{title}</figure>'

    def _path(self, points: Iterable[Point]) -> str:
        places = [f"{self._x.share(x) * _BOX:.0f} {(1 - self._y.share(y)) * _BOX:.0f}" for x, y in points]
        # A point that repeats the one before it adds nothing.
        return "M" + " ".join(place for place, before in zip(places, [None, *places], strict=False) if place != before)


def steps(edges: Sequence[float], heights: Sequence[float]) -> list[Point]:
    """Returns the corners of a line that keeps each height from one edge to the next."""
    corners = [(edges[0], heights[0])]
    for edge, before, height in zip(edges[1:], heights, heights[1:], strict=False):
        if height != before:
            corners += [(edge, before), (edge, height)]
    return [*corners, (edges[-1], heights[-1])]


def band(edges: Sequence[float], bottoms: Sequence[float], tops: Sequence[float]) -> list[Point]:
    """Returns the outline of what lies between two lines of `steps`."""
    return [*steps(edges, tops), *reversed(steps(edges, bottoms))]
