"""Generated files with the habits of real ones: text, gaps, time stamps and sparse counts."""

import h5py
import numpy as np
import pandas as pd
from scipy import sparse


def animals(folder):
    """Three species that their measures tell apart, with labels and `NA` cells."""
    rng, species = np.random.default_rng(0), np.arange(344) % 3
    table = pd.DataFrame({"species": np.array(["heron", "stork", "crane"])[species]})
    table["island"] = rng.choice(["North Rock", "Dream", "Long Key"], 344)
    table["bill_mm"] = rng.normal(35 + 8 * species, 1.2).round(1)
    table["mass_g"] = rng.normal(3200 + 900 * (species == 1), 250).round()
    table["sex"] = rng.choice(["male", "female", None], 344, p=[0.48, 0.48, 0.04])
    table.loc[[3, 271], "mass_g"] = None
    table.to_csv(folder / "animals.csv", index=False, na_rep="NA")
    return folder / "animals.csv"


def trips(folder):
    """Fares that follow from the distance, the zone and the hour."""
    rng, rows = np.random.default_rng(0), 4000
    start = pd.Timestamp("2019-03-01") + pd.to_timedelta(rng.integers(31 * 86_400, size=rows), "s")
    zone, distance = rng.integers(40, size=rows), rng.exponential(3, rows).round(2)
    table = pd.DataFrame({"pickup": start, "distance": distance})
    table["zone"] = [f"Zone {number}, east" for number in zone]
    table["payment"] = rng.choice(["cash", "credit card", None], rows)
    table["total"] = (3 + 400 * distance + 100 * (zone % 7) + 200 * (start.hour > 16)).round(2)
    table.to_csv(folder / "trips.csv", index=False)
    return folder / "trips.csv"


def taxis(folder):
    """The columns of the file that the guide uses. Only tips by card are recorded."""
    rng, rows = np.random.default_rng(0), 3000
    start = pd.Timestamp("2019-03-01") + pd.to_timedelta(rng.integers(31 * 24, size=rows), "h")
    minutes, payment = rng.integers(2, 60, rows), rng.choice(["cash", "credit card", None], rows)
    table = pd.DataFrame({"pickup": start, "dropoff": start + pd.to_timedelta(minutes, "min")})
    table["passengers"], table["fare"] = (
        rng.integers(5, size=rows),
        rng.exponential(9, rows).round(2),
    )
    table["tip"] = ((payment == "credit card") * (minutes / 10 + rng.random(rows))).round(2)
    table["total"], table["payment"] = table["fare"] + table["tip"], payment
    table.to_csv(folder / "taxis.csv", index=False)


def far_clusters(folder):
    """Fifteen clusters far from the origin. Returns their inertia too."""
    rng, label = np.random.default_rng(0), np.arange(5000) % 15
    centers = 2e5 * (1 + np.column_stack(np.divmod(label, 4)) + 0.15 * rng.random((15, 2))[label])
    table = pd.DataFrame(rng.normal(centers, 2e4).round(), columns=["x", "y"])
    table.assign(label=label).to_csv(folder / "clusters.csv", index=False)
    inertia = np.square(table - table.groupby(label).transform("mean")).to_numpy().sum()
    return folder / "clusters.csv", inertia


def cells(folder):
    """Sparse counts of 765 genes in six kinds of cell. Returns the leading variances too."""
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.3, 1 + np.arange(6)[:, None], (6, 765)) / 2
    counts = sparse.csr_matrix(np.log1p(rng.poisson(rates[np.arange(700) % 6])), dtype=np.float32)
    with h5py.File(folder / "cells.h5ad", "w") as root:
        matrix = root.create_group("X")
        matrix.attrs.update({"encoding-type": "csr_matrix", "shape": counts.shape})
        matrix.update({part: getattr(counts, part) for part in ("data", "indices", "indptr")})
    return folder / "cells.h5ad", np.linalg.eigvalsh(np.cov(counts.toarray().T))[:-6:-1]
