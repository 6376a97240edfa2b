import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.standin import install
from tests.support import cli, runs
from tests.support.system import need

EXAMPLES = Path(__file__).parents[2] / "examples"
BIN = Path(sys.executable).parent


@pytest.mark.parametrize("faults", [{}, {"1": {"remap_failed": True}}])
def test_the_slurm_health_check_drains_only_a_faulty_node(tmp_path, faults):
    node = install("pcie-l40s", tmp_path, gpus=2, gpu=faults)
    (kept := tmp_path / "kept").mkdir()
    (scontrol := tmp_path / "scontrol").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/asked')
    scontrol.chmod(0o755)
    environment = os.environ | node.environment
    environment |= {"PATH": f"{tmp_path}:{BIN}", "GPUQUAL_KEPT": str(kept), "SLURMD_NODENAME": "n7"}
    subprocess.run([EXAMPLES / "slurm-health-check.sh", "--host-root", node.root], env=environment, check=True)
    if faults:
        assert (tmp_path / "asked").read_text().startswith("update NodeName=n7 State=DRAIN")
        assert len(list(kept.glob("*/evidence.jsonl"))) == 1
    else:
        assert (list(kept.iterdir()), (tmp_path / "asked").exists()) == ([], False)


@pytest.mark.slow
def test_the_kubernetes_jobs_command_passes_a_healthy_node(tmp_path):
    job = yaml.safe_load((EXAMPLES / "kubernetes-job.yaml").read_text())
    arguments = [
        each.replace("/results", str(tmp_path)) for each in job["spec"]["template"]["spec"]["containers"][0]["args"]
    ]
    done = install("hgx-a100", tmp_path).gpuqual(*arguments)
    assert (done.returncode, done.stdout[:15]) == (0, "PASS (quick; 8 ")


@pytest.mark.slow
def test_a_retest_runs_only_what_failed_and_joins_into_a_pass(tmp_path):
    broken = install("pcie-l40s", tmp_path / "broken", gpus=2, gpu={"1": {"remap_failed": True}})
    assert broken.gpuqual("run", "-o", tmp_path / "first").returncode == 1
    retest = install("pcie-l40s", tmp_path / "mended", gpus=2).gpuqual(
        "run", "--retest", tmp_path / "first", "-o", tmp_path / "second"
    )
    assert (retest.returncode, "health only" in retest.stdout, "stream" in retest.stderr) == (0, True, False)
    joined = cli.gpuqual("report", tmp_path / "first", tmp_path / "second", "--json").json
    assert joined["verdict"] == "PASS"
    assert [each["labels"]["gpu"] for each in joined["findings"] if each["code"] == "history.failed_before"] == ["1"]


@pytest.mark.parametrize(("typed", "offered"), [("gpuqual r", "run report"), ("gpuqual run --level b", "burn-in")])
def test_bash_completes(typed, offered):
    script = f"""eval "$(_GPUQUAL_COMPLETE=source_bash gpuqual)"
        COMP_WORDS=({typed}); COMP_CWORD={typed.count(" ")}; _gpuqual_completion gpuqual; echo "${{COMPREPLY[@]}}" """
    done = subprocess.run(["bash", "-c", script], env={"PATH": f"{BIN}:/usr/bin:/bin"}, capture_output=True, text=True)
    assert done.stdout.split() == offered.split(), done.stderr


@pytest.mark.slow
def test_a_bundle_installs_and_measures_where_there_is_no_route(tmp_path):
    assert cli.gpuqual("bundle", "--extras", "cpu", "-o", tmp_path / "b.tar.gz").code == 0
    subprocess.run(["tar", "xzf", "b.tar.gz"], cwd=tmp_path, check=True)
    runs.run(tmp_path / "stored", [*runs.identity(), *runs.memory()])
    offline = """set -e; test "$(wc -l < /proc/net/route)" -le 1
        gpuqual-bundle/install site; site/bin/gpuqual report stored --format html > page.html
        site/bin/gpuqual run --allow-cpu --only compute --host-root stored"""
    unshare = [need("unshare"), "--net", *(["--map-root-user"] if os.geteuid() else [])]
    environment = {"PATH": "/usr/bin:/bin", "PYTHON": os.path.realpath(sys.executable), "HOME": str(tmp_path)}
    done = subprocess.run(
        [*unshare, "sh", "-c", offline], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (done.returncode, "PASS (quick; CPU" in done.stdout) == (0, True), done.stdout + done.stderr
