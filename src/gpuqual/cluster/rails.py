"""RDMA writes between two hosts through perftest, one rail at a time. The pair's first host serves."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import partial

from gpuqual.cluster.ranks import Seat
from gpuqual.devices import numa, perftest
from gpuqual.evidence import Measurement, Readings, measured
from gpuqual.formats import read
from gpuqual.formats.perftest import Perftest as PerftestOutput
from gpuqual.judge.ports import fabric_ports
from gpuqual.probes.probe import Context, Probe, Where

_FIRST_PORT = 2  # after the rendezvous and the gate
_RAIL_SECONDS = 40


def rails_of(host: Readings, ordered: int | None) -> list[tuple[str, str]]:
    """EFA and its kin have no reliable connections, which perftest uses."""
    ports = fabric_ports(host, ordered)
    return sorted((port.nic, port.port) for port in ports if port.link_layer in ("infiniband", "ethernet"))


def _measure(seat: Seat, context: Context) -> Iterator[Measurement]:
    rails = rails_of(context.known, seat.work.nics)
    tests = [perftest.Perftest("bw", *rail, seat.work.port + _FIRST_PORT + index) for index, rail in enumerate(rails)]

    def near(test: perftest.Perftest) -> AbstractContextManager[object]:
        node = context.known.number("nic.numa_node", nic=test.nic)
        return numa.near(None if node is None else int(node), context.settings.host_root)

    if seat.place == 0:
        # All listen from the start, so that one which fails does not put the two hosts out of step.
        with ExitStack() as stack:
            servers = []
            for test in tests:
                with near(test):
                    servers.append(stack.enter_context(test.serve(context.logs / f"{test.nic}-{test.port}-server.txt")))
            give_up = time.monotonic() + _RAIL_SECONDS * len(tests)
            for server in servers:
                while server.running and time.monotonic() < give_up:
                    context.runner.progress("serving")
                    time.sleep(0.2)
        return
    for test in tests:
        with near(test):
            client = test.connect(seat.neighbour, context.logs / f"{test.nic}-{test.port}.txt", _RAIL_SECONDS)
        rates = Readings(read(client.output, PerftestOutput)).find("rdma.bandwidth")
        name = test.nic if test.port == "1" else f"{test.nic}:{test.port}"
        if rates and rates[-1].number > 0 and client.status == 0:
            yield measured("rdma.bandwidth", rates[-1].value, **{**rates[-1].labels, "nic": name})  # type: ignore[arg-type]
        else:
            said = (
                "it timed out" if client.timed_out else " ".join(client.output.split())[-200:] or "it printed nothing"
            )
            yield measured("rdma.bandwidth", 0, valid=False, note=said, op="write", nic=name)


def _obstacle(*_: object) -> str | None:
    return None if perftest.installed() else f"perftest is not installed: {perftest.INSTALL}"


def probe(seat: Seat) -> Probe:
    measure = partial(_measure, seat)
    return Probe("rails", "multinode", Where.HOST, measure, lambda *_: 40, 2 * _RAIL_SECONDS, obstacle=_obstacle)
