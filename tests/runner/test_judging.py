import os
import threading

import pytest

import gpuqual
from gpuqual.runner import judging
from tests.support import runs


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_hosts_judged_side_by_side_get_the_same_report(tmp_path, monkeypatch):
    alone = gpuqual.evaluate(runs.fleet(tmp_path, 12))
    monkeypatch.setattr(judging, "HOSTS_A_WORKER", 1)
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    assert os.getpid() not in set(judging._side_by_side(lambda _: os.getpid(), "abcd"))
    assert (alone.verdict, gpuqual.evaluate(tmp_path)) == ("FAIL", alone)
