"""External memory joins blocks into pages, since each page costs host memory."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from relight.cluster.compute import Compute
from relight.compute.in_process import InProcess
from relight.core.errors import DiagnosedError
from relight.core.plan import Plan
from relight.models.xgboost import engine
from relight.models.xgboost.layout import holding, parts_a_page, require_room_for_pages
from relight.models.xgboost.spec import XGBoostSpec
from support.boosting import boost, mixed_table
from support.engines import ArrayDataset

MIB = 2**20


def joining(device, parts, host, **params):
    """Of blocks of 49 MiB."""
    plan = SimpleNamespace(device=device)
    compute = Compute(None, ["0"], plan, 1, host, 1280 * MIB, print)
    schema = SimpleNamespace(features=range(256))
    dataset = SimpleNamespace(rows=50_000 * parts, row_bytes=1024, schema=schema)
    return parts_a_page(compute, dataset, [range(parts)], params)


@pytest.mark.parametrize(
    ("parts", "host", "joined"),
    [(42, 981 * MIB, 1), (420, 981 * MIB, 3), (420, 2**36, 1), (4200, 981 * MIB, 3)],
)
def test_blocks_are_joined_as_the_host_needs_and_the_gpu_allows(parts, host, joined):
    assert joining("gpu", parts, host) == joined


@pytest.mark.parametrize(
    ("parts", "host", "params", "joined"),
    [
        (42, 981 * MIB, {}, 1),
        (420, 981 * MIB, {}, 4),
        (420, 981 * MIB, {"max_depth": 3}, 1),
        (420, 981 * MIB, {"max_depth": "10"}, 5),
        (420, 2**33, {}, 1),
        (420, 2**33, {"max_depth": 20}, 4),
        (420, 2**33, {"max_depth": 0}, 4),
        (420, 100 * MIB, {}, 1),
    ],
)
def test_cpus_join_more_blocks_for_deeper_trees_as_far_as_a_page_fits(parts, host, params, joined):
    assert joining("cpu", parts, host, **params) == joined


@pytest.mark.parametrize(
    ("device", "pages", "depth", "refused"),
    [("gpu", 200, 6, False), ("gpu", 300, 6, True), ("cpu", 150, 6, False), ("cpu", 150, 9, True)],
)
def test_a_fit_whose_pages_would_outgrow_the_host_is_refused(device, pages, depth, refused):
    compute = Compute(None, ["0"], SimpleNamespace(device=device), 1, 1024 * MIB, None, print)
    schema = SimpleNamespace(features=range(256), target=None)
    dataset = SimpleNamespace(rows=10**7, row_bytes=1024, schema=schema)
    request = SimpleNamespace(dataset=dataset, test_fraction=0, spec=XGBoostSpec())
    with pytest.raises(DiagnosedError, match=f"{pages} pages") if refused else nullcontext():
        require_room_for_pages(compute, request, pages, {"max_depth": depth})


@pytest.mark.slow
def test_joined_blocks_give_the_trees_of_large_blocks(cpu_client, tmp_path, monkeypatch):
    data, on = mixed_table(), {"n_workers": 1, "external_memory": True}
    data.target[300:400] = float("nan")
    data.cuts = [800, 1500]
    large = boost(cpu_client, data, tmp_path / "large", on=on)
    data.cuts = list(range(100, 2000, 100))
    monkeypatch.setattr(engine, "parts_a_page", lambda *_: 7)
    joined = boost(cpu_client, data, tmp_path / "joined", on=on)
    assert joined.model.booster.get_dump() == large.model.booster.get_dump()


@pytest.mark.parametrize(
    ("gib", "gaps", "params", "held"),
    [
        (70, False, {}, "rows"),
        (40, True, {}, "bins"),
        (15.25, False, {}, "bins"),
        (15.25, True, {}, "pages"),
        (15.25, False, {"max_bin": 4096}, "pages"),
        (40, False, {"tree_method": "approx"}, "pages"),
        (11, False, {}, "pages"),
    ],
)
def test_a_gpu_keeps_the_bins_of_rows_that_it_has_no_room_for(gib, gaps, params, held):
    """With a gap in every row, XGBoost numbers all the columns' bins together."""
    head = np.where(np.eye(64) * gaps, np.nan, 1).astype(np.float32)
    dataset = ArrayDataset(head, target=np.zeros(64))
    block, dataset.rows = dataset.block(0, 64), 120_000_000
    dataset.block = lambda start, stop: block
    plan, said = Plan(engine="xgboost", device="gpu", protocol="tcp", n_workers=1), []
    compute = Compute(InProcess(), ["0"], plan, 1, 2**36, int(gib * 2**30), said.append)
    spec = XGBoostSpec(params={"max_depth": 8, **params})
    request = SimpleNamespace(spec=spec, dataset=dataset, test_fraction=0.2, trial=False)
    found = holding(compute, request, spec.params)
    assert (found.what, len(said)) == (held, held == "pages")
    assert held == "rows" or found.room_for_rows < max(1, (gib - 15) * 2**30)
    request.trial = True
    assert held == "rows" or holding(compute, request, spec.params).room_for_rows == 0
