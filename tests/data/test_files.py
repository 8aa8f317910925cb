import gzip
import os
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest

from relight.core.errors import InputError
from relight.data.readers.scanning import in_this_process
from relight.data.readers.text_file import TextFile
from relight.job.as_work import open_source
from support.clusters import compute_on

NUMBERS = "x,y\n" + "".join(f"{i},{i * i}\n" for i in range(300))


def test_a_folder_as_exports_leave_it(read, write, tmp_path, any_size):
    write("x,y\n5,6\n", "part-10.csv")
    write("Y ;X;more\n4,5;3;0\n", "part-2.csv")
    write("x,y\n1,2\n", "part-1.csv")
    write("x,y\n", "part-0.csv")
    for name, content in {"part-3.csv": "", "_SUCCESS": "{}", ".part-1.csv.crc": "?"}.items():
        write(content, name)
    write("x,y\n9,9\n", "_temporary/part-1.csv")
    write("Read me", "README.md")
    reading = read(tmp_path, "kmeans", missing="fill", fill_value=-1)
    assert reading.features.tolist() == [[1, 2, -1], [3, 4.5, 0], [5, 6, -1]]
    assert "'README.md'" in reading.notices
    assert "'more'" in reading.notices
    assert read(tmp_path / "part-1*.csv", "kmeans").features.tolist() == [[1, 2], [5, 6]]


def test_hive_partitions(read, tmp_path, any_size):
    frame = pd.DataFrame({"x": [1, 2, 3], "year": [2023, 2023, 2024], "y": ["a/b", "c d", None]})
    frame.to_parquet(root := tmp_path / "run=1", partition_cols=["year", "y"])
    for path in (root, root / "*/*/*.parquet"):
        assert read(path, target="y").result == (
            [[1, 2, 3], [2023, 2023, 2024]],
            ["a/b", "c d", None],
            None,
        )
    assert read(root, "kmeans", features=["year"]).features.ravel().tolist() == [2023, 2023, 2024]


def test_a_file_without_a_column_is_named(read, write, tmp_path, any_size):
    write("x,y\n1,2\n", "a.csv")
    write("x,z\n1,2\n", "b.csv")
    with pytest.raises(InputError, match=r"b\.csv has no column 'y'"):
        read(tmp_path, "kmeans")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (NUMBERS + "300", "line 302 has 1 of the table's 2 cells.*cut short"),
        (NUMBERS + '300,"4', "line 302 opens a quote"),
        (NUMBERS + "1,2,3\n4,5\n", "line 302 has 3 cells"),
        (NUMBERS + "Total,9\n", "line 302 looks like a row of totals"),
        (gzip.compress(NUMBERS.encode())[:-30], "cut short"),
        (NUMBERS.encode("utf-16")[:-1], "cut short"),
        (("é" + NUMBERS + "é,é\n").encode() + b"1,\xe9\n", "line 303 is not utf-8"),
        ("x;y\n1.234;2\n", "line 2 has '1.234'.*data.decimal"),
        ("x\ty\n1,234\t2\n", "line 2 has '1,234'.*data.decimal"),
        ("x,x\n1,2\n", "2 columns that could be 'x'"),
        ("x,y\n", "no rows"),
        (bytes(range(256)) * 9, "not a text table"),
        ("x" * 2**25, "line over the limit"),
        ("x," * 100_001 + "\n", "the limit is 100,000"),
    ],
    ids=lambda value: str(value)[-12:],
)
def test_bad_files_are_named(content, message, read, write, any_size):
    with pytest.raises(InputError, match=rf"data\.csv.*{message}"):
        read(write(content), "kmeans")


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("xgboost", {}, "data.target"),
        ("xgboost", {"target": "lable"}, "Did you mean 'label'"),
        ("xgboost", {"target": "same"}, "only one class"),
        ("xgboost", {"target": "label", "features": ["label"]}, "data.features too"),
        ("kmeans", {"exclude": ["x", "label"]}, "no column to learn from"),
        ({"kind": "kmeans", "n_clusters": 4}, {}, "n_clusters = 4 needs 4 or more rows.* has 3"),
        ({"kind": "kmeans", "n_clusters": 3}, {"missing": "drop"}, "has 2 that are complete"),
        ({"kind": "pca", "n_components": 3}, {}, "more than the data's 2 features"),
        ({"kind": "knn", "n_neighbors": 3}, {}, "needs 4 or more rows"),
    ],
)
def test_mistakes_show_without_a_scan(model, options, message, job, write):
    path = write("x,label,same\n1,0,a\n,1,a\n3,0,a\n")
    with pytest.raises(InputError, match=message):
        open_source(job(path, model, **{"missing": "fill"} | options))


