"""The engines that start a program on many hosts."""

from gpuqual.cluster.launchers.kubernetes import Kubernetes
from gpuqual.cluster.launchers.launcher import Launcher
from gpuqual.cluster.launchers.mpi import Mpi
from gpuqual.cluster.launchers.slurm import Slurm
from gpuqual.cluster.launchers.ssh import Ssh

LAUNCHERS: dict[str, type[Launcher]] = {"slurm": Slurm, "ssh": Ssh, "mpi": Mpi, "kubernetes": Kubernetes}
