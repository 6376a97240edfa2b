"""The state, rate and counters of the RDMA ports."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpuqual.evidence import Labels
from gpuqual.judge.counters import Rise, rises
from gpuqual.judge.node import Node
from gpuqual.judge.ports import Port, Rails, all_ports, gpu_count
from gpuqual.judge.results import Finding, Severity
from gpuqual.judge.rule import Check

AREA = "rdma"

PORT_DOWN = Check(
    "nic.port_down",
    AREA,
    "hardware",
    "A port of the compute fabric is down or absent; spare and management ports are not judged",
    "expect.nics, else one port for each GPU, or for each two or four",
    "Check its cable, its transceivers and the switch's port. If it is a spare, say so with --expect nics=N.",
)
NO_MANAGER = Check(
    "nic.no_subnet_manager",
    AREA,
    "configuration",
    "An InfiniBand port has a link, and no subnet manager has brought it up",
    "The port's state",
    "Start a subnet manager on that fabric, or check that its partition admits this port.",
)
RATE_LOW = Check(
    "nic.rate_low",
    AREA,
    "configuration",
    "A port of the compute fabric runs slower than the others",
    "The rate of most of its ports",
    "Check the speed and width that the port and the switch are set to, and then the cable.",
)
FLAPPED = Check(
    "nic.link_flapped",
    AREA,
    "hardware",
    "A port lost its link during the run",
    "Any rise of link_downed or link_error_recovery",
    "Clean or replace its cable and transceivers.",
)
ERRORS = Check(
    "nic.errors",
    AREA,
    "hardware",
    "A port's error counters rose during the run",
    "Over 10 new physical errors fail, after rdma-core's sample thresholds; others warn",
    "For physical errors, clean or replace the cable and transceivers. For the rest, look at the switch.",
)
MIXED = Check(
    "nic.mixed",
    AREA,
    "configuration",
    "Ports of the compute fabric differ in firmware or MTU",
    "The other ports of the same kind",
    "Give them all one firmware and one MTU.",
)
SLOT_LIMITED = Check(
    "nic.slot_limited",
    AREA,
    "configuration",
    "An adapter's PCIe path is slower than its port",
    "The narrowest link between it and the processor",
    "Move it to a slot that can carry its rate.",
)

_FLAPS = ("link_downed", "link_error_recovery")
_PHYSICAL = ("symbol_error", "port_rcv_errors", "local_link_integrity_errors", "excessive_buffer_overrun_errors")
_CONGESTION = "port_xmit_wait"
_MOST_PHYSICAL = 10
_FULL = dict(zip(_FLAPS + _PHYSICAL, (255, 255, 65535, 65535, 15, 15), strict=True))  # where each counter stops
_WHOLE_FABRIC = 4  # so many InfiniBand ports were not bought as spares


def blame(node: Node, ports: Sequence[Port]) -> Labels:
    return node.labels | ({"nic": ports[0].nic} if len(ports) == 1 else {})


def names(ports: Sequence[Port]) -> str:
    return ", ".join(map(str, ports))


def port_states(node: Node, rails: Rails) -> Iterator[Finding]:
    ports = all_ports(node)
    infiniband = [port for port in ports if port.link_layer == "infiniband"]
    any_infiniband = any(port.active for port in infiniband)
    lacking = rails.wanted - len(rails.ports)
    was_active = {
        (each.labels.get("nic"), each.labels.get("port"))
        for each in node.find("nic.state", phase="before")
        if each.value == "active"
    }
    dropped = [port for port in ports if not port.active and (port.nic, port.port) in was_active]
    unmanaged = [port for port in infiniband if port.state.startswith(("init", "armed")) and port not in dropped]
    if unmanaged:
        needed = not any_infiniband or (lacking > 0 and any(port in rails.down for port in unmanaged))
        message = f"{names(unmanaged)}: the link is up, but no subnet manager has made the port active."
        cites = [port.reading for port in unmanaged]
        yield NO_MANAGER.finding("fail" if needed else "warn", blame(node, unmanaged), message, cites=cites)
    for port in dropped:
        message = f"{port}: the port went down during the run."
        yield PORT_DOWN.fail(blame(node, [port]), message, cites=[port.reading])

    down = [port for port in rails.down if port not in dropped and port not in unmanaged]
    lacking -= len(rails.down) - len(down)
    if lacking > 0 and rails.healthy:
        yield from _missing_rails(node, rails, down, lacking)
    elif unmanaged or dropped:
        return
    elif ports and not rails.healthy:
        yield PORT_DOWN.warn(node.labels, f"No RDMA port is active: {names(ports)}.")
    elif len(infiniband) >= _WHOLE_FABRIC and not any_infiniband:
        yield PORT_DOWN.warn(node.labels, f"None of the {len(infiniband)} InfiniBand ports is active.")
    elif node.expect.nics is None:
        yield from _idle_cards(node, rails, _on_idle_cards(rails, down))


def _on_idle_cards(rails: Rails, down: list[Port]) -> list[Port]:
    """A card's second port is often left uncabled, so it is no suspect."""
    in_use = {port.card for port in rails.ports}
    return [port for port in down if port.card not in in_use]


