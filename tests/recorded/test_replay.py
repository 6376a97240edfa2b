"""Evidence of healthy GPUs, as scripts/gpu-check records it. Each folder beside this file is one run."""

from pathlib import Path

from gpuqual.evidence import store
from tests.standin import install
from tests.support.cli import gpuqual

RECORDED = sorted(path.parent for path in Path(__file__).parent.glob(f"*/{store.EVIDENCE_FILE}"))


def complaints(folder):
    report = gpuqual("report", folder, "--json").json
    failures = [finding["code"] for finding in report["findings"] if finding["severity"] == "fail"]
    invalid = [reading["metric"] for reading in report["measurements"] if not reading["valid"]]
    return failures + invalid + [report["verdict"]] * (report["verdict"] != "PASS")


def test_every_recorded_run_passes_where_a_slow_gpus_would_not(tmp_path):
    assert [(folder.name, found) for folder in RECORDED if (found := complaints(folder))] == []
    node = install("pcie-a100", tmp_path, gpus=1, nics=0, every_gpu={"memory_share": 0.3})
    node.gpuqual("run", "--only", "memory", "-o", tmp_path / "run")
    assert complaints(tmp_path / "run") == ["memory.slow", "FAIL"]
