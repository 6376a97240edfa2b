import os
import tempfile
from pathlib import Path

import pytest

from tests.support.testbed import Bed


@pytest.fixture(scope="module")
def running_bed():
    assert os.geteuid() == 0, "the testbed needs root"
    with tempfile.TemporaryDirectory(prefix="testbed-") as state:
        bed = Bed(Path(state))
        try:
            bed("up")
            yield bed
        finally:
            bed("down")


@pytest.fixture
def bed(running_bed):
    yield running_bed
    running_bed("heal")
