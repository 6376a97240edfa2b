"""What the user says about the cluster. It is stored with the plan, so that --resume goes on in the same way."""

import sys

from msgspec import Struct

DEFAULT_OPS = ("all_reduce", "alltoall")
OPS = (*DEFAULT_OPS, "all_gather", "reduce_scatter", "broadcast", "sendrecv")
ENGINES = ("torch", "nccl-tests")
ALGOS = ("ring", "auto")
FIRST_PORT = 29640  # of those that a step listens on
LARGEST_BYTES = 16 << 30


class Site(Struct, frozen=True, kw_only=True, omit_defaults=True):
    launcher: str
    launcher_arguments: tuple[str, ...] = ()
    remote_command: tuple[str, ...] = ()
    port: int = FIRST_PORT

    engine: str = "torch"
    ops: tuple[str, ...] = DEFAULT_OPS
    algo: str = "ring"
    size_bytes: int | None = None
    nccl_tests: str = ""  # the folder of its programs on the hosts
    environment: dict[str, str] = {}  # NCCL's settings, for every rank

    nodes: int | None = None  # how many to ask Slurm for
    image: str = ""
    namespace: str = ""
    resources: dict[str, str] = {}
    tolerations: tuple[str, ...] = ()
    leaf_label: str = ""
    host_network: bool = False

    @property
    def gpuqual(self) -> list[str]:
        """The command that runs gpuqual on a host."""
        return list(self.remote_command) or [sys.executable, "-m", "gpuqual"]
