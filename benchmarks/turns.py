"""Measuring ours and a peer in turns, so that both meet the same noise."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

Result = TypeVar("Result")


class Row(NamedTuple):
    reading: str
    unit: str
    peer: str
    pairs: Sequence[tuple[float, float]]  # ours and the peer's, round by round
    target: float = 1.0


def in_turns(ours: Callable[[], Result], peer: Callable[[], Result], rounds: int) -> list[tuple[Result, Result]]:
    """Each goes first every other round."""
    return [(ours(), peer()) if turn % 2 else (peer(), ours())[::-1] for turn in range(rounds)]


def show(rows: Iterable[Row]) -> bool:
    """Print a Markdown table of medians. Gives whether every ratio meets its target, to two decimals."""
    print("| reading | gpuqual | peer | its reading | ratio | range | target |\n|---|---|---|---|---|---|---|")
    met = True
    for row in rows:
        ours, peer = (statistics.median(side) for side in zip(*row.pairs, strict=True))
        ratios = [mine / theirs for mine, theirs in row.pairs]
        ratio = round(statistics.median(ratios), 2)
        met &= ratio >= row.target
        print(
            f"| {row.reading} | {ours:.4g} {row.unit} | {row.peer} | {peer:.4g} | {ratio:.2f} "
            f"| {min(ratios):.2f} to {max(ratios):.2f} | {row.target:.2f}{', missed' * (ratio < row.target)} |",
            flush=True,
        )
    return met
