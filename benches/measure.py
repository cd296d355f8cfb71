"""Times whole processes, and prints each result against its target."""

import math
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

ANNALS = Path(os.environ.get("ANNALS", "target/release/annals")).resolve()
ROOT = Path(os.environ["BENCH_DIR"]).resolve()
ROWS = int(os.environ.get("BENCH_ROWS", 5_000_000))
REPEATS = int(os.environ.get("BENCH_REPEATS", 5))
# For a figure so close to its target that medians of five put it on either side from one run to the next.
CLOSE_REPEATS = 3 * REPEATS
MEBIBYTES_IN_A_MEGABYTE = 1e6 / (1 << 20)

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Cost:
    seconds: float
    mebibytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.mebibytes:.0f} MiB"


def run(command: Command, folder: Path) -> Cost:
    """GNU time gives the peak memory, because a forked child would start with this process's."""
    log, peak = folder / "output.log", folder / "peak.txt"
    # Or the timed process would share the disk with what earlier steps wrote.
    os.sync()
    with log.open("w") as output:
        started = time.perf_counter()
        timed = ["/usr/bin/time", "-f", "%M", "-o", peak, *command]
        done = subprocess.run([str(word) for word in timed], cwd=folder, stdout=output, stderr=output, check=False)
        seconds = time.perf_counter() - started
    if done.returncode != 0:
        raise SystemExit(f"{command} failed:\n{log.read_text()[-2000:]}")
    return Cost(seconds, int(peak.read_text()) / 1024)


def fresh(folder: Path, like: Path | None = None) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    if like is None:
        folder.mkdir(parents=True)
    else:
        shutil.copytree(like, folder, symlinks=True)
    return folder


def medians(repeats: int, *trials: Callable[[], Cost]) -> list[Cost]:
    """The trials take turns, so that a slow minute falls on them all."""
    rounds = [[trial() for trial in trials] for _ in range(repeats)]
    return [
        Cost(statistics.median(cost.seconds for cost in costs), statistics.median(cost.mebibytes for cost in costs))
        for costs in zip(*rounds, strict=True)
    ]


def most_mebibytes(memory_limit: int) -> int:
    """The target for a process under a limit in MB."""
    return round(memory_limit * MEBIBYTES_IN_A_MEGABYTE + 200)


def report(work: str, measured: str, figure: float, at_most: float = math.inf, at_least: float = 0) -> None:
    verdict = "met" if at_least <= figure <= at_most else "MISSED"
    target = f"at least {at_least:g}" if at_least else f"at most {round(at_most, 3):g}"
    print(f"| {work} | {measured} | {figure:.{0 if figure > 100 else 2}f} | {target} | {verdict} |", flush=True)


def note(work: str, measured: str, figure: float) -> None:
    """A figure that has no target."""
    print(f"| {work} | {measured} | {figure:.2f} | | |", flush=True)


def compare(work: str, ours: Cost, theirs: Cost, at_most: float) -> None:
    report(work, f"{ours} against {theirs}", ours.seconds / theirs.seconds, at_most)


def require(holds: bool, what: str) -> None:
    if not holds:
        raise SystemExit(f"wrong result: {what}")
