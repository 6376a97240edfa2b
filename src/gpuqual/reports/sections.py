"""The tables of a full report, in order. Each function yields nothing where it has nothing to show."""

import importlib
import importlib.util
from collections.abc import Callable, Iterable

from gpuqual.judge.results import Report
from gpuqual.reports import tables
from gpuqual.reports.document import Table

SECTIONS: list[Callable[[Report], Iterable[Table]]] = [
    tables.areas,
    tables.findings,
    tables.missing,
    tables.host_grid,
    tables.readings,
    *(
        importlib.import_module(f"gpuqual.reports.{name}").tables
        for name in ("multinode", "apps")
        if importlib.util.find_spec(f"gpuqual.reports.{name}")
    ),
    tables.inventory,
]
