"""A script waits inside its call while its cluster is healed. Its top runs once."""

import json

import pytest

from support.scripts import executed, place_of, standing_cluster, started

pytestmark = pytest.mark.usefixtures("prefect_url")

TOP = """
def top():
    with open("tops.csv", "a") as file:
        file.write("ran\\n")

TWO = ONE | {"n_workers": 2}
"""
BOOSTING = """
import json, threading
import dask.array as da, xgboost, xgboost.dask

class Strike(xgboost.callback.TrainingCallback):
    def __init__(self, faults):
        self.faults, self.epochs = faults, []

    def after_iteration(self, model, epoch, log):
        self.epochs.append(epoch)
        if self.faults and epoch == 5:
            open("rounds.csv", "a").close()  # A round that may add to a file is saved at once.
        if epoch in self.faults and xgboost.collective.get_rank() == 1 and once(str(epoch)):
            die() if self.faults[epoch] == "die" else threading.Event().wait()

    def after_training(self, model):
        model.set_attr(epochs=str(self.epochs))
        return model

def table(seed):
    rows = da.random.default_rng(seed).normal(size=(4000, 5), chunks=(500, 5))
    return rows[:, :4], rows[:, 0] * rows[:, 1] + rows[:, 4]
"""


def healed(done):
    assert done.causes == [None] and (done.out.parent / "tops.csv").read_text() == "ran\n"
    found = done.result["attempts"][0]["healed"]
    assert [each["cause"] for each in done.events("healed")] == [each["cause"] for each in found]
    return found


def test_xgboost_resumes_with_its_callbacks_history_and_early_stopping(tmp_path):
    main = """
    top()
    with Client(**TWO) as client:
        train = xgboost.dask.DaskQuantileDMatrix(client, *table(0))
        test = xgboost.dask.DaskQuantileDMatrix(client, *table(1), ref=train)
        held = client.submit(int, "An earlier task's error is no rank's.")
        held.exception()
        for faults in ({}, {8: "die", 12: "hang"}):
            # Round 15 is the last to learn, so it stops early however the rows were dealt out.
            rates = xgboost.callback.LearningRateScheduler(lambda n: (n < 15) * 1.6 / (4 + n))
            found = xgboost.dask.train(
                client, {"max_depth": 5}, train, 200, evals=[(test, "test")], verbose_eval=False,
                early_stopping_rounds=10, callbacks=[Strike(faults), rates],
            )
            model = found["booster"]
            scores = xgboost.dask.predict(client, model, train).compute()
            answer = [model.best_iteration, model.attr("epochs"), found["history"], scores.tolist()]
            Path(f"{len(faults)}.json").write_text(json.dumps(answer))
    """
    found = healed(done := executed(tmp_path, main, top=TOP + BOOSTING))
    assert [(each["cause"], each["call"]) for each in found] == [
        ("worker-lost", "xgboost.dask.train"),
        ("stall", "xgboost.dask.train"),
    ]
    assert 8 <= found[0]["resumed_from"] <= 9 <= found[1]["resumed_from"]  # Rank 0 may end round 8.
    assert found[1]["evidence"][0].startswith(place_of(tmp_path, "threading.Event().wait()"))
    clean, struck = (json.loads((tmp_path / f"{each}.json").read_text()) for each in (0, 2))
    assert struck == clean and 13 < len(clean[2]["test"]["rmse"]) <= 26
    assert "Healed:" in (done.out / "report.html").read_text()


def test_estimators_are_fitted_again_and_scattered_data_outlives_its_worker(tmp_path):
    top = """
def loss(truth, scores):
    if once("lightgbm"):
        die()
    return scores - truth, 1 + 0 * truth
"""
    main = """
    import lightgbm, numpy as np
    top()
    with Client(**TWO) as client:
        small, large = client.scatter([np.arange(10), np.ones(10**7)])
        pinned = [client.submit(os.getpid, workers=[a], pure=False) for a in client.nthreads()]
        rows, truth = table(0)
        model = xgboost.dask.DaskXGBRegressor(n_estimators=12, callbacks=[Strike({8: "die"})])
        scores = model.fit(rows, truth).predict(rows)
        other = lightgbm.DaskLGBMRegressor(n_estimators=5, objective=loss, verbose=-1)
        rounds = other.fit(rows, truth).booster_.current_iteration()
        for pid in client.run(os.getpid).values():
            os.kill(pid, signal.SIGKILL)
        time.sleep(1)
        sums = client.gather(client.map(np.sum, [small, large]))
        answer = model.get_booster().num_boosted_rounds(), rounds, len(scores.compute()), *sums
        print("ANSWER", *answer, len(set(client.gather(pinned))))
    """
    found = healed(done := executed(tmp_path, main, top=TOP + BOOSTING + top))
    assert [each["call"] for each in found] == ["DaskXGBRegressor.fit", "lightgbm.dask fit"]
    assert "ANSWER 12 5 4000 45 10000000.0 2\n" in done.stdout


