"""The views of the evidence that rules read."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from gpuqual.evidence import NO_HOST, Labels, Measurement, Plan, Readings
from gpuqual.hardware.catalogue import Model, model_of
from gpuqual.judge.policy import Expect


class Gpu(Readings):
    """The measurements that carry one GPU's label."""

    def __init__(self, host_labels: Labels, index: str, measurements: Iterable[Measurement] = ()) -> None:
        super().__init__(measurements)
        self.index = index
        self.labels: Labels = host_labels | {"gpu": index}

    def __str__(self) -> str:
        if self.is_cpu:
            return "the CPU"
        serial = self.text("gpu.serial")
        return f"GPU {self.index} (serial {serial})" if serial else f"GPU {self.index}"

    @cached_property
    def name(self) -> str | None:
        return self.text("gpu.name")

    @cached_property
    def model(self) -> Model | None:
        """Its entry in the catalogue, if it has one."""
        return None if self.is_cpu else model_of(self)

    @cached_property
    def is_cpu(self) -> bool:
        return self.text("gpu.vendor") == "cpu"

    @cached_property
    def is_busy(self) -> bool:
        return any(reading.value for reading in self.find("gpu.busy"))


class Node(Readings):
    """One host's measurements, with what was planned and what was ordered."""

    def __init__(self, host: str, measurements: Iterable[Measurement], plan: Plan, expect: Expect) -> None:
        self.host, self.plan, self.expect = host, plan, expect
        self.labels: Labels = {} if host == NO_HOST else {"host": host}
        super().__init__(measurements := list(measurements))
        by_gpu: dict[str | None, list[Measurement]] = defaultdict(list)
        for measurement in measurements:
            by_gpu[measurement.labels.get("gpu")].append(measurement)
        self._gpus = {index: Gpu(self.labels, index, own) for index, own in by_gpu.items() if index is not None}

    def add(self, measurement: Measurement) -> None:
        super().add(measurement)
        if (index := measurement.labels.get("gpu")) is not None:
            if index not in self._gpus:
                self._gpus[index] = Gpu(self.labels, index)
            self._gpus[index].add(measurement)

    def gpu(self, index: str) -> Gpu:
        return self._gpus.get(index) or Gpu(self.labels, index)

    @cached_property
    def all_gpus(self) -> list[Gpu]:
        """Every GPU that any measurement names, in or out of scope."""
        return sorted(self._gpus.values(), key=lambda gpu: (len(gpu.index), gpu.index))

    @cached_property
    def gpus(self) -> list[Gpu]:
        """The GPUs in scope: each needs evidence. --gpus and CUDA_VISIBLE_DEVICES narrow them."""
        chosen = self.plan.gpus
        return [gpu for gpu in self.all_gpus if (chosen is None or gpu.index in chosen) and not gpu.flag("gpu.hidden")]

    @cached_property
    def is_cpu(self) -> bool:
        return any(gpu.is_cpu for gpu in self.all_gpus)

    @property
    def beyond_quick(self) -> bool:
        """Whether the standard level's demands apply, as they do to imported logs."""
        return self.plan.level in ("standard", "burn-in") or not self.plan.live

    def why_skipped(self, probe: str) -> str | None:
        skips = [outcome for outcome in self.find("probe.outcome", probe=probe) if outcome.value == "skipped"]
        return skips[-1].labels.get("reason") if skips else None


@dataclass(frozen=True)
class Fleet:
    """What is left when every host has been judged. It must stay small, at thousands of hosts."""

    plan: Plan
    expect: Expect
    nodes: Sequence[Node]  # each holds only its digest
    between: Readings  # the multinode area's evidence, and all that names no host
    failed: frozenset[str]  # the hosts that failed on their own
