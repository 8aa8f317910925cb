"""Delta and Iceberg tables give their current snapshot, and keep to it."""

import base64
import json
import struct
import sys
import uuid
import zlib

import fsspec
import pyarrow as pa
import pytest

from relight.core.errors import InputError
from support.formats import iceberg_table

deltalake = pytest.importorskip("deltalake")
ROWS = pa.table({"y": [n + 0.5 for n in range(12)], "city": ["a b/c", "é=%20", None] * 4})
Z85 = bytes.maketrans(
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
)


def pairs(reading, name="city"):
    return sorted(zip(reading.target, reading.column(name), strict=True))


def expected(table):
    return sorted(zip(table["y"].to_pylist(), table["city"].to_pylist(), strict=True))


def as_url(path):
    fsspec.filesystem("memory").put(str(path), url := f"memory://{uuid.uuid4()}", recursive=True)
    return url


def test_a_delta_table_is_pinned_while_others_commit(read, tmp_path, any_size):
    deltalake.write_deltalake(tmp_path, ROWS, partition_by=["city"])
    (table := deltalake.DeltaTable(tmp_path)).create_checkpoint()
    table.delete("y < 3")
    before = read(tmp_path, target="y")
    assert pairs(before) == pairs(read(as_url(tmp_path), target="y")) == expected(ROWS[3:])
    more = ROWS[:2].append_column("x", [[1.5, 2.5]])
    deltalake.write_deltalake(tmp_path, more, mode="append", schema_mode="merge")
    assert before.dataset.block(0, 99).read().target.tolist() == before.target
    after = read(tmp_path, target="y")
    assert pairs(after, "x")[:3] == [(0.5, 1.5), (1.5, 2.5), (3.5, None)]
    assert after.source.fingerprint != before.source.fingerprint
    assert after.source.fingerprint == read(tmp_path, target="y").source.fingerprint


def test_rows_in_a_deletion_vector_are_gone(read, tmp_path, any_size):
    """Spark writes these, and deltalake only reads them, so this follows Delta's protocol."""
    from pyroaring import BitMap64

    deltalake.write_deltalake(
        tmp_path,
        ROWS,
        configuration={"delta.enableDeletionVectors": "true"},
        writer_properties=deltalake.WriterProperties(max_row_group_size=3),
    )
    gone, name = [0, 3, 4, 5, 10], uuid.uuid4()
    bits = struct.pack("<I", 1681511377) + BitMap64(gone).serialize()
    framed = b"\1" + struct.pack(">I", len(bits)) + bits + struct.pack(">I", zlib.crc32(bits))
    (tmp_path / f"deletion_vector_{name}.bin").write_bytes(framed)
    vector = {"storageType": "u", "offset": 1, "sizeInBytes": len(bits), "cardinality": len(gone)}
    vector["pathOrInlineDv"] = base64.b85encode(name.bytes).translate(Z85).decode()
    log = (tmp_path / f"_delta_log/{0:020}.json").read_text().splitlines()
    (added,) = (action["add"] for action in map(json.loads, log) if "add" in action)
    actions = [
        {"remove": {"path": added["path"], "dataChange": True, "deletionTimestamp": 1}},
        {"add": added | {"deletionVector": vector}},
    ]
    (tmp_path / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, actions)))
    left = expected(pa.table(deltalake.DeltaTable(tmp_path).scan()))
    assert len(left) == 7
    assert pairs(read(tmp_path, target="y")) == pairs(read(as_url(tmp_path), target="y")) == left


def test_an_iceberg_table_follows_its_schema(read, tmp_path, any_size):
    from pyiceberg.types import DoubleType

    rows = ROWS.append_column("x", [[9.5] * 12]).rename_columns({"city": "town"})
    (table := iceberg_table(tmp_path, rows.schema)).append(rows)
    first = table.metadata_location
    table.delete("y < 3")
    table.update_schema().rename_column("town", "city").delete_column("x").commit()
    table.update_schema().add_column("x", DoubleType()).commit()
    table.append(ROWS[:1].append_column("x", [[1.5]]))
    for path in (tmp_path, as_url(tmp_path)):
        found = read(path, target="y")
        assert pairs(found) == expected(table.scan().to_arrow())
        assert pairs(found, "x")[:2] == [(0.5, 1.5), (3.5, None)]
    assert pairs(read(first, target="y"), "town") == expected(ROWS)


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
@pytest.mark.parametrize("harm", ["log", "file", "library"])
def test_what_a_table_lacks_is_named(read, tmp_path, monkeypatch, kind, harm):
    if kind == "delta":
        deltalake.write_deltalake(tmp_path, ROWS)
    else:
        iceberg_table(tmp_path, ROWS.schema).append(ROWS)
    if harm == "log":
        log = max(tmp_path.rglob("*.json"))
        log.write_bytes(log.read_bytes()[:-40])
    elif harm == "file":
        next(tmp_path.rglob("*.parquet")).unlink()
    else:
        monkeypatch.delitem(sys.modules, f"relight.data.readers.tables.{kind}", raising=False)
        monkeypatch.setitem(sys.modules, "deltalake" if kind == "delta" else "pyiceberg.io", None)
    message = {
        "log": "log is damaged",
        "file": r"\.parquet, which is not",
        "library": r"\[tables\]",
    }
    with pytest.raises(InputError, match=message[harm]):
        read(tmp_path, target="y")
