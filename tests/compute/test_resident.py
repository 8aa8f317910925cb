import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from relight.compute.resident import Resident
from relight.core.errors import InputError
from support.clusters import compute_on
from support.engines import file_dataset

X = np.arange(1000, dtype=np.float32)


def values(compute, blocks):
    """Each block is read by the worker that keeps it."""
    read = [
        compute.client.submit(block.read, workers=[block.worker], pure=False) for block in blocks
    ]
    return np.concatenate([future.result().features[:, 0] for future in read]).tolist()


@pytest.mark.parametrize("room", [2**20, 0])
def test_rows_are_read_once_if_there_is_room_for_them(cpu_client, tmp_path, room):
    pq.write_table(pa.table({"x": X / 2}), path := tmp_path / "x.parquet")
    data, compute = file_dataset(path, {"kind": "kmeans"}), compute_on(cpu_client, "any")
    resident = Resident(compute, data, [[data.block(0, 400)], [data.block(400, 1000)]], room)
    assert values(compute, [block for run in resident.runs for block in run]) == (X / 2).tolist()
    path.unlink()
    if room:
        assert values(compute, resident.blocks(150)) == (X / 2).tolist()
    else:
        with pytest.raises(InputError, match=r"x\.parquet"):
            values(compute, resident.blocks(150))
