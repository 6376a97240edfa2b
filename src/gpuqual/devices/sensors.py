"""A GPU's link, heat, power and clocks at one moment, whoever made it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gpuqual.devices import sysfs
from gpuqual.devices.nvml import Card
from gpuqual.devices.pci import Bus, PciDevice

SHUTDOWN_MARGIN = 3  # degrees

CLOCK_EVENTS = {
    "idle": 0x1,
    "applications_clocks": 0x2,
    "sw_power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sync_boost": 0x10,
    "sw_thermal": 0x20,
    "hw_thermal": 0x40,
    "hw_power_brake": 0x80,
    "display_clocks": 0x100,
}
_CORE, _SM_CLOCK, _SHUTDOWN, _SLOWDOWN = 0, 1, 0, 1
_MEMORY_TEMPERATURE_FIELD, _SHUTDOWN_MARGIN_FIELD = 82, 193


@dataclass(frozen=True)
class Sample:
    levels: dict[str, float | None]  # by metric
    events: frozenset[str] | None = None  # the clock events in force; None where the driver has no such thing
    too_hot: bool | None = None


class Sensors(Protocol):
    def sample(self) -> Sample: ...

    def limits(self) -> dict[str, float | None]:
        """What stays the same under load, by metric."""


def sensors_of(vendor: str | None, address: str, root: Path) -> Sensors:
    return NvmlSensors(Card.at(address)) if vendor == "nvidia" else SysfsSensors(Bus(root).device(address))


def _scaled(reading: float | None, divisor: int) -> float | None:
    return None if reading is None else reading / divisor


class NvmlSensors:
    def __init__(self, card: Card) -> None:
        self._card = card
        self._shutdown = card.get("TemperatureThreshold", _SHUTDOWN)

    def sample(self) -> Sample:
        card = self._card
        bits = card.either("CurrentClocksEventReasons", "CurrentClocksThrottleReasons")
        events = None if bits is None else frozenset(name for name, bit in CLOCK_EVENTS.items() if bits & bit)
        temperature = card.either("TemperatureV", "Temperature", _CORE)
        levels = {
            "pcie.width": card.get("CurrPcieLinkWidth") or None,
            "pcie.generation": card.get("CurrPcieLinkGeneration") or None,
            "gpu.temperature": temperature,
            "gpu.memory_temperature": card.field(_MEMORY_TEMPERATURE_FIELD) or None,  # 0 where there is no sensor
            "gpu.power_draw": _scaled(card.get("PowerUsage"), 1000),
            "gpu.sm_clock": card.get("ClockInfo", _SM_CLOCK),
        }
        return Sample(levels, events, self._too_hot(temperature, events or frozenset()))

    def _too_hot(self, temperature: int | None, events: frozenset[str]) -> bool | None:
        if self._shutdown and temperature is not None:
            return bool(temperature >= self._shutdown - SHUTDOWN_MARGIN)
        # Newer GPUs count the degrees that are left. Some drivers get that wrong, so a thermal event must agree.
        left, at_shutdown = self._card.get("MarginTemperature"), self._card.field(_SHUTDOWN_MARGIN_FIELD)
        if left is None or at_shutdown is None:
            return None
        return left <= at_shutdown + SHUTDOWN_MARGIN and bool(events & {"sw_thermal", "hw_thermal"})

    def limits(self) -> dict[str, float | None]:
        card = self._card
        return {
            "pcie.width_max": card.get("MaxPcieLinkWidth") or None,
            "pcie.generation_max": card.get("MaxPcieLinkGeneration") or None,
            "gpu.power_limit": _scaled(card.get("EnforcedPowerLimit"), 1000),
            "gpu.power_limit_default": _scaled(card.get("PowerManagementDefaultLimit"), 1000),
            "gpu.temperature_slowdown": card.get("TemperatureThreshold", _SLOWDOWN) or None,
        }


class SysfsSensors:
    """amdgpu's hwmon files, and the link as the kernel sees it."""

    def __init__(self, device: PciDevice) -> None:
        self._link = device.edge
        self._hwmon = min(device.folder.glob("hwmon/hwmon*"), default=device.folder)
        sensors = {sysfs.text(path): path.name.removesuffix("_label") for path in self._hwmon.glob("temp*_label")}
        self._core = sensors.get("junction") or sensors.get("edge") or "temp1"
        self._memory = sensors.get("mem")

    def _read(self, name: str, divisor: int) -> float | None:
        return _scaled(sysfs.integer(self._hwmon / name), divisor)

    def sample(self) -> Sample:
        temperature, shutdown = self._read(f"{self._core}_input", 1000), self._read(f"{self._core}_emergency", 1000)
        levels = {
            "pcie.width": self._link.width(),
            "pcie.generation": self._link.generation(),
            "gpu.temperature": temperature,
            "gpu.memory_temperature": self._read(f"{self._memory}_input", 1000) if self._memory else None,
            "gpu.power_draw": self._read("power1_average", 10**6) or self._read("power1_input", 10**6),
            "gpu.sm_clock": self._read("freq1_input", 10**6),
        }
        return Sample(levels, too_hot=temperature >= shutdown - SHUTDOWN_MARGIN if temperature and shutdown else None)

    def limits(self) -> dict[str, float | None]:
        ends = [self._link, *self._link.ancestors[:1]]  # capped by the slot, as NVML's maximum is
        return {
            "pcie.width_max": min(filter(None, (end.width("max") for end in ends)), default=None),
            "pcie.generation_max": min(filter(None, (end.generation("max") for end in ends)), default=None),
            "gpu.power_limit": self._read("power1_cap", 10**6) or None,
            "gpu.power_limit_default": self._read("power1_cap_default", 10**6) or None,
            "gpu.temperature_slowdown": self._read(f"{self._core}_crit", 1000) or None,
        }
