"""An earlier run's times. They count only for the same suite, size, back end and model."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpuqual.evidence import Evidence, Readings


class Setup(NamedTuple):
    model: str
    back_end: str
    size: str
    suite_version: int

    def __str__(self) -> str:
        return f"{self.model} through {self.back_end}, {self.size} size, suite version {self.suite_version}"


@dataclass(frozen=True)
class Earlier:
    """One device's verified median times, by workload and tuning."""

    setup: Setup
    uuid: str | None
    seconds: dict[tuple[str, str], float]


def earlier_runs(evidence: Evidence) -> list[Earlier]:
    runs = []
    for measurements in evidence.hosts.values():
        host = Readings(measurements)
        for gpu, suite in {each.labels.get("gpu"): each for each in host.find("apps.suite_version")}.items():
            back_end, size = (suite.labels.get(name, "") for name in ("back_end", "size"))
            # A retake comes later, and so replaces the first attempt.
            times: dict[tuple[str, str], dict[str | None, float]] = {}
            for run in host.find("apps.seconds", gpu=gpu, size=size):
                key = run.labels.get("workload", ""), run.labels.get("tune", "")
                if run.number > 0:
                    times.setdefault(key, {})[run.labels.get("run")] = run.number
            if times and isinstance(suite.value, int):
                setup = Setup(host.text("gpu.name", gpu=gpu) or "", back_end, size, suite.value)
                medians = {key: statistics.median(seconds.values()) for key, seconds in times.items()}
                runs.append(Earlier(setup, host.text("gpu.uuid", gpu=gpu), medians))
    return runs


def baseline_for(runs: Sequence[Earlier], setup: Setup, uuid: str | None) -> dict[tuple[str, str], float]:
    """The same GPU's own times if it was there, and else the median of its like."""
    like = [run for run in runs if run.setup == setup]
    like = [run for run in like if uuid and run.uuid == uuid] or like
    keys = {key for run in like for key in run.seconds}
    return {key: statistics.median(run.seconds[key] for run in like if key in run.seconds) for key in keys}
