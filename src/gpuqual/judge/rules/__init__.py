"""Every area's rules."""

import contextlib
import importlib

from gpuqual.judge.rule import Rules

_NAMES = "inventory health memory compute nvlink nccl stress rdma dcgm training apps multinode fleet logs history"
ALL_RULES: list[Rules] = []
for _name in _NAMES.split():
    with contextlib.suppress(ModuleNotFoundError):
        ALL_RULES.append(importlib.import_module(f"{__name__}.{_name}").RULES)
