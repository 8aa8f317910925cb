import io

import numpy as np
import pytest
from scipy import sparse

from relight.core import arrays


@pytest.mark.parametrize("rows", [0, 5, 3_000_001])
def test_dense_round_trip(device, rows):
    x = np.arange(rows * 3, dtype=np.float32).reshape(3, rows).T
    moved = arrays.to_device(x, device)
    assert moved.flags.c_contiguous
    assert arrays.array_module(moved).__name__ == {"cpu": "numpy", "gpu": "cupy"}[device]
    assert arrays.to_device(moved, device) is moved
    np.testing.assert_array_equal(arrays.to_host(moved), x)


@pytest.mark.gpu
def test_pinned_rows_go_back_whole_or_in_part():
    x = np.arange(3_000_001 * 7, dtype=np.float64).reshape(-1, 7)
    on_gpu = arrays.to_device(x, "gpu")
    np.testing.assert_array_equal(arrays.fetched(on_gpu), x)
    for _ in range(3):  # Memory that was freed while still pinned would keep its old pages.
        on_gpu += 1
        x += 1
        pinned = arrays.to_pinned(on_gpu)
        for rows in (slice(None), slice(1_000_001, None), slice(5, 9)):
            np.testing.assert_array_equal(arrays.to_device(pinned[rows], "gpu").get(), x[rows])


@pytest.mark.parametrize("rows", [0, 40])
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csr_array])
def test_sparse_round_trip(make_rows, device, form, rows):
    x = make_rows("patchy", rows, 9)
    moved = arrays.to_device(form(x), device)
    assert arrays.is_sparse(moved)
    assert arrays.device_of(moved) == device
    np.testing.assert_array_equal(arrays.to_host(moved).toarray(), x)


@pytest.mark.parametrize("count", [0, 5, 5_000_001])
def test_an_array_goes_out_and_comes_back_in_pieces(device, count):
    x = np.arange(count, dtype=np.float32)
    content = io.BytesIO()
    content.writelines(arrays.host_pieces(arrays.to_device(x, device)))
    assert content.getvalue() == x.tobytes()
    content.seek(0)
    copy = arrays.module_for(device).empty(count, np.float32)
    for piece in arrays.pieces_to_fill(copy):
        content.readinto(piece)
    assert np.array_equal(arrays.to_host(copy), x)
