"""Every probe, in the order that they run."""

import importlib
import importlib.util

from gpuqual.probes.probe import Probe


def _load(names: str) -> tuple[Probe, ...]:
    pairs = [f"gpuqual.probes.{name}".rsplit(".", 1) for name in names.split()]
    return tuple(getattr(importlib.import_module(m), n) for m, n in pairs if importlib.util.find_spec(m))


DISCOVERY = _load("host.HOST gpus.GPUS")
PROBES = _load(
    "health.BEFORE nvlinks.BEFORE nic_ports.BEFORE properties.PROPERTIES transfers.TRANSFERS stream.STREAM "
    "patterns.PATTERNS fma.FMA applications.APPLICATIONS peer_copy.PEER_COPY gemm.GEMM stress.STRESS "
    "collectives.COLLECTIVES training.TRAINING rdma_loopback.LOOPBACK dcgm.DCGM health.AFTER nvlinks.AFTER "
    "nic_ports.AFTER"
)
