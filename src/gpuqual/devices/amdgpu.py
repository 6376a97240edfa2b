"""What the amdgpu driver tells of a GPU through sysfs."""

import re
from collections import Counter

from gpuqual.devices import sysfs
from gpuqual.devices.pci import PciDevice
from gpuqual.evidence import Value

_RAS_LINES = {"corrected": "ce", "uncorrected": "[ud]e"}  # a deferred error is an uncorrected one that nothing has read


def identity(device: PciDevice) -> dict[str, Value | None]:
    folder = device.folder
    return {
        "gpu.name": sysfs.text(folder / "product_name"),
        "gpu.uuid": sysfs.text(folder / "unique_id"),
        "gpu.serial": sysfs.text(folder / "serial_number"),
        "gpu.vbios": sysfs.text(folder / "vbios_version"),
        "gpu.memory_bytes": sysfs.integer(folder / "mem_info_vram_total"),
    }


def ecc_errors(device: PciDevice, kind: str) -> int | None:
    """Corrected or uncorrected errors since the driver loaded, over all the blocks that count them."""
    files = [*device.folder.glob("ras/*_err_count"), *device.folder.glob("ras/aca_*")]  # the second from MI300 on
    line = re.compile(rf"^{_RAS_LINES[kind]}: *(\d+)", re.MULTILINE)
    counts = [int(count) for file in files for count in line.findall(sysfs.text(file) or "")]
    return sum(counts) if counts else None


def bad_pages(device: PciDevice) -> Counter[str] | None:
    """By state: R is retired, P is pending, and F could not be retired."""
    file = device.folder / "ras/gpu_vram_bad_pages"
    return Counter(re.findall(r": ([RPF])$", sysfs.text(file) or "", re.MULTILINE)) if sysfs.exists(file) else None


def replays(device: PciDevice) -> int | None:
    return sysfs.integer(device.folder / "pcie_replay_count")


def memory_in_use(device: PciDevice) -> int | None:
    return sysfs.integer(device.folder / "mem_info_vram_used")