def test_a_missing_file_suggests_its_neighbour(job, write):
    with pytest.raises(InputError, match=r"Did you mean 'sales\.csv'"):
        open_source(job(write(NUMBERS, "sales.csv").with_name("sale.csv"), "kmeans"))


def test_too_few_rows_in_a_large_file_is_exact(job, write, as_if_large):
    path = write(NUMBERS)
    assert not open_source(job(path, {"kind": "kmeans", "n_clusters": 300})).rows_exact
    with pytest.raises(InputError, match="the data has 300"):
        open_source(job(path, {"kind": "kmeans", "n_clusters": 301}))


@pytest.mark.parametrize("name", ["x.csv", "x.parquet", "x.npy", "x.zarr"])
def test_a_file_that_changes_is_named(name, read, tmp_path, any_size):
    def save(rows):
        frame, path = (
            pd.DataFrame(np.arange(rows * 2).reshape(-1, 2), columns=["x", "y"]),
            tmp_path / name,
        )
        {
            ".csv": lambda: frame.to_csv(path),
            ".parquet": lambda: frame.to_parquet(path),
            ".npy": lambda: np.save(path, frame),
            ".zarr": lambda: pytest.importorskip("zarr").create_array(
                path, data=frame.to_numpy(), overwrite=True
            ),
        }[path.suffix]()

    save(50)
    block = read(tmp_path / name, "kmeans").dataset.block(0, 50)
    save(5)
    with pytest.raises(InputError, match=f"{name} changed during the run"):
        block.read()


def test_small_files_are_known_by_content(job, read, write):
    path = write(NUMBERS)
    reading = read(path, "kmeans")
    os.utime(path, (1, 1))
    assert len(reading.dataset.block(0, 5).read().features) == 5
    assert open_source(job(path, "pca")).fingerprint == reading.source.fingerprint
    assert open_source(job(path, "kmeans", exclude=["x"])).fingerprint != reading.source.fingerprint
    write(NUMBERS.replace("17", "18"))
    assert open_source(job(path, "kmeans")).fingerprint != reading.source.fingerprint


def test_gzip_is_inflated_once_for_blocks_in_order(read, write, as_if_large, monkeypatch):
    dataset = read(write(gzip.compress(NUMBERS.encode())), "kmeans").dataset
    opened, chunks = [], TextFile.chunks
    monkeypatch.setattr(TextFile, "chunks", lambda text: opened.append(text) or chunks(text))
    monkeypatch.setattr("relight.data.readers.cursors._idle", {})
    rows = [block.read().features[:, 0] for block in dataset.blocks(7)]
    assert np.concatenate(rows).tolist() == list(range(300))
    assert len(opened) == 1


def test_a_block_describes_only_its_own_rows(read, write, tmp_path):
    for i in range(40):
        write(NUMBERS, f"{i}.csv")
    many, one = (
        read(path, "kmeans").dataset.block(0, 9) for path in (tmp_path, tmp_path / "0.csv")
    )
    assert len(pickle.dumps(many)) < 1.1 * len(pickle.dumps(one)) < 3000


