"""Real Slurm and real mpirun."""

import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.testbed import assert_healthy, failures, finish, groups, wait_until

pytestmark = pytest.mark.testbed

FABRIC = ("--allow-cpu", "--only", "multinode")


@pytest.fixture(scope="module", autouse=True)
def slurm(running_bed):
    running_bed("up", script="slurm.sh")


@pytest.fixture(scope="module")
def nccl_tests(slurm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nccl-tests")
    source = Path(__file__).parent / "programs/collective_perf.c"
    subprocess.run(["mpicc", "-O2", source, "-o", folder / "all_reduce_perf"], check=True)
    (folder / "alltoall_perf").symlink_to("all_reduce_perf")
    return folder


def queue(bed):
    return bed("on", "head", "squeue", "--noheader")


def test_slurm_is_asked_for_nodes_and_gives_the_leaves(bed, tmp_path):
    assert_healthy(bed.run("--launcher", "slurm", "--partition", "main", "--nodes", 4, *FABRIC, "-o", tmp_path))
    wait_until(lambda: not queue(bed), 15)


def test_slurms_refusal_is_one_line(bed, tmp_path):
    result = bed.run("--partition", "nowhere", "--nodes", 2, *FABRIC, "-o", tmp_path)
    assert (result.code, "invalid partition" in result.err.lower()) == (2, True)


@pytest.mark.parametrize(
    ("launcher", "stop"), [("slurm", signal.SIGINT), ("slurm", signal.SIGKILL), ("mpi", signal.SIGINT)]
)
def test_a_stopped_head_leaves_no_job(bed, tmp_path, launcher, stop):
    process = bed.start(*bed.fabric(tmp_path, launcher))
    wait_until(lambda: (tmp_path / "evidence.jsonl").exists() and "zygote" in bed("ps", "n2"))
    process.send_signal(stop)
    finish(process)
    wait_until(lambda: not queue(bed) and not bed.strays(), 30)


def test_mpirun(bed, tmp_path):
    assert_healthy(bed.run(*bed.fabric(tmp_path, "mpi")))
    assert bed.strays() == []


def test_nccl_tests_inside_an_allocation(bed, tmp_path, nccl_tests):
    engine = ("--engine", "nccl-tests", "--nccl-tests", nccl_tests)
    result = bed.run(*engine, *FABRIC, "-o", tmp_path, before=("salloc", "--quiet", "--nodes=2"))
    assert (result.code, groups(result, "all")) == (0, {"n1,n2"}), result.err


def test_nccl_tests_by_mpirun_with_a_host_down(bed, tmp_path, nccl_tests):
    bed("crash", "n4")
    engine = ("--engine", "nccl-tests", "--nccl-tests", nccl_tests)
    result = bed.run("--launcher", "mpi", "--hosts", "n1,n3,n4", *engine, *FABRIC, "-o", tmp_path)
    assert (failures(result), groups(result, "all")) == ([("host.unreachable", {"host": "n4"})], {"n1,n3"})
