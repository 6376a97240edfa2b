"""Readers of other tools' output: text in, measurements out."""

from gpuqual.evidence import Measurement
from gpuqual.formats.bandwidth_test import BandwidthTest
from gpuqual.formats.dcgm import DcgmJson, DcgmTable
from gpuqual.formats.device_query import DeviceQuery
from gpuqual.formats.gpu_burn import GpuBurn
from gpuqual.formats.infiniband import Ibstat, Ibstatus, IbvDevinfo
from gpuqual.formats.kernel_log import KernelLog
from gpuqual.formats.lspci import Lspci
from gpuqual.formats.nccl_debug import NcclDebug
from gpuqual.formats.nccl_tests import NcclTests
from gpuqual.formats.nvbandwidth import NvbandwidthJson, NvbandwidthText
from gpuqual.formats.p2p import P2p
from gpuqual.formats.perftest import Perftest
from gpuqual.formats.reader import Reader
from gpuqual.formats.scanner import Scanner
from gpuqual.formats.smi_csv import SmiCsv
from gpuqual.formats.smi_links import SmiNvlink, SmiTopology
from gpuqual.formats.smi_query import SmiQuery, SmiXml
from gpuqual.formats.smi_table import SmiTable
from gpuqual.formats.spec_accel import SpecAccel
from gpuqual.formats.suite_report import SuiteReport

READERS: tuple[type[Reader], ...] = (
    DeviceQuery,
    BandwidthTest,
    P2p,
    NvbandwidthText,
    NvbandwidthJson,
    SmiTable,
    SmiQuery,
    SmiXml,
    SmiCsv,
    SmiTopology,
    SmiNvlink,
    GpuBurn,
    NcclTests,  # before NcclDebug, whose lines it claims for its last run
    NcclDebug,
    Perftest,
    Ibstat,
    Ibstatus,
    IbvDevinfo,
    DcgmTable,
    DcgmJson,
    KernelLog,
    Lspci,
    SpecAccel,
    SuiteReport,
)


def read(text: str, *readers: type[Reader]) -> list[Measurement]:
    """Read a tool's plain output with these readers, or with all."""
    scanner = Scanner(readers or READERS)
    scanner.feed(text)
    return [measurement for run in scanner.finish() for measurement in run.measurements]
