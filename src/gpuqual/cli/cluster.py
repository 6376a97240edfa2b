"""gpuqual cluster"""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec
import typer

from gpuqual import hostlist
from gpuqual.cli import cluster_options as own
from gpuqual.cli import options
from gpuqual.cli.common import finish, show, watched, write
from gpuqual.cluster import inputs, request
from gpuqual.cluster.outline import outline
from gpuqual.cluster.site import Site
from gpuqual.errors import UsageError
from gpuqual.evidence import Plan
from gpuqual.formats.fabric_map import Attachment
from gpuqual.reports import text
from gpuqual.reports.document import Table, printable
from gpuqual.reports.multinode import host_lists
from gpuqual.runner.levels import LEVEL_AREAS, level_named
from gpuqual.runner.request import plan_run

_FREE_ON_RESUME = ("resume", "json", "policy", "expect")


def command(
    context: typer.Context,
    launcher: own.Launcher = None,
    hosts: own.Hosts = None,
    topology: own.Topology = None,
    level: options.Level = "quick",
    gpus: options.Gpus = None,
    duration: options.Duration = None,
    only: options.Only = None,
    skip: options.Skip = None,
    expect: options.Expect = None,
    policy: options.PolicyFile = None,
    output: options.Output = None,
    json: options.Json = False,
    allow_cpu: options.AllowCpu = False,
    host_root: options.HostRoot = Path("/"),
    deadline: options.Deadline = None,
    resume: options.Resume = None,
    dry_run: options.DryRun = False,
    remote_command: own.RemoteCommand = "",
    launcher_arg: own.LauncherArguments = None,
    port: own.Port = Site(launcher="").port,
    engine: own.Engine = "torch",
    nccl_tests: own.NcclTests = "",
    collectives: own.Ops = None,
    algo: own.Algo = "ring",
    size: own.Size = None,
    partition: own.Partition = "",
    account: own.Account = "",
    nodes: own.Nodes = None,
    image: own.Image = "",
    namespace: own.Namespace = "",
    resource: own.Resources = None,
    toleration: own.Tolerations = None,
    leaf_label: own.LeafLabel = "",
    host_network: own.HostNetwork = False,
) -> None:
    """Qualify many nodes and the fabric between them, and find the host, NIC or uplink at fault."""
    rules = options.policy_of(policy, expect, run=resume)
    if resume:
        _refuse_changes(context)
        report, folder = watched(lambda progress: request.resume(resume, rules, progress, _warn))
    else:
        launcher = launcher or ("slurm" if "SLURM_JOB_ID" in os.environ or partition or account or nodes else "ssh")
        to_slurm = [f"--{name}={value}" for name, value in (("partition", partition), ("account", account)) if value]
        site = Site(
            launcher=launcher,
            launcher_arguments=(*to_slurm, *(launcher_arg or ())),
            remote_command=own.words(remote_command),
            port=port,
            engine=own.engine(engine, launcher),
            ops=own.ops(options.names(collectives)),
            algo=own.algo(algo),
            size_bytes=own.size_bytes(size),
            nccl_tests=nccl_tests,
            environment=own.library_settings(),
            nodes=nodes,
            image=image,
            namespace=namespace,
            resources=own.resources(resource),
            tolerations=tuple(toleration or ()),
            leaf_label=leaf_label,
            host_network=host_network,
        )
        request.launcher_of(site)
        own.refuse_strays(launcher, context.params)
        plan = plan_run(
            "cluster",
            rules,
            level=level_named(level),
            required=[*LEVEL_AREAS[level_named(level)], "multinode"],
            only=options.names(only),
            skip=options.names(skip),
            gpus=options.gpu_indices(gpus),
            allow_cpu=allow_cpu,
            duration=options.seconds(duration),
            deadline=options.seconds(deadline),
            options={"host_root": str(host_root.absolute())},  # it lies on the hosts, and maybe not here
        )
        plan = request.with_site(plan, site, inputs.read_hosts(hosts or ()))
        leaves = inputs.read_topology(topology) if topology else None
        if dry_run:
            return _show_plan(plan, site, leaves, json=json)
        report, folder = watched(
            lambda progress: request.execute(plan, rules, topology=leaves, output=output, progress=progress, warn=_warn)
        )
    try:
        finish(report, json=json, folder=folder)
    finally:
        if not json:
            write("".join(f"{printable(line)}\n" for line in host_lists(report)))  # unwrapped, to be pasted


def _warn(message: str) -> None:
    print(printable(f"gpuqual: {message} No repair can meet it; the run goes on."), file=sys.stderr, flush=True)


def _refuse_changes(context: typer.Context) -> None:
    for name in context.params.keys() - _FREE_ON_RESUME:
        if (source := context.get_parameter_source(name)) is not None and source.name != "DEFAULT":
            raise UsageError(f"--resume goes on as the run was planned: leave out --{name.replace('_', '-')}")


def _show_plan(plan: Plan, site: Site, topology: Sequence[Attachment] | None, *, json: bool) -> None:
    launcher = request.launcher_of(site)
    plan.hosts = plan.hosts or launcher.default_hosts()
    leaves = request.leaves_for(launcher, plan.hosts, topology)
    steps = outline(plan, site, leaves)
    seconds = sum(step.seconds for step in steps)
    if json:
        write(msgspec.json.encode({"plan": plan, "steps": steps, "seconds": seconds}).decode() + "\n")
        return
    rows = [(step.step, step.what, f"{step.seconds:,.0f} s") for step in steps]
    where = hostlist.fold(plan.hosts) or f"any {site.nodes} nodes"
    notes = [
        f"Through {site.launcher}, on {where}. Required: {', '.join(plan.required) or 'nothing'}.",
        f"About {max(seconds / 60, 1):,.0f} min if all is healthy, by estimate. Finding a fault adds a few rounds.",
    ]
    show(text.table(Table("The plan for the cluster", ("Step", "What", "Time"), rows, notes)))