def test_a_worker_that_is_slow_to_return_keeps_its_nanny_but_a_retired_one_is_let_go(tmp_path):
    main = """
    import dask
    dask.config.set({"distributed.deploy.lost-worker-timeout": "10ms"})
    with Client(**TWO) as client:
        nannies = dict(client.cluster.workers)
        before = set(client.nthreads())
        os.kill(nannies[0].pid, signal.SIGKILL)
        while not client.nthreads().keys() - before:
            time.sleep(0.1)
        print(client.cluster.workers == nannies)
        nannies[1].close_gracefully()
        client.retire_workers([nannies[1].worker_address])
        while 1 in client.cluster.workers:
            time.sleep(0.1)
        time.sleep(2)
        print(list(client.cluster.workers), len(client.nthreads()))
    """
    assert executed(tmp_path, main, top=TOP).stdout == "True\n[0] 1\n"


NCCL = """
def reduce():
    if os.environ.get("NCCL_NET") != "Socket":
        raise RuntimeError("NCCL error encountered: unhandled system error")
    return os.environ["SET_UP"]

def bill(size):
    with open("bills.csv", "a") as file:
        file.write("paid\\n")
    return b"x" * size
"""
ON_A_CLIENT = """
    top()
    client.run(lambda: os.environ.update(SET_UP="kept"))
    paid = client.submit(bill, 5_000_000 if "large" in sys.argv else 1)
    paid.result()
    try:
        client.submit(reduce, pure=False).result()
    except RuntimeError:
        print("caught")
    print(client.submit(reduce).result(), len(paid.result()))
"""


def test_a_remedy_reaches_new_workers_and_repeats_no_effect(tmp_path):
    done = executed(tmp_path, f"    client = Client(**ONE){ON_A_CLIENT}", top=TOP + NCCL)
    assert (done.stdout, healed(done)[-1]["cause"]) == ("caught\nkept 1\n", "nccl")
    assert (tmp_path / "bills.csv").read_text() == "paid\n"
    fix = done.result["fallback"]
    assert "'NCCL_NET': 'Socket'" in fix and place_of(tmp_path, "Client(**ONE)") in fix


def test_workers_stay_if_new_ones_would_repeat_an_effect(tmp_path):
    main = f"    client = Client(**ONE){ON_A_CLIENT}"
    done = executed(tmp_path, main, "large", top=TOP + NCCL, code=1)
    assert (tmp_path / "bills.csv").read_text() == "paid\n" and not done.events("healed")
    assert "not healed, since the task bill-" in done.result["verdict"]


def test_a_joined_cluster_is_changed_only_if_that_is_allowed(tmp_path):
    main = f"    client = Client(sys.argv[1]){ON_A_CLIENT}"
    with standing_cluster(tmp_path) as cluster:
        refused = executed(tmp_path, main, cluster.address, top=TOP + NCCL, code=1)
        assert not refused.events("healed") and "Restarting" not in cluster.log.read_text()
        (tmp_path / "tops.csv").unlink()
        flags = ["cluster.restart_workers=true"]
        done = executed(tmp_path, main, cluster.address, top=TOP + NCCL, flags=flags)
    assert done.stdout == "caught\nkept 1\n" and healed(done)


HUNGRY = """
import psutil
from distributed import get_worker

def fill(share):
    cache, limit = sys.__dict__.setdefault("cache", []), get_worker().memory_manager.memory_limit
    while psutil.Process().memory_info().rss < share * limit:
        cache.append(b"x" * 5_000_000)
    time.sleep(1)
"""


def test_paused_workers_are_renewed_once_and_then_the_scripts_limit_is_named(tmp_path):
    main = """
    with Client(**ONE, memory_limit="400MiB") as client:
        client.gather(client.map(fill, [0.85] * 9, pure=False))
    """
    done = executed(tmp_path, main, top=HUNGRY, code=1)
    assert done.causes == ["host-memory"] and len(done.events("healed")) == 1
    assert "Raise memory_limit in Client(" in done.stderr and "'400MiB'" in done.stderr
    assert "cluster.memory_limit" not in done.stderr


