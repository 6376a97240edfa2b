"""What Slurm is asked for. The testbed's nodes have no GPUs, so stand-ins answer here."""

import os

import pytest

from gpuqual.cluster.launchers import Slurm
from gpuqual.cluster.site import Site

SINFO = """\
c1 cpu* idle (null) none
g1 new idle gpu:h100:8(S:0,1),shard:16 none
g2 new mix gpu:8 none
g3 new idle gpu:h100:7(S:0-1) none
g4 new drain gpu:8 bad cable
"""


@pytest.fixture
def ask(tmp_path, monkeypatch):
    for name, script in (("sinfo", f"printf '{SINFO}'"), ("salloc", f'echo "$@" >{tmp_path}/asked; echo 7 g1')):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)

    def ask(hosts, *arguments):
        launcher = Slurm(Site(launcher="slurm", nodes=2, launcher_arguments=arguments))
        with launcher.holding(hosts, 60, "run"):
            words = (tmp_path / "asked").read_text().split()
        return [word for word in words if word.startswith(("--nodelist", "--g", "--mem"))], launcher.refused

    return ask


def test_gpus_are_asked_for_and_nodes_that_could_never_be_granted_are_not(ask):
    asked, refused = ask(["g1", "g2", "g3", "g4", "g5"])
    assert asked == ["--nodelist=g1,g2", "--gres=gpu:8", "--mem=0"]
    assert refused == {
        "g3": "Slurm has 7 GPUs on it, and 8 on the others",
        "g4": "Slurm has it as drain (bad cable)",
        "g5": "Slurm knows no such node",
    }


@pytest.mark.parametrize(
    ("arguments", "asked"),
    [
        ((), ["--mem=0"]),
        (("--partition=new",), ["--gres=gpu:8", "--mem=0"]),
        (("--partition=new", "--gpus-per-node=4", "--mem=1T"), ["--gpus-per-node=4", "--mem=1T"]),
    ],
)
def test_any_nodes_get_their_partitions_gpus_unless_the_user_says(ask, arguments, asked):
    assert ask([], *arguments)[0] == asked


def test_a_batch_job_of_one_gpu_a_task_still_gives_a_host_all_its_gpus(monkeypatch, tmp_path):
    for name, value in {"JOB_ID": "7", "GPUS_ON_NODE": "8", "GPUS_PER_TASK": "1"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    command = " ".join(Slurm(Site(launcher="slurm")).command(["g1"], ["agent"], tmp_path))
    assert "-u SLURM_GPUS_PER_TASK srun " in command
    assert " --gres=gpu:8 " in command
