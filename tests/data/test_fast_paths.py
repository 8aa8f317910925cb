"""Each short cut gives what the plain way does."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from relight.core.arrays import to_device, to_host
from relight.core.parallel import Threads, overlapped
from relight.data.readers.csv import rows
from relight.data.readers.csv.decimal_marks import proven_marks
from relight.data.schema.assembly import _copy_end_to_end, hash_rows, place
from relight.data.schema.hashing import hash_range, hash_text, scramble


def plain_hash(text):
    letters = (text or "").encode()
    weights = hash_range(0, len(letters)).tolist()
    total = sum(weight * letter for weight, letter in zip(weights, letters, strict=True))
    return scramble(np.array([total % 2**64], np.uint64))[0]


@pytest.mark.parametrize(
    "texts", [["C001", "C002", None, "é1"], ["", None], ["a", "b", "c", "d", "e", "f" * 500]]
)
def test_text_hashes_as_it_always_did(texts):
    column = pa.array(["before", *texts], pa.string())[1:]
    assert hash_text(column).tolist() == list(map(plain_hash, texts))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_gpu_hashes_numbers_as_a_cpu_does(dtype):
    odd = [0.0, -0.0, np.nan, np.inf, -np.inf, 1e-40, -1e-44, 1e-60, 0.1, 3e38, 1e300, 2**24 + 1]
    with np.errstate(over="ignore"):
        x = np.random.default_rng(0).choice(odd, (500, 7)).astype(dtype)
        expected = hash_rows(x, hash_range(0, 7))
    assert hash_rows(to_device(x, "gpu"), hash_range(0, 7)).tolist() == expected.tolist()


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("length", [1, 700_001])
def test_columns_are_placed_as_numpy_stacks_them(monkeypatch, device, dtype, threads, length):
    monkeypatch.setattr("relight.core.parallel.threads.count", threads)
    x = np.random.default_rng(0).choice([np.nan, np.inf, 0.1, -3, 2**24 + 1], (length, 5))
    parts = [(0, x[:, 0]), (1, x[:, 1].astype(np.float32)), (2, x[:, 2:4]), (4, x[:, 4].copy())]
    place(parts, out := to_device(np.zeros((length, 5), dtype), device))
    expected = np.column_stack([part for _, part in parts]).astype(dtype)
    np.testing.assert_array_equal(to_host(out), expected, strict=True)


def test_skipping_paired_quotes_finds_the_same_open_quote():
    rng, starts = random.Random(0), b",\r\n"
    pattern = rows._outside_quotes(starts)
    for _ in range(5000):
        data = bytes(rng.choices(b'"",,\nab', k=rng.randint(1, 25)))
        skipped = rows._past_paired_quotes(data, 0, len(data), starts)
        assert pattern.match(data, skipped).end() == pattern.match(data).end(), data


@pytest.mark.parametrize("block", range(40, 52))
def test_a_line_break_in_quotes_survives_the_end_of_a_block(read, write, monkeypatch, block):
    monkeypatch.setattr(rows, "BLOCK_BYTES", block)
    path = write("key,x,y\r\n" + "".join(f'"a\r\nb",{n % 7},1.5\r\n' for n in range(60)))
    assert read(path, target="y", id="key").batch.ids.to_pylist() == ["a\r\nb"] * 60


@pytest.mark.parametrize(
    ("cells", "mark"),
    [
        (["1.5", "2", None], "."),
        (["1.234", "-0.12345"], "."),
        (["0.123", "1e-3"], "."),
        (["1.234", "12.500"], None),
        (["1.5", "1,25", "2,5"], ","),
        (["1.5", "v1.2", "v1.3"], None),
    ],
)
def test_only_numbers_that_can_be_read_one_way_prove_a_decimal_mark(cells, mark):
    assert proven_marks([pa.array(cells)]).get(0) == mark


@pytest.mark.parametrize("order", "CF")
def test_threads_read_the_pieces_of_an_array_side_by_side(read, tmp_path, monkeypatch, order):
    monkeypatch.setattr("relight.core.parallel.threads.count", 4)
    monkeypatch.setattr("relight.core.parallel.threads._pool", ThreadPoolExecutor(4))
    monkeypatch.setattr("relight.data.readers.arrays.parts.PART_BYTES", 5000)
    monkeypatch.setattr("relight.data.readers.arrays.matrices.STEP_BYTES", 200)
    x = np.random.default_rng(0).random((3001, 7), np.float32)
    np.save(tmp_path / "x.npy", np.asarray(x, order=order))
    np.testing.assert_array_equal(read(tmp_path / "x.npy", "kmeans").features, x)


def test_threads_keep_the_order_and_raise_the_first_error():
    (threads := Threads()).allow(4, 2**40)
    nested = threads.map(lambda n: sum(threads.map(abs, range(n))), range(20))
    assert nested == [n * (n - 1) // 2 for n in range(20)]
    with pytest.raises(KeyError, match="1"):
        threads.map({0: 0}.__getitem__, range(9))


@pytest.mark.parametrize("ahead", [0, 1, 3])
def test_overlapping_runs_only_so_far_ahead(ahead):
    started = []
    calls = [lambda n=n: started.append(n) or n for n in range(12)]
    for expected, found in enumerate(overlapped(calls, ahead)):
        assert found == expected and max(started) <= expected + ahead


@pytest.mark.parametrize("chosen", [[1, 2, 3], [4, 2, 0], [0, 1, 3], [2, 2], [2]])
def test_columns_of_one_buffer_are_copied_like_any_others(chosen):
    parsed = np.arange(45.0).reshape(5, 9)
    out = np.empty(6 * len(chosen), np.float32)
    _copy_end_to_end([parsed[at][2:8] for at in chosen], out)
    np.testing.assert_array_equal(out, parsed[chosen, 2:8].ravel())
