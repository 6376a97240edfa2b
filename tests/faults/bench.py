"""A case is a small file: a machine or some stored evidence, a command line, and what gpuqual must conclude."""

import json
from pathlib import Path
from typing import Any

import msgspec

from tests.faults import torch_evidence
from tests.standin import install
from tests.support.cli import gpuqual

FOLDER = Path(__file__).parent
KINDS = ("faulty", "healthy", "stored_faulty", "stored_healthy")


class Case(msgspec.Struct, forbid_unknown_fields=True):
    verdict: str
    fails: list[str] = []  # every failure, as its code and the part that it blames: "pcie.width_degraded gpu=3"
    warns: list[str] = []  # every warning, likewise
    missing: list[str] = []  # every area that lacks evidence, where the verdict is not FAIL
    says: list[str] = []  # words that a finding, a gap or the scope must contain
    never_says: list[str] = []
    arguments: str = ""
    variables: dict[str, str] = {}
    machine: dict[str, Any] = {}
    stored: list[dict[str, Any]] = []


def paths(kind):
    return sorted((FOLDER / kind).glob("*.toml"))


def load(path):
    return msgspec.toml.decode(path.read_bytes(), type=Case)


def run(case, folder):
    """The exit code and the JSON report of the real command."""
    if not case.machine:
        evidence = torch_evidence.write(folder / "run", case.stored)
        finished = gpuqual("report", evidence, "--json", *case.arguments.split())
        return finished.code, finished.json
    machine = dict(case.machine)
    node = install(machine.pop("base"), folder, **machine)
    finished = node.gpuqual("run", "--json", "-o", folder / "run", *case.arguments.split(), **case.variables)
    assert finished.stdout, finished.stderr
    assert "Traceback" not in finished.stderr
    return finished.returncode, json.loads(finished.stdout)


def blame(report, severity):
    return sorted(
        " ".join([finding["code"], *(f"{k}={v}" for k, v in sorted(finding["labels"].items()) if k != "host")])
        for finding in report["findings"]
        if finding["severity"] == severity and finding["code"] != _NO_TORCH
    )


def words(report):
    findings = [f"{finding['message']} {finding['action']}" for finding in report["findings"]]
    gaps = [f"{gap['reason']} {gap['action']}" for gap in report["missing"]]
    return "\n".join([report["scope"], *findings, *gaps])


_NO_TORCH = "compute.untested"  # every stand-in machine gets this warning
