"""Times a search of twenty trials beside a bare Optuna loop over the same rows and settings.

    python benchmarks/tuning.py gpu|cpu [--rows N]

Relight's time is its whole `tune` stage, which reads the file. The loop starts from arrays.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import xgboost

import relight
from relight.core.arrays import to_device
from relight.nightly.tuning import UNPRUNED_TRIALS

ROUNDS = 200
SPACE = {
    "params.max_depth": {"low": 4, "high": 10},
    "params.eta": {"low": 0.02, "high": 0.3, "log": True},
}


class Pruning(xgboost.callback.TrainingCallback):
    """Relight's rule: look at every tenth of the rounds, and from the third on."""

    def __init__(self, trial):
        self.trial = trial

    def after_iteration(self, model, epoch, evals_log):
        tenths, rest = divmod(10 * (epoch + 1), ROUNDS)
        if not rest:
            self.trial.report(evals_log["valid"]["logloss"][-1], tenths)
            if 3 <= tenths < 10 and self.trial.should_prune():
                raise optuna.TrialPruned


def bare_search(x, y, settings, device):
    train_end, valid_end = int(0.64 * len(x)), int(0.8 * len(x))
    train = xgboost.QuantileDMatrix(x[:train_end], y[:train_end])
    valid = xgboost.QuantileDMatrix(x[train_end:valid_end], y[train_end:valid_end], ref=train)

    def objective(trial):
        params = {"objective": "binary:logistic", "device": "cuda" if device == "gpu" else "cpu"}
        params["max_depth"] = trial.suggest_int("params.max_depth", 4, 10)
        params["eta"] = trial.suggest_float("params.eta", 0.02, 0.3, log=True)
        log = {}
        watch = {"evals": [(valid, "valid")], "evals_result": log, "verbose_eval": False}
        xgboost.train(params, train, ROUNDS, callbacks=[Pruning(trial)], **watch)
        return log["valid"]["logloss"][-1]

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(UNPRUNED_TRIALS))
    for each in settings:
        study.enqueue_trial(each)
    study.optimize(objective, len(settings))
    return study


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("device", choices=["gpu", "cpu"])
    parser.add_argument("--rows", type=int, default=8_000_000)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    x = rng.standard_normal((options.rows, 64), np.float32)
    y = (x[:, :8].sum(axis=1) + x[:, 8] * x[:, 9] + rng.normal(size=len(x)) > 0).astype(np.int32)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RELIGHT_HOME"], data = f"{scratch}/home", Path(scratch, "rows.parquet")
        pd.DataFrame(x).add_prefix("x").assign(y=y).to_parquet(data, use_dictionary=False)
        job = {
            "data": {"path": str(data), "target": "y"},
            "model": {"kind": "xgboost", "rounds": ROUNDS},
            "tune": {"trials": 20, "metric": "log_loss", "space": SPACE},
            "cluster": {"device": options.device},
            "output": {"predictions": False},
        }
        events = []
        result = relight.run(
            job,
            out=f"{scratch}/out",
            on_event=lambda event: events.append(event | {"time": time.time()}),
        )
    entered = {each["stage"]: each["time"] for each in events if each["event"] == "stage"}
    ours = entered["fit"] - entered["tune"]
    x, y = (to_device(each, options.device) for each in (x, y))
    started = time.time()
    study = bare_search(x, y, [each.params for each in result.trials], options.device)
    theirs = time.time() - started
    best = min(each.value for each in result.trials if each.value)
    pruned = sum(each.state == "pruned" for each in result.trials)
    print(f"Relight {ours:.1f} s, {pruned} pruned, best log loss {best:.4f}")
    print("  ", *(f"{each.seconds:.1f}" for each in result.trials))
    pruned = sum(each.state.name == "PRUNED" for each in study.trials)
    print(f"Optuna {theirs:.1f} s, {pruned} pruned, best log loss {study.best_value:.4f}")
    print("  ", *(f"{each.duration.total_seconds():.1f}" for each in study.trials))
    print(f"{ours / theirs:.2f} x")
    assert len(result.attempts) == 1 and best < 1.02 * study.best_value


if __name__ == "__main__":
    main()
