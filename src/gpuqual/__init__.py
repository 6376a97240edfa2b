"""Accept or reject a GPU server or cluster, with evidence. Only the names exported here are public."""

import importlib
from typing import TYPE_CHECKING

from gpuqual.errors import UsageError
from gpuqual.version import VERSION as __version__

if TYPE_CHECKING:
    from gpuqual.api import evaluate, qualify, read_logs
    from gpuqual.judge.results import Report

__all__ = ["Report", "UsageError", "__version__", "evaluate", "qualify", "read_logs"]


def __getattr__(name: str) -> object:
    """Load the rest on first use, so that `gpuqual --help` stays quick."""
    if name in __all__:
        return getattr(importlib.import_module("gpuqual.api"), name)
    raise AttributeError(f"module 'gpuqual' has no attribute {name!r}")
