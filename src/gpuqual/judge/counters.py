"""Counters that are read before and after a run. What they held before is history; their growth is the evidence."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpuqual.evidence import Measurement


@dataclass(frozen=True)
class Rise:
    before: Measurement
    after: Measurement

    @property
    def amount(self) -> float:
        return self.after.number - self.before.number

    @property
    def per_second(self) -> float:
        """0 if the readings have no times."""
        if self.before.time is None or self.after.time is None:
            return 0
        return self.amount / max(self.after.time - self.before.time, 1)

    def label(self, name: str) -> str:
        return self.after.labels.get(name, "")


def growth(counters: Iterable[Measurement]) -> list[Rise]:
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
