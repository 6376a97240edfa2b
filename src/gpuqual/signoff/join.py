"""Several runs and imports as one body of evidence."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date

from msgspec import structs

from gpuqual.evidence import AREAS, NO_HOST, End, Evidence, Measurement, Plan, measured
from gpuqual.judge.engine import judge
from gpuqual.judge.policy import Policy
from gpuqual.judge.results import Finding, Report
from gpuqual.signoff.supersede import Later, superseded

_LEVELS = (None, "quick", "standard", "burn-in")


def join(runs: Sequence[Evidence], policy: Policy, today: date) -> Evidence:
    """Newer evidence replaces older, and a failure that it replaces is kept as `earlier.failure`."""
    if len(runs) == 1:
        return runs[0]
    runs = sorted(runs, key=lambda run: run.plan.started)
    failures = [_failures(judge(run, policy, today)) for run in runs]
    plan = _joined_plan([run.plan for run in runs])
    end = End(max(run.end.finished for run in runs if run.end)) if _is_whole(runs) else None
    hosts = _JoinedHosts(runs, failures)
    joined = Evidence(plan, hosts, end, [damage for run in runs for damage in run.damage])
    hosts.history[NO_HOST] = [
        measured("run.joined", run.plan.started, command=run.plan.command, level=run.plan.level) for run in runs
    ]
    still = {_identity(each) for cause in _failures(judge(joined, policy, today)) for each in cause.with_symptoms()}
    for run, failed in zip(runs, failures, strict=True):
        for finding in failed:
            if _identity(finding) not in still:
                hosts.history.setdefault(finding.labels.get("host", NO_HOST), []).append(_remembered(finding, run.plan))
    return joined


def _failures(report: Report) -> list[Finding]:
    return [finding for finding in report.findings if finding.severity == "fail"]


def _identity(finding: Finding) -> tuple[object, ...]:
    return finding.code, frozenset(finding.labels.items())


def _remembered(finding: Finding, plan: Plan) -> Measurement:
    return measured(
        "earlier.failure",
        finding.message,
        note=f"That run was at the {plan.level} level." if plan.level in ("standard", "burn-in") else "",
        code=finding.code,
        in_area=finding.area,
        started=plan.started,
        host=finding.labels.get("host"),
        gpu=finding.labels.get("gpu"),
    )


def _is_whole(runs: Sequence[Evidence]) -> bool:
    """A run that was cut short is made up for by a later live run of all its hosts."""
    return all(
        run.end
        or any(later.end and later.plan.live and {*run.plan.hosts} <= {*later.plan.hosts} for later in runs[index:])
        for index, run in enumerate(runs)
    )


def _joined_plan(plans: Sequence[Plan]) -> Plan:
    """It demands all that any of them did."""
    leading = max(plans, key=lambda plan: (plan.command == "cluster", plan.command == "run", plan.live, plan.started))
    required = {area for plan in plans for area in plan.required}
    chosen = [plan.gpus for plan in plans]
    return structs.replace(
        leading,
        started=plans[-1].started,
        level=max((plan.level for plan in plans), key=_LEVELS.index),
        required=[area for area in AREAS if area in required],
        excluded=[area for area in AREAS if all(area in plan.excluded for plan in plans)],
        hosts=list(dict.fromkeys(host for plan in plans for host in plan.hosts)),
        gpus=None if None in chosen else sorted({gpu for gpus in chosen for gpu in gpus or ()}),
        options=leading.options | {"joined": len(plans)},
    )


class _JoinedHosts(Mapping[str, Sequence[Measurement]]):
    """Joins one host at a time, so that a fleet need not fit in memory."""

    def __init__(self, runs: Sequence[Evidence], failures: Sequence[list[Finding]]) -> None:
        self._runs = runs
        self._failed: list[dict[str, set[str]]] = [{} for _ in runs]
        for areas, failed in zip(self._failed, failures, strict=True):
            for finding in (each for cause in failed for each in cause.with_symptoms()):
                areas.setdefault(finding.labels.get("host", NO_HOST), set()).add(finding.area)
        self._names = dict.fromkeys([*(host for run in runs for host in run.hosts), NO_HOST])
        self.history: dict[str, list[Measurement]] = {}

    def __getitem__(self, host: str) -> list[Measurement]:
        kept: list[Measurement] = []
        measured_live = False
        for run, failed in zip(self._runs, self._failed, strict=True):
            later = Later(run.plan, run.hosts.get(host, ()), failed.get(host, set()) | failed.get(NO_HOST, set()))
            kept = superseded(kept, replace(later, yields=measured_live and not run.plan.live))
            measured_live |= run.plan.live and host in run.hosts
        return kept + self.history.get(host, [])

    def __iter__(self) -> Iterator[str]:
        return iter(self._names | dict.fromkeys(self.history))

    def __len__(self) -> int:
        return len(self._names | dict.fromkeys(self.history))
