import numpy as np
import pytest

from relight.core.arrays import is_sparse, to_host
from relight.data.readers.scanning import in_this_process
from relight.data.sources import open_for_model
from relight.data.spec import FilesData
from relight.job.as_work import open_source


class Reading:
    """A data set, opened, scanned and read whole."""

    def __init__(self, source, device="cpu"):
        self.source, self.dataset = source, source.scan(in_this_process)
        self.schema, self.notices = self.dataset.schema, " ".join(self.dataset.notices)
        block = self.dataset.block(0, self.dataset.rows)
        self.batch = block.read(device, split=True)
        if device == "gpu":
            on_gpu, self.batch = self.batch, block.read(split=True)
            assert_same_batch(on_gpu, self.batch)
        self.features = self.batch.features
        self.names = [feature.name for feature in self.schema.features]

    def column(self, name):
        """A feature's values, with categories as text and None for missing."""
        at = self.names.index(name)
        return _decoded(self.features[:, at], self.schema.features[at].categories)

    @property
    def target(self):
        return _decoded(self.batch.target, self.schema.target.classes)

    @property
    def result(self):
        """Everything that a model would learn from, whatever the columns' names."""
        columns = [self.column(name) for name in self.names]
        ids = None if self.batch.ids is None else self.batch.ids.to_pylist()
        return columns, self.schema.target and self.target, ids


def assert_same_batch(found, expected):
    ours, theirs = (
        x.toarray() if is_sparse(x) else to_host(x) for x in (found.features, expected.features)
    )
    np.testing.assert_array_equal(ours, theirs, strict=True)
    for name in ("target", "usable", "split"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), strict=True)
    assert found.ids == expected.ids


def _decoded(values, labels):
    return [None if v != v else labels[int(v)] if labels else v for v in values.tolist()]


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """Every file of these tests must mean the same on a GPU, where many threads read it."""
    if request.param == "gpu":
        monkeypatch.setattr("relight.core.parallel.threads.count", 4)
        monkeypatch.setattr("relight.core.parallel.threads.has_a_gpu", True)
        monkeypatch.setattr("relight.data.readers.csv.on_gpu.FEWEST_BYTES", 1)
    return request.param


@pytest.fixture
def read(job, device):
    return lambda *arguments, **data: Reading(open_source(job(*arguments, **data)), device)


@pytest.fixture
def read_for(device):
    return lambda schema, path, **data: Reading(
        open_for_model(FilesData(path=str(path), **data), schema), device
    )


@pytest.fixture
def as_if_large(monkeypatch):
    """Shrinks every size at which files are cut, so that small files take the large ones' paths."""
    sizes = {
        "file_source.SMALL_BYTES": 0,
        "file_source.SAMPLE_ROWS": 5,
        "readers.csv.parts.PART_BYTES": 700,
        "readers.csv.parts.PIECE_BYTES": 200,
        "readers.csv.parts.PIECE_ROWS": 1,
        "readers.csv.parts.SAMPLE_BYTES": 150,
        "readers.csv.rows.BLOCK_BYTES": 128,
        "readers.lines.cutting.RUN_BYTES": 300,
        "readers.arrow.STEP_BYTES": 1000,
        "readers.scanning.PARTS_PER_WAVE": 3,
        "readers.parquet.STEP_BYTES": 500,
        "readers.parquet.PART_BYTES": 2000,
        "readers.arrays.parts.PART_BYTES": 500,
        "readers.arrays.parts.COLUMN_STEP": 17,
        "readers.arrays.matrices.STEP_BYTES": 200,
        "readers.arrays.matrices.ENTRIES_PER_STEP": 30,
        "readers.arrays.matrices.ENTRIES_PER_BAND": 20,
        "readers.arrays.numpy_files.CHUNK_BYTES": 64,
    }
    for name, size in sizes.items():
        monkeypatch.setattr(f"relight.data.{name}", size)


@pytest.fixture(params=["small", "large"])
def any_size(request):
    if request.param == "large":
        request.getfixturevalue("as_if_large")
