"""RDMA: the ports, what GPUs need in order to use them, and what perftest measured."""

from collections.abc import Iterator

from gpuqual.evidence import Labels, Measurement
from gpuqual.hardware.catalogue import Figure
from gpuqual.judge.node import Node
from gpuqual.judge.peers import Band
from gpuqual.judge.ports import Port, Rails, all_ports, rails
from gpuqual.judge.results import Finding, Gap
from gpuqual.judge.rule import Check, Implausible, Inapplicable, Note, Proven, Rules
from gpuqual.judge.rules.rdma_orders import as_ordered
from gpuqual.judge.rules.rdma_ports import AREA, mixed_ports, names, port_errors, port_rates, port_states
from gpuqual.judge.speed import Part, Speed, judge_speeds, span

SLOW = Check(
    "rdma.slow",
    AREA,
    "hardware",
    "perftest's bandwidth is low, or its latency high",
    "25% under the other ports, or under 60% of the port's rate; healthy ports reach 98%",
    "Check the adapter's PCIe link and its firmware, then reseat it.",
)
NO_TRAFFIC = Check(
    "rdma.no_traffic",
    AREA,
    "hardware",
    "perftest moved no data, hung, or met a failed transfer",
    "A rate above zero",
    "Read its log. On RoCE check the GID index; else reset the adapter, and replace it if it fails again.",
)
MEMLOCK = Check(
    "rdma.memlock_low",
    AREA,
    "configuration",
    "The limit on locked memory is too low for RDMA",
    "1 GiB; NCCL asks for no limit",
    "Set `ulimit -l unlimited`, or give the container --ulimit memlock=-1.",
)
NO_GPUDIRECT = Check(
    "rdma.no_gpudirect",
    AREA,
    "configuration",
    "Adapters cannot reach GPU memory, so traffic detours through the host's",
    "nvidia-peermem, or DMA-BUF with the open kernel modules",
    "Load nvidia-peermem, or install NVIDIA's open kernel modules.",
)
FAR_FROM_GPU = Check(
    "nic.far_from_gpu",
    AREA,
    "configuration",
    "A GPU reaches every port of the compute fabric only across sockets",
    "The PCI bus",
    "Spread the adapters over the sockets as the GPUs are.",
)

_LARGE_MESSAGE_BYTES = 65536  # perftest's default; smaller ones are bound by the message rate
_SMALL_MESSAGE_BYTES = 64
_LEAST_MEMLOCK_BYTES = 2**30
_PCIE_PAYLOAD_SHARE = 0.86
_PEERS = Band(0.10, 0.25)
_OF_RATE = Band(0.15, 0.40)
_LATENCY = Band(0.50, 1)
_SLOWEST_HEALTHY_US = Figure(9)  # a cloud's limit for its slowest hosts
_TIMER_SLACK = 1.05


def judge_rdma(node: Node) -> Iterator[Note]:
    found = rails(node, node.expect.nics)
    for rule in (as_ordered, port_states, port_rates, mixed_ports, port_errors, _set_up, _traffic, _evidence):
        yield from rule(node, found)


def _set_up(node: Node, found: Rails) -> Iterator[Finding]:
    if not found.ports or node.is_cpu:
        return
    limit = node.last("host.memlock_bytes")
    if limit and limit.number < _LEAST_MEMLOCK_BYTES:
        message = f"Locked memory is limited to {limit.number / 1024:,.0f} KiB, too little for NCCL's buffers."
        yield MEMLOCK.warn(node.labels, message, observed=limit.value, limit=_LEAST_MEMLOCK_BYTES, cites=[limit])
    consumer = all(gpu.model and not gpu.model.data_centre for gpu in node.gpus)  # these have no GPUDirect at all
    if node.text("rdma.gpudirect") == "none" and not consumer:
        yield NO_GPUDIRECT.warn(node.labels, "GPUDirect RDMA is not available.", cites=node.find("rdma.gpudirect"))
    nics = {port.nic for port in found.ports}
    paths = {
        gpu: {each.value for each in gpu.find("topology.path") if each.labels.get("nic") in nics} for gpu in node.gpus
    }
    far = [gpu for gpu in node.gpus if paths[gpu] == {"SYS"}]
    # One adapter cannot be near both sockets, and a hypervisor may hide the topology altogether.
    if len(nics) > 1 and 0 < len(far) < len(node.gpus):
        message = f"GPU {', '.join(gpu.index for gpu in far)}: no port of the compute fabric is on the same socket."
        yield FAR_FROM_GPU.warn(far[0].labels if len(far) == 1 else node.labels, message)


