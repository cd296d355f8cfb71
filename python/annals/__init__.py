"""Keeps the history of changing tables. `annals.open` is the way in."""

from annals.errors import AnnalsWarning, Busy, Error, Failed, Refused, UsageError
from annals.project import Project, open
from annals.reports import RunReport

__all__ = ["AnnalsWarning", "Busy", "Error", "Failed", "Project", "Refused", "RunReport", "UsageError", "open"]
