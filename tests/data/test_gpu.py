"""A GPU gets exactly the rows and types that a CPU does."""

import numpy as np
import pandas as pd
import pytest

from relight.job.spec import Job
from relight.job.work import open_source
from relight.models.xgboost.frames import cudf_frame

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("width", "start"), [(1, 0), (2, 5), (7, 123), (768, 7_000_000)])
def test_blobs_agree_to_the_bit(width, start):
    data = {"kind": "blobs", "n_samples": 8_000_000, "n_features": width, "seed": 3}
    block = open_source(Job(data=data, model={"kind": "kmeans"})).block(start, start + 30_001)
    host, device = block.read("cpu"), block.read("gpu")
    assert device.features.get().tobytes() == host.features.tobytes()
    assert device.target.tolist() == host.target.tolist()


@pytest.mark.parametrize("model", ["xgboost", "kmeans"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_files_agree_through_dask_cudf(suffix, model, read, tmp_path):
    import dask_cudf

    frame = pd.DataFrame({"x": [0.1, None, 1e9], "c": ["p", "q", None], "y": ["a", "b", "a"]})
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"data.{suffix}")
    reading = read(path, model, target="y", missing="fill")
    batch = reading.dataset.block(0, 3).read("gpu", split=True)
    assert batch.features.flags.c_contiguous
    assert batch.split.tolist() == reading.batch.split.tolist()
    computed = dask_cudf.from_cudf(cudf_frame(batch.features), npartitions=2).compute(
        scheduler="sync"
    )
    for matrix in (batch.features.get(), computed.to_cupy().get()):
        np.testing.assert_array_equal(matrix, reading.features, strict=True)