def test_memory_gets_fewer_tasks_at_once_and_then_larger_workers(tmp_path):
    top = """
from distributed import get_worker

def work():
    worker = get_worker()
    if worker.state.nthreads > 1 or worker.memory_manager.memory_limit < float(os.environ["NEED"]):
        raise MemoryError("Unable to allocate 9 GiB for an array with shape (9,)")
    return "fits"
"""
    main = """
    from distributed.system import MEMORY_LIMIT
    top()
    os.environ["NEED"] = str(0.9 * MEMORY_LIMIT)
    with Client(**TWO | {"threads_per_worker": 2}) as client:
        print(client.submit(work).result(), list(client.nthreads().values()))
    """
    found = healed(done := executed(tmp_path, main, top=TOP + top))
    assert done.stdout == "fits [1]\n"
    assert [each["fix"].split()[1] for each in found] == ["threads_per_worker=1", "n_workers=1"]


def test_a_cluster_that_cannot_start_over_ucx_starts_over_tcp(tmp_path, without_ucx):
    main = """
    top()
    with LocalCluster(protocol="ucx", **ONE) as cluster, Client(cluster) as client:
        print(client.submit(abs, -1).result(), cluster.scheduler_address[:3])
    """
    done = executed(tmp_path, main, top=TOP, env=without_ucx)
    assert (done.stdout, healed(done)[-1]["cause"]) == ("1 tcp\n", "ucx")
    assert 'protocol="tcp"' in done.result["fallback"]


def test_gpus_that_the_settings_ask_for_give_way_to_cpus(tmp_path):
    main = "    top()\n    print(Client().submit(abs, -1).result())"
    flags, env = ["cluster.device=gpu", "cluster.n_workers=1"], {"CUDA_VISIBLE_DEVICES": ""}
    done = executed(tmp_path, main, top=TOP, flags=flags, env=env)
    assert (done.stdout, healed(done)[0]["cause"]) == ("1\n", "environment")
    assert "Finished on a fallback" in done.stderr and "Without effect" not in done.stderr


@pytest.mark.exhaustive
@pytest.mark.timeout(900)
def test_a_rank_that_is_busy_for_ten_minutes_is_spared(tmp_path):
    top = """
class Slow(xgboost.callback.TrainingCallback):
    def after_iteration(self, model, epoch, log):
        until = time.monotonic() + 600 * (epoch == xgboost.collective.get_rank() == 1)
        while time.monotonic() < until:
            pass
"""
    main = """
    top()
    with Client(**TWO) as client:
        train = xgboost.dask.DaskQuantileDMatrix(client, *table(0))
        found = xgboost.dask.train(client, {}, train, 3, callbacks=[Slow()])
        print("ANSWER", found["booster"].num_boosted_rounds())
    """
    run = started(tmp_path, main, top=TOP + BOOSTING + top)
    run.process.wait()
    assert healed(run.finish()) == [] and "ANSWER 3" in run.stdout and run.result["seconds"] > 600


def test_neither_a_tracker_that_aborts_nor_a_lock_left_behind_stops_the_repeat(tmp_path):
    top = """
import psutil

def greet(context, plain=xgboost.collective.CommunicatorContext.__enter__):
    if once():
        script, port = psutil.Process().parent(), context.args["dmlc_tracker_port"]
        for each in (script, *script.children()):
            if any(socket.laddr.port == port for socket in each.net_connections()):
                Path("aborted").touch()
                each.send_signal(signal.SIGABRT)
        die()
    return plain(context)

xgboost.collective.CommunicatorContext.__enter__ = greet
"""
    main = """
    import asyncio
    top()
    with Client(**TWO) as client:
        handlers = client.cluster.scheduler.handlers

        async def acquire(plain=handlers["multi_lock_acquire"], op=None, **named):
            await plain(**{key: named[key] for key in ("locks", "id", "timeout", "num_locks")})
            if once("locked"):  # The call is interrupted before it learns that it has the lock.
                os.kill(client.cluster.workers[0].pid, signal.SIGKILL)
                await asyncio.Event().wait()
            return True

        handlers["multi_lock_acquire"] = acquire
        train = xgboost.dask.DaskQuantileDMatrix(client, *table(0))
        print("ANSWER", xgboost.dask.train(client, {}, train, 3)["booster"].num_boosted_rounds())
    """
    done = executed(tmp_path, main, top=TOP + BOOSTING + top)
    assert len(healed(done)) >= 2 and "ANSWER 3" in done.stdout and (tmp_path / "aborted").exists()