def _idle_cards(node: Node, rails: Rails, down: list[Port]) -> Iterator[Finding]:
    """Four rails can be a whole fabric, but a server with a like card for each GPU was probably meant to use them."""
    active, cards = len(rails.ports), len({port.card for port in down})
    if cards and active < (gpus := gpu_count(node) or 8) <= active + cards and gpus >= _WHOLE_FABRIC:
        message = f"Only {active} of {active + len(down)} like ports are active. These are down: {names(down)}."
        action = f"Say how many were ordered, with --expect nics={gpus} or nics={active}. Check the cables of the rest."
        yield PORT_DOWN.warn(node.labels, message, action=action, cites=[port.reading for port in down])


def _missing_rails(node: Node, rails: Rails, down: list[Port], lacking: int) -> Iterator[Finding]:
    count = f"{len(rails.ports)} of {rails.wanted} ports of the compute fabric are active"
    ordered = node.expect.nics is not None
    suspects = _on_idle_cards(rails, down)
    if not suspects:
        if not ordered and rails.wanted >= _WHOLE_FABRIC and not down:  # else expect.nics says so
            yield PORT_DOWN.warn(node.labels, f"{count}, and no other adapter of their kind shows.")
        return
    severity: Severity = "fail" if ordered or _is_one_a_gpu(node, rails) else "warn"
    if len(suspects) > lacking:
        message = f"{count}. These are down, and some may be spares: {names(suspects)}."
        yield PORT_DOWN.finding(severity, node.labels, message, cites=[port.reading for port in suspects])
        return
    for port in suspects:
        message = f"{port}: the port is {port.state}{f' ({port.physical_state})' * bool(port.physical_state)}; {count}."
        yield PORT_DOWN.finding(severity, blame(node, [port]), message, observed=port.state, cites=[port.reading])


def _is_one_a_gpu(node: Node, rails: Rails) -> bool:
    """Whether the ports that are well leave no doubt about how many there should be."""
    return rails.wanted >= _WHOLE_FABRIC and rails.wanted == (gpu_count(node) or 8)


def port_rates(node: Node, rails: Rails) -> Iterator[Finding]:
    if node.expect.nic_rate is None and rails.rate:  # else the order decides
        sure = node.expect.nics is not None or _is_one_a_gpu(node, rails)
        # With half the ports slower, they may be a storage network.
        doubtful = (
            rails.slower if not rails.lacking and len(rails.healthy) == len(rails.slower) >= _WHOLE_FABRIC else []
        )
        for port in rails.slower[: rails.lacking] or doubtful:
            message = f"{port}: the port runs at {port.rate or 0:g} Gb/s, and the others at {rails.rate:g}."
            severity: Severity = "fail" if sure and not doubtful else "warn"
            yield RATE_LOW.finding(severity, blame(node, [port]), message, observed=port.rate, limit=rails.rate)
    if capped := [port for port in rails.ports if port.rate and port.slot_rate and port.slot_rate < port.rate]:
        first = capped[0]
        message = f"{names(capped)}: PCIe carries {first.slot_rate:.0f} Gb/s, and the port {first.rate:g}."
        yield SLOT_LIMITED.warn(blame(node, capped), message, observed=first.slot_rate, limit=first.rate)


def mixed_ports(node: Node, rails: Rails) -> Iterator[Finding]:
    alike = [port for port in rails.ports if port.kind == rails.ports[0].kind]
    for what, values in (
        ("firmware", [port.firmware for port in alike]),
        ("MTU", [port.mtu and f"{port.mtu:.0f}" for port in alike]),
    ):
        counts = Counter(value for value in values if value)
        if len(counts) > 1:
            usual = counts.most_common(1)[0][0]
            odd = [(port, value) for port, value in zip(alike, values, strict=True) if value and value != usual]
            ports = [port for port, _ in odd]
            message = f"{names(ports)}: the {what} is {odd[0][1]}, and the other ports have {usual}."
            yield MIXED.warn(blame(node, ports), message, observed=odd[0][1], limit=usual)


def port_errors(node: Node, rails: Rails) -> Iterator[Finding]:
    counters = node.find("nic.errors")
    risen: dict[tuple[str, str], list[Rise]] = {}
    for rise in rises(counters):
        if rise.label("counter") != _CONGESTION:
            risen.setdefault((rise.label("nic"), rise.label("port")), []).append(rise)
    fabric = {(port.nic, port.port) for port in rails.ports}
    for (nic, port), own in risen.items():
        flapped = any(rise.label("counter") in _FLAPS for rise in own)
        damaged = any(rise.label("counter") in _PHYSICAL and rise.count > _MOST_PHYSICAL for rise in own)
        listed = ", ".join(f"{rise.label('counter')} by {rise.count:,.0f}" for rise in own)
        yield (FLAPPED if flapped else ERRORS).finding(
            "fail" if (flapped or damaged) and (nic, port) in fabric else "warn",
            node.labels | {"nic": nic},
            f"{nic}: counters of port {port} rose during the run: {listed}.",
            observed=max(rise.count for rise in own),
            cites=[rise.after for rise in own],
        )
    for counter in counters:
        labels = counter.labels
        full = counter.value == _FULL.get(labels.get("counter", "")) and labels.get("phase") != "after"
        if full and (labels.get("nic"), labels.get("port")) in fabric:
            message = f"{labels['nic']}: {labels['counter']} is stuck at its maximum, so new errors cannot show."
            action = "Clear it with `perfquery -R`, and run again."
            yield ERRORS.warn(node.labels | {"nic": labels["nic"]}, message, action=action, cites=[counter])
