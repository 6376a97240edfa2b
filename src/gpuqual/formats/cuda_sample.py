"""What the CUDA samples print alike."""

from gpuqual.formats.reader import Reader, on


class CudaSample(Reader):
    @on(r"Result = (PASS|FAIL)|(?:^ ?|Test |test results\.\.\.\s{1,3})(PASS|FAIL)ED\b")
    def result(self, word: str | None, old_word: str) -> None:
        if self.speaking:
            self.unfinished = False
            explained = any(reading.metric == "driver.error" for reading in self.run.measurements[-1:])
            self.add("tool.result", word or old_word, tool=self.tool)
            if "FAIL" in (word, old_word) and not explained:
                self.stop("error", "Result = FAIL")
            self.close()
