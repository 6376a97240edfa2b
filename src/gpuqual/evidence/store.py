"""evidence.jsonl: a plan, one measurement a line, and an end record."""

import codecs
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import msgspec

from gpuqual.errors import UsageError
from gpuqual.evidence.record import FORMAT_VERSION, NO_HOST, End, Evidence, Measurement, Plan, now

EVIDENCE_FILE = "evidence.jsonl"
MAX_LINE_BYTES = 16 * 2**20

_encode = msgspec.json.Encoder().encode
_decode_measurement = msgspec.json.Decoder(Measurement).decode
_UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Writer:
    """Appends to an open evidence file. What `append` has taken survives a power cut."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._digest = hashlib.sha256()
        file.seek(0)
        whole = 0
        for line in iter(file.readline, b""):
            if line.endswith(b"\n"):
                self._digest.update(_bare(line))
                whole += len(line)
        file.truncate(whole)  # a torn last line belongs to a probe that will run again
        file.seek(whole)

    def append(self, records: Iterable[Measurement | Plan | End]) -> None:
        for record in records:
            line = _encode(record)
            self._digest.update(line)
            self._file.write(line + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())

    def end(self, finished: str | None = None) -> End:
        self.append([end := End(finished or now(), self._digest.hexdigest())])
        return end


def load(path: Path) -> Evidence:
    """Open a run's folder or its evidence file. Damage is listed, and the rest is read."""
    if path.is_dir():
        if not (path / EVIDENCE_FILE).exists():
            raise UsageError(f"{path} holds no {EVIDENCE_FILE}: name a run's folder, or use `gpuqual import` for logs")
        path /= EVIDENCE_FILE
    try:
        with path.open("rb") as file:
            return _index(path.absolute(), file)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def _bare(line: bytes) -> bytes:
    return line.removeprefix(codecs.BOM_UTF8).strip()


def _read_plan(path: Path, line: bytes) -> Plan:
    try:
        version = msgspec.json.decode(line, type=dict[str, object]).get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise UsageError(f"{path} has format version {version}, newer than {FORMAT_VERSION}: upgrade gpuqual")
        return msgspec.json.decode(line, type=Plan)
    except _UNDECODABLE:
        raise UsageError(f"{path} does not begin with a run's plan: it is damaged, or not gpuqual's evidence") from None


def _index(path: Path, file: BinaryIO) -> Evidence:
    first = _bare(file.readline(MAX_LINE_BYTES))
    hosts = _StoredHosts(path)
    evidence = Evidence(_read_plan(path, first), hosts)
    digest = hashlib.sha256(first)
    unreadable: list[int] = []
    stop = file.tell()
    for number, raw in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 2):
        start, stop = stop, stop + len(raw)
        if not (line := raw.strip()):
            continue
        match _read_record(line):
            case Measurement() as measurement:
                hosts.note(measurement.labels.get("host", NO_HOST), start, stop)
                evidence.end = None
            case End() as end:
                evidence.end = end
                if end.sha256 not in (None, digest.hexdigest()) and not unreadable:
                    evidence.damage.append(f"{path.name} has changed since the run ended: its checksum differs")
            case None:
                unreadable.append(number)
        digest.update(line)
    if unreadable:
        others = f" and {len(unreadable) - 1} more" if len(unreadable) > 1 else ""
        evidence.damage.append(f"line {unreadable[0]}{others} of {path.name} cannot be read")
    return evidence


def _read_record(line: bytes) -> Measurement | End | None:
    try:
        return _decode_measurement(line)
    except _UNDECODABLE:
        try:
            return msgspec.json.decode(line, type=End)
        except _UNDECODABLE:
            return None


class _StoredHosts(Mapping[str, Sequence[Measurement]]):
    """Reads one host's measurements at a time, so that a fleet need not fit in memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._spans: dict[str, list[list[int]]] = {}

    def note(self, host: str, start: int, stop: int) -> None:
        spans = self._spans.setdefault(host, [])
        if spans and spans[-1][1] == start:
            spans[-1][1] = stop
        else:
            spans.append([start, stop])

    def __getitem__(self, host: str) -> list[Measurement]:
        spans = self._spans[host]
        measurements: list[Measurement] = []
        with self._path.open("rb") as file:
            for start, stop in spans:
                file.seek(start)
                measurements += map(_decode_measurement, file.read(stop - start).rstrip().split(b"\n"))
        return measurements

    def __contains__(self, host: object) -> bool:
        return host in self._spans

    def __iter__(self) -> Iterator[str]:
        return iter(self._spans)

    def __len__(self) -> int:
        return len(self._spans)
