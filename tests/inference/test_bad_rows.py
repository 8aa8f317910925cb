"""Finding bad rows, with the model in a real process of its own."""

import random
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from relight.core.errors import DiagnosedError, InputError, OwnCodeError, RowError
from relight.inference.allowed_code import VARIABLE, require_allowed
from relight.inference.answers import as_table, conformed
from relight.inference.bad_rows import Scorer
from relight.inference.model_host import ModelHost
from relight.inference.model_process import Reply
from relight.inference.own_models import find_own_model


def rows(count):
    return pa.table({"note": ["fine"] * count, "x": np.arange(count)})


class Mock:
    """`fails` gives the reply to a batch's values, or None to let it pass."""

    def __init__(self, fails):
        self.fails, self.calls = fails, []

    def call(self, table):
        self.calls.append(x := table["x"].to_pylist())
        return self.fails(x) or Reply("done", pa.table({"y": [2 * each for each in x]}))


def scorer(model, most_bad=1000, sizes=None):
    return Scorer(model, most_bad=most_bad, on_smaller=([] if sizes is None else sizes).append)


@pytest.mark.parametrize("seed", range(30))
def test_exactly_the_bad_rows_are_set_aside(seed):
    rng = random.Random(seed)
    count = rng.randint(20, 400)
    bad = {at: rng.choice(["raised", "crashed", "hung"]) for at in rng.sample(range(count), 3)}
    model = Mock(lambda x: next((Reply(bad[at], "no") for at in x if at in bad), None))
    table, reasons = scorer(model).score(rows(count))
    assert reasons.keys() == bad.keys()
    assert table["y"].to_pylist() == [None if at in bad else 2 * at for at in range(count)]


def test_a_passing_fault_is_not_blamed_on_a_row():
    left = [Reply("raised", "ConnectionError")] * 7
    model = Mock(lambda x: left.pop() if 40 in x and left else None)
    table, reasons = scorer(model).score(rows(64))
    assert not left and not reasons and not table["y"].null_count


def test_a_lasting_fault_is_not_blamed_on_a_row():
    model = Mock(lambda x: len(model.calls) > 1 and Reply("raised", "CUDA error: unknown error"))
    (searching := scorer(model)).score(rows(4))
    with pytest.raises(DiagnosedError, match="row that it took before"):
        searching.score(rows(64))


def test_a_model_that_fails_on_everything_stops_after_a_few_calls():
    model = Mock(lambda x: Reply("raised", "KeyError: 'z'"))
    with pytest.raises(OwnCodeError, match=r"every row.*KeyError"):
        scorer(model).score(rows(100_000))
    assert len(model.calls) < 20


def test_by_default_the_first_bad_row_stops_it_and_names_the_column():
    with pytest.raises(RowError) as caught:
        scorer(Mock(lambda x: 7 in x and Reply("raised", "ValueError: 7")), None).score(rows(30))
    assert caught.value.row == 7 and "Column 'x'" in caught.value.problem


@pytest.fixture
def hosted(tmp_path):
    hosts = []

    def host(source, device="cpu", timeout=None):
        (tmp_path / "model.py").write_text(source)
        model = find_own_model(f"python:{tmp_path}/model.py:score")
        hosts.append(ModelHost(model, device, timeout, lambda: None))
        return hosts[-1]

    yield host
    for each in hosts:
        each.close()


HUNGRY = {
    "numpy": "import numpy as np\ndef need(n): np.empty(2**50 if n > 100 else 1)",
    "cupy": "import cupy\ncupy.get_default_memory_pool().set_limit(101 << 20)\n"
    "def need(n): cupy.empty(n << 20, 'u1')",
    "rmm": "import rmm\nrmm.reinitialize(True, False, 1 << 20, 104 << 20)\n"
    "def need(n): rmm.DeviceBuffer(size=n << 20)",
    "torch": "import torch\ntotal = torch.cuda.mem_get_info()[1]\n"
    "torch.cuda.set_per_process_memory_fraction((104 << 20) / total)\n"
    "def need(n): torch.empty(n << 20, dtype=torch.uint8, device='cuda')",
}


@pytest.mark.parametrize(
    "library", [pytest.param(each, marks=[pytest.mark.gpu] * (each != "numpy")) for each in HUNGRY]
)
def test_out_of_memory_halves_the_batch_and_keeps_the_size(hosted, library):
    if not find_spec(library):
        pytest.skip(f"needs {library}")
    source = f"{HUNGRY[library]}\ndef score(frame):\n need(len(frame))\n return frame.x * 2"
    sizes = []
    searching = scorer(hosted(source, "cpu" if library == "numpy" else "gpu"), None, sizes)
    for _ in range(2):
        table, reasons = searching.score(rows(600))
        assert table["prediction"].to_pylist() == list(range(0, 1200, 2)) and not reasons
    assert sizes == [75]


@pytest.mark.slow
def test_a_row_that_hangs_is_set_aside(hosted):
    source = (
        "import time\ndef score(frame):\n time.sleep(999 * (2 in set(frame.x)))\n return frame.x"
    )
    table, reasons = scorer(hosted(source, timeout=2)).score(rows(4))
    assert table["prediction"].to_pylist() == [0, 1, None, 3] and "hung" in reasons[2]


INDEX = pd.RangeIndex(2)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (np.array([1, 2]), {"prediction": [1, 2]}),
        (np.array([[1, 2], [3, 4]], np.float16), {"prediction": [[1, 2], [3, 4]]}),
        ({"a": ["x", None], "b": np.eye(2)}, {"a": ["x", None], "b": [[1, 0], [0, 1]]}),
        (pd.DataFrame({"a": [5, 6]}, index=[1, 0]), {"a": [6, 5]}),
        (pd.Series(["x", "y"], name="label", dtype="category"), {"prediction": ["x", "y"]}),
    ],
)
def test_answers_become_columns(answer, expected):
    assert as_table(answer, INDEX).to_pydict() == expected


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ([1, 2, 3], "returned 3 rows for 2"),
        (None, "no column of numbers"),
        ({"other": [1, 2]}, "same for every chunk"),
        ([1.5, 2], "as double, after int64"),
    ],
)
def test_wrong_answers_are_named(answer, message):
    with pytest.raises(OwnCodeError, match=message):
        conformed(as_table(answer, INDEX), pa.schema({"prediction": pa.int64()}))


def test_a_change_to_an_imported_file_is_another_model(tmp_path):
    (tmp_path / "model.py").write_text("from helper import score")
    digests = set()
    for version in (1, 2):
        (tmp_path / "helper.py").write_text(f"def score(frame): return {version}")
        digests.add(find_own_model(f"python:{tmp_path}/model.py:score").digest)
    assert len(digests) == 2


@pytest.mark.parametrize(
    ("place", "allowed"),
    [
        ("/srv/models/a/b.py", True),
        ("/srv/models/../secret.py", False),
        ("/srv/models-of-others/b.py", False),
        ("team.scores", True),
        ("teammate", False),
        ("models:/churn@champion", True),
        ("models:/churn2/1", False),
        ("models:/churn/../other/1", False),
    ],
)
def test_a_deployment_runs_code_only_from_allowed_places(monkeypatch, place, allowed):
    monkeypatch.setenv(VARIABLE, "/srv/models, team, models:/churn")
    if allowed:
        assert require_allowed(place, "model") is None
    else:
        with pytest.raises(InputError, match="--allow-code"):
            require_allowed(place, "model")
