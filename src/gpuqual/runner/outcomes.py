"""How a probe ended, as evidence."""

from gpuqual.evidence import Measurement, measured
from gpuqual.probes.probe import Probe, Where
from gpuqual.runner.child import Outcome
from gpuqual.runner.supervisor import INTERRUPTED, Seat

_MOST_REASON_CHARACTERS = 600


def recorded(probe: Probe, outcome: Outcome, gpu: str | None = None, rank: int | None = None) -> Measurement:
    reason = outcome.reason and " ".join(outcome.reason.split())[:_MOST_REASON_CHARACTERS]
    reason = reason and reason.encode(errors="replace").decode()
    return measured(
        "probe.outcome",
        outcome.value,
        probe=probe.name,
        area=probe.area,
        gpu=gpu,
        rank=rank,
        reason=reason,
        cause=outcome.cause,
    )


def outcomes_of(probe: Probe, seats: list[Seat]) -> list[Measurement]:
    outcomes = [seat.outcome or INTERRUPTED for seat in seats]
    ranks = probe.where is Where.RANKS
    if probe.where in (Where.HOST, Where.ALL_GPUS) or (ranks and len(seats) > 1 and len(set(outcomes)) == 1):
        return [recorded(probe, outcome) for outcome in outcomes[:1]]  # what befell every rank singles out none
    return [
        recorded(probe, outcome, seat.job.context.target.gpu, seat.job.context.rank if ranks else None)
        for seat, outcome in zip(seats, outcomes, strict=True)
    ]


def in_a_word(taken: list[Measurement]) -> str:
    trouble = [each for each in taken if each.metric == "probe.outcome" and each.value != "ok"]
    if not trouble:
        return "ok"
    first = min(trouble, key=lambda outcome: outcome.value in ("skipped", "cut_short"))
    return f"{first.value}: {first.labels.get('reason', '')}"
