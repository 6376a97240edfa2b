"""Measuring ours and a peer in turns, so that both meet the same noise."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Contest:
    reading: str
    unit: str
    ours: Callable[[], float]
    peer_name: str
    peer: Callable[[], float]
    target: float = 1.0


def hold(contests: Sequence[Contest], rounds: int) -> bool:
    """Print a Markdown table of medians. Gives whether every ratio meets its target, to two decimals."""
    print("| reading | gpuqual | peer | its reading | ratio | range | target |\n|---|---|---|---|---|---|---|")
    met = True
    for contest in contests:
        pairs = [_turn(contest, ours_first=turn % 2 == 0) for turn in range(rounds)]
        ours, peer = (statistics.median(side) for side in zip(*pairs, strict=True))
        ratios = [mine / theirs for mine, theirs in pairs]
        ratio = round(statistics.median(ratios), 2)
        met &= ratio >= contest.target
        print(
            f"| {contest.reading} | {ours:.4g} {contest.unit} | {contest.peer_name} | {peer:.4g} | {ratio:.2f} "
            f"| {min(ratios):.2f} to {max(ratios):.2f} | {contest.target:.2f}{', missed' * (ratio < contest.target)} |",
            flush=True,
        )
    return met


def _turn(contest: Contest, *, ours_first: bool) -> tuple[float, float]:
    if ours_first:
        return contest.ours(), contest.peer()
    theirs = contest.peer()
    return contest.ours(), theirs
