"""The supervisor keeps a plain function alive."""

import json
import os
import signal

import pytest
from distributed import get_client

import relight


@pytest.mark.quick
def test_a_function_resumes_from_its_checkpoint_after_a_killed_worker(tmp_path, prefect_url):
    @relight.supervised(cluster={"device": "cpu", "n_workers": 1}, output={"path": str(tmp_path)})
    def add_squares(count):
        saved = relight.restore()
        total, first = (saved.state.meta["total"], saved.step) if saved else (0, 0)
        for number in range(first, count):
            if number == 3 and not saved:
                get_client().submit(lambda: os.kill(os.getpid(), signal.SIGKILL)).result()
            total += get_client().submit(pow, number, 2).result()
            relight.checkpoint({"total": total}, step=number + 1)
        return total

    assert add_squares(6) == 55
    attempts = json.loads((tmp_path / "result.json").read_text())["attempts"]
    assert [(each["cause"], each["resumed_from"]) for each in attempts] == [
        ("worker-lost", None),
        (None, 3),
    ]
