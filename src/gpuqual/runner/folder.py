"""A run's folder: its evidence, policy, logs and reports."""

import fcntl
import itertools
import re
import socket
import tempfile
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gpuqual import reports
from gpuqual.errors import Bug, UsageError
from gpuqual.evidence import End, Measurement, Plan, store
from gpuqual.judge.policy import Policy
from gpuqual.judge.policy_text import format_policy
from gpuqual.judge.results import Report
from gpuqual.runner.judging import judge_today
from gpuqual.runner.policy_file import POLICY_FILE

STORED_FORMATS = ("json", "md", "html")
_OURS = (store.EVIDENCE_FILE, *(f"report.{name}" for name in STORED_FORMATS))


def this_host() -> str:
    return socket.gethostname() or "localhost"


class RunFolder:
    """A folder that one process is writing a run into."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path = path
        self.logs = path / "logs"
        self.log = self.logs / "gpuqual.log"
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another gpuqual is still writing to {path}") from None
        except OSError:
            pass  # some cluster file systems have no locks
        with _writing(path):
            self.logs.mkdir(exist_ok=True)
            self._writer = store.Writer(file)

    def append(self, records: Iterable[Measurement | Plan]) -> None:
        with _writing(self.path):
            self._writer.append(records)

    def end(self, finished: str | None = None) -> End:
        with _writing(self.path):
            return self._writer.end(finished)

    def conclude(self, policy: Policy) -> Report:
        """Judge what is stored, as `gpuqual report` will, and write the reports beside it."""
        report = judge_today(store.load(self.path), policy)
        write_reports(report, self.path)
        return report


@contextmanager
def new_run(path: Path | None, plan: Plan, policy: Policy, *, keep: bool = True) -> Iterator[RunFolder]:
    """Start a run in `path`. Without one: in a new folder here, or if not `keep`, in one that is then removed."""
    with ExitStack() as stack:
        with _writing(path or Path.cwd()):
            if path is None:
                path = _fresh_folder() if keep else Path(stack.enter_context(tempfile.TemporaryDirectory()))
            _claim(path, policy)
            file = (path / store.EVIDENCE_FILE).open("x+b")
        folder = stack.enter_context(_opened(path, file))
        folder.append([plan])
        yield folder


@contextmanager
def resumed_run(path: Path) -> Iterator[RunFolder]:
    with _writing(path):
        file = (path / store.EVIDENCE_FILE).open("r+b")
    with _opened(path, file) as folder:
        yield folder


def write_reports(report: Report, path: Path) -> None:
    with _writing(path):
        for name in STORED_FORMATS:
            partial = path / f".report.{name}.partial"
            partial.write_text(reports.render(report, name), encoding="utf-8")
            partial.replace(path / f"report.{name}")


def _claim(path: Path, policy: Policy) -> None:
    path.mkdir(parents=True, exist_ok=True)
    if taken := [name for name in (*_OURS, POLICY_FILE) if (path / name).exists()]:
        raise UsageError(f"{path} already holds {taken[0]}, and is never overwritten: choose another folder with -o")
    if policy != Policy():
        (path / POLICY_FILE).write_text(format_policy(policy), encoding="utf-8")


@contextmanager
def _opened(path: Path, file: BinaryIO) -> Iterator[RunFolder]:
    try:
        folder = RunFolder(path.absolute(), file)
        try:
            yield folder
        except (UsageError, Bug):
            raise
        except Exception as error:
            with suppress(OSError), folder.log.open("a", encoding="utf-8") as log:
                traceback.print_exc(file=log)
            raise Bug(error, folder.log) from error
    finally:
        with suppress(OSError):  # a full disk has been reported already
            file.close()


def _fresh_folder() -> Path:
    name = f"gpuqual-{re.sub(r'[^A-Za-z0-9.-]', '_', this_host())}-{time.strftime('%Y%m%d-%H%M%S')}"
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    while True:
        with suppress(FileExistsError):
            (path := Path(name + next(suffixes))).mkdir()
            return path


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write to {path}: {error.strerror}. Choose another folder with -o") from None