def _large(node: Node) -> list[Measurement]:
    return [each for each in node.find("rdma.bandwidth") if not 0 < each.size < _LARGE_MESSAGE_BYTES]


def _port_of(reading: Measurement, ports: list[Port]) -> Port | None:
    nic, index = reading.labels.get("nic"), reading.labels.get("port")
    return next((port for port in ports if port.nic == nic and port.active and index in (None, port.port)), None)


def _traffic(node: Node, found: Rails) -> Iterator[Note]:
    ports = all_ports(node)
    for failure in node.find("rdma.failure"):
        port = _port_of(failure, ports)
        if port and failure.labels.get("cause") != "setup":
            message = f"{port}: the loopback test failed: {str(failure.value).rstrip('.')}."
            labels = node.labels | {"nic": port.nic}
            fails = port in found.ports and failure.labels.get("cause") == "hardware"
            yield NO_TRAFFIC.finding("fail" if fails else "warn", labels, message, cites=[failure])
    for idle in (each for each in _large(node) if each.number <= 0):
        labels = node.labels | idle.labels_among("nic")
        message = f"{labels.get('nic', 'perftest')}: the test moved no data."
        spare = (port := _port_of(idle, ports)) and port not in found.ports
        yield NO_TRAFFIC.finding("warn" if spare else "fail", labels, message, observed=idle.value, cites=[idle])

    moved = [each for each in _large(node) if each.number > 0]
    small = [each for each in node.find("rdma.latency") if each.size <= _SMALL_MESSAGE_BYTES]
    series: dict[tuple[str | None, ...], list[Measurement]] = {}
    for reading in moved + small:
        key = tuple(map(reading.labels.get, ("nic", "port", "op", "mode", "memory", "peer_host")))
        series.setdefault((reading.metric, *key), []).append(reading)
    yield from judge_speeds(node, SLOW, [_speed(node, readings, ports, found) for readings in series.values()])


def _speed(node: Node, readings: list[Measurement], ports: list[Port], found: Rails) -> Speed:
    first, labels = readings[0], readings[0].labels
    port = _port_of(first, ports)
    part = Part(str(port or labels.get("nic", "The adapter")), node.labels | first.labels_among("nic"))
    what = f"RDMA {labels.get('op', 'write')}"
    # Without its rate, a slower port may be of another kind.
    group = (labels.get("mode"), labels.get("memory"), port.usable_rate if port else part.name)
    if first.metric == "rdma.latency":
        speed = Speed(part, f"{what} latency", readings, _LATENCY, group, lower_is_better=True, may_fail=False)
        speed.reference, speed.of_reference = _SLOWEST_HEALTHY_US, Band(0.1, 1)
        return speed
    speed = Speed(part, what + " from GPU memory" * (labels.get("memory") == "gpu"), readings, _PEERS, group)
    if port and port.rate:
        rate = min(port.rate, port.slot_rate * _PCIE_PAYLOAD_SHARE if port.slot_rate else port.rate)
        speed.ceiling, speed.of_ceiling = Figure(rate * _ways(labels), "the port's rate"), _OF_RATE
    speed.may_fail = port in found.ports
    speed.doubt = "" if node.plan.live else "a log does not show the far end's rate, or the test's queue pairs"
    return speed


