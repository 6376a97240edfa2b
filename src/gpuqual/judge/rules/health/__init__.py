"""Health: what the GPUs, their links and the kernel say of themselves."""

from gpuqual.judge.rule import Rules
from gpuqual.judge.rules.health import clocks, enough, fabric, kernel, link, memory, path, pcie_errors, peer_routing

RULES = Rules(
    node=tuple(each.judge for each in (memory, clocks, link, path, pcie_errors, peer_routing, kernel, fabric, enough))
)
