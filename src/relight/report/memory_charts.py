"""The plots of the workers' memory."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from relight.report.drawing import MARK, TIPPED, Chart, new_axes, picture
from relight.report.run_files import RunFiles

GIB = 2**30


def memory_chart(run: RunFiles, side: str, title: str) -> Iterator[Chart]:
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
        axes.plot(*np.transpose(points), color=f"C{workers.index(worker)}", **TIPPED)
    if 0 < limit < 3 * peak:  # A limit far above the use would flatten the lines.
        axes.legend(handles=[axes.axhline(limit, label="limit", **MARK)], frameon=False)
    axes.update_datalim([(0, 0)])
    axes.set(xlim=(0, None), ylim=(0, None))
    of_limit = f" of {limit:.1f}" if limit else ""
    yield Chart(title, picture(axes), f"peak {peak:.2f}{of_limit} GiB")
