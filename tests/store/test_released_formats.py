"""Models stored by earlier releases must still open, and give the same answers.

Never write these files again. For a new format version, add a folder.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import relight

MODELS = sorted(path.parent for path in Path(__file__).parent.glob("format-*/*/manifest.json"))


def test_every_kind_of_model_is_kept():
    assert {folder.name for folder in MODELS} == {"kmeans", "pca", "knn", "xgboost"}


@pytest.mark.parametrize("folder", MODELS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_model_predicts_as_it_did(folder):
    predicted = relight.load_model(folder).predict(pd.read_csv(folder.with_name("rows.csv")))
    expected = pd.read_json(folder.with_suffix(".json"))
    assert list(predicted.columns) == list(expected.columns)
    for name in expected:
        ours, theirs = (np.array(table[name].tolist()) for table in (predicted, expected))
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, atol=1e-5)
        else:
            np.testing.assert_array_equal(ours, theirs)
