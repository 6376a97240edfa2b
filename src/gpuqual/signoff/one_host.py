"""One host's share of a fleet's evidence and report."""

from dataclasses import replace

from msgspec import structs

from gpuqual import hostlist
from gpuqual.errors import unknown
from gpuqual.evidence import NO_HOST, Evidence, Labels, Measurement
from gpuqual.judge.results import AreaResult, Report


def for_host(evidence: Evidence, report: Report, host: str) -> tuple[Evidence, Report]:
    """`report` is the whole fleet's, since a host is judged among its peers."""
    result = next((each for each in report.hosts if each.host == host), None)
    if result is None:
        raise unknown("host", host, (each.host for each in report.hosts))
    if len(report.hosts) == 1:
        return evidence, report
    shared = [
        each for each in evidence.hosts.get(NO_HOST, ()) if "hosts" in each.labels and _concerns(each.labels, host)
    ]
    own = list(evidence.hosts.get(host, ()))
    plan = structs.replace(report.plan, hosts=[host])
    findings = [each for each in report.findings if _concerns(each.labels, host)]
    missing = [each for each in report.missing if _concerns(each.labels, host)]
    reasons = {gap.area: gap.reason for gap in missing}
    reasons |= {
        each.area: cause.message
        for cause in findings[::-1]
        if cause.severity == "fail"
        for each in cause.with_symptoms()
    }
    if result.verdict == "PASS" and any(each.severity == "fail" for each in findings):
        result = structs.replace(result, verdict="INCOMPLETE")  # a fault that it shares has not been pinned on another
    scope = f"{host}, judged in: {report.scope}"
    judged: list[Measurement] = [each for each in report.measurements if each.labels.get("host") == host]
    return replace(evidence, plan=plan, hosts={host: own, NO_HOST: shared}), structs.replace(
        report,
        verdict=result.verdict,
        scope=scope,
        headline=f"{result.verdict} ({scope})",
        areas=[
            AreaResult(area.name, result.areas[area.name], reasons.get(area.name, ""), area.required)
            for area in report.areas
        ],
        findings=findings,
        missing=missing,
        hosts=[result],
        comparisons=[each for each in report.comparisons if _concerns(each.labels, host)],
        plan=plan,
        measurements=[*(judged if len(judged) >= len(own) else own), *shared],
    )


def _concerns(labels: Labels, host: str) -> bool:
    if "host" in labels or "hosts" not in labels:
        return labels.get("host", host) == host
    return host in hostlist.names_in(labels["hosts"])
