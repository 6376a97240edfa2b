"""The tables of a full report, in order. Each function yields nothing where it has nothing to show."""

import importlib
import importlib.util
from collections.abc import Callable, Iterable

from gpuqual.judge.results import Report
from gpuqual.reports import tables
from gpuqual.reports.document import Table

Section = Callable[[Report], Iterable[Table]]

DETAILS: list[Section] = [
    importlib.import_module(f"gpuqual.reports.{name}").tables
    for name in ("bandwidth", "multinode", "apps")
    if importlib.util.find_spec(f"gpuqual.reports.{name}")
]
SECTIONS: list[Section] = [
    tables.areas,
    tables.findings,
    tables.missing,
    tables.host_grid,
    tables.readings,
    *DETAILS,
    tables.inventory,
]
