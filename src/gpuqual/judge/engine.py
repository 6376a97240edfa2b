"""Evidence and a policy in, a report out. Hosts are judged one at a time, and then against each other."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from functools import partial

from msgspec.structs import replace

from gpuqual import hostlist
from gpuqual.evidence import AREAS, NO_HOST, Evidence, Labels, Measurement, Plan, area_of
from gpuqual.evidence.scope import narrowed
from gpuqual.judge.diagnosis import diagnose
from gpuqual.judge.digest import digest
from gpuqual.judge.limits import describe, in_scope, judge_limit, limit_area, stated_limits
from gpuqual.judge.node import Fleet, Node
from gpuqual.judge.outcomes import RUN, judge_outcomes, judge_run
from gpuqual.judge.policy import Policy
from gpuqual.judge.results import AreaResult, Comparison, Finding, Gap, HostResult, Report
from gpuqual.judge.rule import CHECKS, Note, Retake
from gpuqual.judge.rules import ALL_RULES
from gpuqual.judge.scope import Scope
from gpuqual.judge.screen import screen_findings, screened
from gpuqual.judge.tally import Tally, verdict_of
from gpuqual.judge.waivers import Waivers

MOST_HOSTS_IN_FULL = 64  # a larger fleet's report holds digests, and what its findings cite
_BETWEEN_HOSTS = "multinode"
_KEPT_BETWEEN_HOSTS = frozenset(
    "collective.busbw collective.wrong collective.transport collective.gdr rdma.bandwidth fabric.leaf".split()
)
_SEVERITIES = ("fail", "warn", "info")


def judge(evidence: Evidence, policy: Policy, today: date) -> Report:
    """`today` decides which waivers have expired."""
    return _Trial(evidence, policy, today).report()


def retakes(plan: Plan, host: str, measurements: Sequence[Measurement], policy: Policy) -> list[Retake]:
    """The slow readings that a live run should take again."""
    node, _ = _screened_node(host, measurements, plan, policy)
    return [note for note in _node_notes(node, policy) if isinstance(note, Retake)]


def node_ceiling(node: Node, metric: str, labels: Labels) -> float | None:
    return _lowest(rules.ceiling(node, metric, labels) for rules in ALL_RULES if rules.ceiling)


def fleet_ceiling(fleet: Fleet, metric: str, labels: Labels) -> float | None:
    return _lowest(rules.fleet_ceiling(fleet, metric, labels) for rules in ALL_RULES if rules.fleet_ceiling)


def _lowest(ceilings: Iterable[float | None]) -> float | None:
    return min((ceiling for ceiling in ceilings if ceiling is not None), default=None)


def _screened_node(
    host: str, measurements: Sequence[Measurement], plan: Plan, policy: Policy
) -> tuple[Node, list[Finding]]:
    node = Node(host, measurements, plan, policy.expect)
    implausible = [each for rules in ALL_RULES for screen in rules.screens for each in screen(node)]
    if implausible:
        node = Node(host, screened(measurements, implausible), plan, policy.expect)
    return node, screen_findings(implausible)


def _node_notes(node: Node, policy: Policy) -> Iterator[Note]:
    for rules in ALL_RULES:
        for rule in rules.node:
            yield from rule(node)
    yield from judge_outcomes(node)
    for limit in [*policy.limit, *stated_limits(node)]:
        if limit_area(limit) != _BETWEEN_HOSTS:
            needed = in_scope(limit, node.plan, [node.host])
            yield from judge_limit(limit, node, partial(node_ceiling, node), needed=needed)


def _fleet_notes(fleet: Fleet, between: Node, policy: Policy) -> Iterator[Note]:
    for rules in ALL_RULES:
        for rule in rules.fleet:
            yield from rule(fleet)
    yield from judge_outcomes(between)
    for limit in [*policy.limit, *stated_limits(between)]:
        if limit_area(limit) == _BETWEEN_HOSTS:
            needed = in_scope(limit, fleet.plan, [node.host for node in fleet.nodes])
            yield from judge_limit(limit, between, partial(fleet_ceiling, fleet), needed=needed)


class _Trial:
    def __init__(self, evidence: Evidence, policy: Policy, today: date) -> None:
        self.evidence, self.policy = evidence, policy
        self.plan = narrowed(evidence.plan, also=policy.required)
        self.hosts = [host for host in dict.fromkeys([*self.plan.hosts, *evidence.hosts]) if host != NO_HOST]
        self.in_full = len(self.hosts) <= MOST_HOSTS_IN_FULL
        self.waivers = Waivers(policy.waiver, today)
        self.scope = Scope(self.plan)
        self.tally = Tally()
        self.findings: dict[tuple[object, ...], Finding] = {}
        self.gaps: list[Gap] = []
        self.comparisons: list[Comparison] = []
        self.extremes: dict[tuple[str, str], list[Comparison]] = {}
        self.measurements: list[Measurement] = []
        self.between: list[Measurement] = []
        self.areas_seen: set[str | None] = set()
        self.failed_hosts: set[str] = set()

    def report(self) -> Report:
        digests = [self._judge_node(host, self._own_measurements(host)) for host in self.hosts]
        self._judge_fleet(digests, self._judge_unplaced())
        self._take(judge_run(self.evidence), NO_HOST)
        self._take(self.waivers.leftovers(), NO_HOST)
        return self._conclude()

    def _own_measurements(self, host: str) -> list[Measurement]:
        own: list[Measurement] = []
        for measurement in self.evidence.hosts.get(host, ()):
            self.areas_seen.add(area := area_of(measurement))
            (self.between if area == _BETWEEN_HOSTS else own).append(measurement)
        return own

    def _judge_node(self, host: str, measurements: list[Measurement]) -> Node:
        node, notes = _screened_node(host, measurements, self.plan, self.policy)
        self.scope.count(node)
        for area in AREAS:
            self.tally.cell(area, host).needs_proof |= area != _BETWEEN_HOSTS
        for outcome in node.find("probe.outcome"):
            if outcome.value == "skipped":
                self.tally.cell(area_of(outcome) or RUN, host).skipped = outcome.labels.get("reason")
        said = [note for note in [*notes, *_node_notes(node, self.policy)] if self._counts(note)]
        findings = diagnose(node, [note for note in said if isinstance(note, Finding)])
        self._take([*findings, *(note for note in said if not isinstance(note, Finding))], host)
        summary = digest(node)
        self.measurements += node if self.in_full else summary
        return Node(host, summary, self.plan, self.policy.expect)

    def _judge_unplaced(self) -> list[Measurement]:
        """What names no host is the only host's evidence if there is no other; else it can only accuse."""
        unplaced = self._own_measurements(NO_HOST)
        if not self.hosts:
            self._judge_node(NO_HOST, unplaced)
        elif unplaced:
            node, _ = _screened_node(NO_HOST, unplaced, self.plan, self.policy)
            notes = _node_notes(node, self.policy)
            self._take((note for note in notes if isinstance(note, Finding) and note.cites), NO_HOST)
            self.measurements += node
        return unplaced

    def _judge_fleet(self, digests: list[Node], unplaced: list[Measurement]) -> None:
        between, notes = _screened_node(NO_HOST, self.between, self.plan, self.policy)
        everything = Node(NO_HOST, [*between, *unplaced], self.plan, self.policy.expect)
        fleet = Fleet(self.plan, self.policy.expect, digests, everything, frozenset(self.failed_hosts))
        self.tally.cell(_BETWEEN_HOSTS, NO_HOST).needs_proof = True
        jobs = {each.labels.get("hosts", "") for each in between.find("collective.busbw")}
        self.tally.took_part.update(host for job in jobs for host in hostlist.names_in(job))
        self._take([*notes, *_fleet_notes(fleet, between, self.policy)], NO_HOST)
        self.measurements += (each for each in between if self.in_full or each.metric in _KEPT_BETWEEN_HOSTS)

    def _counts(self, note: Note) -> bool:
        if isinstance(note, Retake):
            return False
        return note.area not in self.plan.excluded or (isinstance(note, Finding) and CHECKS[note.code].always)

    def _take(self, notes: Iterable[Note], host: str) -> None:
        for note in notes:
            if isinstance(note, Retake) or not self._counts(note):
                continue
            if isinstance(note, Comparison):
                self._compared(note, host)
                continue
            if isinstance(note, Finding):
                key = (note.code, note.message, *note.labels.items())
                if key in self.findings:
                    continue
                if self.evidence.damage and note.severity == "fail" and CHECKS[note.code].always:
                    note = replace(note, severity="warn")  # what seems to be absent may be in the lines that were lost
                note = self.findings[key] = self.waivers.apply(note)
                if note.severity == "fail" and "host" in note.labels:
                    self.failed_hosts.add(note.labels["host"])
            elif isinstance(note, Gap):
                self.gaps.append(note)
            self.tally.add(note, host)

    def _compared(self, comparison: Comparison, host: str) -> None:
        if self.in_full or host in self.failed_hosts:
            self.comparisons.append(comparison)
        else:
            kind = (comparison.area, comparison.what)
            ordered = sorted([*self.extremes.get(kind, ()), comparison], key=lambda each: each.value)
            self.extremes[kind] = [ordered[0], *ordered[1:][-1:]]

    def _areas(self) -> Iterator[AreaResult]:
        for name in AREAS:
            status, reason = self.tally.overall(name)
            required = name in self.plan.required
            has_evidence = name in self.areas_seen and name not in self.plan.excluded
            if required or has_evidence or status == "fail":
                yield AreaResult(name, status, reason, required)

    def _conclude(self) -> Report:
        findings = sorted(self.findings.values(), key=lambda finding: _SEVERITIES.index(finding.severity))
        areas = list(self._areas())
        whole = self.evidence.end is not None and not self.evidence.damage
        whole = whole and not any(gap.area == RUN for gap in self.gaps)
        failed = any(finding.severity == "fail" for finding in findings)
        verdict = verdict_of([area.status for area in areas if area.required], failed=failed, whole=whole)
        if not self.in_full:
            kept = set(map(id, self.measurements))
            cited = {id(each): each for finding in findings for each in finding.cites if id(each) not in kept}
            self.measurements += cited.values()
            self.comparisons += (each for extremes in self.extremes.values() for each in extremes)
        compared = {(each.metric, each.limit) for each in self.comparisons}
        return Report(
            verdict=verdict,
            scope=str(self.scope),
            headline=self.scope.headline(verdict, areas, findings, self.areas_seen),
            areas=areas,
            findings=findings,
            missing=[gap for gap in self.gaps if gap.area in (*self.plan.required, RUN)],
            hosts=[self._host_result(host, areas, whole) for host in self.hosts],
            comparisons=self.comparisons,
            not_evaluated=[
                describe(limit)
                for limit in self.policy.limit
                if not in_scope(limit, self.plan, self.hosts)
                and (limit.metric, limit.max if limit.min is None else limit.min) not in compared
            ],
            plan=self.plan,
            end=self.evidence.end,
            policy=self.policy,
            measurements=self.measurements,
        )

    def _host_result(self, host: str, areas: list[AreaResult], whole: bool) -> HostResult:
        statuses = {area.name: self.tally.host_status(area.name, host) for area in areas}
        required = [statuses[area.name] for area in areas if area.required]
        return HostResult(host, verdict_of(required, failed=host in self.failed_hosts, whole=whole), statuses)
