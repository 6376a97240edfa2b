"""Passing text through readers, a block at a time."""

import re
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import TypeVar, cast

from gpuqual.formats.reader import Handler, Reader, Run, handlers

R = TypeVar("R", bound=Reader)
_BLANKS = re.compile("  +")


class Scanner:
    """Reads one log, which may hold many runs of many tools from many hosts."""

    _match: re.Match[str]

    def __init__(self, readers: Sequence[type[Reader]]) -> None:
        self.runs: list[Run] = []
        self.line = 1
        self.speakers: dict[str, Reader] = {}  # the last tool to print, by source
        self._kinds = readers
        self._awake: set[type[Reader]] = set()
        self._readers: dict[type[Reader], dict[str, Reader]] = {kind: {} for kind in readers}

    def feed(self, text: str, sources: Sequence[str] | None = None) -> None:
        """Read whole lines. `sources` names the host or task that printed each."""
        text = _BLANKS.sub(" ", text.replace("\t", " ").replace("\r", " "))
        first_line, position = self.line, 0
        for start, kind, handler, match in sorted(self._matches(text), key=itemgetter(0)):
            self.line += text.count("\n", position, start)
            position = start
            self._match = match
            handler(self.reader(kind, sources[self.line - first_line] if sources else ""), *match.groups())
        self.line += text.count("\n", position)

    @property
    def torn(self) -> bool:
        """Whether the match in hand ends where the text does, and so may have lost its last digits."""
        return self._match.end() == len(self._match.string) and not self._match[0][-1].isspace()

    def before(self, length: int) -> str:
        """What precedes the match in hand on its line."""
        start = self._match.start()
        return self._match.string[max(0, start - length) : start].rpartition("\n")[2]

    def finish(self) -> list[Run]:
        for readers in self._readers.values():
            for reader in readers.values():
                reader.close()
        return self.runs

    def reader(self, kind: type[R], source: str = "") -> R:
        readers = self._readers[kind]
        source = "" if kind.whole_job else source
        if source not in readers:
            readers[source] = kind(self, source)
        return cast(R, readers[source])

    def _matches(self, text: str) -> Iterator[tuple[int, type[Reader], Handler, re.Match[str]]]:
        for kind in self._kinds:
            if kind in self._awake or any(sign in text for sign in kind.signs):
                self._awake.add(kind)
                for pattern, handler in handlers(kind):
                    for match in pattern.finditer(text):
                        yield match.start(), kind, handler, match
