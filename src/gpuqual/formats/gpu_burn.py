"""gpu-burn."""

import re
from collections import Counter, defaultdict
from itertools import dropwhile

from gpuqual.evidence import Timeline
from gpuqual.formats.reader import REST, Reader, on

_PERCENT = re.compile(r"(\d{1,3}\.\d)% $")
_RATE = re.compile(r"\((\d{1,12}) Gflop/s\)")
_ERRORS = re.compile(r"(-?\d{1,20})K?(?: \((DIED|WARNING)!\))?")
_TEMPERATURE = re.compile(r"(\d{1,3}) ?°?C|--")


class GpuBurn(Reader):
    tool = "gpu-burn"
    area = "stress"
    signs = ("proc'd: ", "Tested ", "MB of it), using", "Couldn't init a GPU test", "Burning for ", ": FAULTY")

    def reset(self) -> None:
        self.percent = 0.0
        self.rates: dict[int, dict[float, float]] = defaultdict(dict)  # by column, then by percent
        self.errors: Counter[int] = Counter()
        self.period_errors: dict[int, int] = {}
        self.temperatures: dict[int, int] = {}
        self.peaks: dict[int, tuple[int, int]] = {}  # the highest temperature, and its line
        self.progress_line = 0
        self.devices: set[int] = set()
        self.dtype: str | None = None
        self.verdicts_due: int | None = None
        self.tested_gpus = 0

    def _running(self) -> None:
        if self.verdicts_due is not None or not self.unfinished:
            self.begin()
        self.touch()

    @on(r"Burning for \d{1,9} seconds")
    def announced(self) -> None:
        self._running()

    @on(r"Initialized device (\d{1,4}) with [^\n]{1,80}? of it\), using (FLOATS|DOUBLES)(, using Tensor)?")
    def initialized(self, device: str, numbers: str, tensor: str | None) -> None:
        self._running()
        self.devices.add(int(device))
        self.dtype = "fp64" if numbers == "DOUBLES" else "tf32" if tensor else "fp32"

    @on(r"proc'd: ([^'\n]{1,4000}?) errors: ([^:\n]{1,2000}?) temps:((?: ?(?:\d{1,3} ?°?C|--|-|/))*)")
    def progress(self, work: str, errors: str, temperatures: str) -> None:
        found = _PERCENT.search(self.scanner.before(8))
        percent = float(found[1]) if found else self.percent
        if percent < self.percent:
            self.begin()
        self._running()
        self.percent, self.progress_line = percent, self.scanner.line
        for column, rate in enumerate(_RATE.findall(work)):
            self.rates[column][percent] = int(rate) / 1000
        for column, (count, remark) in enumerate(_ERRORS.findall(errors)):
            # A count overflows into the negative. A dead worker's is whatever lay in the tool's buffer.
            wrong = 0 if remark == "DIED" else abs(int(count))
            self.period_errors[column] = max(wrong, self.period_errors.get(column, 0))
            if remark == "DIED":
                self.stop("crash", "its worker died", gpu=self._gpu(column, len(_RATE.findall(work))))
        for column, degrees in enumerate(_TEMPERATURE.findall(temperatures)):
            if degrees:
                self.temperatures[column] = int(degrees)
                if int(degrees) > self.peaks.get(column, (0, 0))[0]:
                    self.peaks[column] = int(degrees), self.scanner.line

    @on("Summary at:")
    def period_ends(self) -> None:
        """The tool starts its count of errors again."""
        self.errors.update(self.period_errors)
        self.period_errors = {}

    @on(r"Tested (\d{1,4}) GPUs:")
    def tested(self, gpus: str) -> None:
        self._running()
        self.verdicts_due = self.tested_gpus = int(gpus)

    @on(r"GPU (\d{1,4}): (OK|FAULTY)")
    def verdict(self, column: str, word: str) -> None:
        if self.verdicts_due:
            self.verdicts_due -= 1
            self.unfinished = self.verdicts_due > 0
        elif word == "FAULTY":  # as grep or tail leaves it
            self.unfinished = True
        else:
            return
        self.add("stress.result", word, gpu=self._gpu(int(column), self.tested_gpus))

    @on(rf"((?:Failure during compute|No clients are alive!){REST})")
    def died(self, said: str) -> None:
        self.stop("crash", said)

    @on(rf"(Couldn't init (?:a GPU test|CUDA): {REST})")
    def could_not_start(self, said: str) -> None:
        self.stop("error", said, cause="setup")

    def _gpu(self, column: int, columns: int) -> int:
        """With -i, the one column is the device that was named."""
        return min(self.devices) if columns == len(self.devices) == 1 else column

    def conclude(self) -> None:
        self.period_ends()
        for column, errors in sorted(self.errors.items()):
            gpu, line, rates = self._gpu(column, len(self.errors)), self.progress_line, self.rates[column]
            if rates:
                started = dict(dropwhile(lambda point: not point[1], rates.items()))
                timeline = Timeline(list(started), list(started.values())) if started else None
                details = {"dtype": self.dtype, "timeline": timeline, "note": "percent" if timeline else ""}
                self.add("stress.throughput", list(rates.values())[-1], gpu=gpu, line=line, **details)
            self.add("stress.errors", errors, gpu=gpu, line=line)
            last, (peak, peak_line) = self.temperatures.get(column), self.peaks.get(column, (None, 0))
            self.add("gpu.temperature", None if peak == last else peak, gpu=gpu, phase="load", line=peak_line)
            self.add("gpu.temperature", last, gpu=gpu, phase="load", line=line)
