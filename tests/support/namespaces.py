"""A Dask cluster spread over network namespaces, whose links can be cut and healed.

The scheduler's namespace holds a bridge. Each worker has a namespace with a cable to that bridge,
and so has the test's own process.
"""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager, suppress

import pytest

NOBODY = "02:00:00:00:00:01"


def ip(*arguments):
    done = subprocess.run(["ip", *arguments], capture_output=True, text=True, check=True)
    return done.stdout


class NamespaceCluster:
    def __init__(self, names, folder, cleanup):
        self._tag = f"rl{uuid.uuid4().hex[:8]}"
        self._folder, self._cleanup = folder, cleanup
        self._subnet = _free_subnet()
        self.hosts = {name: f"{self._subnet}.{10 + at}" for at, name in enumerate(names)}
        self.address = f"tcp://{self._subnet}.1:8786"

    def cut(self, one, other):
        """Drop every packet between two workers in silence, as a firewall would."""
        for here, there in ((one, other), (other, one)):
            entry = (self.hosts[there], "lladdr", NOBODY, "nud", "permanent", "dev", "eth0")
            ip("-n", self._namespace(here), "neigh", "replace", *entry)

    def heal(self):
        for name in self.hosts:
            ip("-n", self._namespace(name), "neigh", "flush", "dev", "eth0", "nud", "all")

    def client(self):
        from distributed import Client

        return Client(self.address, timeout=120, set_as_default=False)

    def start(self):
        hub = self._add_namespace("scheduler")
        ip("-n", hub, "link", "add", "hub", "type", "bridge")
        ip("-n", hub, "address", "add", f"{self._subnet}.1/24", "dev", "hub")
        ip("-n", hub, "link", "set", "hub", "up")
        self._plug([], self._tag, f"{self._subnet}.2")
        self._dask("scheduler", "scheduler", "--host", f"{self._subnet}.1")
        for name, host in self.hosts.items():
            self._plug(["-n", self._add_namespace(name)], "eth0", host)
            options = ("--name", name, "--host", host, "--nthreads", "1", "--memory-limit", "2GiB")
            self._dask(name, "worker", self.address, *options)
        with self.client() as client:
            client.wait_for_workers(len(self.hosts), timeout=240)

    def _namespace(self, name):
        return f"{self._tag}-{name}"

    def _add_namespace(self, name):
        namespace = self._namespace(name)
        ip("netns", "add", namespace)
        self._cleanup.callback(ip, "netns", "delete", namespace)
        ip("-n", namespace, "link", "set", "lo", "up")
        return namespace

    def _plug(self, inside, device, host):
        hub, port = self._namespace("scheduler"), f"port{host.rpartition('.')[2]}"
        ip(*inside, "link", "add", device, "type", "veth", "peer", "name", port, "netns", hub)
        self._cleanup.callback(ip, *inside, "link", "delete", device)
        ip(*inside, "address", "add", f"{host}/24", "dev", device)
        ip(*inside, "link", "set", device, "up")
        ip("-n", hub, "link", "set", port, "master", "hub", "up")

    def _dask(self, name, *arguments):
        inside = ("ip", "netns", "exec", self._namespace(name), "setpriv", "--pdeathsig", "KILL")
        quiet = ("--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        with (self._folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                [*inside, sys.executable, "-m", "dask", *arguments, *quiet],
                stdout=log,
                stderr=log,
                env={**os.environ, "DASK_TEMPORARY_DIRECTORY": str(self._folder)},
                start_new_session=True,
            )
        self._cleanup.callback(_end_group, process)


@contextmanager
def namespace_cluster(names, folder):
    """Workers with these names, each with a nanny. Their logs are kept in `folder`."""
    if not all(map(shutil.which, ("ip", "setpriv", "unshare"))):
        pytest.skip("network namespaces need iproute2 and util-linux")
    trial = ["unshare", "--net", "--mount", "ip", "link", "add", "hub", "type", "bridge"]
    if subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("this user may not make network namespaces")
    with ExitStack() as cleanup:
        cluster = NamespaceCluster(names, folder, cleanup)
        cluster.start()
        yield cluster


def _free_subnet():
    """From the range that is reserved for network tests."""
    taken = {route["dst"] for route in json.loads(ip("-json", "route"))}
    free = [net for third in range(256) if f"{(net := f'198.18.{third}')}.0/24" not in taken]
    return random.SystemRandom().choice(free)


def _end_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
