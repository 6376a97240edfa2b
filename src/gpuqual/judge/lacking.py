"""What some GPUs lack, said once for them all."""

from collections.abc import Iterator, Sequence

from gpuqual.evidence import Labels
from gpuqual.judge.node import Gpu, Node
from gpuqual.judge.results import Comparison, Finding, Gap
from gpuqual.judge.rule import Check, Note

UNCOMPARED = Check(
    "speed.uncompared",
    "memory",
    "evidence",
    "A GPU's speeds had no ceiling, reference or peer to be held against",
    "Its results were still checked",
    "Give the rate that you expect as a [[limit]] in a policy.",
)


def lacking(node: Node, area: str, what: str, gpus: Sequence[Gpu], *, probe: str, tool: str) -> Iterator[Gap]:
    """`probe` measures it in a live run, and `tool` gives a log that holds it."""
    if not gpus:
        return
    who, labels = _named(node, gpus)
    skipped = node.why_skipped(probe)
    action = "Run again." if node.plan.live else f"Add the output of {tool}."
    yield Gap(area, labels, f"no {what} for {who}{f': {skipped}' if skipped else ''}", "" if skipped else action)


def uncompared(node: Node, area: str, notes: Sequence[Note]) -> Iterator[Finding]:
    """Say so where no speed of a GPU could have failed, so that its pass is not taken for more than it is."""
    compared = [note for note in notes if isinstance(note, Comparison)]
    indices = {each.labels.get("gpu") for each in compared}
    indices -= {each.labels.get("gpu") for each in compared if each.limit is not None or each.ceiling is not None}
    if gpus := [gpu for gpu in node.gpus if gpu.index in indices and not gpu.is_cpu]:
        who, labels = _named(node, gpus)
        yield UNCOMPARED.warn(labels, f"Nothing shows how fast the {area} of {who} should be.", area=area)


def _named(node: Node, gpus: Sequence[Gpu]) -> tuple[str, Labels]:
    if len(gpus) == 1:
        return str(gpus[0]), gpus[0].labels
    return "any GPU" if len(gpus) == len(node.gpus) else f"GPUs {', '.join(gpu.index for gpu in gpus)}", node.labels
