"""Judging evidence that is already there."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

from gpuqual.evidence import Evidence
from gpuqual.evidence.scope import narrowed
from gpuqual.judge.engine import judge
from gpuqual.judge.policy import Policy
from gpuqual.judge.results import Report
from gpuqual.runner.folder import new_run, write_reports


def judge_stored(
    evidence: Evidence,
    policy: Policy,
    *,
    only: Sequence[str] = (),
    skip: Sequence[str] = (),
    output: Path | None = None,
) -> Report:
    """With `output`, also make a run's folder of it there."""
    evidence = replace(evidence, plan=narrowed(evidence.plan, only, skip))
    report = judge(evidence, policy, date.today())
    if output is not None:
        with new_run(output, evidence.plan, policy) as folder:
            folder.append(measurement for host in evidence.hosts for measurement in evidence.hosts[host])
            if evidence.end and not evidence.damage:
                folder.end()
            write_reports(report, folder.path)
    return report
