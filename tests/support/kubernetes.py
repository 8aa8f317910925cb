"""A real Kubernetes API server, its controllers and Dask's operator, with no containers.

A stand-in for the kubelet runs each pod's command as a process on loopback.
"""

import json
import os
import shlex
import sys
import threading
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

from relight.cluster.credentials import write_key
from support.daemons import daemon, output_of
from support.runs import wait_for

SERVER, TOKEN = "https://127.0.0.1:6443", "for-these-tests"
NODE = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "here"}}
NODE["status"] = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}
CONTROLLERS = "deployment,replicaset,garbagecollector,serviceaccount"
READY = [{"type": each, "status": "True"} for each in ("Ready", "ContainersReady")]


def kubectl(*arguments, given=None):
    return output_of("kubectl", *arguments, input=given and json.dumps(given))


def listed(kinds, *flags):
    return json.loads(kubectl("get", kinds, "--output=json", *flags))["items"]


@contextmanager
def control_plane(folder):
    """KUBECONFIG must name `folder / "config"`."""
    key = write_key(folder)
    (folder / "tokens").write_text(f"{TOKEN},admin,admin,system:masters\n")
    cluster = {"server": SERVER, "certificate-authority": str(folder / "apiserver.crt")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "tests",
        "clusters": [{"name": "tests", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": TOKEN}}],
        "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "admin"}}],
    }
    (folder / "config").write_text(json.dumps(config))
    api_server = f"""--etcd-servers=http://127.0.0.1:2379 --cert-dir={folder}
        --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
        --token-auth-file={folder}/tokens --service-cluster-ip-range=10.0.0.0/24
        --service-account-issuer={SERVER} --service-account-key-file={key}
        --service-account-signing-key-file={key}"""
    with ExitStack() as stack:
        stack.enter_context(daemon(folder, "etcd", "--unsafe-no-fsync"))
        stack.enter_context(daemon(folder, "kube-apiserver", *api_server.split()))
        wait_for(lambda: kubectl("get", "namespace", "default"), "the API server", interval=0.5)
        package = Path(find_spec("dask_kubernetes").origin).parent
        assert kubectl("create", "-f", next(package.glob("operator/deployment/helm/*/crds")))
        assert kubectl("create", "-f", "-", given=NODE)
        assert kubectl("wait", "--for=condition=established", "crd", "--all")
        flags = [f"--kubeconfig={folder}/config", f"--controllers={CONTROLLERS}"]
        flags += ["--leader-elect=false", "--secure-port=0"]
        stack.enter_context(daemon(folder, "kube-controller-manager", *flags))
        operator = ["run", "-m", "dask_kubernetes.operator.controller", "--standalone", "-A"]
        stack.enter_context(daemon(folder, Path(sys.executable).with_name("kopf"), *operator))
        yield


class Kubelet(threading.Thread):
    def __init__(self, folder):
        super().__init__(daemon=True)
        self.folder, self.running, self.done = folder, {}, threading.Event()

    def run(self):
        while not self.done.wait(1):
            pods = {pod["metadata"]["name"]: pod for pod in listed("pods")}
            for name in self.running.keys() - pods.keys():
                self.running.pop(name).close()
            for name in pods.keys() - self.running.keys():
                self._start(name, pods[name])
        for each in self.running.values():
            each.close()

    def _start(self, name, pod):
        owner = pod["metadata"]["labels"]["dask.org/cluster-name"]
        if not (services := listed("services", f"--selector=dask.org/cluster-name={owner}")):
            return
        comm, dashboard = (each["nodePort"] for each in services[0]["spec"]["ports"])
        (container,) = pod["spec"]["containers"]
        env = {each["name"]: each["value"] for each in container.get("env", ())}
        line = shlex.join(container["args"]).replace(
            "$(DASK_WORKER_NAME)", env.get("DASK_WORKER_NAME", "")
        )
        # Pods would each have an address. Of an option that is given twice, the last counts.
        if container["name"] == "scheduler":
            line += f" --host 127.0.0.1 --port {comm} --dashboard-address 127.0.0.1:{dashboard}"
        else:
            line += " --host 127.0.0.1 --dashboard-address 127.0.0.1:0"
            env["DASK_SCHEDULER_ADDRESS"] = f"tcp://127.0.0.1:{comm}"
        program, *arguments = shlex.split(line)
        command = Path(sys.executable).with_name(program), *arguments
        self.running[name] = ExitStack()
        self.running[name].enter_context(daemon(self.folder, *command, env=os.environ | env))
        status = json.dumps({"status": {"phase": "Running", "conditions": READY}})
        kubectl("patch", "pod", name, "--subresource=status", "--type=merge", "--patch", status)
