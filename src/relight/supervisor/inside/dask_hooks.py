"""The places in Dask at which a cluster is made, joined or left."""

import asyncio
import logging
import multiprocessing
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

import dask
from dask.utils import parse_timedelta
from distributed import Client, LocalCluster, Nanny, Scheduler, SpecCluster, Status
from distributed.comm.tcp import TCPListener
from distributed.deploy.cluster import Cluster
from distributed.nanny import WorkerProcess
from distributed.node import ServerNode

from relight.core.frames import stack_of, users_place
from relight.supervisor.inside import attempt
from relight.supervisor.inside.hook_state import arrivals, exit_codes, within_a_constructor
from relight.supervisor.inside.patching import around, by_name
from relight.supervisor.inside.peers import is_admitted

if TYPE_CHECKING:
    from relight.supervisor.inside.adoption import Adopter

_LOOPBACK = ("127.", "localhost", "::1", "[::1]")


def adopt_clusters(_: ModuleType) -> None:
    from relight.supervisor.healing import calls, plain

    _close_doors()
    _adopt_clients()
    _adopt_clusters()
    _keep_nannies()
    calls.follow_collectives()
    plain.install()


def adopt_cuda_clusters(dask_cuda: ModuleType) -> None:
    _shape_at_construction(dask_cuda.LocalCUDACluster)


def adopt_queues(core: ModuleType) -> None:
    _shape_at_construction(core.JobQueueCluster)


def prepare_child(_: ModuleType) -> None:
    _close_doors()
    _require_a_main_guard()


def adopter() -> "Adopter | None":
    """None in a process that the code has forked."""
    if not attempt.driven():
        return None
    from relight.supervisor.inside.adoption import the_adopter

    return the_adopter()


@contextmanager
def _constructing() -> Iterator[None]:
    token = within_a_constructor.set(True)
    try:
        yield
    finally:
        within_a_constructor.reset(token)


def _adopt_clients() -> None:
    @around(Client, "__init__")
    def construct(plain: Any, client: Client, /, *arguments: Any, **named: Any) -> None:
        options = by_name(plain, (client, *arguments), named)
        del options["self"]
        if options.get("name") == "worker" or not (ours := adopter()):
            return plain(client, **options)  # type: ignore[no-any-return]

        def make() -> None:
            with _constructing(), ours.making_client(client, options) as changed:
                plain(client, **changed)

        return ours.until_it_starts(client, make)

    @around(Client, "_start")
    async def start(plain: Any, client: Client, /, **named: Any) -> Any:
        started = await plain(client, **named)
        if "-worker-" not in client.id and (ours := adopter()):
            await ours.connected(client)
        return started

    @around(Client, "_close")
    async def close(plain: Any, client: Client, /, **named: Any) -> None:
        if ours := adopter():
            await ours.let_go(client)
        await plain(client, **named)


def _adopt_clusters() -> None:
    _shape_at_construction(LocalCluster)
    _shape_at_construction(SpecCluster)
    _hold_size(SpecCluster)

    @around(Cluster, "_start")
    async def start(plain: Any, cluster: Cluster, /) -> None:
        await plain(cluster)
        if ours := adopter():
            ours.started(cluster)

    async def close(plain: Any, cluster: Cluster, /) -> None:
        if ours := adopter():
            await ours.let_go(cluster)
        await plain(cluster)

    around(Cluster, "_close")(close)
    around(SpecCluster, "_close")(close)

    @around(Scheduler, "add_worker")
    async def note_arrival(plain: Any, /, *arguments: Any, **named: Any) -> None:
        arrivals[named["address"]] = {key: named.get(key) for key in ("name", "nanny")}
        await plain(*arguments, **named)

    @around(Nanny, "_on_worker_exit_sync")
    def note_exit(plain: Any, nanny: Nanny, code: int) -> None:
        # A worker can take a task, and die of it, before its nanny has heard its address.
        own = [at for at, info in arrivals.copy().items() if info["nanny"] == nanny.address]
        exit_codes[own[-1] if own else str(nanny.worker_address)] = code
        plain(nanny, code)

    @around(WorkerProcess, "start")
    async def start_in_turn(plain: Any, process: WorkerProcess, /) -> Any:
        # The wait for such a worker would take its successor's word, and closing would hang.
        async with vars(process).setdefault("_relight_turn", asyncio.Lock()):
            return await plain(process)


