"""The columns that lie beside a matrix: AnnData's obs and var, or plain vectors."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from relight.data.names import made_up
from relight.data.readers.arrays.matrices import attribute, is_array


class _Field:
    """AnnData before 0.7 keeps obs, var and obsm as arrays of records."""

    def __init__(self, records: Any, name: str) -> None:
        self._records, self._name = records, name
        self.dtype, self.shape = records.dtype[name].base, records.shape + records.dtype[name].shape

    def __getitem__(self, rows: slice) -> Any:
        return self._records[rows][self._name]


def node_at(root: Any, path: str) -> Any:
    """None if there is none."""
    if not path or (isinstance(root, dict) and path in root):
        return root[path] if path else root
    step, _, rest = path.partition("/")
    if is_array(root):
        return _Field(root, step) if step in (root.dtype.names or ()) else None
    if step == "raw" and f"raw.{rest}".partition("/")[0] in root:
        return node_at(root, f"raw.{rest}")
    return node_at(root[step], rest) if step in root else None


def _column_names(table: Any) -> list[str]:
    """Its index comes first."""
    if is_array(table) or isinstance(table, dict):
        return list(table if isinstance(table, dict) else table.dtype.names or ())
    order = attribute(table, "column-order", [])
    names = ["".join(attribute(table, "_index", "_index")), *np.atleast_1d(order).tolist()]
    return [name for name in names if name in table]


def column_paths(root: Any, rows: int) -> dict[str, str]:
    """Where each column is stored, by name."""
    if is_array(root):
        return {}
    if "obs" in root and (names := _column_names(root["obs"])):
        return {name: f"obs/{name}" for name in names}
    if "format" in root and "data" in root:
        return {}
    return {
        name: name
        for name in sorted(root.keys())
        if is_array(root[name]) and root[name].shape == (rows,)
    }


def read_column(root: Any, path: str, rows: slice) -> pa.Array:
    node = node_at(root, path)
    folder, _, name = path.rpartition("/")
    if not is_array(node) and "mask" in node:
        return _arrow(node["values"], rows, node["mask"][rows])
    if not is_array(node):
        codes, categories = node["codes"][rows], f"{path}/categories"
    else:
        old = isinstance(node, _Field) and node.dtype.kind == "i"
        categories = f"uns/{name}_categories" if old else f"{folder}/__categories/{name}"
        if not folder or node_at(root, categories) is None:  # Where 0.6 and 0.7 keep them.
            return _arrow(node, rows)
        codes = node[rows]
    labels = read_column(root, categories, slice(None))
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), labels)


def _arrow(node: Any, rows: slice, mask: Any = None) -> pa.Array:
    array = np.asarray(node[rows])
    if array.dtype.kind in "biufM":
        return pa.array(array.astype(array.dtype.newbyteorder("=")), mask=mask)
    return pa.array(array.tolist(), pa.string(), mask=mask)


def feature_names(root: Any, matrix: str, width: int) -> list[str] | None:
    """Made unique as AnnData does it: a second CD4 is CD4-1."""
    var = "raw/var" if matrix == "raw/X" else "var"
    if is_array(root) or not (matrix in ("X", "raw/X") or matrix.startswith("layers/")):
        return None
    if (table := node_at(root, var)) is None or not (columns := _column_names(table)):
        return None
    names = read_column(root, f"{var}/{columns[0]}", slice(None)).cast(pa.string()).to_pylist()
    if len(names) != width or names == [str(i) for i in range(width)]:
        return None
    names = [name or fallback for name, fallback in zip(names, made_up(width), strict=True)]
    taken, seen = set(names), Counter[str]()
    for i, name in enumerate(names):
        while seen[name] and names[i] in taken:
            names[i] = f"{name}-{seen[name]}"
            seen[name] += 1
        seen[name] = seen[name] or 1
        taken.add(names[i])
    return list(names)
