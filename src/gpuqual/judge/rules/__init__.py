"""Every area's rules."""

import importlib
import importlib.util

from gpuqual.judge.rule import Rules

_NAMES = "inventory health memory compute nvlink nccl stress rdma dcgm training apps multinode fleet logs"
ALL_RULES: list[Rules] = [
    importlib.import_module(f"{__name__}.{name}").RULES
    for name in _NAMES.split()
    if importlib.util.find_spec(f"{__name__}.{name}")
]
