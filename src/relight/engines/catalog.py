"""Which class serves which kind of model, and how models are stored."""

from pkgutil import resolve_name
from typing import Any

from pydantic import TypeAdapter

from relight.core.errors import InputError
from relight.core.job import Job
from relight.core.model_spec import ModelSpec, XGBoostSpec
from relight.core.promotion import check_gate
from relight.data.base import Schema
from relight.engines.base import Compute, Engine, Model
from relight.engines.xgboost_params import booster_params
from relight.store.bundle import MANIFEST, Bundle, load_bundle, save_bundle
from relight.store.folder import Folder

# By name, so that a job imports only the libraries that it uses.
_ENGINES = {
    ("kmeans", "blockwise"): "kmeans_engine:KMeansEngine",
    ("kmeans", "cuml"): "cuml_kmeans:CumlKMeansEngine",
    ("pca", "blockwise"): "pca_engine:PCAEngine",
    ("pca", "cuml"): "cuml_pca:CumlPCAEngine",
    ("knn", "blockwise"): "knn_engine:KNNEngine",
    ("knn", "cuml"): "cuml_knn:CumlKNNEngine",
    ("xgboost", "xgboost"): "xgboost_engine:XGBoostEngine",
}
_MODELS = {
    "kmeans": "kmeans_model:KMeansModel",
    "pca": "pca_model:PCAModel",
    "knn": "knn_model:KNNModel",
    "xgboost": "xgboost_model:XGBoostModel",
}


def engine_for(compute: Compute, spec: ModelSpec) -> Engine:
    name = _ENGINES[spec.kind, compute.plan.engine]
    engine: Engine = resolve_name(f"{__package__}.{name}")(compute)
    return engine


def check_against_data(job: Job, schema: Schema) -> None:
    """Refuse an objective, a metric or a gate that does not suit the data as it is read."""
    if isinstance(job.model, XGBoostSpec):
        booster_params(job.model, schema)
    check_gate(job, len(schema.target.classes or ()) if schema.target else 0)


def save_model(
    folder: Folder,
    spec: ModelSpec,
    schema: Schema,
    state: Bundle,
    extra: dict[str, Any] | None = None,
) -> Model:
    """Store what a fit returned. `extra` is anything that JSON holds."""
    meta = {
        "spec": spec.model_dump(mode="json"),
        "schema": schema.model_dump(mode="json"),
        "state": state.meta,
        "extra": extra or {},
    }
    save_bundle(folder, Bundle(meta, state.arrays, state.files))
    return _model(folder, spec, schema, state, extra or {})


def load_model(folder: Folder) -> Model:
    if not folder.exists(MANIFEST):
        hint = f" Did you mean {folder / 'model'}?" if folder.exists(f"model/{MANIFEST}") else ""
        raise InputError(f"{folder} is not a model folder: it has no {MANIFEST}.{hint}")
    stored = load_bundle(folder)
    try:
        spec: ModelSpec = TypeAdapter(ModelSpec).validate_python(stored.meta["spec"])
        schema = Schema.model_validate(stored.meta["schema"])
        state = Bundle(stored.meta["state"], stored.arrays, stored.files)
        extra = stored.meta["extra"]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder} is not a model folder: its {MANIFEST} describes no model that this "
            "Relight knows. Give the model/ folder of a finished run."
        ) from error
    return _model(folder, spec, schema, state, extra)


def _model(
    folder: Folder, spec: ModelSpec, schema: Schema, state: Bundle, extra: dict[str, Any]
) -> Model:
    model_class = resolve_name(f"{__package__}.{_MODELS[spec.kind]}")
    model: Model = model_class(spec, schema, state, folder, extra=extra)
    return model
