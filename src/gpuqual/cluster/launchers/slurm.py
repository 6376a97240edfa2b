"""Slurm: job steps in the allocation that we are in, or in one that we ask for."""

import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from gpuqual import hostlist
from gpuqual.cluster.launchers import processes
from gpuqual.cluster.launchers.tagged import TaggingLauncher, host_file
from gpuqual.cluster.site import Site
from gpuqual.errors import UsageError
from gpuqual.formats.fabric_map import Attachment, read_fabric_map

# salloc runs this here. It ends when its input closes, so the allocation goes with us however we end.
_HOLDER = (
    "import os, sys; print(os.environ['SLURM_JOB_ID'], os.environ['SLURM_JOB_NODELIST'], flush=True); sys.stdin.read()"
)
_UNUSABLE = re.compile(r"^(down|drain|drng|fail|inval|futr|unk|boot)|\*$")
_GPUS = re.compile(r"(?:^|,)gpu(?::[^:,(]+)??:(\d+)(?=[(,]|$)")
# srun takes these from a batch script as its own options, and would give each task a share of its node.
_SHARES = "GPUS GPUS_PER_TASK GPUS_PER_SOCKET NTASKS_PER_GPU TRES_PER_TASK GPU_BIND TRES_BIND CPUS_PER_TASK".split()


class _Node(NamedTuple):
    state: str
    gpus: int
    reason: str


class Slurm(TaggingLauncher):
    program = "srun"
    tag = re.compile(r"^ *(\d+): ", re.MULTILINE)
    whoami = ("--host-from", "SLURMD_NODENAME")

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._job = os.environ.get("SLURM_JOB_ID", "")
        # The user's options are for the allocation, unless there is one already.
        on_node = os.environ.get("SLURM_GPUS_ON_NODE")
        gpus = [f"--gres=gpu:{on_node}"] if on_node and not self._has_option("--gres", "--gpus", "-G") else []
        self._step_arguments = (*gpus, *site.launcher_arguments) if self._job else ()

    def _has_option(self, *starts: str) -> bool:
        return any(argument.startswith(starts) for argument in self.site.launcher_arguments)

    def default_hosts(self) -> list[str]:
        if self._job:
            return hostlist.expand(os.environ.get("SLURM_JOB_NODELIST", ""))
        if not self.site.nodes:
            raise UsageError("outside an allocation, --launcher slurm needs --hosts or --nodes")
        return []

    def leaves(self) -> list[Attachment]:
        with suppress(UsageError):
            return read_fabric_map(processes.ask(["scontrol", "show", "topology"]))
        return []

    @contextmanager
    def holding(self, hosts: Sequence[str], seconds: float, run_id: str) -> Iterator[list[str]]:
        if self._job:
            held = set(self.default_hosts())
            self.refused = {host: f"it is not in job {self._job}" for host in hosts if host not in held}
            yield list(hosts)
            return
        nodes = self._nodes(hosts)
        # A step gets none of the GPUs that its job holds merely by being exclusive, so they are asked for.
        counts = sorted((node.gpus for node in nodes.values() if node.gpus), reverse=True)
        gpus = statistics.mode(counts) if counts and not self._has_option("--gres", "--gpus", "-G") else 0
        # salloc would wait for ever for one of these.
        self.refused = {host: why for host in hosts if (why := _why_unusable(nodes.get(host), gpus))}
        if not (usable := [host for host in hosts if host not in self.refused]) and hosts:
            yield list(hosts)
            return
        which = [f"--nodelist={hostlist.fold(usable)}"] if usable else []
        which += [f"--gres=gpu:{gpus}"] if gpus else []
        which += [] if self._has_option("--mem") else ["--mem=0"]  # all of it
        request = [
            *("salloc", "--job-name=gpuqual", "--exclusive", "--no-kill", f"--time={math.ceil(seconds / 60)}"),
            *(f"--nodes={len(usable) or self.site.nodes}", *which, *self.site.launcher_arguments),
        ]
        command = [*request, sys.executable, "-c", _HOLDER]
        with (
            tempfile.TemporaryFile() as said,  # on a pipe whose reader has died, salloc spins for ever
            processes.running([command], stdin=subprocess.PIPE, stderr=said.fileno()) as (salloc,),
        ):
            assert salloc.stdout
            granted = salloc.stdout.readline().decode(errors="replace").split()
            if len(granted) != 2:
                said.seek(0)
                why = processes.last_words(said.read().decode(errors="replace"))
                raise UsageError(f"Slurm gave no allocation: {why}")
            self._job = granted[0]
            try:
                yield list(hosts) or hostlist.expand(granted[1])
            finally:
                with suppress(subprocess.TimeoutExpired):
                    salloc.communicate(timeout=10)  # the job then counts as completed, not cancelled

    def _nodes(self, hosts: Sequence[str]) -> dict[str, _Node]:
        """These hosts, or with none given, the partition's."""
        listed = processes.ask(["sinfo", "--all", "--Node", "--noheader", "--format=%N %P %t %G %E"])
        asked = [each.partition("=")[2] for each in self.site.launcher_arguments if each.startswith("--partition=")]
        wanted, nodes = set(hosts), {}
        for name, partition, state, gres, reason in re.findall(r"^(\S+) (\S+) (\S+) (\S+) (.*)$", listed, re.MULTILINE):
            is_asked = partition.rstrip("*") in asked[-1].split(",") if asked else partition.endswith("*")
            if name in wanted or (is_asked and not wanted):
                nodes[name] = _Node(state, sum(map(int, _GPUS.findall(gres))), reason)
        return nodes

    def _srun(self, hosts: Sequence[str], tasks_per_host: int, scratch: Path, *options: str) -> list[str]:
        unset = [word for name in _SHARES if f"SLURM_{name}" in os.environ for word in ("-u", f"SLURM_{name}")]
        return [
            *(["env", *unset] if unset else []),
            *("srun", f"--jobid={self._job}", f"--nodes={len(hosts)}", f"--nodelist={host_file(hosts, scratch)}"),
            *(f"--ntasks={len(hosts) * tasks_per_host}", f"--ntasks-per-node={tasks_per_host}", "--distribution=block"),
            *(
                "--overlap",
                "--whole",
                "--cpu-bind=none",
                "--input=none",
                "--export=ALL",
                *options,
                *self._step_arguments,
            ),
        ]

    def command(self, hosts: Sequence[str], agent: list[str], scratch: Path) -> list[str]:
        options = ("--label", "--mpi=none", "--no-kill", "--kill-on-bad-exit=0", "--wait=0")
        return [*self._srun(hosts, 1, scratch, *options), *self.site.gpuqual, *agent]

    def mpi_job(
        self, hosts: Sequence[str], ranks_per_host: int, environment: Mapping[str, str], scratch: Path
    ) -> list[str]:
        plugin = f"--mpi={os.environ.get('SLURM_MPI_TYPE', 'pmix')}"
        settings = [f"{name}={value}" for name, value in environment.items()]
        return [*self._srun(hosts, ranks_per_host, scratch, plugin, "--kill-on-bad-exit=1"), "env", *settings]


def _why_unusable(node: _Node | None, gpus: int) -> str | None:
    if node is None:
        return "Slurm knows no such node"
    if _UNUSABLE.search(node.state):
        return f"Slurm has it as {node.state} ({node.reason})"
    return f"Slurm has {node.gpus} GPUs on it, and {gpus} on the others" if node.gpus < gpus else None
