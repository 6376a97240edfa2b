"""One archive for a vendor: the part, the finding, the raw logs, the command that reproduces it, and checksums."""

import hashlib
import io
import shlex
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gpuqual import hostlist
from gpuqual.errors import UsageError
from gpuqual.evidence import AREAS, Evidence, Readings
from gpuqual.judge.policy import Policy
from gpuqual.judge.results import Finding, Report
from gpuqual.reports.document import Table, figure, part, sources
from gpuqual.reports.markdown import escape, render_tables
from gpuqual.runner.policy_file import POLICY_FILE
from gpuqual.runner.stored import store_judged
from gpuqual.signoff.redact import Redactor
from gpuqual.signoff.repeat import areas_to_repeat

_IDENTITY = {
    "Model": "gpu.name",
    "Serial": "gpu.serial",
    "Slot": "gpu.slot",
    "PCI address": "gpu.pci_address",
    "UUID": "gpu.uuid",
    "VBIOS": "gpu.vbios",
}
_OF_NIC = {"PCI address": "nic.pci_address", "Board": "nic.board", "Firmware": "nic.firmware"}
_OF_HOST = {
    "Server": "host.model",
    "Server's serial": "host.serial",
    "Driver": "driver.version",
    "Kernel": "host.kernel",
}
_CHUNK_BYTES = 2**20


def write_packet(
    path: Path, evidence: Evidence, report: Report, logs: Iterable[tuple[str, Path]], redactor: Redactor | None
) -> None:
    """`logs` are names in the archive and their files. The evidence and report are redacted already."""
    try:
        archive = zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    try:
        with archive, tempfile.TemporaryDirectory() as scratch:
            store_judged(evidence, report, Path(scratch))
            members: dict[str, Iterable[bytes]] = {"README.md": [_summary(report).encode()]}
            members |= {file.name: _chunks(file) for file in sorted(Path(scratch).iterdir()) if file.is_file()}
            for name, file in logs:
                member = redactor.text(name) if redactor else name
                while member in members:  # two names may be one when redacted
                    member += "_"
                members[member] = _redacted(file, redactor) if redactor else _chunks(file)
            sums = "".join(f"{_add(archive, name, chunks)}  {name}\n" for name, chunks in members.items())
            _add(archive, "SHA256SUMS", [sums.encode()])
    except BaseException as error:
        path.unlink(missing_ok=True)
        if isinstance(error, OSError):
            raise UsageError(f"cannot write {path}: {error}") from None
        raise


def raw_logs(folders: Sequence[Path], evidence: Evidence, host: str | None) -> Iterator[tuple[str, Path]]:
    """The runs' raw logs; of a fleet's, only those of the host."""
    wanted = _copies_of(evidence, host) if host and len(set(evidence.hosts) - {""}) > 1 else None
    for number, folder in enumerate(folders, 1):
        logs = (folder if folder.is_dir() else folder.parent).resolve() / "logs"
        for file in sorted(logs.rglob("*")):
            inside = file.relative_to(logs)
            is_ours = file.is_file() and file.resolve().is_relative_to(logs)  # a link could lead anywhere
            if is_ours and (wanted is None or inside.parts[0] == host or f"logs/{inside}" in wanted):
                name = "".join(each if each.isprintable() and each != "\\" else "_" for each in str(inside))
                yield f"logs/{number}/{name}" if len(folders) > 1 else f"logs/{name}", file


def _copies_of(evidence: Evidence, host: str) -> set[str]:
    files = {each.file for each in evidence.hosts.get(host, ())}
    return {each.note for each in Readings(evidence.hosts.get("", ())).find("log.file") if each.file in files}


def _add(archive: zipfile.ZipFile, name: str, chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    with archive.open(name, "w", force_zip64=True) as member:
        for chunk in chunks:
            digest.update(chunk)
            member.write(chunk)
    return digest.hexdigest()


def _chunks(file: Path) -> Iterator[bytes]:
    with file.open("rb") as content:
        yield from iter(lambda: content.read(_CHUNK_BYTES), b"")


def _redacted(file: Path, redactor: Redactor) -> Iterator[bytes]:
    return (redactor.text(line).encode() for line in lines_of(file))


def lines_of(file: Path) -> Iterator[str]:
    try:
        with file.open("rb") as content:
            yield from _text_of(content)
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None


def _text_of(content: io.BufferedReader) -> Iterable[str]:
    """UTF-16 must be decoded, or no name in it would be found."""
    start = content.peek(64)[:64]
    wide = "utf-16" if start[:2] in (b"\xff\xfe", b"\xfe\xff") else None
    if not wide and start.count(0) > len(start) / 3:
        wide = "utf-16-be" if start[0] == 0 else "utf-16-le"
    return io.TextIOWrapper(content, wide or "utf-8", "replace", newline="")


def _summary(report: Report) -> str:
    readings = Readings(report.measurements)
    faults = [finding for finding in report.findings if finding.severity == "fail"]
    faults = faults or [finding for finding in report.findings if finding.severity == "warn"]
    introduction = (
        f"# {escape(report.headline)}\n\n"
        "`report.html` is the full report, and `logs/` holds the raw output. `sha256sum -c SHA256SUMS` checks these "
        "files, and `gpuqual report .` judges `evidence.jsonl` again.\n"
    )
    return introduction + render_tables(_fault(finding, readings, report) for finding in faults)


def _fault(finding: Finding, readings: Readings, report: Report) -> Table:
    host = finding.labels.get("host")
    facts = {"Finding": finding.message, "Kind": finding.kind, "Action": finding.action}
    for label, metrics in (("gpu", _IDENTITY), ("nic", _OF_NIC)):
        if label in finding.labels:
            facts |= {
                name: readings.text(metric, host=host, **{label: finding.labels[label]}) or ""
                for name, metric in metrics.items()
            }
    facts |= {name: readings.text(metric, host=host) or "" for name, metric in _OF_HOST.items()}
    facts |= {"Observed": figure(finding.observed), "Limit": figure(finding.limit), "Source": sources(finding.cites)}
    facts |= {"Run began": report.plan.started, "To reproduce": _command(finding, readings, report)}
    title = f"{part(finding.labels) or 'The run'}: {finding.code}"
    return Table(title, ("", ""), [(name, fact) for name, fact in facts.items() if fact])


def _command(finding: Finding, readings: Readings, report: Report) -> str:
    plan = report.plan
    areas = [area for area in AREAS if area in areas_to_repeat(finding, plan, readings)]
    words = ["gpuqual", "run", "--level", plan.level or "standard"]
    if "multinode" in areas:
        blamed = finding.labels
        hosts = f"{blamed['host']},A_GOOD_HOST" if "host" in blamed else blamed.get("hosts", hostlist.fold(plan.hosts))
        words[1:2] = ["cluster", "--launcher", str(plan.options.get("launcher", "ssh")), "--hosts", hosts]
    if areas and (plan.live or "health" not in areas):  # a log does not say what load brought a fault out
        words += ["--only", ",".join(areas)]
    if plan.level != "quick" and "duration" in plan.options and "stress" in areas:
        words += ["--duration", str(plan.options["duration"])]
    if plan.options.get("allow_cpu"):
        words.append("--allow-cpu")
    if report.policy != Policy():
        words += ["--policy", POLICY_FILE]
    return shlex.join(words)
