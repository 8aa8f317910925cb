"""The jobs in examples/, on a machine with neither a GPU nor UCX."""

import pytest

import relight
from relight.job.demo import DEMO
from relight.job.file import parse_job
from support.machine import ROOT
from support.manual import blocks, python
from support.runs import Command

CAUSES = {
    "containers": ["environment", None],
    "many-classes": [None],
    "missing-ucx": ["ucx", None],
    "mixed-gpus": [None],
    "neighbour-graph": [None],
}


@pytest.mark.parametrize(
    "name", sorted({path.stem for path in ROOT.glob("examples/*.toml")} - {"segments"})
)
def test_it_runs(name, tmp_path, prefect_url, without_ucx):
    example, env = ROOT / f"examples/{name}.toml", without_ucx | {"CUDA_VISIBLE_DEVICES": ""}
    run = Command("run", example, out=tmp_path / "runs/graph", env=env).finish()
    assert run.causes == CAUSES[name]
    assert ("Permanent fix" in run.stdout) == (len(run.causes) > 1)
    assert len(run.predictions()) == relight.load_job(example).data.n_samples
    run.assert_left_nothing()
    if name == "neighbour-graph":
        loading = blocks("docs/models.md", "python")[1]
        assert python(f"import relight\n{loading}print(graph.nnz)", tmp_path) == "300000\n"


def test_segments_is_the_demo():
    example = relight.load_job(ROOT / "examples/segments.toml")
    assert example == parse_job(DEMO | {"name": "segments"})
