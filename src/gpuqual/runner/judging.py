"""Calling the judge: with today's date, and for a large fleet on several processors."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from datetime import date

from gpuqual.evidence import Evidence
from gpuqual.judge.engine import judge
from gpuqual.judge.hearing import Hearing
from gpuqual.judge.policy import Policy
from gpuqual.judge.results import Report
from gpuqual.runner.zygote import die_with_parent

HOSTS_A_WORKER = 64  # fewer are judged sooner than a worker starts
_MOST_WORKERS = 8
_hear: Callable[[str], Hearing]  # a worker's own


def judge_today(evidence: Evidence, policy: Policy) -> Report:
    return judge(evidence, policy, date.today(), _side_by_side)


def _side_by_side(hear: Callable[[str], Hearing], hosts: Sequence[str]) -> Iterator[Hearing]:
    # Workers are forked so as to inherit the evidence's index, which is unsafe beside other threads.
    may_fork = sys.platform == "linux" and threading.active_count() == 1 and not multiprocessing.parent_process()
    workers = min(len(hosts) // HOSTS_A_WORKER, len(os.sched_getaffinity(0)), _MOST_WORKERS) if may_fork else 0
    if workers < 2:
        yield from map(hear, hosts)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (hear,))
    try:
        yield from pool.map(_hear_in_worker, hosts, chunksize=8)
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(hear: Callable[[str], Hearing]) -> None:
    global _hear
    _hear = hear
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    die_with_parent()


def _hear_in_worker(host: str) -> Hearing:
    return _hear(host)
