"""The report for a terminal: the verdict, a row an area, and each finding with its action."""

import io
from collections.abc import Iterator

from rich import table as rich_table
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from gpuqual.judge.results import Finding, Report
from gpuqual.reports import tables
from gpuqual.reports.document import Table, printable, sources

MOST_FINDINGS = 12  # so that the verdict fits a screen; the stored reports hold all
_MARKS = {"missing": "?"}
_SHORT = {"inventory": "inv", "memory": "mem", "compute": "comp", "training": "train", "multinode": "multi"}
_STYLES = {
    "?": "yellow",
    "PASS": "bold green",
    "pass": "green",
    "FAIL": "bold red",
    "INCOMPLETE": "bold yellow",
    "missing": "yellow",
    "warn": "yellow",
    "WARN": "bold yellow",
    "n/a": "dim",
}


def render(report: Report) -> str:
    console = Console(file=(buffer := io.StringIO()), width=120, color_system=None)
    console.print(summary(report, most_findings=len(report.findings)))
    return "".join(f"{line.rstrip()}\n" for line in buffer.getvalue().splitlines())


def summary(report: Report, most_findings: int = MOST_FINDINGS) -> RenderableType:
    return Group(*_summary(report, most_findings))


def table(content: Table) -> RenderableType:
    parts: list[RenderableType] = [plain(content.title, "bold")]
    if content.rows:
        grid = rich_table.Table(box=None, pad_edge=False, header_style="dim", show_header=any(content.columns))
        for column in content.columns:
            grid.add_column(plain(column), overflow="fold")
        for row in content.rows:
            grid.add_row(*(plain(cell, _STYLES.get(cell, "")) for cell in row))
        parts.append(grid)
    return Group(*parts, *map(plain, content.notes), Text())


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _summary(report: Report, most_findings: int) -> Iterator[RenderableType]:
    yield plain(report.headline, _STYLES[report.verdict])
    yield Text()
    yield _areas(report)
    if not any(area.required and area.status != "not_applicable" for area in report.areas):
        yield plain("No area that applies here is left in scope, so nothing can pass.")
    if report.findings:
        yield Text()
        yield _findings(report, most_findings)
    for limit in report.not_evaluated:
        yield plain(f"Not evaluated, as it is out of this run's scope: {limit}.", "dim")
    for grid in tables.host_grid(report):
        yield Text()
        yield table(_with_marks(grid))
        yield from (plain(f"{name}: {hosts}") for name, hosts in tables.host_ranges(report).items())


def _with_marks(grid: Table) -> Table:
    """The grid of hosts and areas, narrow enough for a terminal."""
    columns = [*grid.columns[:2], *(_SHORT.get(area, area) for area in grid.columns[2:])]
    rows = [[*row[:2], *(_MARKS.get(cell, cell) for cell in row[2:])] for row in grid.rows]
    return Table(grid.title, columns, rows, ["(? is missing evidence.)", *grid.notes])


def _areas(report: Report) -> RenderableType:
    grid = _columns(3)
    for area in report.areas:
        word = tables.STATUS_WORDS[area.status]
        if not area.required and area.status == "missing":
            continue
        reason = area.reason
        if area.status == "missing":
            action = next((gap.action for gap in report.missing if gap.area == area.name and gap.action), "")
            reason = f"{reason.rstrip('.')}. {action}" if action else reason
        grid.add_row(plain(area.name), plain(word, _STYLES[word]), plain(reason))
    return Padding(grid, (0, 0, 0, 2), expand=False)


def _findings(report: Report, most: int) -> RenderableType:
    grid = _columns(2)
    waived_first = sorted(report.findings, key=lambda finding: finding.severity == "info" and not finding.waiver)
    for finding in waived_first[:most]:
        word = "WAIVED" if finding.waiver else finding.severity.upper()
        grid.add_row(plain(word, _STYLES.get(word, "dim")), _finding(finding, name_host=len(report.hosts) > 1))
    if hidden := waived_first[most:]:
        failures = sum(finding.severity == "fail" for finding in hidden)
        grid.add_row(
            "", plain(f"and {len(hidden)} more, {failures} of them failures: --json and report.md list all", "dim")
        )
    return grid


def _finding(finding: Finding, *, name_host: bool) -> Text:
    host = finding.labels.get("host", "")
    text = plain(
        f"{host}: {finding.message}" if name_host and host and host not in finding.message else finding.message
    )
    text.append(plain(f" [{', '.join(filter(None, [finding.code, sources(finding.cites)]))}]", "dim"))
    if finding.waiver:
        text.append("\n").append(plain(f"Waived: {finding.waiver}"))
    elif finding.action and finding.severity != "info":
        text.append("\n").append(plain(f"-> {finding.action}", "cyan"))
    return text


def _columns(count: int) -> rich_table.Table:
    grid = rich_table.Table.grid(padding=(0, 2))
    for _ in range(count - 1):
        grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    return grid
