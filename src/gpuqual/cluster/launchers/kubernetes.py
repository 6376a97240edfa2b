"""Kubernetes: a Job for each host, through kubectl and the user's context."""

import json
import math
import secrets
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from gpuqual import hostlist
from gpuqual.cluster.launchers import processes
from gpuqual.cluster.launchers.launcher import LAUNCHER, Launcher, Listener
from gpuqual.cluster.site import Site
from gpuqual.errors import UsageError
from gpuqual.formats.fabric_map import Attachment

Json = dict[str, Any]

_GPUS = ("nvidia.com/gpu", "amd.com/gpu")
_LEAF_LABELS = (
    "fabric.topograph.run/tier-0",
    "network.topology.nvidia.com/leaf",
    "topology.k8s.aws/network-node-layer-3",
    "cloud.google.com/gce-topology-subblock",
    "nvidia.com/gpu.clique",
)
_RUN, _STEP, _PLACE = "gpuqual/run", "gpuqual/step", "gpuqual/place"
_HOPELESS = ("ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError")
_UNSCHEDULABLE_SECONDS = 60
_LOGS_AT_ONCE = 16
# This installation's Python where the pod has it, as over ssh; else the image's own gpuqual.
_EITHER = 'test -x "$0" && "$0" -c "import gpuqual" 2>/dev/null && exec "$0" -m gpuqual "$@"; exec gpuqual "$@"'


def toleration(text: str) -> Json:
    """KEY[=VALUE][:EFFECT], as `kubectl taint` spells a taint."""
    taint, _, effect = text.partition(":")
    key, has_value, value = taint.partition("=")
    match = {"operator": "Equal", "value": value} if has_value else {"operator": "Exists"}
    return {"key": key, **match, **({"effect": effect} if effect else {})}


