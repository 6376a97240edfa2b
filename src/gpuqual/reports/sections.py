"""The tables of a full report, in order. Each function yields nothing where it has nothing to show."""

from collections.abc import Callable, Iterable

from gpuqual.judge.results import Report
from gpuqual.reports import apps, bandwidth, files, multinode, tables
from gpuqual.reports.document import Table

Section = Callable[[Report], Iterable[Table]]

DETAILS: list[Section] = [bandwidth.tables, multinode.tables, apps.tables]
SECTIONS: list[Section] = [
    tables.areas,
    tables.findings,
    tables.missing,
    tables.host_grid,
    tables.joined,
    tables.readings,
    *DETAILS,
    tables.inventory,
    files.tables,
]
