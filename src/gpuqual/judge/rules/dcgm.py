"""What NVIDIA's own diagnostic says. Its pass is one more reading, and clears nothing that another area found."""

import re
from collections.abc import Iterator

from gpuqual.evidence import Measurement
from gpuqual.hardware.catalogue import has_dcgm
from gpuqual.judge.lacking import lacking
from gpuqual.judge.node import Node
from gpuqual.judge.results import Gap
from gpuqual.judge.rule import Check, Inapplicable, Note, Proven, Rules

AREA = "dcgm"

FAILED = Check(
    "dcgm.failed",
    AREA,
    "hardware",
    "A test of `dcgmi diag` failed or warned",
    "DCGM's own limits",
    "Follow DCGM's message. If the test fails again after a reset, send its output to the supplier.",
)
SETTING = Check(
    "dcgm.setting",
    AREA,
    "configuration",
    "DCGM objects to a setting or to its own access, not to the hardware",
    "DCGM's message; its JSON prints these as failures",
    "Correct the setting if it matters here, and run again.",
)

# The tests that put no load on a GPU: `software`, and the rows that it had before version 4.
_NO_LOAD = re.compile(
    "software|deployment|denylist|blacklist|librar|permission|persistence|environment|page_retirement|"
    "graphics_processes|inforom|fabric_manager|context_create|sram_threshold|cpu_eud"
)
_SETTING = re.compile(
    "persistence.mode|permission|cgroup|number of devices NVML returns|environment.variable|graphics.processes|"
    "graphics process|denylist|blacklist|librar(y|ies)|MIG (is|mode|config)",
    re.IGNORECASE,
)
_SHORT = re.compile("allocat|out of memory|bandwidth|latency|stress level", re.IGNORECASE)


def results(node: Node) -> Iterator[Note]:
    """One finding a GPU, for the hardware's faults; one a host for each setting."""
    faults: dict[str | None, list[tuple[Measurement, str]]] = {}
    settings: dict[str, list[tuple[Measurement, str]]] = {}
    in_scope = {gpu.index for gpu in node.gpus}
    for result in node.find("dcgm.result"):
        gpu = result.labels.get("gpu")
        if result.value in ("fail", "warn") and (gpu is None or gpu in in_scope):
            messages = _messages(node, result)
            grave = [
                said for said in messages if not _is_setting(result, said) and not _is_narrow_by_design(node, said)
            ]
            if gpu and node.gpu(gpu).is_busy and _lacks_room(result, grave):
                reason = f"{node.gpu(gpu)}: DCGM fails {_test(result)}, but another process is using it"
                yield Gap(AREA, node.gpu(gpu).labels, reason, "Run again when nothing else uses it.")
            elif grave or not (messages or _SETTING.search(_test(result))):
                faults.setdefault(gpu, []).append((result, str(grave[0].value) if grave else result.note))
            else:
                settings.setdefault(_test(result), []).append((result, str(messages[0].value) if messages else ""))
    for gpu, found in faults.items():
        failed = [each for each in found if each[0].value == "fail"]
        tests = ", ".join(dict.fromkeys(_test(result) for result, _ in failed or found))
        message = f"DCGM {'fails' if failed else 'warns in'} {tests}{_quoted(failed or found)}"
        yield FAILED.finding(
            "fail" if failed else "warn",
            node.labels if gpu is None else node.gpu(gpu).labels,
            message if gpu is None else f"{node.gpu(gpu)}: {message}",
            cites=[result for result, _ in found],
        )
    for test, found in settings.items():
        message = f"DCGM objects to a setting in {test}{_quoted(found)}"
        yield SETTING.warn(node.labels, message, cites=[result for result, _ in found])


def _test(result: Measurement) -> str:
    return result.labels.get("test", "a test")


def _messages(node: Node, result: Measurement) -> list[Measurement]:
    gpu = result.labels.get("gpu")
    said = node.find("dcgm.error", test=_test(result))
    return [each for each in said if gpu is None or each.labels.get("gpu", gpu) == gpu]


def _is_setting(result: Measurement, said: Measurement) -> bool:
    """Only before the load: a load test that a setting stopped has still not passed."""
    known = said.labels.get("severity") == "config" or _SETTING.search(f"{_test(result)} {said.value}")
    return bool(known and _NO_LOAD.search(_test(result)))


def _lacks_room(result: Measurement, messages: list[Measurement]) -> bool:
    """Whether a load test only ran short of memory or speed, as it would beside another job."""
    short = [_SHORT.search(str(said.value)) for said in messages]
    return bool(short) and all(short) and not _NO_LOAD.search(_test(result))


def _is_narrow_by_design(node: Node, said: Measurement) -> bool:
    """DCGM wants 16 lanes, also of a slot that was ordered or built with fewer."""
    lanes = re.search(r"link width (\d{1,2})X", str(said.value), re.IGNORECASE)
    wanted = node.expect.pcie_width or node.gpu(said.labels.get("gpu", "")).number("pcie.width_max")
    return bool(lanes and wanted and int(lanes[1]) >= wanted)


def _quoted(found: list[tuple[Measurement, str]]) -> str:
    said = next((text for _, text in found if text), "")
    return f": {said[:300].rstrip('. ')}." if said else "."


def evidence(node: Node) -> Iterator[Note]:
    ran = [each for each in node.find("dcgm.result") if each.value != "skip" and not _NO_LOAD.search(_test(each))]
    applies = [gpu for gpu in node.gpus if has_dcgm(gpu)]
    if not ran and node.gpus and not applies:
        yield Inapplicable(AREA, "DCGM tests only NVIDIA's data-centre GPUs")
    elif not ran:
        why = node.why_skipped("dcgm") or ("DCGM ran no load test" if node.find("dcgm.result") else "no DCGM result")
        why, _, remedy = why.partition(": run ")
        yield Gap(AREA, node.labels, why, f"Run {remedy or '`dcgmi diag -r 2` or higher, or use --skip dcgm'}.")
    else:
        tested = {each.labels.get("gpu") for each in ran}
        untested = [] if None in tested else [gpu for gpu in applies if gpu.index not in tested]
        yield from lacking(node, AREA, "DCGM load test", untested, probe="dcgm", tool="`dcgmi diag -r 2`")
        yield Proven(AREA, f"ran {', '.join(dict.fromkeys(map(_test, ran)))}")


RULES = Rules(node=(results, evidence))
