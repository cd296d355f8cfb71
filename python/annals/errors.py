"""One exception for each of the command's exit codes."""

from collections.abc import Sequence

from annals.reports import RunReport


class Error(Exception):
    """`reports` has every run of the call, since the other tables or files may have been loaded."""

    exit_code = 1

    def __init__(self, message: str, hint: str | None = None, reports: Sequence[RunReport] = ()) -> None:
        super().__init__(message)
        self.message, self.hint, self.reports = message, hint, list(reports)

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class Failed(Error):
    """A source is down, a disk is full, or the warehouse is damaged."""


class UsageError(Error):
    """An argument or the config is wrong."""

    exit_code = 2


class Refused(Error):
    """A guard has refused the data."""

    exit_code = 3


class Busy(Error):
    """Another process holds the warehouse, or a DuckDB connection of this one."""

    exit_code = 4


class AnnalsWarning(UserWarning):
    """It deserves a look, though it did not stop the run."""


BY_EXIT_CODE: dict[int, type[Error]] = {error.exit_code: error for error in (Failed, UsageError, Refused, Busy)}
