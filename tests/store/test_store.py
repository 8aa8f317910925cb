import json
import random
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from relight.core.errors import InputError, RelightError, StorageError
from relight.store.bundle import Bundle, load_bundle, save_bundle
from relight.store.checkpoints import Checkpoint, Checkpoints
from relight.store.folder import Folder
from relight.store.locks import hold_folder
from relight.store.own_files import claim_files, model_files, remove_model
from relight.store.predictions import Predictions, unfinished
from relight.store.run_folder import check_output


@pytest.fixture(params=["disk", "object store"])
def folder(request, tmp_path):
    return Folder(tmp_path if request.param == "disk" else f"memory://{tmp_path}")


def checkpoint(step):
    return Checkpoint(step, Bundle({"step": step}, {"centers": np.full(3, step)}))


def test_a_failed_write_leaves_the_old_file(folder):
    folder.write("file", "old")
    with pytest.raises(RuntimeError), folder.create("file") as file:
        file.write(b"half")
        raise RuntimeError
    assert (folder.names(), folder.read("file")) == (["file"], b"old")


@pytest.mark.parametrize("name", ["centers.npy", "manifest.json"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(folder, name):
    checkpoints, notices = Checkpoints(folder, "same"), []
    for step in (1, 2, 3):
        checkpoints.save(checkpoint(step))
    assert len(folder.names()) == 2
    newest = folder / folder.names()[-1]
    newest.write(name, newest.read(name).replace(b"3", b"4"))
    assert checkpoints.latest(notices.append).state.arrays["centers"].tolist() == [2, 2, 2]
    assert "damaged" in notices[0]


def test_a_checkpoint_of_other_data_is_not_resumed(folder):
    notices = []
    Checkpoints(folder, "before").save(checkpoint(1))
    assert Checkpoints(folder, "after").latest(notices.append) is None
    assert "other data or parameters" in notices[0]


def test_a_model_owns_what_it_claimed_inside_its_folder_even_before_it_is_whole(folder):
    claim_files(model := folder / "model", {"cells": r"\d+\.bin", "../other": ".*"})
    for name in ("model/cells/1.bin", "model/cells/notes.txt", "other/1.bin"):
        folder.write(name, "")
    assert set(model_files(model)) == {".files", "cells/1.bin"}
    remove_model(model)
    assert (model / "cells").names() == ["notes.txt"] and folder.exists("other/1.bin")
    assert not model.exists(".files")


def test_a_newer_format_is_refused(folder):
    save_bundle(folder, Bundle())
    manifest = json.loads(folder.read("manifest.json"))
    folder.write("manifest.json", json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade Relight"):
        load_bundle(folder)


def test_a_folder_has_one_writer(folder):
    with hold_folder(folder), pytest.raises(StorageError, match="Another run"), hold_folder(folder):
        pass
    with hold_folder(folder):
        pass


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("nosuch://bucket/x", "cannot open"),
        ("memory://runs[1]/a[1]", "cannot hold"),
        ("/runs/a::b", "chain of URLs"),
        ("/runs/" + "x" * 300, "over 255 bytes"),
    ],
    ids=["scheme", "glob", "chain", "long"],
)
def test_unusable_outputs_are_refused(url, message):
    with pytest.raises(InputError, match=f"output.path: .*{message}"):
        check_output(url, [])


def test_a_run_may_not_replace_its_own_input(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "out")
    check_output(f"{tmp_path}/link", [f"{tmp_path}/out/rows.csv"])
    with pytest.raises(InputError, match="its own input"):
        check_output(f"{tmp_path}/link", [f"{tmp_path}/out/previous/predictions/part.parquet"])


def test_only_whole_chunks_of_the_current_attempt_count(folder):
    table = pa.table({"row": range(5)})
    earlier = Predictions.claim(folder)
    earlier.commit((0, 5), table)
    earlier.commit((5, 10), table)
    current = Predictions.claim(folder)
    with pytest.raises(RelightError, match="later attempt"):
        earlier.commit((10, 15), table)
    current.folder.write(current.folder.names()[1], b"cut short")
    assert current.finished() == [(0, 5)]


@pytest.mark.parametrize("seed", range(100))
def test_what_is_left_and_what_is_done_cover_each_row_once(seed):
    rng = random.Random(seed)

    def cut():
        edges = [0, *sorted(rng.sample(range(1, 60), rng.randint(0, 12))), 60]
        return list(pairwise(edges))

    done = [rows for rows in cut() if rng.random() < 0.5]
    left = unfinished(cut(), done)
    assert sorted(row for rows in done + left for row in range(*rows)) == list(range(60))


def test_a_copy_that_fails_is_not_taken_for_one_of_an_absent_file(tmp_path, monkeypatch):
    def gone(*_):
        raise FileNotFoundError("the target's folder")

    (folder := Folder(f"memory://{tmp_path.name}")).write("a", "kept")
    folder.copy(["absent"], folder / "previous")
    monkeypatch.setattr(folder.fs, "cp_file", gone)
    with pytest.raises(StorageError, match=r"Cannot write .*previous/a"):
        folder.copy(["a"], folder / "previous")


@pytest.mark.parametrize("rows", [(0, 300), (0, 1), (12, 13), (13, 26), (99, 101), (150, 299)])
def test_a_range_of_predictions_is_read_across_chunks_and_row_groups(tmp_path, monkeypatch, rows):
    monkeypatch.setattr("relight.store.predictions.GROUP_BYTES", 100)
    predictions, chunks = Predictions.claim(Folder(tmp_path)), [(0, 100), (100, 300)]
    for chunk in chunks:
        predictions.commit(chunk, pa.table({"row": range(*chunk)}))
    assert len(predictions._groups(chunks[0])) == 8
    assert predictions.read_range(chunks, rows, ["row"])["row"].to_pylist() == list(range(*rows))