def test_workers_scan_and_read(job, write, as_if_large, cpu_client):
    path = write("x,note\n" + "".join(f'{i},"a\n1,b\n2,c"\n' for i in range(200)))
    source = pickle.loads(pickle.dumps(open_source(job(path, "kmeans"))))

    on_workers, told = compute_on(cpu_client, "any").map, []
    dataset = source.scan(on_workers, lambda *news: told.append(news))
    done, totals = zip(*told, strict=True)
    assert len(set(done)) > 1 and list(done) == sorted(done) and set(totals) == {done[-1]}
    batches = on_workers(lambda block: block.read(), dataset.blocks(64))
    assert np.concatenate([batch.features for batch in batches]).ravel().tolist() == list(
        range(200)
    )


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet", "npy", "h5ad", "zarr"])
def test_s3(suffix, s3, read, tmp_path, monkeypatch):
    frame, path = pd.DataFrame({"x": [1.0, 2.0], "y": [3.0, 4.0]}), tmp_path / f"part.{suffix}"
    if suffix == "zarr":
        pytest.importorskip("zarr").create_array(path, data=frame.to_numpy())
    elif suffix == "h5ad":
        with pytest.importorskip("h5py").File(path, "w") as root:
            root["X"] = frame.to_numpy()
    elif suffix == "npy":
        np.save(path, frame)
    else:
        (frame.to_parquet if suffix == "parquet" else frame.to_csv)(path)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")  # Only the options may count.
    s3.fs.put(str(path), f"{s3.url}/{path.name}", recursive=True)
    reading = read(f"{s3.url}/", "kmeans", storage_options=s3.options)
    assert reading.features.tolist() == frame.to_numpy().tolist()
    assert reading.source.paths == [f"{s3.url}/{path.name}"]
    s3.fs.rm(f"{s3.url}/{path.name}", recursive=True)
    with pytest.raises(InputError, match=r"part\..* during the run"):
        reading.dataset.block(0, 2).read()
    with pytest.raises(InputError, match="found no file"):
        read(f"{s3.url}/*", "kmeans", storage_options=s3.options)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("oddity", ["", ",", "  ", "x,y", "7,", '"",7', "7,NA", "7, 8", "7,8,"])
def test_parsing_numbers_directly_misses_nothing(oddity, line_end, read, write, request):
    path = write(NUMBERS.replace("\n200,", f"\n{oddity}\n200,").replace("\n", line_end))
    whole = read(path, "kmeans", missing="fill", fill_value=-1)
    request.getfixturevalue("as_if_large")
    direct = read(path, "kmeans", missing="fill", fill_value=-1)
    assert (direct.result, direct.notices) == (whole.result, whole.notices)


def test_files_inside_an_archive(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("a.csv", "x\n1\n")
        archive.writestr("b.csv", "x\n2\n")
    assert read(f"zip://*.csv::{tmp_path}/all.zip", "kmeans").features.tolist() == [[1], [2]]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize(
    "roles", [{}, {"target": "y"}, {"id": "key", "target": "y"}, {"bad_rows": "set-aside"}]
)
def test_what_lies_beside_the_features_is_the_same_without_them(
    job, tmp_path, suffix, split, roles
):
    rows = np.arange(40)
    frame = pd.DataFrame({"key": rows * 7, "a": rows / 3, "b": np.sqrt(rows), "y": rows % 3})
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"a.{suffix}", index=False)
    block = open_source(job(path, "kmeans", **roles)).scan(in_this_process).block(5, 30)
    whole, beside = block.read(split=split), block.read_beside(split=split)
    assert (beside.start, beside.stop, beside.ids) == (5, 30, whole.ids)
    assert beside.reasons == whole.reasons
    for name in ("target", "split", "weight"):
        np.testing.assert_array_equal(getattr(beside, name), getattr(whole, name))
    if not split and "bad_rows" not in roles:
        assert beside.features.size == 0
