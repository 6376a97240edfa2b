"""What a counter did between its readings before and after the run."""

from dataclasses import dataclass

from gpuqual.evidence import Measurement, Readings


@dataclass(frozen=True)
class Growth:
    count: int
    cites: tuple[Measurement, Measurement]

    @property
    def minutes(self) -> float:
        """At least one, so that a short run does not turn a few errors into a high rate."""
        before, after = self.cites
        return max(((after.time or 0) - (before.time or after.time or 0)) / 60, 1)


def growth(readings: Readings, metric: str, **labels: str) -> Growth | None:
    """None if it did not grow, or was not read twice."""
    by_phase = {reading.labels.get("phase"): reading for reading in readings.find(metric, **labels)}
    before, after = by_phase.get("before"), by_phase.get("after")
    if before and after and after.number > before.number:
        return Growth(int(after.number - before.number), (before, after))
    return None


def highest(readings: Readings, metric: str, **labels: str) -> Measurement | None:
    return max(readings.find(metric, **labels), key=lambda reading: reading.number, default=None)


def raised(readings: Readings, metric: str, **labels: str) -> Measurement | None:
    """The first reading that is true, or above zero."""
    return next((reading for reading in readings.find(metric, **labels) if reading.number > 0), None)


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'s' * (count != 1)}"
