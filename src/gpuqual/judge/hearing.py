"""Putting evidence before the rules. A host is heard by itself, so hosts can be heard side by side."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from gpuqual.evidence import Evidence, Labels, Measurement, Plan, area_of
from gpuqual.judge.diagnosis import diagnose
from gpuqual.judge.digest import digest
from gpuqual.judge.limits import in_scope, judge_limit, limit_area, stated_limits
from gpuqual.judge.node import Fleet, Node
from gpuqual.judge.outcomes import RUN, judge_outcomes
from gpuqual.judge.policy import Policy
from gpuqual.judge.results import Finding
from gpuqual.judge.rule import CHECKS, Note, Retake
from gpuqual.judge.rules import ALL_RULES
from gpuqual.judge.screen import screen_findings, screened

BETWEEN_HOSTS = "multinode"


@dataclass
class Hearing:
    """All that is kept of one host."""

    host: str
    notes: list[Note]
    digest: list[Measurement]
    measurements: list[Measurement]  # for the report
    between: list[Measurement]  # its share of the multinode area
    areas: set[str | None]  # those with evidence
    skipped: dict[str, str | None]  # by area, why a probe did not run
    devices: list[str]  # the names of those in scope
    left_out: int


def hear(evidence: Evidence, policy: Policy, in_full: bool, host: str) -> Hearing:
    measurements = evidence.hosts.get(host, ())
    areas = list(map(area_of, measurements))
    own, between = measurements, []
    if BETWEEN_HOSTS in areas:
        own = [each for each, area in zip(measurements, areas, strict=True) if area != BETWEEN_HOSTS]
        between = [each for each, area in zip(measurements, areas, strict=True) if area == BETWEEN_HOSTS]
    node, doubts = screened_node(host, own, evidence.plan, policy)
    said = [note for note in [*doubts, *node_notes(node, policy)] if counts(note, evidence.plan)]
    findings = diagnose(node, [note for note in said if isinstance(note, Finding)])
    summary = digest(node)
    skips = [outcome for outcome in node.find("probe.outcome") if outcome.value == "skipped"]
    return Hearing(
        host,
        [*findings, *(note for note in said if not isinstance(note, Finding))],
        summary,
        list(node) if in_full else summary,
        between,
        set(areas),
        {area_of(outcome) or RUN: outcome.labels.get("reason") for outcome in skips},
        ["CPU" if gpu.is_cpu else gpu.name or "GPU" for gpu in node.gpus],
        len(node.all_gpus) - len(node.gpus),
    )


def counts(note: Note, plan: Plan) -> bool:
    if isinstance(note, Retake):
        return False
    return note.area not in plan.excluded or (isinstance(note, Finding) and CHECKS[note.code].always)


def retakes(plan: Plan, host: str, measurements: Sequence[Measurement], policy: Policy) -> list[Retake]:
    """The slow readings that a live run should take again."""
    node, _ = screened_node(host, measurements, plan, policy)
    return [note for note in node_notes(node, policy) if isinstance(note, Retake)]


def node_ceiling(node: Node, metric: str, labels: Labels) -> float | None:
    return _lowest(rules.ceiling(node, metric, labels) for rules in ALL_RULES if rules.ceiling)


def fleet_ceiling(fleet: Fleet, metric: str, labels: Labels) -> float | None:
    return _lowest(rules.fleet_ceiling(fleet, metric, labels) for rules in ALL_RULES if rules.fleet_ceiling)


def _lowest(ceilings: Iterable[float | None]) -> float | None:
    return min((ceiling for ceiling in ceilings if ceiling is not None), default=None)


def screened_node(
    host: str, measurements: Sequence[Measurement], plan: Plan, policy: Policy
) -> tuple[Node, list[Finding]]:
    node = Node(host, measurements, plan, policy.expect)
    implausible = [each for rules in ALL_RULES for screen in rules.screens for each in screen(node)]
    if implausible:
        node = Node(host, screened(measurements, implausible), plan, policy.expect)
    return node, screen_findings(implausible)


def node_notes(node: Node, policy: Policy) -> Iterator[Note]:
    for rules in ALL_RULES:
        for rule in rules.node:
            yield from rule(node)
    yield from judge_outcomes(node)
    for limit in [*policy.limit, *stated_limits(node)]:
        if limit_area(limit) != BETWEEN_HOSTS:
            needed = in_scope(limit, node.plan, [node.host])
            yield from judge_limit(limit, node, partial(node_ceiling, node), needed=needed)


def fleet_notes(fleet: Fleet, between: Node, policy: Policy) -> Iterator[Note]:
    for rules in ALL_RULES:
        for rule in rules.fleet:
            yield from rule(fleet)
    yield from judge_outcomes(between)
    for limit in [*policy.limit, *stated_limits(between)]:
        if limit_area(limit) == BETWEEN_HOSTS:
            needed = in_scope(limit, fleet.plan, [node.host for node in fleet.nodes])
            yield from judge_limit(limit, between, partial(fleet_ceiling, fleet), needed=needed)
