"""Every format gives the rows that its own library does."""

import re
import uuid

import fsspec
import numpy as np
import pytest

from relight.core.arrays import dense, is_sparse
from relight.core.errors import InputError
from support.formats import SPARSE, TEXT, WRITERS, counts, gzipped

X = counts()
FILES = [name for name in WRITERS if name not in ("10x", "delta", "iceberg")]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """By name: the path, and the rows as the library loads them."""

    class Saved(dict):
        def __missing__(self, name):
            if library := {"delta": "deltalake", "iceberg": "pyiceberg"}.get(name):
                pytest.importorskip(library)
            x = WRITERS[name](path := tmp_path_factory.mktemp("format") / name, X)()
            return self.setdefault(name, (path, np.asarray(getattr(x, "toarray", x.copy)(), float)))

    return Saved()


def assert_rows(reading, expected):
    np.testing.assert_array_equal(dense(reading.features), expected)


@pytest.mark.parametrize("name", WRITERS)
def test_its_rows_are_its_librarys(saved, name, read, read_for, any_size):
    path, expected = saved[name]
    np.testing.assert_array_equal(expected, X.toarray())
    assert_rows(reading := read(path, "pca"), expected)
    assert is_sparse(reading.features) == (name in SPARSE)
    assert_rows(read_for(reading.schema, path), expected)
    blocks = reversed(reading.dataset.blocks(13))
    for block in blocks:
        np.testing.assert_array_equal(
            dense(block.read().features), expected[block.start : block.stop]
        )


@pytest.mark.parametrize("name", WRITERS)
def test_it_is_read_from_a_url(saved, name, read):
    path, expected = saved[name]
    fsspec.filesystem("memory").put(
        str(path), url := f"memory://{uuid.uuid4()}/{name}", recursive=True
    )
    assert_rows(read(url, "pca"), expected)


@pytest.mark.parametrize("name", TEXT)
def test_text_is_read_compressed_and_with_windows_line_ends(saved, name, read, write, any_size):
    path, expected = saved[name]
    assert_rows(
        read(gzipped(write(path.read_bytes().replace(b"\n", b"\r\n"), name)), "pca"), expected
    )


@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
@pytest.mark.parametrize("name", FILES)
def test_a_cut_file_is_named(saved, name, share, read, write):
    content = saved[name][0].read_bytes()
    end = int(len(content) * share)
    if name in TEXT and b"@DATA" not in content[end:]:
        end = content.index(b"\n", end) + 8  # A cut between two lines may leave no trace.
    with pytest.raises(InputError, match=re.escape(name)):
        read(write(content[:end], name), "pca")


@pytest.mark.parametrize("name", ["data.mtx", "dense.mtx", "data.arrows"])
def test_a_format_that_states_its_length_shows_any_cut(saved, name, read, write):
    content = saved[name][0].read_bytes()
    end = content.rindex(b"\n", 0, -1) + 1 if name in TEXT else -8
    with pytest.raises(InputError, match=f"{name} is damaged or cut short"):
        read(write(content[:end], name), "pca")


def test_a_folder_of_new_formats_is_read_without_its_descriptions(read, write, tmp_path):
    write("# Rows", "README.md"), write('{"x": 1.5}\n', "0.json"), write('{"x": 2.5}\n', "1.json")
    assert read(tmp_path, "kmeans").column("x") == [1.5, 2.5]
    write('{"x": 3.5}\n', "rows.jsonl")
    assert read(tmp_path, "kmeans").column("x") == [3.5]
    write("x\n4.5\n", "table.csv")
    assert read(tmp_path, "kmeans").column("x") == [4.5]
    assert read(tmp_path, "kmeans", format="jsonl").column("x") == [1.5, 2.5, 3.5]
