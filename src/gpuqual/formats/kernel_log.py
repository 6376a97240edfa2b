"""The kernel's log, from dmesg, the journal or syslog."""

import re

from gpuqual.evidence import Measurement, measured, pci_address
from gpuqual.formats.reader import INT, PCI, Reader, on

_FATALITY = re.compile(r"\b(Non-?)?fatal\b", re.IGNORECASE)
_AMDGPU_FAULTS = {
    "uncorrected": r"\b[1-9]\d{0,18} (?:new )?uncorrectable hardware errors|uncorrectable hardware error\(",
    "lost": "device lost from bus|Fatal error during GPU init",
    "reset_failed": r"(?:GPU reset\(\d{1,9}\)|ASIC reset) failed",
    "reset": "GPU reset begin",
    "timeout": r"ring [\w.]{1,30} timeout",
    "overheated": r"GPU over temperature range|Critical Temperature Fault",
    "throttled": "thermal throttling temperature reached",
    "page_fault": r"page fault \(",
}
_MESSAGE = r"((?:(?!NVRM: |nvidia-nvswitch\d).){0,300})"


class KernelLog(Reader):
    tool = "kernel log"
    area = "health"
    signs = (
        "NVRM: ",
        "SXid (",
        "Linux version ",
        "pci 0000:",
        "audit: type=",
        "mlx5_core 0",
        "amdgpu 0",
        "nvidia-uvm: ",
        "nvidia-nvlink: ",
        "nvidia-modeset: ",
        "EXT4-fs (",
        "IPv6: ADDRCONF",
        "entered forwarding state",
        "PCIe Bus Error: ",
    )
    background = True

    def reset(self) -> None:
        self.events: dict[tuple[str, str | None, str], Measurement] = {}
        self.fallen: dict[str | None, Measurement] = {}
        self.named = ""  # the GPU that a message of several lines is about

    @on("|".join(map(re.escape, signs)))
    def any_line(self) -> None:
        if not self.last_line:
            self.add("kernel.log_readable", True)

    @on(rf"Xid(?<!SXid) \((?:PCI:)?({PCI})[^)\n]{{0,40}}\): ({INT})\b,? ?{_MESSAGE}")
    def xid(self, address: str, code: str, message: str) -> None:
        self._count("kernel.xid", address, code, message)

    @on(rf"SXid \((?:PCI:)?({PCI})\): ({INT})\b,? ?{_MESSAGE}")
    def sxid(self, address: str, code: str, message: str) -> None:
        self._count("kernel.sxid", address, code, message)

    @on(rf"NVRM: GPU (?:at )?(?:PCI:)?({PCI}):? (?:GPU )?has fallen off the bus")
    def fell_off(self, address: str) -> None:
        pci, note = pci_address(address), "GPU has fallen off the bus"
        self.fallen.setdefault(pci, measured("kernel.xid", 1, pci=pci, code=79, note=note, line=self.scanner.line))

    @on(rf"NVRM: The NVIDIA GPU ({PCI})")
    def subject(self, address: str) -> None:
        self.named = address

    @on("fallen off the bus and is not responding")
    def subject_fell_off(self) -> None:
        if self.named:
            self.fell_off(self.named)

    @on(rf"NVRM: GPU ({PCI}): (RmInitAdapter failed!(?: \([\w:]{{1,40}}\))?)")
    def init_failed(self, address: str, message: str) -> None:
        self._count("kernel.init_failed", address, "", message)

    @on(rf"({PCI}): (?:AER: )?(PCIe Bus Error: severity=Uncorrect\w{{2,4}} \((Non-)?Fatal\))")
    def bus_error(self, address: str, message: str, survived: str | None) -> None:
        self._count("kernel.pcie_error", address, "nonfatal" if survived else "fatal", message)

    @on(rf"amdgpu ({PCI}): {_MESSAGE}")
    def amdgpu(self, address: str, message: str) -> None:
        if code := next((code for code, sign in _AMDGPU_FAULTS.items() if re.search(sign, message)), None):
            self._count("kernel.amdgpu", address, code, message.removeprefix("amdgpu: "))

    def _count(self, metric: str, address: str, code: str, message: str) -> None:
        pci, message = pci_address(address), message.strip()
        if (metric, pci, code) not in self.events:
            self.add(metric, 0, pci=pci, code=code or None, note=message)
            self.events[metric, pci, code] = self.run.measurements[-1]
        event = self.events[metric, pci, code]
        event.value = int(event.value) + 1
        if code == "154" or _gravity(message) > _gravity(event.note):  # each Xid 154 replaces the one before
            event.note, event.line = message, self.scanner.line

    def conclude(self) -> None:
        self.run.measurements += [
            event for pci, event in self.fallen.items() if ("kernel.xid", pci, "79") not in self.events
        ]


def _gravity(message: str) -> int:
    fatality = _FATALITY.search(message)
    return 0 if not fatality else 1 if fatality[1] else 2
