"""A regression is as good in any unit of its target."""

import numpy as np
import pytest
import xgboost

from relight.core.errors import InputError
from relight.store.bundle import Bundle
from support.boosting import boost
from support.engines import ArrayDataset, split_of

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).normal(size=(800, 3)).astype(np.float32)
Y = (X[:, 0] + 0.5 * X[:, 1]).astype(float)
POSITIVE = np.exp(Y / 3)
ALONE = {"n_workers": 1}


def predicted(fitted):
    return fitted.predictions()["prediction"].to_numpy()


@pytest.mark.parametrize(
    ("params", "target"),
    [
        ({}, Y * 1e-5),
        ({}, Y * 1e-25),
        ({}, Y * 1e25),
        ({}, Y + 1.7e12),
        ({}, Y * 1e-7 - 1),
        ({"booster": "dart", "rate_drop": 0.02}, Y * 1e-5 + 3),
        ({"objective": "reg:absoluteerror"}, Y * 1e-5),
        ({"objective": "reg:quantileerror", "quantile_alpha": 0.5}, Y + 1e10),
        ({"objective": "reg:pseudohubererror"}, Y * 1e-5),
        ({"objective": "reg:pseudohubererror"}, Y + 50),
        ({"objective": "reg:pseudohubererror"}, POSITIVE * 1e5),
        ({"objective": "reg:squaredlogerror"}, POSITIVE * 1e-5),
        ({"objective": "reg:squaredlogerror"}, POSITIVE * 1e5),
        ({"objective": "count:poisson"}, POSITIVE * 1e-5),
        ({"objective": "reg:gamma"}, POSITIVE * 1e-12),
        ({"objective": "reg:tweedie"}, POSITIVE * 1e-9),
        ({"objective": "reg:logistic"}, POSITIVE * 1e-5),
    ],
    ids=lambda each: each.get("objective", "") if isinstance(each, dict) else f"{each[0]:.0e}",
)
def test_any_unit_is_learnt(cpu_client, tmp_path, params, target):
    data = ArrayDataset(X, target=target)
    fitted = boost(cpu_client, data, tmp_path, rounds=40, params=params)
    assert fitted.metrics()["r2"] > 0.93
    on_its_own = fitted.model.booster.inplace_predict(X)
    if params.get("objective") == "reg:squaredlogerror":
        on_its_own = np.expm1(on_its_own)
    np.testing.assert_allclose(on_its_own, predicted(fitted), rtol=1e-5)
    assert fitted.model.apply(data.block(0, 0).read(), "cpu").schema == fitted.predictions().schema


@pytest.mark.parametrize(
    ("objective", "powers"),
    [
        ("reg:squarederror", {"gamma": 2, "reg_alpha": 1, "max_delta_step": 1, "base_score": 1}),
        ("reg:pseudohubererror", {"huber_slope": 1, "min_split_loss": 2, "base_score": 1}),
        ("count:poisson", {"gamma": 1, "alpha": 1, "lambda": 1, "min_child_weight": 1}),
    ],
)
def test_parameters_are_in_the_targets_unit(cpu_client, tmp_path, objective, powers):
    unit, train = 2.0**-20, split_of(len(X)) >= 0.2
    params = {"objective": objective} | {name: 0.3 * unit**power for name, power in powers.items()}
    data = ArrayDataset(X, target=POSITIVE * unit)
    fitted = boost(cpu_client, data, tmp_path, on=ALONE, params=params)
    rows = xgboost.QuantileDMatrix(X[train], POSITIVE[train])
    plain = xgboost.train(params | dict.fromkeys(powers, 0.3) | {"nthread": 1}, rows, 10)
    np.testing.assert_allclose(predicted(fitted) / unit, plain.inplace_predict(X), rtol=1e-4)


def test_the_loss_by_round_is_in_the_targets_unit_and_resumes(cpu_client, tmp_path):
    data, train = ArrayDataset(X, target=Y * 1e-5 + 1), split_of(len(X)) >= 0.2
    whole = boost(cpu_client, data, tmp_path / "a", every=5)
    rmse = np.sqrt(np.mean((predicted(whole) - data.target)[train] ** 2))
    assert whole.model.state.meta["history"][-1] == pytest.approx(rmse, rel=1e-3)
    resumed = boost(cpu_client, data, tmp_path / "b", resume=whole.checkpoints[0])
    assert resumed.model.state == whole.model.state


def test_a_checkpoint_without_a_unit_goes_on_in_the_targets_own(cpu_client, tmp_path):
    data, train = ArrayDataset(X, target=Y / 100), split_of(len(X)) >= 0.2
    rows = xgboost.QuantileDMatrix(X[train], data.target[train])
    five, ten = (xgboost.train({"nthread": 1}, rows, rounds) for rounds in (5, 10))
    meta = {"history": [5, 4, 3, 2, 1], "metric": "train-rmse", "best_round": 5}
    checkpoint = Bundle(meta, files={"booster.ubj": bytes(five.save_raw("ubj"))})
    resumed = boost(cpu_client, data, tmp_path, on=ALONE, resume=checkpoint)
    np.testing.assert_allclose(predicted(resumed), ten.inplace_predict(X), atol=1e-7)


@pytest.mark.parametrize(
    ("unit", "params", "message"),
    [
        (1e-40, {}, "another unit"),
        (1e5, {"objective": "reg:pseudohubererror", "huber_slope": 1}, "huber_slope is far below"),
    ],
)
def test_what_cannot_be_learnt_is_refused(cpu_client, tmp_path, unit, params, message):
    with pytest.raises(InputError, match=message):
        boost(cpu_client, ArrayDataset(X, target=Y * unit), tmp_path, params=params)


@pytest.mark.gpu
def test_a_tiny_far_target_on_a_gpu(gpu_client, tmp_path):
    data = ArrayDataset(X, target=Y * 1e-5 + 1e3)
    job = {"on": {"device": "gpu"}, "rounds": 40, "early_stopping_rounds": 5}
    assert boost(gpu_client, data, tmp_path, **job).metrics()["r2"] > 0.95
