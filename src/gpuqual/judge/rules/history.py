"""What happened before the newest of several joined runs."""

from collections.abc import Iterator

from gpuqual.evidence import Readings
from gpuqual.judge.node import Fleet, Node
from gpuqual.judge.outcomes import RUN
from gpuqual.judge.results import Gap
from gpuqual.judge.rule import Check, Note, Rules

FAILED_BEFORE = Check(
    "history.failed_before",
    RUN,
    "evidence",
    "A failure in an earlier run that newer evidence has replaced",
    "The runs named together in `gpuqual report`",
    "Make sure that something was repaired in between: a fault that went away by itself may come back.",
)
SWAPPED = Check(
    "history.gpu_swapped",
    RUN,
    "evidence",
    "A GPU was replaced between two runs, so its earlier evidence is void",
    "UUIDs",
    "Test the new part in every area.",
)
GONE = Check(
    "history.gpu_gone",
    RUN,
    "evidence",
    "A GPU of an earlier run is absent from a later one",
    "UUIDs",
    "Find the GPU, or judge the later run by itself.",
)


def earlier_gpus(node: Node) -> Iterator[Note]:
    for gpu in node.find("earlier.gpu"):
        which = f"GPU {gpu.labels['index']}" if "index" in gpu.labels else "A GPU"
        was = f"{which} of an earlier run ({gpu.value})"
        if gpu.labels.get("fate") == "swapped":
            yield SWAPPED.info(node.labels, f"{was} has been replaced.")
        else:
            yield GONE.warn(node.labels, f"{was} is not in the later one.")
            yield Gap("inventory", node.labels, f"{was} is gone", GONE.action)


def earlier_failures(readings: Readings) -> Iterator[Note]:
    for failure in readings.find("earlier.failure"):
        labels = failure.labels
        message = f"Failed in the run of {labels.get('started')} ({labels.get('code')}): {failure.value}"
        blamed, area = failure.labels_among("host", "gpu"), labels.get("in_area", RUN)
        yield FAILED_BEFORE.warn(blamed, message, area=area)
        if failure.note:
            reason = f"since it failed ({labels.get('code')}) there has been {failure.note}"
            yield Gap(
                area, blamed, reason, "Repeat the test that it failed: `--retest DIR` does, given the run that failed."
            )


def _between_hosts(fleet: Fleet) -> Iterator[Note]:
    return earlier_failures(fleet.between)


RULES = Rules(node=[earlier_gpus, earlier_failures], fleet=[_between_hosts])
