"""10x Genomics' count matrices, turned so that a row is a cell, as in AnnData."""

from functools import lru_cache
from typing import Any

import numpy as np

from relight.core.errors import InputError
from relight.data.names import listed
from relight.data.readers.arrays.market import market_matrix
from relight.data.readers.arrays.matrices import Matrix, is_array
from relight.data.readers.files import DataFile
from relight.data.readers.text_file import open_text

GENES = "Gene Expression"


def _root(matrix: Matrix, barcodes: Any, names: Any, kinds: Any, file: DataFile) -> dict[str, Any]:
    if (len(barcodes), len(names)) != matrix.shape:
        raise InputError(
            f"{file} has {matrix.shape[0]:,} cells and {matrix.shape[1]:,} features, but "
            f"{len(barcodes):,} barcodes and {len(names):,} names. Is a file cut short?"
        )
    others = [at for at, kind in enumerate(kinds) if kind not in (GENES, GENES.encode())]
    side = others if len(others) < len(kinds) else []
    return {"X": matrix, "obs": {"barcode": barcodes}, "var": {"_index": names}, "side": side}


@lru_cache(maxsize=2)
def _table(file: DataFile) -> Any:
    import pandas as pd

    with file.reading(verify=False):
        text = open_text(file, None)
        lines = text.decode(b"".join(text.chunks())).splitlines()
    return pd.DataFrame([line.split("\t") for line in lines if line])


def folder_root(file: DataFile) -> dict[str, Any]:
    barcodes, features = map(_table, file.companions)
    names = features.get(1, features.get(0, ()))
    matrix = market_matrix(file, transposed=True)
    return _root(matrix, np.array(barcodes.get(0, ())), np.array(names), features.get(2, ()), file)


def hdf5_root(root: Any, file: DataFile, genome: str | None) -> Any:
    """`root` itself, unless Cell Ranger wrote it. Its version 2 has a group for each genome."""
    groups = [] if "X" in root else [name for name in root if _holds_counts(root.get(name))]
    if not groups:
        return root
    if genome not in groups and (genome or len(groups) > 1):
        raise InputError(f"{file} holds {listed(groups)}; data.matrix names one.")
    group = root[genome or groups[0]]
    width, cells = map(int, group["shape"])
    matrix = Matrix(group, "csr", (cells, width), file)
    names = group["features/name" if "features" in group else "gene_names"]
    kinds = group["features/feature_type"][:] if "features/feature_type" in group else ()
    return _root(matrix, group["barcodes"], names, kinds, file)


def _holds_counts(node: Any) -> bool:
    return node is not None and not is_array(node) and "barcodes" in node and "indptr" in node
