"""What launchers, loggers and quoting put before each line, and whose line that shows it to be."""

import re
from collections import Counter
from itertools import groupby

from gpuqual.formats.reader import TASK

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z| ?[+-]\d\d:?\d\d| UTC)?"
_DATE = r"\d{4}[-/]\d\d[-/]\d\d[T _]|(?:[^\W\d]{2,5}\.? {1,2}){1,2}\d{1,2} "
_STAMP = rf"(?:\[?(?:{_DATE})?{_CLOCK}(?: 20\d\d)?(?:\]:?|:|(?=[ \t\n\[]))|1\d{{9}}\.\d{{3,9}}(?= ))"
_NAME = r"[A-Za-z0-9][\w.-]{0,99}"
_PREFIX = rf"""
    [ \t]{{0,12}}(?![ \t])
    (?: \[[\w@.-]{{1,100}},(\d{{1,6}})\]<std(?:out|err)>:    # Open MPI
      | \[(?:rank|default)(\d{{1,6}})\]:                     # torchrun
      | \[pod/({_NAME})/{_NAME}\]                            # kubectl
      | ({_NAME}):(?=[ \t\n])(?!\ Test\ \w+\ (?:failure|timeout))  # pdsh, clush and srun, or just a word
      | ({_NAME})\ +\|(?=[ \n])                              # Compose
    )"""
_SYSLOG = rf" ({_NAME}) (?:kernel|{_NAME}\[\d{{1,9}}\]):"
_LEADING = rf"(?:> ?){{0,4}}(?:{_STAMP}(?:{_SYSLOG}| (?:stdout|stderr) [FP])?)?"
_LINE = re.compile(rf"^{_LEADING}(?:((?x:{_PREFIX}))(?: ?{_STAMP}(?:{_SYSLOG})?)?)? ?(.*)", re.MULTILINE)
_ANY_PREFIX = re.compile(rf"\n(?:> |{_STAMP}|(?x:{_PREFIX}))")
_NOT_HOSTS = re.compile(r"NVRM|nvidia|kernel$|mlx\d|(?:NIC|GPU|CPU)\d|(?:Lnk|Dev|L1Sub)[CS]|IPv6|ibpanic|ibwarn")
_NO_ONE = ("stdout", "stderr", "info", "debug", "localhost")
_FEWEST_LINES = 3


class Prefixes:
    """Strips the prefixes of one file's blocks."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    def strip(self, block: str) -> tuple[str, list[str] | None]:
        """The text without them, and each line's source."""
        if not _ANY_PREFIX.search(f"\n{block}"):
            return block, None
        rows = _LINE.findall(block)
        if any(row[5] or row[6] for row in rows):
            self._learn([row[5] or row[6] for row in rows if row[1] or row[8].strip("` ")])
        lines, sources = [], []
        known: dict[tuple[str, ...], tuple[str, str]] = {}
        for row in rows:
            if (prefix := row[:8]) not in known:
                known[prefix] = self._resolve(*prefix)
            kept, source = known[prefix]
            lines.append(kept + row[8])
            sources.append(source)
        return "\n".join(lines), sources

    def _resolve(self, logged_on: str, prefix: str, *parts: str) -> tuple[str, str]:
        """What must be put back, and the source."""
        rank, torch_rank, pod, word, service, relayed_from = parts
        if (word or service) and (word or service) not in self._names:
            return f"{prefix} ", _host(logged_on or relayed_from)
        task = rank or torch_rank or service or (word if word.isdigit() else "")
        return "", _host(pod or ("" if task else word) or relayed_from or logged_on) or _task(task)

    def _learn(self, words: list[str]) -> None:
        """Tools start lines with `word:` too. A launcher's word heads a stretch of lines, and comes again."""
        counts, everywhere = Counter(words), all(words)
        for prefixed, stretch in groupby(words, bool):
            stretch_words = [word for word in stretch if word]
            if not prefixed or not (everywhere or len(stretch_words) >= _FEWEST_LINES):
                continue
            for word, same in groupby(stretch_words):
                if word not in self._names and not _NOT_HOSTS.match(word):
                    numbered = any(map(str.isdigit, word)) and (everywhere or counts[word] > 1)
                    if numbered or (word.islower() and len(list(same)) >= _FEWEST_LINES):
                        self._names.add(word)


def _host(name: str) -> str:
    return "" if name in _NO_ONE else name


def _task(task: str) -> str:
    return TASK + (task.lstrip("0") or "0") if task else ""
