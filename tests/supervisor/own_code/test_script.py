"""`relight exec` protects a script that knows nothing of it."""

import os
import select
import signal
import subprocess
import sys

import psutil
import pytest

from support.runs import PATIENCE, Command, wait_for
from support.scripts import executed, place_of, standing_cluster, started
from support.stranger import open_doors, ports_of

pytestmark = pytest.mark.usefixtures("prefect_url")

CRASHING = """
import ctypes
from distributed import KilledWorker

def parse(item):
    if item == "bad":
        ctypes.string_at(0)
    if item == "unlucky" and once():
        die()
    if item == "cold" and once("frozen"):
        die(signal.SIGSTOP)
    return item
"""


def test_dask_heals_what_it_can_and_each_loss_is_on_record(tmp_path):
    main = """
    import dask
    dask.config.set({"distributed.scheduler.allowed-failures": 1})
    with Client(**ONE) as client:
        for item in ("unlucky", "bad", "cold", "good"):
            try:
                print(client.submit(parse, item, key=item).result())
            except KilledWorker:
                print("skipped")
    """
    done = executed(tmp_path, main, top=CRASHING)
    assert (done.stdout.split(), done.causes) == (["unlucky", "skipped", "cold", "good"], [None])
    lost = [(each["signal"], *each["tasks"]) for each in done.events("worker-lost")]
    assert lost == [("SIGKILL", "unlucky"), *[("SIGSEGV", "bad")] * 2, ("SIGKILL", "cold")]
    assert "frozen" in done.events("worker-lost")[-1]["reason"]
    report = (done.out / "report.html").read_text()
    assert "SIGSEGV, while it held bad" in report and "skipped\ncold\ngood" in report


def test_workers_that_die_before_their_nanny_has_heard_them_do_not_hang_the_close(tmp_path):
    top = """
    def strike():
        if once("first") or once("second"):
            die()
    """
    main = """
    with Client(**ONE) as client:
        process = client.cluster.workers[0].process
        waits, wait = [], process._wait_until_connected

        async def slowly(uid):
            waits.append(uid)
            print("at once:", len(waits))
            try:
                return await wait(uid)
            finally:
                waits.remove(uid)

        process._wait_until_connected, process._init_msg_interval = slowly, 3
        client.submit(strike).result()
    """
    assert executed(tmp_path, main, top=top).stdout.splitlines() == ["at once: 1"] * 2


def test_a_script_that_dask_finishes_under_steady_losses_is_finished(tmp_path):
    top = """
    def work(item):
        if item % 6 == 3 and once(f"struck-{item}"):
            die()
        time.sleep(0.3)
        return item
    """
    main = """
    with Client(**ONE | {"n_workers": 2}) as client:
        batches = (client.map(work, range(at, at + 6)) for at in range(0, 30, 6))
        print(sum(sum(client.gather(each)) for each in batches))
    """
    done = executed(tmp_path, main, top=top)
    assert (done.stdout, done.causes, len(done.events("worker-lost"))) == ("435\n", [None], 5)


def test_a_dead_script_restarts_if_it_has_only_logged_and_overwritten(tmp_path):
    main = """
    import logging
    logging.basicConfig(filename="notes.txt", level=logging.INFO)
    logging.info("top")
    Path("out.csv").write_text("header\\n")
    with open("out.csv", "a") as file:
        file.write(sys.stdin.read())
    if once():
        die()
    """
    (tmp_path / "input").write_text("row\n")
    done = executed(tmp_path, main, prefix=["sh", "-c", 'exec "$@" <input', "sh"])
    assert done.causes == ["worker-lost", None]
    assert (tmp_path / "out.csv").read_text() == "header\nrow\n"
    assert (tmp_path / "notes.txt").read_text().count("top") == 2


APPEND_ON_A_WORKER = """
def bill():
    with open("bills.csv", "a") as file:
        file.write("paid\\n")
"""


