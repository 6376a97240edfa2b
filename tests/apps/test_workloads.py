"""Each workload passes its check, and fails it when a kernel is wrong."""

import re

import numpy as np
import pytest

from gpuqual.apps import d3q19, suite, timing
from gpuqual.apps.lattice_box import DRIFT, LatticeBox
from gpuqual.apps.lattice_list import LatticeList
from gpuqual.apps.vortex_fft import TIME_STEP, VISCOSITY, VortexFft
from gpuqual.apps.workload import Kernels, Size
from tests.support.kernels import cpu_device, cpu_handle, shaped_like_a_gpu
from tests.support.workloads import Broken, Idle, failed_checks

# The kernel, the change (mostly a coefficient that is 1% out), and a check that must notice.
FAULTS = {
    "heat_cube": ("diffuse", "0.14f", "0.1414f", "solution"),
    "lattice_box": ("stream_and_collide", "1 / 0.8f", "1 / 0.808f", "solution"),
    "mri_sum": ("add_waves", "index < SAMPLES", "index < SAMPLES - (step == 0)", "solution"),
    "atom_pairs": ("forces", "48 * sum", "48.48 * sum", "energy"),
    "vortex_fft": ("advance", "VISCOSITY 0.01", "VISCOSITY 0.0101", "solution"),
    "random_rings": ("draw", "-2 * log", "-2.02 * log", "counts"),
    "shock_tube": ("advance", "+= a.pressure + b.pressure", "+= 1.01 * (a.pressure + b.pressure)", "solution"),
    "graph_solve": ("multiply", "q[row] = product", "q[row] = 1.01 * product", "solution"),
    "sound_wave": ("leap", "8.0f / 315", "8.08f / 315", "solution"),
    "penta_sweep": ("sweep", "row[7] *", "1.01 * row[7] *", "solution"),
    "penta_batch": ("solve", "a[4] * scale", "1.01 * a[4] * scale", "solution"),
    "halo_tiles": ("unpack", "from_neighbour(axis, 1)", "from_neighbour(axis, axis == 2 ? -1 : 1)", "solution"),
    "lattice_list": ("stream_and_collide", "GRAVITY 1e-5", "GRAVITY 1.01e-5", "solution"),
    "shallow_sea": ("advance", "(west + east)", "1.01 * (west + east)", "solution"),
    "block_lines": ("solve", "* next[c]", "* next[c] * 1.01", "solution"),
}
SHORTER = {"shallow_sea": Size(64, 150), "penta_batch": Size(64, 4), "penta_sweep": Size(32, 10)}


@pytest.mark.parametrize("name", suite.WORKLOADS)
def test_a_workload_verifies_but_not_with_a_broken_or_idle_kernel(name):
    kind = suite.WORKLOADS[name]
    with cpu_device() as device:
        workload = kind(device, SHORTER.get(name, kind.test_size))
        workload.prepare()
        assert failed_checks(workload) == []

        *change, check = FAULTS[name]
        assert check in failed_checks(workload, Broken(workload, *change))

        kernels = re.findall(r"KERNEL void (\w+)", workload.source())
        for idle in {(kernel,) for kernel in kernels} | {tuple(kernels)}:
            assert failed_checks(workload, Idle(workload, *idle)), f"it passes without {idle}"


@pytest.mark.slow
@pytest.mark.parametrize("vector_bytes", [16, 64])
@pytest.mark.parametrize("name", [name for name, kind in suite.WORKLOADS.items() if not kind.cpu_vector_bytes])
def test_a_workload_that_follows_the_registers_verifies_at_other_widths(name, vector_bytes):
    kind = suite.WORKLOADS[name]
    with shaped_like_a_gpu(cpu_handle(), is_cpu=True, vector_bytes=vector_bytes) as device:
        workload = kind(device, kind.test_size)
        workload.prepare()
        assert failed_checks(workload) == []


def test_lattice_boxs_rounding_makes_no_momentum_over_the_full_sizes_steps():
    with cpu_device() as device:
        workload = LatticeBox(device, Size(LatticeBox.test_size.n, LatticeBox.full_size.steps))
        workload.prepare()
        failed_checks(workload)
        drift = workload.results[0].total(lambda f: d3q19.momentum(f, 2)) / workload.units
    assert abs(drift - DRIFT[2]) < 7e-7  # a tenth of what the full size's check allows


def test_a_wrong_neighbour_along_the_flow_is_found_in_the_table():
    with cpu_device() as device:
        workload = LatticeList(device, LatticeList.test_size)
        workload.prepare()
        table = workload._sources.read()
        heights = workload._sites[0] // workload.n % workload.n
        a, b = np.flatnonzero(heights == 3)[:2]
        table[0, 0, [a, b]] = table[0, 0, [b, a]]
        device.write(workload._sources.buffer, table)
        assert failed_checks(workload) == ["neighbours"]


class TaylorGreen(VortexFft):
    """Unlike the suite's own vortex, this one feeds smaller scales."""

    def flow(self, time, x, y, z):
        return np.stack([np.sin(x) * np.cos(y) * np.cos(z), -np.cos(x) * np.sin(y) * np.cos(z), 0 * z])


def test_vortex_fft_matches_numpy_on_a_nonlinear_flow():
    n, steps = VortexFft.test_size.n, 4
    z, y, x = 2 * np.pi / n * np.indices((n, n, n))
    signed = np.fft.fftfreq(n, 1 / n)
    k = np.array(np.meshgrid(signed, signed, signed, indexing="ij")[::-1])
    k2 = (k**2).sum(axis=0)

    def rate(modes):
        u, curl = (np.fft.ifftn(each, axes=(1, 2, 3)).real for each in (modes, 1j * np.cross(k, modes, axis=0)))
        force = np.fft.fftn(np.cross(u, curl, axis=0), axes=(1, 2, 3)) * (np.abs(k).max(axis=0) <= n // 3)
        return force - k * (k * force).sum(axis=0) / np.maximum(k2, 1) - VISCOSITY * k2 * modes

    with cpu_device() as device:
        workload = TaylorGreen(device, Size(n, steps))
        workload.prepare()
        workload.reset()
        timing.timed(workload, workload.schedule(Kernels(workload, workload.base())), range(steps))
        stored = workload.results[0].read()
    expected = np.fft.fftn(workload.flow(0, x, y, z), axes=(1, 2, 3))
    for _ in range(steps):
        guess = expected + TIME_STEP * rate(expected)
        expected = (expected + guess + TIME_STEP * rate(guess)) / 2
    kept, half = np.flatnonzero(np.abs(signed) <= n // 3), n // 3 + 1
    expected = expected[np.ix_(range(3), kept, kept, range(half))].reshape(3, len(kept), -1) / n**3
    modes = (stored[:, :, 0] + 1j * stored[:, :, 1]).reshape(3, len(kept), -1)[:, :, : len(kept) * half]
    assert np.abs(expected[2]).max() > 1e-5  # the flow had no such part at first
    assert np.abs(modes - expected).max() < 1e-14
