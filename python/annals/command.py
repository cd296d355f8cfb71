"""Runs the command in a subprocess.

DuckDB's file lock does not hold within one process. With a second copy of its library beside Python's `duckdb`, both
could write one file, and lose rows. So this package links none.
"""

import json
import signal
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import IO
from uuid import UUID

from annals.errors import BY_EXIT_CODE, AnnalsWarning, Failed
from annals.reports import RunReport

BUNDLED = Path(__file__).parent / "bin" / "annals"
SECONDS_TO_STOP = 5

Value = str | int | float | Decimal | date | time | UUID | PathLike[str]
Option = Value | Sequence[Value] | Mapping[str, Value] | None
Feed = Callable[[IO[bytes]], None]


def word(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def flags(options: Mapping[str, Option]) -> Iterator[str]:
    """Each is joined to its value, which therefore can start with a dash."""
    for name, value in options.items():
        flag = "--" + name.removesuffix("_").replace("_", "-")
        if isinstance(value, bool):
            yield from [flag] * value
        elif isinstance(value, Mapping):
            yield from (f"{flag}={key}={word(item)}" for key, item in value.items())
        elif isinstance(value, Sequence) and not isinstance(value, str):
            yield from (f"{flag}={word(item)}" for item in value)
        elif value is not None:
            yield f"{flag}={word(value)}"


@dataclass(frozen=True)
class Outcome:
    exit_code: int
    output: bytes
    log: str

    def check(self, reports: Sequence[RunReport] = ()) -> None:
        """Passes the command's warnings on, and raises its errors."""
        errors, plain = [], []
        for line in self.log.splitlines():
            # A wrong flag is found before the log is set up, and is reported as text.
            if not line.startswith("{"):
                plain.append(line.removeprefix("error: "))
            elif (entry := json.loads(line))["level"] == "ERROR":
                errors.append(entry)
            elif entry["level"] == "WARN":
                warnings.warn(entry["message"], AnnalsWarning, stacklevel=4)
        if self.exit_code == -signal.SIGINT:
            raise KeyboardInterrupt
        if self.exit_code != 0:
            message = "\n".join(error["message"] for error in errors) or "\n".join(plain).split("\n\n")[0]
            hints = dict.fromkeys(error["hint"] for error in errors if error.get("hint"))
            kind = BY_EXIT_CODE.get(self.exit_code, Failed)
            raise kind(message or f"annals ended with status {self.exit_code}", "\n".join(hints) or None, reports)


def execute(words: Sequence[str], feed: Feed | None = None) -> Outcome:
    """`feed` writes its stdin. Outside a wheel, the command is the one on PATH."""
    line = [BUNDLED if BUNDLED.exists() else "annals", "--log-format=json", *words]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
        try:
            # If the command has ended early, its exit code says why.
            with suppress(BrokenPipeError):
                if feed and process.stdin:
                    feed(process.stdin)
            output, _ = process.communicate()
        except BaseException:
            _interrupt(process)
            raise
        log.seek(0)
        return Outcome(process.returncode, output, log.read().decode(errors="replace"))


def _interrupt(process: subprocess.Popen[bytes]) -> None:
    """Its stdin stays open until it has ended, so that it cannot take a part of the input for the whole."""
    try:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_TO_STOP)
    finally:
        process.kill()
        with suppress(BrokenPipeError), process:
            pass
