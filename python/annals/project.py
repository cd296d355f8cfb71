"""A config and its warehouse, with a method for each common command."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import date
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from annals import reports
from annals.command import Feed, Option, Value, execute, flags, word
from annals.reports import RunReport

# pyarrow is imported when it is needed, since the command `annals` starts through this package.
if TYPE_CHECKING:
    import pyarrow as pa

    from annals.frames import Frame

File = str | PathLike[str]
# Text as the command takes it, a date, or a datetime. Without a zone it is UTC.
Time = str | date


def open(config: File | None = None, *, warehouse: File | None = None, wait: int | None = None) -> Project:
    """By default, annals.toml or else warehouse.duckdb in the present folder. `wait` is in seconds."""
    if config is None and Path("annals.toml").exists():
        config = "annals.toml"
    if config is None and warehouse is None:
        warehouse = "warehouse.duckdb"
    paths = {name: Path(path).absolute() for name, path in [("config", config), ("warehouse", warehouse)] if path}
    return Project({**paths, "wait": wait})


class Project:
    """It holds nothing open between calls. Each keyword in `options` is a flag of the command, with _ for -."""

    def __init__(self, options: Mapping[str, Option]) -> None:
        self._options = options

    def load(
        self,
        table: str,
        data: File | Sequence[File] | Frame,
        *,
        key: str | Sequence[str] | None = None,
        as_of: Time | None = None,
        **options: Option,
    ) -> list[RunReport]:
        """Loads files or a DataFrame: one snapshot, unless `delta=True`. There is a report for each time."""
        options = {**options, "key": key, "as_of": as_of}
        if isinstance(data, str | PathLike):
            data = [data]
        if isinstance(data, list | tuple) and all(isinstance(file, str | PathLike) for file in data):
            return self._reports("load", [table, *data], options)
        from annals.frames import feed_of

        return self._reports("load", [table, "-"], {**options, "format": "arrow"}, feed_of(data))

    def run(self, *tables: str, **options: Option) -> list[RunReport]:
        """Reads the configured tables, or those named, from their sources."""
        return self._reports("run", tables, options)

    def undo(self, run: int, *, dry_run: bool = False) -> list[RunReport]:
        """Withdraws one run."""
        return self._reports("undo", [run], {"dry_run": dry_run, "yes": True})

    def show(
        self, table: str, *, as_of: Time | None = None, known_at: Time | None = None, where: str | None = None
    ) -> pa.Table:
        """A table as it is, or as it was. `where` is a condition in DuckDB's SQL."""
        return self._rows("show", [table], {"as_of": as_of, "known_at": known_at, "where": where})

    def history(self, table: str, *key: Value, known_at: Time | None = None) -> pa.Table:
        """The versions of the key that has these values."""
        return self._rows("history", [table, *key], {"known_at": known_at})

    def changes(
        self,
        table: str,
        *,
        run: int | None = None,
        from_: Time | None = None,
        to: Time | None = None,
        **options: Option,
    ) -> pa.Table:
        """The rows that are new, changed or deleted: in the table's last run, in another, or between two times."""
        return self._rows("changes", [table], {**options, "run": run, "from": from_, "to": to})

    def sql(self, query: str) -> pa.Table:
        """The result of a read-only query."""
        return self._rows("sql", [query], {})

    def status(self) -> pa.Table:
        """Each table's size, freshness and position."""
        return self._rows("status", [], {})

    def _words(self, command: str, arguments: Sequence[Value], options: Mapping[str, Option]) -> list[str]:
        return [command, *flags({**self._options, **options}), "--", *map(word, arguments)]

    def _reports(
        self, command: str, arguments: Sequence[Value], options: Mapping[str, Option], feed: Feed | None = None
    ) -> list[RunReport]:
        outcome = execute(self._words(command, arguments, {**options, "output": "jsonl"}), feed)
        runs = reports.parse(outcome.output) if outcome.exit_code >= 0 else []
        outcome.check(runs)
        return runs

    def _rows(self, command: str, arguments: Sequence[Value], options: Mapping[str, Option]) -> pa.Table:
        from annals.frames import table_of

        outcome = execute(self._words(command, arguments, {**options, "output": "arrow"}))
        outcome.check()
        return table_of(outcome.output)
