"""The columns that lie beside a matrix: AnnData's obs and var, or plain vectors."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from relight.data.names import made_up
from relight.data.readers.arrays.matrices import is_array


def column_paths(root: Any, rows: int) -> dict[str, str]:
    """Where each column is stored, by name."""
    if is_array(root):
        return {}
    if "obs" in root and not is_array(obs := root["obs"]):
        index = obs.attrs.get("_index", "_index")
        names = [index, *map(str, obs.attrs.get("column-order", ()))]
        return {name: f"obs/{name}" for name in names if name in obs}
    if "format" in root and "data" in root:
        return {}
    return {
        name: name
        for name in sorted(root.keys())
        if is_array(root[name]) and root[name].shape == (rows,)
    }


def read_column(root: Any, path: str, rows: slice) -> pa.Array:
    node = root[path]
    folder, _, name = path.rpartition("/")
    if not is_array(node) and "mask" in node:
        return _arrow(node["values"], rows, node["mask"][rows])
    if not is_array(node):
        codes, categories = node["codes"][rows], f"{path}/categories"
    elif folder and (categories := f"{folder}/__categories/{name}") in root:  # AnnData 0.7.
        codes = node[rows]
    else:
        return _arrow(node, rows)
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
    if var not in root or is_array(root[var]):
        return None
    index = root[var].attrs.get("_index", "_index")
    names = read_column(root, f"{var}/{index}", slice(None)).cast(pa.string()).to_pylist()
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
