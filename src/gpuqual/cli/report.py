"""gpuqual report"""

from pathlib import Path
from typing import Annotated

import typer

from gpuqual import reports
from gpuqual.cli import options
from gpuqual.cli.common import finish, write
from gpuqual.errors import unknown
from gpuqual.evidence import store
from gpuqual.runner.stored import judge_stored


def command(
    run: Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder.")],
    format: Annotated[str | None, typer.Option(metavar="|".join(reports.FORMATS), help="Print it in full.")] = None,
    only: options.Only = None,
    skip: options.Skip = None,
    expect: options.Expect = None,
    policy: options.PolicyFile = None,
    output: options.Output = None,
    json: options.Json = False,
) -> None:
    """Judge stored evidence again: by the run's own policy, unless --policy names another."""
    if format not in (None, *reports.FORMATS):
        raise unknown("format", str(format), reports.FORMATS)
    rules = options.policy_of(policy, expect, run=run)
    report = judge_stored(store.load(run), rules, only=options.names(only), skip=options.names(skip), output=output)
    if format is None or json:
        finish(report, json=json, folder=output)
    write(reports.render(report, format))
    raise typer.Exit(report.exit_code)
