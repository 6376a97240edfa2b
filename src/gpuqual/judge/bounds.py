"""The ceilings of the GPUs that are being judged."""

from collections.abc import Callable
from functools import lru_cache

from gpuqual.evidence import Labels
from gpuqual.hardware.catalogue import Figure
from gpuqual.hardware.ceilings import Ceilings
from gpuqual.judge.node import Gpu, Node


@lru_cache(maxsize=32)  # a host's GPUs, which many rules ask about in turn
def ceilings_of(gpu: Gpu) -> Ceilings:
    return Ceilings(gpu)


def highest(node: Node, labels: Labels, ceiling: Callable[[Gpu], Figure | None]) -> float | None:
    """The best that any GPU with these labels could do; None unless each has a ceiling with a source."""
    found = [ceiling(gpu) for gpu in node.gpus if labels.get("gpu", gpu.index) == gpu.index]
    sourced = [figure.value for figure in found if figure and figure.sourced]
    return max(sourced) if sourced and len(sourced) == len(found) else None