def test_a_restart_that_would_repeat_an_effect_is_refused_unless_allowed(tmp_path):
    main = """
    with Client(**ONE) as client:
        client.submit(bill).result()
    if once():
        die()
    """
    secrets = ("--day", "2026-01-31", "--token", "tok-123456", "-p", "hunter2", "swordfish9")
    done = executed(tmp_path, main, *secrets, top=APPEND_ON_A_WORKER, code=-signal.SIGKILL)
    assert (tmp_path / "bills.csv").read_text() == "paid\n"
    verdict = done.result["verdict"]
    assert verdict.startswith("script.py --day 2026-01-31 --token [redacted] -p [redacted]")
    for part in (f"bills.csv ({place_of(tmp_path, 'bills.csv')})", "recovery.rerun", "SIGKILL"):
        assert part in verdict and part in done.stderr
    written = "".join(path.read_text() for path in done.out.rglob("*") if path.is_file())
    shown = written + str([done.flow_runs(), done.artifacts()])
    assert not [each for each in secrets[3::2] + secrets[-1:] if each in shown]
    (tmp_path / "struck").unlink()
    again = executed(tmp_path, main, top=APPEND_ON_A_WORKER, flags=["recovery.rerun=always"])
    assert again.causes == ["worker-lost", None]


def test_a_table_that_the_first_attempt_made_is_not_appended_to(tmp_path):
    main = """
    import dask.dataframe as dd, pandas as pd
    today = dd.from_pandas(pd.DataFrame({"sold": range(100)}), npartitions=2)
    today.to_parquet("table", append=Path("table").exists(), write_index=False)
    if once():
        die()
    """
    done = executed(tmp_path, main, code=1)
    assert len(list((tmp_path / "table").iterdir())) == 2
    assert f"appended to {tmp_path}/table ({place_of(tmp_path, 'append=')})" in done.stderr


def test_tasks_that_wait_for_each_other_are_named(tmp_path):
    top = """
    from distributed import get_client
    def outer():
        return get_client().submit(abs, -1).result()
    """
    done = executed(tmp_path, "Client(**ONE).submit(outer).result()", top=top, code=1)
    assert done.causes == ["user-code"] and "worker_client" in done.stderr
    assert f"{place_of(tmp_path, 'get_client().submit')} waits for other tasks" in done.stderr


@pytest.mark.parametrize(("call", "code"), [("Client(n_workers=1)", 1), ("Client()", 0)])
def test_a_missing_guard_is_named_unless_the_cluster_is_ours(tmp_path, call, code):
    (tmp_path / "bare.py").write_text(f"from distributed import Client\nprint({call}.ncores())")
    done = Command("exec", "--set=cluster.n_workers=1", "bare.py", cwd=tmp_path).finish(code)
    assert ("another cluster at bare.py, line 2" in done.stderr) == bool(code)
    assert ("if __name__ ==" in done.stderr, "tcp://" in done.stdout) == (bool(code), not code)


def test_settings_win_over_the_script_or_say_that_they_cannot(tmp_path):
    main = """
    with LocalCluster(3, memory_limit="2GiB", dashboard_address=None) as cluster:
        cluster.scale(4)
        workers = Client(cluster).scheduler_info(n_workers=-1)["workers"].values()
        print(len(cluster.worker_spec), [each["memory_limit"] >> 20 for each in workers])
    """
    flags = ["cluster.n_workers=1", "cluster.memory_limit=700MiB", "cluster.gpu_memory_limit=1GiB"]
    done = executed(tmp_path, main, flags=flags)
    assert done.stdout == "1 [700]\n"
    assert "Without effect: cluster.gpu_memory_limit cannot change LocalCluster(" in done.stderr


def test_the_settings_address_wins_and_its_workers_are_watched_but_never_harmed(tmp_path):
    main = """
    with Client(n_workers=3) as client:
        print(client.scheduler.address, client.submit(bill).result(), flush=True)
    die()
    """
    with standing_cluster(tmp_path) as cluster:
        flags = [f"cluster.address={cluster.address}", "cluster.n_workers=3"]
        done = executed(tmp_path, main, top=APPEND_ON_A_WORKER, flags=flags, code=-signal.SIGKILL)
    assert done.stdout == f"{cluster.address} None\n" and "bills.csv" in done.result["verdict"]
    assert "Without effect: cluster.n_workers" in done.stderr


