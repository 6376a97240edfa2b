"""Evidence that some GPUs lack, as one gap."""

from collections.abc import Iterator, Sequence

from gpuqual.judge.node import Gpu, Node
from gpuqual.judge.results import Gap


def lacking(node: Node, area: str, what: str, gpus: Sequence[Gpu], *, probe: str, tool: str) -> Iterator[Gap]:
    """`probe` measures it in a live run, and `tool` gives a log that holds it."""
    if not gpus:
        return
    if len(gpus) == 1:
        who, labels = str(gpus[0]), gpus[0].labels
    else:
        who = "any GPU" if len(gpus) == len(node.gpus) else f"GPUs {', '.join(gpu.index for gpu in gpus)}"
        labels = node.labels
    skipped = node.why_skipped(probe)
    action = "Run again." if node.plan.live else f"Add the output of {tool}."
    yield Gap(area, labels, f"no {what} for {who}{f': {skipped}' if skipped else ''}", "" if skipped else action)
