"""Policies on disk."""

import codecs
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import gpuqual.judge.engine  # noqa: F401  (a waiver is checked against every rule's codes)
from gpuqual.errors import UsageError
from gpuqual.judge.policy import Policy
from gpuqual.judge.policy_text import expecting, parse_policy

POLICY_FILE = "policy.toml"
MAX_POLICY_BYTES = 4 * 2**20


def load_policy(
    path: str | PathLike[str] | None, expect: Mapping[str, object] | None = None, *, run: Path | None = None
) -> Policy:
    """The named policy, else the one that `run` was judged by, else the default; with `expect` on top."""
    if path is None and run is not None:
        stored = (run if run.is_dir() else run.parent) / POLICY_FILE
        path = stored if stored.exists() else None
    return expecting(Policy() if path is None else _read(Path(path)), expect or {})


def _read(path: Path) -> Policy:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_POLICY_BYTES + 1)
        if len(raw) > MAX_POLICY_BYTES:
            raise UsageError(f"a policy may have {MAX_POLICY_BYTES // 2**20} MiB at most")
        return parse_policy(_decode(raw).replace("\r\n", "\n").replace("\r", "\n"))
    except OSError as error:
        raise UsageError(f"cannot read the policy {path}: {error.strerror}") from None
    except UsageError as error:
        raise UsageError(f"policy {path}: {error}") from None


def _decode(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", "replace")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", "replace")
