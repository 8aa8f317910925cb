"""The plots that a run's files allow."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from relight.report.run_files import RunFiles
from relight.report.svg import Axis, Plot, Point, share_bars
from relight.report.wording import counted
from relight.store.bundle import Bundle

MOST_BARS = 10
GIB = 2**30


class Chart(NamedTuple):
    title: str
    picture: Markup
    note: str = ""


def charts(run: RunFiles) -> Iterator[Chart]:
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
    losses = state.get("history")
    if not losses:
        return
    title, step, measure = {
        "xgboost": ("Loss", "round", state.get("metric", "loss").replace("-", " ", 1)),
        "kmeans": ("Convergence", "iteration", "inertia"),
    }.get(kind, ("Convergence", "step", "loss"))
    plot = Plot(Axis(step, 0, len(losses) * 1.02), Axis.covering(measure, losses), whole_x=True)
    plot.line(list(enumerate(losses, 1)))
    resumed = run.result.attempts[-1].resumed_from if run.result.attempts else None
    kept = state.get("rounds", len(losses))
    if kept < len(losses):
        plot.mark_x(kept, "best round")
    elif resumed and resumed <= len(losses):
        plot.mark_x(resumed, "resumed")
    note = f", cut back to {kept}" if kept < len(losses) else ""
    yield Chart(title, plot.render(), counted(len(losses), step) + note)


def _importance(model: Bundle) -> Iterator[Chart]:
    if shares := list(model.meta["state"].get("importance", {}).items()):
        top = f"top {MOST_BARS} of {len(shares):,}, " if len(shares) > MOST_BARS else ""
        yield Chart("Feature importance", share_bars(shares[:MOST_BARS]), f"{top}share of gain")


def _explained_variance(model: Bundle) -> Iterator[Chart]:
    ratios = model.arrays.get("explained_variance_ratio")
    if ratios is None:
        return
    percent = 100 * np.nan_to_num(ratios)
    running = np.cumsum(percent).tolist()
    x = Axis("component", -0.6, len(percent) - 0.4)
    plot = Plot(x, Axis.covering("% of variance", running, from_zero=True), whole_x=True)
    for index, value in enumerate(percent.tolist()):
        plot.column(index - 0.4, index + 0.4, value)
    plot.line(list(enumerate(running)), colour=1)
    yield Chart("Explained variance", plot.render(), f"{running[-1]:.1f}% in all")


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
    plot = _frame(names, np.concatenate([rows, centers[:, :2]]).tolist())
    for group in np.unique(groups).tolist():
        plot.dots(rows[groups == group].tolist(), colour=group)
    plot.crosses(centers[:, :2].tolist())
    note = "centres" if inputs is None else f"{counted(len(rows), 'row')} and the centres"
    if width < len(model.meta["schema"]["features"]):
        note += f", first {width} features"
    yield Chart("Clusters", plot.render(), note + (", projected" if width > 2 else ""))


def _predictions(columns: dict[str, list[Any]]) -> Iterator[Chart]:
    if "pc_1" in columns:
        pairs = zip(columns["pc_0"], columns["pc_1"], strict=True)
        if points := [pair for pair in pairs if None not in pair]:
            plot = _frame(["pc_0", "pc_1"], points)
            plot.dots(points)
            yield Chart("Projection", plot.render(), _sampled(points))
    if reach := [row[-1] for row in columns.get("distances", []) if row]:
        yield Chart(
            "Neighbour distances", _histogram("to the last neighbour", reach), _sampled(reach)
        )
    if values := [value for value in columns.get("prediction", []) if value is not None]:
        if isinstance(values[0], float):
            picture = _histogram("prediction", values)
        else:
            counts = Counter(values).most_common(MOST_BARS)
            picture = share_bars([(str(label), count / len(values)) for label, count in counts])
        yield Chart("Predictions", picture, _sampled(values))


def _memory(run: RunFiles, side: str, title: str) -> Iterator[Chart]:
    samples = [sample for sample in run.memory if getattr(sample, f"{side}_used") is not None]
    if not samples:
        return
    starts = [attempt.started for attempt in run.result.attempts]
    lines: dict[tuple[str, int], list[Point]] = defaultdict(list)
    for sample in samples:
        attempt = sum(start <= sample.time for start in starts)
        used = getattr(sample, f"{side}_used") / GIB
        lines[sample.worker, attempt].append((sample.time - starts[0], used))
    times, sizes = zip(*(point for line in lines.values() for point in line), strict=True)
    limit = min(getattr(sample, f"{side}_limit") or 0 for sample in samples) / GIB
    # A limit far above the use would flatten the lines.
    near = limit if limit < 3 * max(sizes) else 0
    y = Axis.covering("GiB per worker", [*sizes, near], from_zero=True)
    plot = Plot(Axis.covering("seconds", times, from_zero=True), y)
    workers = sorted({worker for worker, _ in lines})
    for (worker, _), points in lines.items():
        plot.line(points, colour=workers.index(worker))
    if near:
        plot.mark_y(near, "limit")
    of_limit = f" of {limit:.1f}" if limit else ""
    yield Chart(title, plot.render(), f"peak {max(sizes):.2f}{of_limit} GiB")


def _frame(names: Sequence[str], points: Sequence[Point]) -> Plot:
    xs, ys = zip(*points, strict=True)
    return Plot(Axis.covering(names[0], xs), Axis.covering(names[1], ys))


def _histogram(label: str, values: list[float]) -> Markup:
    x = Axis.covering(label, values)
    counts, edges = np.histogram(values, bins=30, range=(x.low, x.high))
    plot = Plot(x, Axis.covering("rows", counts.tolist(), from_zero=True))
    for count, start, stop in zip(counts.tolist(), edges[:-1], edges[1:], strict=True):
        plot.column(start, start + 0.92 * (stop - start), count)
    return plot.render()


def _sampled(rows: Sequence[Any]) -> str:
    return f"a sample of {counted(len(rows), 'row')}"
