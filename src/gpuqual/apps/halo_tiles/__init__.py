"""A 27-point stencil on a periodic cube of n cells a side, cut into 64 tiles that exchange their faces."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpuqual.apps.field import Field
from gpuqual.apps.wave import Wave, real_product
from gpuqual.apps.workload import Kernels, Residual, Size, Workload
from gpuqual.devices.device import Array, Work

TILES = 64
MARGIN = 8


class HaloTiles(Workload):
    name = "halo_tiles"
    dtype = "fp64"
    test_size, full_size = Size(64, 30), Size(384, 2000)
    bytes_per_unit, flop_per_unit = 18, 53
    gpu_depths, cpu_depths = (16, 8, 32), (4, 2, 8)

    @property
    def edge(self) -> int:
        return self.n // 4

    @property
    def constants(self) -> dict[str, int]:
        return {"MARGIN": MARGIN}

    def prepare(self) -> None:
        side = self.edge + 2
        self._wave = Wave(self.n, 1, 2, 3)
        self._u = self.result((TILES, side * side * (self.edge + MARGIN) + MARGIN), self._without_ghosts)
        self._next = self.variable(self._u.shape)
        self._outbox, self._inbox = (self.variable((2, TILES * side * side)) for _ in range(2))

    def schedule(self, kernels: Kernels) -> list[list[Work]]:
        turns = kernels.in_turns("smooth", self._u, self._next)
        return [[*self._exchange(kernels, u), *turn] for u, turn in zip((self._u, self._next), turns, strict=True)]

    def residuals(self, kernels: Kernels) -> Iterator[Residual]:
        k = self._wave.k
        gain = np.prod(0.2 * np.exp(-1j * k) + 0.5 + 0.3 * np.exp(1j * k))
        yield Residual("solution", self._u.error(partial(self._cells, gain**self.steps), self._inside), 1e-10)

    def _exchange(self, kernels: Kernels, u: Field) -> Iterator[Work]:
        outbox, inbox = self._outbox, self._inbox
        threads = outbox.shape[1] // (self.edge + 2 if self.is_cpu else 1)
        for axis in range(3):
            yield kernels.threads("pack", threads, u, outbox, axis)
            yield partial(self.device.copy, inbox.buffer, outbox.buffer, outbox.buffer.nbytes)
            yield kernels.threads("unpack", threads, inbox, u, axis)

    def _cells(self, factor: complex, tiles: slice) -> Array:
        x, y, z = (axis.reshape(4, -1) for axis in self._wave.axes)
        places = (np.unravel_index(tile, (4, 4, 4)) for tile in range(tiles.start, tiles.stop))
        return np.stack([real_product(factor * z[c], y[b], x[a]) for c, b, a in places])

    def _inside(self, stored: Array) -> Array:
        side = self.edge + 2
        return stored[:, :-MARGIN].reshape(len(stored), side, side, -1)[:, 1:-1, 1:-1, MARGIN:]

    def _without_ghosts(self, tiles: slice) -> Array:
        padded = np.pad(self._cells(1, tiles), ((0, 0), (1, 1), (1, 1), (MARGIN, 0)))
        return np.pad(padded.reshape(len(padded), -1), ((0, 0), (0, MARGIN)))