def _ways(labels: Labels) -> int:
    return 2 if labels.get("mode") == "bi" else 1


def _evidence(node: Node, found: Rails) -> Iterator[Note]:
    if not node.find("nic.state"):
        yield _without_ports(node)
        return
    rates = [port.rate for port in found.ports if port.rate]
    summary = f"{len(found.ports)} fabric port{'s' * (len(found.ports) != 1)} active"
    summary += f" at {span(rates)} Gb/s" if rates else ""
    if node.beyond_quick:
        moved = [each for each in _large(node) if each.number > 0]
        covered = [_port_of(each, found.ports) for each in moved]
        untested = [port for port in found.ports if port not in covered]
        if untested or not found.ports:
            blocked = next((str(each.value) for each in node.find("rdma.failure", cause="setup")), None)
            why = node.why_skipped("rdma_loopback") or blocked
            reason = f"no bandwidth test for {names(untested) or 'any port'}{f': {why}' if why else ''}"
            action = "Use --skip rdma to leave it out." if node.plan.live else "Add ib_write_bw's output for each port."
            yield Gap(AREA, node.labels, reason, action)
        elif moved:
            summary += f"; perftest {span(each.number for each in moved if _port_of(each, found.ports))} Gb/s"
    yield Proven(AREA, summary)


def _withheld(node: Node) -> bool:
    """Like hidden GPUs, adapters that the host drives and keeps only narrow a renter's run. A sandbox has no bus."""
    if node.beyond_quick or not node.flag("host.container") or not node.find("nic.count"):
        return False
    drivers = {
        node.text("pcie.driver", pci=each.labels["pci"]) for each in node.find("pcie.kind") if each.value == "nic"
    }
    return bool(drivers) and "none" not in drivers if node.find("nic.on_bus") else bool(node.flag("host.virtual"))


def _without_ports(node: Node) -> Note:
    on_bus, expect = node.number("nic.on_bus"), node.expect
    expected = expect.nics or expect.nic_rate or expect.nic_firmware
    if not expected and (on_bus == 0 or (on_bus is None and node.is_cpu and node.find("nic.count"))):
        return Inapplicable(AREA, "no RDMA adapter is on the PCI bus")
    if not expected and _withheld(node):
        return Inapplicable(AREA, "this container is given no RDMA adapter")
    if on_bus:
        reason = f"the PCI bus holds {on_bus:.0f} RDMA adapter functions, but no driver shows their ports"
        return Gap(
            AREA, node.labels, reason, "Load the RDMA drivers, pass the devices to the container, or --skip rdma."
        )
    if node.find("nic.count"):
        reason = "no RDMA port shows" + (", and the PCI bus cannot be read" if on_bus is None else "")
        return Gap(AREA, node.labels, reason, "Use --host-root, or --skip rdma if this host has no adapter.")
    return Gap(AREA, node.labels, "no port states", "Run again." if node.plan.live else "Add the output of ibstat.")


def impossible_rates(node: Node) -> Iterator[Implausible]:
    readings = node.find("rdma.bandwidth")
    ports = all_ports(node) if readings else []
    for reading in readings:
        # A port that talks to itself turns the data round inside the adapter, so only PCIe bounds it.
        if (port := _port_of(reading, ports)) and port.rate:
            most = max(port.rate, port.slot_rate or 2 * port.rate) * _ways(reading.labels)
            if reading.number > most * _TIMER_SLACK:
                yield Implausible(reading, "exceed what the port and its slot can carry", most)


def ceiling(node: Node, metric: str, labels: Labels) -> float | None:
    if metric != "rdma.bandwidth":
        return None
    rates = [port.rate for port in all_ports(node) if port.active and labels.get("nic", port.nic) == port.nic]
    best = max([*filter(None, rates), node.expect.nic_rate or 0])
    return best * (1 if labels.get("mode") == "uni" else 2) or None


RULES = Rules(node=(judge_rdma,), screens=(impossible_rates,), ceiling=ceiling)
