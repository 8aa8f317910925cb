"""matplotlib's plots as inline SVG, in the colours of the page."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from relight.core.text import printable

# page.css turns these three into their dark counterparts.
INK, QUIET, RULE = "#1b2230", "#5f6a7d", "#e2e5eb"
WIDTH, HEIGHT = 4.4, 2.3
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "relight",
    "text.parse_math": False,  # A column may be called $price$.
    "font.size": 9,
    "text.color": QUIET,
    "xtick.color": QUIET,
    "ytick.color": QUIET,
    "ytick.left": False,
    "axes.labelcolor": QUIET,
    "axes.edgecolor": QUIET,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.formatter.limits": (-4, 5),
    "grid.color": RULE,
    "savefig.transparent": True,
}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


@contextmanager
def page_style() -> Iterator[None]:
    """Draw inside this. It overrules the user's own matplotlibrc."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser's fonts draw the text.
        yield


def new_axes(x: str = "", y: str = "", *, height: float = HEIGHT) -> Axes:
    figure = Figure((WIDTH, height), layout="constrained")
    return figure.add_subplot(xlabel=label(x, 50), ylabel=label(y, 26))


def label(text: str, most: int) -> str:
    """One line. Long names often differ only at their ends, so the middle gives way."""
    text = printable(" ".join(text.split()))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def picture(axes: Axes) -> Markup:
    drawn = io.StringIO()
    figure = axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(drawn, format="svg", metadata=_NO_METADATA)
    return Markup("<svg" + drawn.getvalue().partition("<svg")[2])
