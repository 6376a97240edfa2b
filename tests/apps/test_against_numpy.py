"""The kernels against plain NumPy, from starts that lack the symmetry of the suite's own."""

import numpy as np
import pytest

from gpuqual.apps import d3q19, timing
from gpuqual.apps.lattice_box import LatticeBox
from gpuqual.apps.lattice_list import LatticeList
from gpuqual.apps.shock_tube import GAMMA, MARGIN, ShockTube
from gpuqual.apps.vortex_fft import TIME_STEP, VISCOSITY, VortexFft
from gpuqual.apps.workload import Kernels, Size
from tests.support.kernels import cpu_device, cpu_handle, shaped_like_a_gpu


@pytest.fixture(params=["a CPU's kernels", pytest.param("a GPU's kernels", marks=pytest.mark.slow)])
def device(request):
    with cpu_device() if "CPU" in request.param else shaped_like_a_gpu(cpu_handle()) as opened:
        yield opened


def run(workload, steps):
    timing.timed(workload, workload.schedule(Kernels(workload, workload.base())), range(steps))


def after_two_steps(workload, start):
    workload.results[0].write(lambda rows: start[rows])
    run(workload, 2)
    return workload.results[0].read()


def collided(excess, relaxation_time):
    """The directions come first."""
    weights = d3q19.WEIGHTS[:, None, None, None]
    f = weights + excess
    density = f.sum(axis=0)
    u = np.tensordot(d3q19.VELOCITIES.T, f, 1) / density
    along = np.tensordot(d3q19.VELOCITIES, u, 1)
    equilibrium = weights * density * (1 + 3 * along + 4.5 * along**2 - 1.5 * (u**2).sum(axis=0))
    return excess + (equilibrium - f) / relaxation_time


def moved(f, velocities=d3q19.VELOCITIES):
    return np.stack([np.roll(each, shift, axis=(2, 1, 0)) for each, shift in zip(f, velocities, strict=True)])


def test_lattice_box_moves_each_population_its_own_way(device):
    workload = LatticeBox(device, LatticeBox.test_size)
    workload.prepare()
    start = np.random.default_rng(1).uniform(-0.01, 0.01, workload.results[0].shape)
    f = np.moveaxis(start, 2, 0)
    for _ in range(2):
        f = moved(collided(moved(f, d3q19.VELOCITIES * [1, 0, 0]), 0.8), d3q19.VELOCITIES * [0, 1, 1])
    assert np.abs(after_two_steps(workload, start) - np.moveaxis(f, 0, 2)).max() < 2e-8


def test_lattice_list_matches_a_whole_grid_with_walls(device):
    workload = LatticeList(device, Size(32, 2))
    workload.prepare()
    f = np.random.default_rng(2).uniform(-0.01, 0.01, (19, 32, 32, 32))
    from_a_wall = moved(np.broadcast_to(np.arange(32)[:, None] % 8 == 0, f.shape))
    push = (3e-5 * d3q19.WEIGHTS * d3q19.VELOCITIES[:, 0])[:, None, None, None]

    def listed(grid):
        return np.moveaxis(grid.reshape(19, -1)[:, workload._sites], 0, 1)

    start = listed(f)
    for _ in range(2):
        f = collided(np.where(from_a_wall, f[d3q19.OPPOSITE], moved(f)), 0.5 + np.sqrt(3) / 4) + push
    assert np.abs(after_two_steps(workload, start) - listed(f)).max() < 1e-15


def walled(gas):
    """With ghost cells that mirror it. The quantities come first, then y and x."""
    gas = np.pad(gas, ((0, 0), (1, 1), (1, 1)), mode="edge")
    gas[1, :, [0, -1]] *= -1
    gas[2, [0, -1]] *= -1
    return gas


def rusanov_outflow(gas, momentum):
    """Along the last axis."""
    pressure = (GAMMA - 1) * (gas[3] - (gas[1] ** 2 + gas[2] ** 2) / gas[0] / 2)
    speed = gas[momentum] / gas[0]
    flux = gas * speed
    flux[momentum] += pressure
    flux[3] += pressure * speed
    fastest = np.abs(speed) + np.sqrt(GAMMA * pressure / gas[0])
    faces = flux[..., :-1] + flux[..., 1:] - np.maximum(fastest[:, :-1], fastest[:, 1:]) * np.diff(gas)
    return np.diff(faces / 2)[:, 1:-1]


def test_shock_tube_matches_rusanovs_scheme_in_a_gas_that_meets_every_wall(device):
    workload = ShockTube(device, ShockTube.test_size)
    workload.prepare()
    low, high = np.array([[0.5, -0.3, -0.3, 1], [1, 0.3, 0.3, 2]])[..., None, None]
    gas = walled(np.random.default_rng(3).uniform(low, high, (4, workload.n, workload.n)))
    start = np.pad(gas.swapaxes(0, 1), ((0, 0), (0, 0), (MARGIN - 1, MARGIN - 1)), mode="edge")
    for _ in range(2):
        outflow = rusanov_outflow(gas, 1) + rusanov_outflow(gas.swapaxes(1, 2), 2).swapaxes(1, 2)
        gas = walled(gas[:, 1:-1, 1:-1] - outflow / 4)
    inside = after_two_steps(workload, start)[1:-1, :, MARGIN:-MARGIN]
    assert np.abs(inside.swapaxes(0, 1) - gas[:, 1:-1, 1:-1]).max() < 1e-14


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
        run(workload, steps)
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