class Kubernetes(Launcher):
    program = "kubectl"
    start_seconds = 900  # an image with torch is gigabytes

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        if not site.image:
            raise UsageError("--launcher kubernetes needs --image; the Containerfile builds one")
        self._run = self._step = ""
        self._places: dict[str, int] = {}

    def _kubectl(self, *arguments: str, given: str = "") -> str:
        namespace = ["--namespace", self.site.namespace] if self.site.namespace else []
        return processes.ask(["kubectl", *self.site.launcher_arguments, *namespace, *arguments], given)

    @cached_property
    def _nodes(self) -> dict[str, Json]:
        return {
            node["metadata"]["name"]: node for node in json.loads(self._kubectl("get", "nodes", "-o", "json"))["items"]
        }

    def _gpus(self, host: str) -> dict[str, str]:
        offered = self._nodes[host]["status"].get("allocatable", {})
        return {name: offered[name] for name in _GPUS if offered.get(name, "0") != "0"}

    def default_hosts(self) -> list[str]:
        return hostlist.in_order([host for host in self._nodes if self._gpus(host)] or self._nodes)

    def leaves(self) -> list[Attachment]:
        labels = {host: node["metadata"].get("labels", {}) for host, node in self._nodes.items()}
        for key in [self.site.leaf_label] if self.site.leaf_label else _LEAF_LABELS:
            if found := [Attachment(own[key], host) for host, own in labels.items() if own.get(key)]:
                return found
        if self.site.leaf_label:
            raise UsageError(f"--leaf-label: no node has the label {self.site.leaf_label}")
        return []

    @contextmanager
    def holding(self, hosts: Sequence[str], seconds: float, run_id: str) -> Iterator[list[str]]:
        self._run, self._places = run_id, {host: place for place, host in enumerate(hosts)}
        for host in hosts:
            if host not in self._nodes:
                self.refused[host] = "Kubernetes knows no such node"
            elif not _holds(self._nodes[host], "Ready"):
                self.refused[host] = "Kubernetes has it as not ready"
        self._clear()  # what a lost head left
        try:
            yield list(hosts)
        finally:
            self._clear()

    def _clear(self) -> None:
        """Pods on a dead node never go, so the wait has a limit."""
        self._step = f"gpuqual-{secrets.token_hex(5)}"
        ours = ("--selector", f"{_RUN}={self._run}", "--ignore-not-found", "--wait=false")
        self._kubectl("delete", "jobs,services,pods", *ours)
        give_up = time.monotonic() + 20
        while time.monotonic() < give_up and any(_holds(pod, "Ready") for pod in self._pods(_RUN, self._run)):
            time.sleep(0.3)

    def _pods(self, label: str, value: str) -> list[Json]:
        return list(json.loads(self._kubectl("get", "pods", "--selector", f"{label}={value}", "-o", "json"))["items"])

    def address(self, host: str, by_ssh: str) -> str:
        return f"h{self._places[host]}.{self._step}"

    def manifest(self, hosts: Sequence[str], agent: list[str], seconds: float) -> Json:
        labels = {_RUN: self._run, _STEP: self._step}
        service = {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": self._step, "labels": labels},
            "spec": {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": labels},
        }
        jobs = [
            {
                "apiVersion": "batch/v1",
                "kind": "Job",
                "metadata": {"name": f"{self._step}-{self._places[host]}", "labels": labels},
                "spec": {
                    "backoffLimit": 0,
                    # With these two, the cluster tidies up after a head that was lost.
                    "activeDeadlineSeconds": math.ceil(seconds + self.start_seconds),
                    "ttlSecondsAfterFinished": 600,
                    "template": {
                        "metadata": {"labels": labels | {_PLACE: str(self._places[host])}},
                        "spec": self._pod(host, [*agent, "--host", host]),
                    },
                },
            }
            for host in hosts
        ]
        return {"apiVersion": "v1", "kind": "List", "items": [service, *jobs]}

    def _pod(self, host: str, agent: list[str]) -> Json:
        site = self.site
        resources = self._gpus(host) | site.resources
        here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [host]}]}
        uses_rdma = site.host_network or any("/" in name and name not in _GPUS for name in resources)
        container = {
            "name": "gpuqual",
            "image": site.image,
            "command": [*(site.remote_command or ("sh", "-c", _EITHER, sys.executable)), *agent],
            "resources": {"limits": resources},
            "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
            "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}} if uses_rdma else {},
        }
        return {
            "hostname": f"h{self._places[host]}",
            "subdomain": self._step,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 5,
            "automountServiceAccountToken": False,
            "hostNetwork": site.host_network,
            "dnsPolicy": "ClusterFirstWithHostNet",
            "affinity": {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [here]}}
            },
            "tolerations": [toleration(text) for text in (*_GPUS, *site.tolerations)],
            "containers": [container],
            "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
        }

    def launch(self, hosts: Sequence[str], agent: list[str], seconds: float, listener: Listener) -> None:
        waiting = {str(self._places[host]): host for host in hosts}
        began = time.monotonic()
        try:
            self._kubectl("create", "--filename", "-", given=json.dumps(self.manifest(hosts, agent, seconds)))
            while waiting and not listener.is_over():
                time.sleep(0.5 + len(hosts) / 500)
                try:
                    pods = self._pods(_STEP, self._step)
                except UsageError as error:  # the API server may be back at the next look
                    listener.hear(LAUNCHER, f"{error}\n")
                    continue
                ended, running = [], []
                for pod in pods:
                    if host := waiting.get(place := pod["metadata"]["labels"][_PLACE]):
                        if _has_ended(pod, time.monotonic() - began):
                            ended.append((waiting.pop(place), pod))
                        elif _holds(pod, "Ready"):
                            running.append(host)
                self._fetch(ended, listener)
                for host in running:  # only now: a thousand logs take longer to fetch than a host may be silent
                    listener.alive(host)
        finally:
            self._clear()

    def _fetch(self, ended: list[tuple[str, Json]], listener: Listener) -> None:
        def output(pod: Json) -> str:
            with suppress(UsageError):
                return self._kubectl("logs", pod["metadata"]["name"]) + _complaint(pod)
            return _complaint(pod)

        with ThreadPoolExecutor(_LOGS_AT_ONCE) as pool:
            for start in range(0, len(ended), _LOGS_AT_ONCE):
                batch = ended[start : start + _LOGS_AT_ONCE]
                for (host, _), text in zip(batch, pool.map(output, [pod for _, pod in batch]), strict=True):
                    listener.hear(host, text)
                    listener.ended(host)


def _holds(thing: Json, condition: str) -> bool:
    return any(each["type"] == condition and each["status"] == "True" for each in thing["status"].get("conditions", ()))


def _states(pod: Json) -> list[Json]:
    return [state for container in pod["status"].get("containerStatuses", ()) for state in container["state"].values()]


def _has_ended(pod: Json, age: float) -> bool:
    return (
        pod["status"].get("phase") in ("Succeeded", "Failed")
        or any("exitCode" in state or state.get("reason") in _HOPELESS for state in _states(pod))
        or (age > _UNSCHEDULABLE_SECONDS and not _holds(pod, "PodScheduled"))
    )


def _complaint(pod: Json) -> str:
    unscheduled = [each for each in pod["status"].get("conditions", ()) if each["type"] == "PodScheduled"]
    said = (each.get("message") or each.get("reason", "") for each in (pod["status"], *unscheduled, *_states(pod)))
    return " ".join(filter(None, said))
