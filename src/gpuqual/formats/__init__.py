"""Readers of other tools' output: text in, measurements out."""

from gpuqual.evidence import Measurement
from gpuqual.formats.dcgm import DcgmJson, DcgmTable
from gpuqual.formats.kernel_log import KernelLog
from gpuqual.formats.nccl_debug import NcclDebug
from gpuqual.formats.perftest import Perftest
from gpuqual.formats.reader import Reader
from gpuqual.formats.scanner import Scanner

READERS: tuple[type[Reader], ...] = (
    NcclDebug,
    Perftest,
    DcgmTable,
    DcgmJson,
    KernelLog,
)


def read(text: str, *readers: type[Reader]) -> list[Measurement]:
    """Read a tool's plain output with these readers, or with all."""
    scanner = Scanner(readers or READERS)
    scanner.feed(text)
    return [measurement for run in scanner.finish() for measurement in run.measurements]
