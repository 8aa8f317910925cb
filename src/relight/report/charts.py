"""The plots that a run's files allow."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from relight.report.drawing import INK, QUIET, label, new_axes, page_style, picture
from relight.report.run_files import RunFiles
from relight.report.wording import counted, figure
from relight.store.bundle import Bundle

MOST_BARS = 10
GIB = 2**30
_DOTS: dict[str, Any] = {"linestyle": "", "marker": ".", "markeredgewidth": 0, "alpha": 0.7}
_TIPPED: dict[str, Any] = {"marker": ".", "markevery": [-1]}
_MARK: dict[str, Any] = {"color": QUIET, "linestyle": "--", "linewidth": 0.8}


class Chart(NamedTuple):
    title: str
    picture: Markup
    note: str = ""


def charts(run: RunFiles) -> list[Chart]:
    with page_style():
        return list(_charts(run))


def _charts(run: RunFiles) -> Iterator[Chart]:
    if run.model:
        yield from _history(run, run.model)
        yield from _importance(run.model)
        yield from _explained_variance(run.model)
        yield from _clusters(run.model, run.inputs)
    yield from _predictions(run.predictions)
    yield from _memory(run, "host", "Host memory")
    yield from _memory(run, "device", "GPU memory")


def _history(run: RunFiles, model: Bundle) -> Iterator[Chart]:
    state, kind = model.meta["state"], model.meta["spec"]["kind"]
    losses = np.array(state.get("history") or [], float)  # None becomes a gap.
    if not np.isfinite(losses).any():
        return
    title, step, measure = {
        "xgboost": ("Loss", "round", state.get("metric", "loss").replace("-", " ", 1)),
        "kmeans": ("Convergence", "iteration", "inertia"),
    }.get(kind, ("Convergence", "step", "loss"))
    axes = _counting_axes(step, measure)
    axes.plot(range(1, len(losses) + 1), losses, **_TIPPED)
    resumed = run.result.attempts[-1].resumed_from if run.result.attempts else None
    kept = state.get("rounds", len(losses))
    if kept < len(losses):
        axes.legend(handles=[axes.axvline(kept, label="best round", **_MARK)], frameon=False)
    elif resumed and resumed <= len(losses):
        axes.legend(handles=[axes.axvline(resumed, label="resumed", **_MARK)], frameon=False)
    note = f", cut back to {kept}" if kept < len(losses) else ""
    yield Chart(title, picture(axes), counted(len(losses), step) + note)


def _importance(model: Bundle) -> Iterator[Chart]:
    if shares := list(model.meta["state"].get("importance", {}).items()):
        top = f"top {MOST_BARS} of {len(shares):,}, " if len(shares) > MOST_BARS else ""
        yield Chart("Feature importance", _share_bars(shares[:MOST_BARS]), f"{top}share of gain")


def _explained_variance(model: Bundle) -> Iterator[Chart]:
    ratios = model.arrays.get("explained_variance_ratio")
    if ratios is None:
        return
    percent = 100 * np.nan_to_num(ratios)
    axes = _counting_axes("component", "% of variance")
    axes.stairs(percent, np.arange(len(percent) + 1) - 0.5, fill=True, color="C0", label="each")
    axes.plot(np.cumsum(percent), color="C1", label="running total", **_TIPPED)
    axes.legend(frameon=False)
    yield Chart("Explained variance", picture(axes), f"{percent.sum():.1f}% in all")


def _clusters(model: Bundle, inputs: NDArray[Any] | None) -> Iterator[Chart]:
    centers = model.arrays.get("centers")
    if centers is None:
        return
    names = [feature["name"] for feature in model.meta["schema"]["features"]]
    rows = centers if inputs is None else inputs[np.isfinite(inputs).all(axis=1)]
    if not rows.size:
        return
    width = rows.shape[1]
    scale = model.arrays.get("scale", np.ones(width))[:width]
    origin = rows.mean(axis=0, dtype=np.float64)
    points, middles = (rows - origin) / scale, (centers[:, :width] - origin) / scale
    groups = (np.square(middles).sum(axis=1) - 2 * points @ middles.T).argmin(axis=1)
    if width > 2:
        plane = np.linalg.eigh(points.T @ points)[1][:, :-3:-1]
        rows, centers, names = points @ plane, middles @ plane, ["direction 1", "direction 2"]
    elif width == 1:
        rows = np.column_stack([rows, groups])
        centers, names = np.column_stack([centers, range(len(centers))]), [names[0], "cluster"]
    axes = new_axes(*names[:2])
    for colour in np.unique(groups % 10):
        axes.plot(*rows[groups % 10 == colour].T, color=f"C{colour}", **_DOTS)
    axes.plot(*centers[:, :2].T, "x", color=INK, markersize=5)
    note = "centres" if inputs is None else f"{counted(len(rows), 'row')} and the centres"
    if width < len(model.meta["schema"]["features"]):
        note += f", first {width} features"
    yield Chart("Clusters", picture(axes), note + (", projected" if width > 2 else ""))


def _predictions(columns: dict[str, list[Any]]) -> Iterator[Chart]:
    if {"pc_0", "pc_1"} <= columns.keys():
        pairs = zip(columns["pc_0"], columns["pc_1"], strict=True)
        if points := [pair for pair in pairs if None not in pair]:
            axes = new_axes("pc_0", "pc_1")
            axes.plot(*np.transpose(points), **_DOTS)
            yield Chart("Projection", picture(axes), _sampled(points))
    if reach := [row[-1] for row in columns.get("distances", []) if row]:
        yield Chart(
            "Neighbour distances", _histogram("to the last neighbour", reach), _sampled(reach)
        )
    if values := [value for value in columns.get("prediction", []) if value is not None]:
        if isinstance(values[0], float):
            drawn = _histogram("prediction", values)
        else:
            counts = Counter(values).most_common(MOST_BARS)
            drawn = _share_bars([(str(name), count / len(values)) for name, count in counts])
        yield Chart("Predictions", drawn, _sampled(values))


def _memory(run: RunFiles, side: str, title: str) -> Iterator[Chart]:
    samples = [sample for sample in run.memory if getattr(sample, f"{side}_used") is not None]
    if not samples:
        return
    starts = [attempt.started for attempt in run.result.attempts]
    lines: dict[tuple[str, int], list[tuple[float, float]]] = defaultdict(list)
    for sample in samples:
        attempt = sum(start <= sample.time for start in starts)
        used = getattr(sample, f"{side}_used") / GIB
        lines[sample.worker, attempt].append((sample.time - starts[0], used))
    peak = max(used for line in lines.values() for _, used in line)
    limit = min(getattr(sample, f"{side}_limit") or 0 for sample in samples) / GIB
    axes = new_axes("seconds", "GiB per worker")
    workers = sorted({worker for worker, _ in lines})
    for (worker, _), points in lines.items():
        axes.plot(*np.transpose(points), color=f"C{workers.index(worker)}", **_TIPPED)
    if 0 < limit < 3 * peak:  # A limit far above the use would flatten the lines.
        axes.legend(handles=[axes.axhline(limit, label="limit", **_MARK)], frameon=False)
    axes.update_datalim([(0, 0)])
    axes.set(xlim=(0, None), ylim=(0, None))
    of_limit = f" of {limit:.1f}" if limit else ""
    yield Chart(title, picture(axes), f"peak {peak:.2f}{of_limit} GiB")


def _counting_axes(x: str, y: str) -> Axes:
    axes = new_axes(x, y)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    return axes


def _histogram(measure: str, values: list[float]) -> Markup:
    finite = np.array(values, float)[np.isfinite(values)]
    axes = new_axes(measure, "rows")
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    span = axes.xaxis.get_major_locator().nonsingular(low, high)  # All may be equal.
    axes.hist(finite, bins=30, range=span, rwidth=0.9)
    return picture(axes)


def _share_bars(shares: Sequence[tuple[str, float]]) -> Markup:
    """A labelled bar for each share of a whole. Pointing at the plot shows the names in full."""
    names, sizes = zip(*shares, strict=True)
    axes = new_axes(height=0.15 + 0.22 * len(shares))
    bars = axes.barh(range(len(shares)), sizes, height=0.65)
    axes.bar_label(bars, [f"{figure(round(100 * size, 1))}%" for size in sizes], padding=4)
    axes.set_yticks(range(len(shares)), [label(name, 20) for name in names], color=INK)
    axes.set(xticks=[], xlim=(0, 1.2 * max(sizes) or 1), ylim=(len(shares) - 0.5, -0.5))
    axes.set_frame_on(False)
    axes.grid(False)
    return Markup('<div title="{}">{}</div>').format("\n".join(names), picture(axes))


def _sampled(rows: Sequence[Any]) -> str:
    return f"a sample of {counted(len(rows), 'row')}"
