"""A plain XGBoost script, which knows nothing of Relight. It dies if two cards cannot use NCCL.

relight exec --set cluster.n_workers=2 examples/xgboost_dask.py
"""

import os

import dask.array as da
import xgboost.dask
from distributed import Client


def has_gpu():
    return bool(os.environ.get("CUDA_VISIBLE_DEVICES"))


if __name__ == "__main__":
    with Client() as client:
        rows = da.random.default_rng(0).standard_normal((40_000, 20), chunks=(5_000, 20))
        truth = (rows[:, 0] + rows[:, 1] ** 2 > 1).astype(int)
        device = "cuda" if all(client.run(has_gpu).values()) else "cpu"
        model = xgboost.dask.DaskXGBClassifier(n_estimators=30, max_depth=4, device=device)
        model.fit(rows[:30_000], truth[:30_000])
        accuracy = (model.predict(rows[30_000:]) == truth[30_000:]).mean().compute()
        print(f"accuracy {accuracy:.2f} on {device}")