def _keep_nannies() -> None:
    """Dask gives a worker up if it is away 15 s after any loss, even while it starts again."""

    @around(SpecCluster, "_update_worker_status")
    def update(plain: Any, cluster: Any, /, op: str, message: Any) -> Any:
        name = cluster.scheduler_info["workers"][message]["name"] if op == "remove" else None
        if not isinstance(nanny := cluster.workers.get(name), Nanny):
            return plain(cluster, op, message)

        def forget_if_ended() -> None:
            if cluster.workers.get(name) is nanny and nanny.status != Status.running:
                cluster._futures.add(asyncio.ensure_future(cluster.workers.pop(name).close()))

        delay = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))
        asyncio.get_running_loop().call_later(delay, forget_if_ended)
        return Cluster._update_worker_status(cluster, op, message)


def _shape_at_construction(base: type) -> None:
    @around(base, "__init__")
    def construct(plain: Any, cluster: Any, /, *arguments: Any, **named: Any) -> None:
        if "_relight_origin" in vars(cluster) or not (ours := adopter()):  # It came by a subclass.
            return plain(cluster, *arguments, **named)  # type: ignore[no-any-return]
        options = by_name(plain, (cluster, *arguments), named)
        del options["self"]

        def make() -> None:
            with _constructing():
                ours.make_cluster(cluster, base, partial(plain, cluster), options)

        return ours.until_it_starts(cluster, make)


def _hold_size(base: type) -> None:
    @around(base, "scale")
    def scale(plain: Any, cluster: Any, /, n: int = 0, *more: Any, **named: Any) -> Any:
        wanted = n or any(more) or any(named.values())
        if wanted and (ours := adopter()) and (size := ours.size_of(cluster)):
            return plain(cluster, size)
        return plain(cluster, n, *more, **named)


def start_on_demand(start: Callable[[], object]) -> None:
    """For a function, which may count on a default client without making one."""
    from distributed import client as module

    once = threading.RLock()

    @around(module, "_get_global_client")
    def get(plain: Any) -> Any:
        with suppress(RuntimeError):
            if asyncio.get_running_loop() and threading.current_thread() != threading.main_thread():
                return plain()  # Dask's own question.
        if within_a_constructor.get() or not (users_place() and (ours := adopter())):
            return plain()
        with once:
            if plain() is None and not ours.has_had_a_client:
                start()
        return plain()


def _close_doors() -> None:
    """What listens on loopback is for the attempt's processes alone."""

    # What Relight asks of the cluster would show in the script's own log.
    logging.getLogger("distributed.worker").addFilter(
        lambda record: not str(record.args).startswith("('_answer")
    )

    def admits(stream: Any) -> bool:
        return bool(attempt.current and is_admitted(stream.socket, attempt.current))

    @around(TCPListener, "_handle_stream")
    async def greet(plain: Any, listener: TCPListener, stream: Any, address: Any) -> None:
        if listener.ip.startswith(_LOOPBACK) and not admits(stream):
            stream.close()
        else:
            await plain(listener, stream, address)

    @around(ServerNode, "start_http_server")
    def serve(plain: Any, node: Any, /, *arguments: Any, **named: Any) -> None:
        plain(node, *arguments, **named)
        starts = node._start_address if isinstance(node, Scheduler) else [node._start_address]
        hosts = [each.removeprefix("tcp://").removeprefix("tls://") for each in starts]
        if attempt.current and all(each.startswith((*_LOOPBACK, "inproc")) for each in hosts):
            from relight.cluster.dashboard import admit

            admit(attempt.current.passwords, node, trusts=admits)


def _require_a_main_guard() -> None:
    @around(Nanny, "__init__")
    def construct(plain: Any, /, *arguments: Any, **named: Any) -> None:
        if attempt.current and getattr(multiprocessing.current_process(), "_inheriting", False):
            main = sys._current_frames()[threading.main_thread().ident or 0]
            attempt.current.halt(
                f"Each worker imports the script, and starts another cluster at "
                f"{users_place(stack_of(main))}.",
                'Put that line and the work after it under the guard `if __name__ == "__main__":`.',
            )
        plain(*arguments, **named)