def test_a_drill_reaches_the_scripts_own_cluster(tmp_path):
    main = "print(Client(**ONE).submit(lambda: time.sleep(3) or 42).result())"
    done = executed(tmp_path, main, flags=["--drill=segfault-worker"])
    assert done.stdout == "42\n" and done.events("drill")
    assert [each["signal"] for each in done.events("worker-lost")] == ["SIGSEGV"]


def test_its_cluster_is_closed_to_others_and_it_gets_its_signals(tmp_path):
    main = """
    signal.signal(signal.SIGUSR1, lambda *_: Path("heard").touch())
    with Client(**ONE | {"dashboard_address": "127.0.0.1:0"}):
        Path("ready").touch()
        time.sleep(1000)
    """
    run = started(tmp_path, main)
    wait_for((tmp_path / "ready").exists)
    ports = ports_of(run.processes())
    assert len(ports) >= 4 and open_doors(ports) == []
    run.process.send_signal(signal.SIGUSR1)
    wait_for((tmp_path / "heard").exists)
    run.process.send_signal(signal.SIGINT)
    assert run.finish(-signal.SIGINT).stderr.endswith("KeyboardInterrupt\n")
    assert run.result["status"] == "cancelled"
    run.assert_left_nothing()


def test_it_has_the_terminal(tmp_path):
    (tmp_path / "ask.py").write_text(
        "import getpass, os, pathlib, sys\n"
        "pathlib.Path('pid').write_text(str(os.getpid()))\n"
        "print(sys.stdout.isatty(), input('name? '), len(getpass.getpass('word? ')), 'done')\n"
        "input('more? ')"
    )
    ours, theirs = os.openpty()
    command, seen = [sys.executable, "-m", "relight", "exec", "ask.py"], b""

    def take_terminal():
        os.login_tty(theirs)
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    def waits_for_input():
        return psutil.Process(int((tmp_path / "pid").read_text())).status() == "sleeping"

    process = subprocess.Popen(command, cwd=tmp_path, preexec_fn=take_terminal)
    try:
        for prompt, typed in ((b"name? ", b"Ada\n"), (b"word? ", b"hush\n"), (b"more? ", b"\x03")):
            while prompt not in seen:
                assert select.select([ours], [], [], PATIENCE)[0], seen
                seen += os.read(ours, 1000)
            # Python itself overlooks a Ctrl-C that comes between its prompt and its read.
            wait_for(waits_for_input, "the script to read")
            os.write(ours, typed)
        assert process.wait(PATIENCE) == -signal.SIGINT
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
    assert b"True Ada 4 done\r\n" in seen and b"hush" not in seen


def test_a_program_that_it_leaves_running_finishes(tmp_path):
    main = """
    import subprocess
    subprocess.Popen("until [ -e go ]; do sleep 0.1; done; echo late", shell=True)
    """
    run = started(tmp_path, main)
    run.process.wait(PATIENCE)
    (tmp_path / "go").touch()
    assert run.finish().stdout == "late\n"


def test_a_checkpoint_does_not_outlive_a_change_to_what_was_read(tmp_path):
    main = """
    import numpy as np, pyarrow.parquet as pq, relight, helper
    rate = helper.RATE * pq.read_table(Path("in") / "rates.parquet")["rate"][0].as_py()
    saved = relight.restore()
    print(saved and saved.state["rate"])
    relight.checkpoint({"rate": rate}, step=1)
    sys.exit(4)
    """

    def write(rate):
        import pandas as pd

        pd.DataFrame({"rate": [rate]}).to_parquet(tmp_path / "in/rates.parquet")

    (tmp_path / "in").mkdir()
    write(2)
    (tmp_path / "helper.py").write_text("RATE = 1")
    assert [executed(tmp_path, main, code=4).stdout for _ in range(2)] == ["None\n", "2\n"]
    write(3)
    done = executed(tmp_path, main, code=4)
    assert done.stdout == "None\n" and "rates.parquet has changed since" in done.stderr
    (tmp_path / "helper.py").write_text("RATE = 10")
    done = executed(tmp_path, main, code=4)
    assert done.stdout == "None\n" and "helper.py has changed since" in done.stderr
