"""`nvidia-smi --query-gpu=... --format=csv`. Without a header, the command line names the columns."""

import csv
import re

from gpuqual.evidence import Measurement, Value
from gpuqual.formats.reader import Reader, on
from gpuqual.formats.smi_fields import FAULTS, FIELDS, Field

_FIELDS = {name: field for field in FIELDS for name in field.csv.split("|") if name} | {
    "driver_version": Field("driver.version", str, ""),
    "count": Field("gpu.count", lambda text: int(text) if re.fullmatch("[0-9]{1,4}", text) else None, ""),
}
_TITLE = r'"?[a-z][a-z0-9_.]{1,70}(?: \[[\w%/]{1,5}\])?"?'
_IDENTITIES = ("uuid", "gpu_uuid", "pci.bus_id", "gpu_bus_id", "serial", "gpu_serial")
_TELLING = {name for name in _FIELDS if not name.isalpha()} | {"utilization.gpu", "memory.used"}
_EVENT_BITS = {
    "idle": 0x1,
    "sw_power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sw_thermal": 0x20,
    "hw_thermal": 0x40,
    "hw_power_brake": 0x80,
}


class SmiCsv(Reader):
    tool = "nvidia-smi --query-gpu"
    area = "inventory"
    signs = ("--query-", "memory.", ".gpu", "pci.bus_id", "pcie.link", "power.", "ecc.", "_version", "uuid", "_rows.")

    def reset(self) -> None:
        self.columns: list[str] = []
        self.indices: dict[str, int] = {}
        self.position = 0
        self.second = ""
        self.greatest: dict[tuple[object, ...], Measurement] = {}

    @on(r"--query-(?:gpu|remapped-rows)[= ][\"']?([\w.,]{1,4000})")
    def command(self, names: str) -> None:
        self._start(names.split(","))

    @on(rf"^ ?({_TITLE}(?:[,;] ?{_TITLE}){{0,200}})[,; ]{{0,50}}$")
    def header(self, titles: str) -> None:
        names = [title.strip('" ').partition(" ")[0] for title in re.split("[,;]", titles)]
        telling = _TELLING.intersection(names) or {"name", "uuid"} <= set(names)
        if telling and (len(names) > 1 or names == self.columns or "[" in titles):
            self._start(names)
            self.scanner.consume()

    def _start(self, columns: list[str]) -> None:
        self.close()
        self.columns = columns
        self.touch()

    @on(r"^ ?([\w\"\[][^\n]{0,4000})$")
    def row(self, line: str) -> None:
        # The rows follow the header without a break.
        if not self.columns or not self.speaking or not 0 < self.scanner.line - self.last_line <= 3:
            return
        delimiter = ";" if line.count(";") >= max(len(self.columns) - 1, 1) else ","
        cells = [
            cell.strip()
            for cell in next(csv.reader([line.replace("\0", "")], delimiter=delimiter, skipinitialspace=True))
        ]
        if len(cells) < len(self.columns) or any(cells[len(self.columns) :]) or re.search(r"[$#] ", line):
            self.unfinished |= self.scanner.torn and delimiter in line
            return
        row = dict(zip(self.columns, cells, strict=False))
        if (gpu := self._gpu(row)) is not None:
            self.touch()
            for name, text in row.items():
                self._cell(gpu, name, text)

    def _gpu(self, row: dict[str, str]) -> int | None:
        if "index" in row:
            return int(row["index"]) if re.fullmatch("[0-9]{1,4}", row["index"]) else None
        if identity := next((row[name] for name in _IDENTITIES if "N/A" not in row.get(name, "N/A")), None):
            return self.indices.setdefault(identity, len(self.indices))
        second = row.get("timestamp", "").partition(".")[0]  # with -l, each round lists the GPUs again
        self.position, self.second = 1 if second != self.second else self.position + 1, second
        return self.position - 1

    def _cell(self, gpu: int, name: str, text: str) -> None:
        if fault := FAULTS.get(text.strip("[]")):
            self._keep("gpu.fault", fault, gpu=str(gpu))
        elif name.endswith("_reasons.active") and re.fullmatch("0x[0-9A-Fa-f]{1,16}", text):
            for reason, bit in _EVENT_BITS.items():
                self._keep("gpu.clock_event", bool(int(text, 16) & bit), gpu=str(gpu), reason=reason)
        elif (field := _FIELDS.get(name)) and (value := field.value(text)) is not None:
            owner = {} if name in ("driver_version", "count") else {"gpu": str(gpu)}
            self._keep(field.metric, value, **owner, **field.labels)

    def _keep(self, metric: str, value: Value, **labels: str) -> None:
        """Of repeated samples, the greatest: the hottest, the most errors, the link when it is awake."""
        key = (metric, *labels.values())
        if key not in self.greatest:
            self.add(metric, value, **labels)
            self.greatest[key] = self.run.measurements[-1]
        elif not isinstance(value, str) and value > (kept := self.greatest[key]).number:
            kept.value, kept.line = value, self.scanner.line
