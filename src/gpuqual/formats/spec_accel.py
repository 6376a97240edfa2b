"""SPEC ACCEL results: the web page as text, and the plain-text report."""

import re
import statistics
from collections import defaultdict

from gpuqual.formats.reader import NUMBER, Reader, on

_WORKLOADS = {"_acc": 15, "_omp": 15, "_ocl": 19, "2023": 12}
_TUNES = ("base", "peak")
_RUNS = 3
_LONGEST_CELL = 8
_COLUMNS_WITH_ENERGY = 6
# The text report gives each run a row: the reference time, the seconds, the ratio and a mark, for base and for peak.
_TEXT_RUN = re.compile(rf"{NUMBER} (?:({NUMBER}) )?(?:({NUMBER}) )?([S*]|[A-Z][EX]|X)|(NR)", re.ASCII)


class SpecAccel(Reader):
    tool = "SPEC ACCEL"
    area = "apps"
    signs = ("SPECaccel", "ACCEL license", "SPEC ACCEL", "ACCEL(TM)", "ACCEL™")

    def reset(self) -> None:
        self.suite = ""
        self.stated: dict[str, tuple[float, int]] = {}
        self.ratios: dict[str, dict[str, list[tuple[float, int]]]] = {tune: defaultdict(list) for tune in _TUNES}
        self.verified: dict[str, tuple[bool, int]] = {}
        self.summing_up = False

    @on(r"SPEC(?:®|\(R\))? ?(?:ACCEL|accel)\S{0,8} (?:[A-Z]{3} |2023 )?(?:Result|Summary)")
    def banner(self) -> None:
        if self.verified:
            self.begin()

    @on(rf"SPECaccel(?:®|™|\(R\)|\(TM\))? ?(_acc|_omp|_ocl|2023)_(base|peak) (?:= )?({NUMBER})(?=\s)")
    def score(self, suite: str, tune: str, score: str) -> None:
        self.suite, self.stated[tune] = suite, (float(score), self.scanner.line)
        self.unfinished = True
        self.touch()

    @on(r"Accel Name: (.{1,100}?)(?= ?$| Type of Accel)")
    def accelerator(self, name: str) -> None:
        self.add("gpu.name", None if self.scanner.ends_within(1) else name, gpu=0)

    @on("={70,}")
    def summary_starts(self) -> None:
        self.summing_up = bool(self.verified)  # the text report repeats the median runs here

    @on(rf"(?<![\w.])([1-5]\d\d\.[a-z][\w-]{{1,20}})((?: (?:{NUMBER}|[S*X]|[A-Z]{{2,3}})(?!\S)){{1,80}})")
    def row(self, workload: str, cells: str) -> None:
        if self.summing_up or self.scanner.ends_within(_LONGEST_CELL):
            return
        cells = re.sub(r" [A-Z]{3}\b", "", cells)  # the 2023 suite names each tune's parallel model
        if re.search("[A-Z*]", cells):
            for tune, (seconds, ratio, mark, not_run) in zip(_TUNES, _TEXT_RUN.findall(cells), strict=False):
                if not not_run:
                    self._run(workload, tune, seconds, ratio if mark in "S*" else "")
            return
        numbers = cells.split()
        width = _COLUMNS_WITH_ENERGY if len(numbers) > 2 * 2 * _RUNS else 2
        runs = [numbers[start : start + 2] for start in range(0, len(numbers) - width + 1, width)]
        tunes = [tune for tune in _TUNES if tune in self.stated] or _TUNES[: 1 + (len(runs) > _RUNS)]
        if len(runs) % len(tunes) == 0:
            for position, (seconds, ratio) in enumerate(runs):
                self._run(workload, tunes[position * len(tunes) // len(runs)], seconds, ratio)

    def _run(self, workload: str, tune: str, seconds: str, ratio: str) -> None:
        sound = bool(seconds and ratio and float(ratio))
        earlier, line = self.verified.get(workload, (True, self.scanner.line))
        self.verified[workload] = earlier and sound, line
        self.touch()
        if sound:
            ratios = self.ratios[tune][workload]
            ratios.append((float(ratio), self.scanner.line))
            self.add("apps.seconds", float(seconds), workload=workload, tune=tune, run=len(ratios))
            self.add("apps.run_ratio", float(ratio), workload=workload, tune=tune, run=len(ratios))

    def conclude(self) -> None:
        expected = _WORKLOADS.get(self.suite, min(_WORKLOADS.values()))
        self.unfinished = len(self.verified) < expected
        for workload, (verified, line) in self.verified.items():
            self.add("apps.verified", verified, workload=workload, line=line)
        for tune, workloads in self.ratios.items():
            medians = {workload: statistics.median_low(runs) for workload, runs in workloads.items()}
            for workload, (ratio, line) in medians.items():
                self.add("apps.ratio", ratio, workload=workload, tune=tune, line=line)
            if len(medians) >= expected:
                ratios, lines = zip(*medians.values(), strict=True)
                self.add("apps.score", statistics.geometric_mean(ratios), tune=tune, line=min(lines))
        for tune, (score, line) in self.stated.items():
            self.add("apps.score_stated", score, tune=tune, line=line)
