"""Judging evidence that is already there."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from gpuqual.evidence import Evidence
from gpuqual.evidence.scope import narrowed
from gpuqual.judge.policy import Policy
from gpuqual.judge.results import Report
from gpuqual.runner.folder import new_run, write_reports
from gpuqual.runner.judging import judge_today


def judge_stored(
    evidence: Evidence,
    policy: Policy,
    *,
    only: Sequence[str] = (),
    skip: Sequence[str] = (),
    output: Path | None = None,
) -> Report:
    """With `output`, also make a run's folder of it there."""
    report = judge_today(replace(evidence, plan=narrowed(evidence.plan, only, skip)), policy)
    return report if output is None else store_judged(evidence, report, output)


def store_judged(evidence: Evidence, report: Report, path: Path) -> Report:
    """Make a run's folder. The report that comes back has the checksum of the evidence there."""
    with new_run(path, report.plan, report.policy) as folder:
        folder.append(measurement for host in evidence.hosts for measurement in evidence.hosts[host])
        if evidence.end and not evidence.damage:
            report = structs.replace(report, end=folder.end(evidence.end.finished))
        write_reports(report, folder.path)
    return report
