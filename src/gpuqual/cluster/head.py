"""The head's line to the hosts: it sends one order, and tells a host that is down from a launch that went wrong."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from gpuqual import hostlist
from gpuqual.cluster import wire
from gpuqual.cluster.exchange import Answer, Exchange
from gpuqual.cluster.launchers.launcher import Launcher
from gpuqual.cluster.wire import Order, Work
from gpuqual.evidence import Measurement, Plan, measured
from gpuqual.judge.policy import Policy
from gpuqual.runner.folder import RunFolder
from gpuqual.runner.progress import Progress

_APART_AT_ONCE = 64
_PING_SECONDS = 30
_SLACK_SECONDS = 30  # an agent's own deadline comes first, so that it can say what happened


class Head:
    def __init__(self, launcher: Launcher, folder: RunFolder, plan: Plan, policy: Policy, progress: Progress) -> None:
        self.launcher, self.folder, self.plan, self.policy, self.progress = launcher, folder, plan, policy, progress

    def send(
        self,
        step: str,
        hosts: Sequence[str],
        seconds: float,
        *,
        work: Work | None = None,
        done: Mapping[str, list[str]] | None = None,
        keep: Callable[[list[Measurement]], None] | None = None,
        apart: bool = False,
    ) -> dict[str, Answer]:
        if not hosts:
            return {}
        # Waivers are for the verdict, which no agent gives.
        policy, plan = replace(self.policy, waiver=[]), replace(self.plan, hosts=[], arguments=[])
        order = Order(step=step, hosts=list(hosts), seconds=seconds, plan=plan, policy=policy, work=work)
        order.done = {host: done[host] for host in hosts if host in done} if done else {}
        name = f"round{work.round}-{step}" if work else step
        exchange = Exchange(
            hosts,
            self.folder.logs,
            name,
            start_seconds=self.launcher.start_seconds,
            seconds=seconds + _SLACK_SECONDS,
            groups=[[hosts[place] for place in group] for cohort in work.cohorts for group in cohort] if work else (),
            keep=keep,
            on_answer=lambda count: self.progress.working(name, f"{count:,} of {len(hosts):,} hosts"),
        )
        self.progress.working(name)
        launch = self.launcher.launch_apart if apart else self.launcher.launch
        launch(hosts, ["agent", wire.write_order(order)], seconds, exchange)
        exchange.close()
        return exchange.answers

    def send_apart(self, step: str, hosts: Sequence[str], seconds: float) -> dict[str, Answer]:
        answers: dict[str, Answer] = {}
        for start in range(0, len(hosts), _APART_AT_ONCE):
            answers |= self.send(step, hosts[start : start + _APART_AT_ONCE], seconds, apart=True)
        return answers

    def lost_among(self, step: str, gone: Mapping[str, Answer], *, all_went: bool = False) -> set[str]:
        """Record and give the hosts that were lost in a step, of those that gave no answer.

        One that fell silent by itself is lost even if it is back by now: it may have rebooted. The others may only
        have shared another's fate or the launcher's, so each is tried alone.
        """
        sure = {} if self.launcher.shares_fate or all_went else {h: a for h, a in gone.items() if a.heard is not None}
        pinged = self.send_apart(wire.PING, [host for host in gone if host not in sure], _PING_SECONDS)
        lost = sure | {host: answer for host, answer in pinged.items() if answer.last is None}
        self.folder.append(
            measured("host.reachable", False, note=answer.gone or "", host=host, step=step)
            for host, answer in lost.items()
        )
        if gone and not lost and (why := next(iter(gone.values())).gone):
            self.folder.append([measured("cluster.unanswered", hostlist.fold(gone), note=why, step=step)])
        return set(lost)
