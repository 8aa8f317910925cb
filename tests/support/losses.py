"""Take workers away from a run that is under way."""

import os
import time

import psutil

from support.runs import wait_for

HOLDING = """
import os, sys, time

if "relight.supervisor.attempt.process" in sys.orig_argv:
    from relight.store.checkpoints import Checkpoints

    save = Checkpoints.save

    def slowly(self, checkpoint):
        time.sleep({seconds})
        while os.path.exists({hold!r}):
            time.sleep(0.02)
        save(self, checkpoint)

    Checkpoints.save = slowly
"""


def slow_checkpoints(folder, seconds=0.1):
    """An environment in which checkpoints take a while, and wait while the file `hold` exists."""
    hold = str(folder / "hold")
    (folder / "sitecustomize.py").write_text(HOLDING.format(seconds=seconds, hold=hold))
    return {"PYTHONPATH": str(folder)}


def kill_after_checkpoints(run, signals):
    """Each signal goes to the older of two workers, once the fit has moved on at full size.

    Returns the seconds from each signal to the next checkpoint.
    """
    pids, delays = [each["pid"] for each in run.await_event("cluster-up")["workers"]], []
    hold = run.out.parent / "hold"
    run.await_event("checkpoint", lambda event: event["step"] > 0)
    for count, number in enumerate(signals, 1):
        assert psutil.pid_exists(pids[0]), run.event_text()
        os.kill(pids.pop(0), number)
        sent = time.time()
        lost = run.await_event("worker-lost", lambda event, at=sent: event["time"] > at)
        saved = run.await_event("checkpoint", lambda event, at=lost["time"]: event["time"] > at)
        delays.append(saved["time"] - sent)
        hold.touch()  # Or the fit would be over before its replacement is there.
        wait_for(lambda count=count: len(run.events("worker-joined")) == count, "a replacement")
        pids.append(run.events("worker-joined")[-1]["pid"])
        hold.unlink()
        run.await_event("checkpoint", lambda event, at=time.time(): event["time"] > at)  # noqa: B008
    return delays
