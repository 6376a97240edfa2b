"""The report as Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence

from gpuqual.judge.results import Report
from gpuqual.reports.document import Table, printable
from gpuqual.reports.sections import SECTIONS

# An underscore inside a word marks nothing up, and names such as mlx5_0 are read in the source too.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]|(?<=\w):(?=//)|(?<=www)\.|@")


def render(report: Report) -> str:
    plan = report.plan
    lines = [
        f"# {escape(report.headline)}",
        "",
        f"gpuqual {escape(plan.gpuqual)}, `{re.sub(r'[^a-z]', '', plan.command)}`, started {escape(plan.started)}.",
    ]
    return "\n".join(lines) + "\n" + render_tables(table for section in SECTIONS for table in section(report))


def render_tables(tables: Iterable[Table]) -> str:
    return "".join(f"{line}\n" for table in tables for line in _table(table))


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text).strip())


def _table(table: Table) -> Iterator[str]:
    yield from ("", f"## {escape(table.title)}")
    if table.rows:
        yield from ("", _row(table.columns), "|" + "---|" * len(table.columns), *map(_row, table.rows))
    for note in table.notes:
        yield from ("", escape(note))


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(escape, cells))} |"
