"""Counters that are read before and after a run. What they held before is history; their growth is the evidence."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpuqual.evidence import Measurement, Readings


@dataclass(frozen=True)
class Rise:
    before: Measurement
    after: Measurement

    @property
    def count(self) -> int:
        return int(self.after.number - self.before.number)

    @property
    def cites(self) -> tuple[Measurement, Measurement]:
        return self.before, self.after

    def per(self, seconds: float) -> float:
        """The rate over that long. A shorter run does not turn a few errors into a high one."""
        end = self.after.time or 0
        return self.count / max((end - (self.before.time or end)) / seconds, 1)

    def label(self, name: str) -> str:
        return self.after.labels.get(name, "")


def rises(counters: Iterable[Measurement]) -> list[Rise]:
    """The counters that are higher after the run than at their last reading before it."""
    before: dict[frozenset[tuple[str, str]], Measurement] = {}
    risen = []
    for counter in counters:
        phase = counter.labels.get("phase")
        if phase == "before" or (phase == "after" and counter.value):
            key = frozenset(item for item in counter.labels.items() if item[0] != "phase")
            if phase == "before":
                before[key] = counter
            elif key in before and counter.number > before[key].number:
                risen.append(Rise(before[key], counter))
    return risen


def growth(readings: Readings, metric: str, **labels: str) -> Rise | None:
    """One counter's rise; None if it did not grow, or was not read twice."""
    return max(rises(readings.find(metric, **labels)), key=lambda rise: rise.count, default=None)


def highest(readings: Readings, metric: str, **labels: str) -> Measurement | None:
    return max(readings.find(metric, **labels), key=lambda reading: reading.number, default=None)


def raised(readings: Readings, metric: str, **labels: str) -> Measurement | None:
    """The first reading that is true, or above zero."""
    return next((reading for reading in readings.find(metric, **labels) if reading.number > 0), None)


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'s' * (count != 1)}"
