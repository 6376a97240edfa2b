"""A table of numbers whose rows and columns are GPUs."""

import re
from collections.abc import Iterator

_WHOLE_CELL = re.compile(r"\d+\.\d\d|N/A")


class Matrix:
    def __init__(self) -> None:
        self.columns = 0
        self.rows = 0

    @property
    def square(self) -> bool:
        return 0 < self.columns == self.rows

    def cells(self, numbers: str) -> Iterator[tuple[int, int, float]]:
        """Take a run of numbers: the heading 0 1 2 ..., rows that each start with their index, or both."""
        tokens, start = numbers.split(), 0
        if not self.columns:
            while start < len(tokens) and tokens[start] == str(start):
                start += 1
            self.columns = start
        while self.columns and len(row := tokens[start : start + self.columns + 1]) > self.columns:
            if not row[0].isdigit() or not _WHOLE_CELL.fullmatch(row[-1]):
                return
            self.rows += 1
            start += len(row)
            yield from ((int(row[0]), column, float(cell)) for column, cell in enumerate(row[1:]) if cell != "N/A")
