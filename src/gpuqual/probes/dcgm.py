"""NVIDIA's own diagnostic, `dcgmi diag`."""

import shutil
from collections.abc import Iterator

from gpuqual.devices.programs import Finished, run
from gpuqual.errors import HardwareError, SetupError
from gpuqual.evidence import Measurement, Readings
from gpuqual.formats import read
from gpuqual.formats.dcgm import DcgmJson
from gpuqual.hardware.catalogue import has_dcgm
from gpuqual.probes.probe import FROM_STANDARD, Context, Probe, Settings, Target, Where

# DCGM's level, and its usual seconds. Level 2 is the first to load the GPUs, and 3 would not fit a standard run.
_LEVELS = {"quick": (2, 150), "standard": (2, 150), "burn-in": (3, 900)}
_DEADLINE_SECONDS = 3600  # it has none of its own

_GPU_LOST, _KILLED = 238, 203
_TESTS_FAILED = (205, 226)
_CANNOT_RUN = {
    235: "its host engine is not running: start it with `sudo systemctl start nvidia-dcgm`",
    217: "another diagnostic is running",
    204: "its diagnostic program is not installed",
    233: "the GPUs are of different models: choose those of one with --gpus",
}


def _tested(targets: tuple[Target, ...], known: Readings) -> list[str]:
    return [
        target.gpu for target in targets if has_dcgm(Readings(m for m in known if m.labels.get("gpu") == target.gpu))
    ]


def _obstacle(settings: Settings, targets: tuple[Target, ...], known: Readings) -> str | None:
    if not _tested(targets, known):
        return "DCGM tests only NVIDIA's data-centre GPUs"
    if shutil.which("dcgmi"):
        return None
    cuda = (known.text("driver.cuda_version") or "12").partition(".")[0]
    return (
        f"DCGM is not installed: run `apt install datacenter-gpu-manager-4-cuda{cuda}` with NVIDIA's repository, "
        "or use --skip dcgm"
    )


def _measure(context: Context) -> Iterator[Measurement]:
    level, _ = _LEVELS[context.settings.level]
    gpus = _tested(context.targets, context.known)
    arguments = ["dcgmi", "diag", "-r", str(level), "-j", "-i", ",".join(gpus)]
    finished = run(arguments, context.logs / "dcgmi-diag.json", _DEADLINE_SECONDS)
    said = read(finished.output, DcgmJson)
    # The driver's version is known already, and an outcome is ours to record.
    yield from (each for each in said if each.metric.startswith("dcgm."))
    _check_end(finished, said)


def _check_end(finished: Finished, said: list[Measurement]) -> None:
    if finished.timed_out:
        raise HardwareError(f"dcgmi diag did not end within {_DEADLINE_SECONDS // 60} minutes")
    status = finished.status or 0
    results = {each.value for each in said if each.metric == "dcgm.result"}
    stops = [each.note or "its output stops early" for each in said if each.metric == "probe.outcome"]
    if status == _GPU_LOST:
        raise HardwareError("DCGM lost a GPU")
    if status < 0 or status == _KILLED:
        raise HardwareError("dcgmi diag crashed or was killed")
    if status in _TESTS_FAILED and results and not results & {"fail", "warn"}:
        raise HardwareError(f"dcgmi diag reports an error that no test shows (exit status {status})")
    if stops or not results or status not in (0, *_TESTS_FAILED):
        words = stops or finished.output.strip().splitlines()[:1] or [f"exit status {status}"]
        raise SetupError(f"DCGM gave no full result: {_CANNOT_RUN.get(status) or words[0][:300]}")


DCGM = Probe(
    "dcgm",
    "dcgm",
    Where.HOST,
    _measure,
    lambda settings, gpus: _LEVELS[settings.level][1],
    deadline_seconds=_DEADLINE_SECONDS + 30,
    levels=FROM_STANDARD,
    obstacle=_obstacle,
)
