"""The XGBoost objectives that a job may name, and the loss that each is judged by."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple


class Objective(NamedTuple):
    loss: str
    link: Literal["identity", "log", "log1p", "logit", "softmax", "hazard"]
    """How the sum of the trees, or the loss, relates to the target's unit."""


OBJECTIVES = {
    "reg:squarederror": Objective("rmse", "identity"),
    "reg:linear": Objective("rmse", "identity"),
    "reg:absoluteerror": Objective("mae", "identity"),
    "reg:quantileerror": Objective("pinball", "identity"),
    "reg:expectileerror": Objective("expectile_loss", "identity"),
    "reg:pseudohubererror": Objective("pseudo_huber", "identity"),
    "reg:squaredlogerror": Objective("rmsle", "log1p"),
    "count:poisson": Objective("poisson_deviance", "log"),
    "reg:gamma": Objective("gamma_deviance", "log"),
    "reg:tweedie": Objective("tweedie_deviance", "log"),
    "survival:cox": Objective("cox_nloglik", "hazard"),
    "reg:logistic": Objective("log_loss", "logit"),
    "binary:logistic": Objective("log_loss", "logit"),
    "binary:logitraw": Objective("log_loss", "logit"),
    "multi:softprob": Objective("log_loss", "softmax"),
    "multi:softmax": Objective("log_loss", "softmax"),
}
_SETTINGS = {
    "pinball": ("quantile_alpha", 0.5),
    "expectile_loss": ("expectile_alpha", 0.5),
    "pseudo_huber": ("huber_slope", 1.0),
    "tweedie_deviance": ("tweedie_variance_power", 1.5),
    "weighted_log_loss": ("scale_pos_weight", 1.0),
}


class Loss(NamedTuple):
    name: str
    setting: float = 0.0
    """Its quantile, slope, power or weight, if it has one."""
    positive: int = 1
    """The code of the class that a weight applies to."""

    @classmethod
    def named(cls, name: str, params: Mapping[str, Any]) -> "Loss":
        return cls(name, number(params.get(*_SETTINGS[name])) if name in _SETTINGS else 0.0)


def objective_of(params: Mapping[str, Any]) -> Objective:
    """For a regression, where the default is the squared error."""
    return OBJECTIVES.get(str(params.get("objective")), OBJECTIVES["reg:squarederror"])


def own_loss(params: Mapping[str, Any], n_classes: int) -> Loss:
    """What a fit with these parameters minimises. `n_classes` is 0 for a regression."""
    if not n_classes:
        return Loss.named(objective_of(params).loss, params)
    weighted = Loss.named("weighted_log_loss", params)
    binary = n_classes == 2 and objective_of(params).link != "softmax"
    return weighted if binary and weighted.setting != 1 else Loss("log_loss")


def boosting_scores(params: Mapping[str, Any], n_classes: int) -> list[str]:
    """The metrics of such a fit. `d2` is to any other loss what `r2` is to the squared error."""
    own = own_loss(params, n_classes).name
    usual = (
        ["log_loss", "accuracy", "roc_auc", "average_precision"]
        if n_classes
        else ["rmse", "r2", "mae"]
    )
    if own == "cox_nloglik":  # A hazard ratio is no estimate of the target.
        usual = []
    return usual if own in usual[:1] else list(dict.fromkeys([own, "d2", *usual]))


def number(value: object) -> float:
    """XGBoost also takes a number as text, or as a list of one."""
    return float(str(value).strip("[](), "))
