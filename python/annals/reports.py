"""What a run reports. schemas/runs.schema.json describes the same fields."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal


@dataclass(frozen=True)
class RunReport:
    """The outcome for one table or file. For an undo, the counts are versions added, altered and removed."""

    run: int
    table: str
    status: Literal["loaded", "skipped", "dry-run", "refused", "failed"]
    input: str
    read: int
    inserted: int
    updated: int
    deleted: int
    unchanged: int
    rejected: int
    verified: int
    repaired: int
    warnings: list[str]
    as_of: datetime | None = None
    source: str | None = None
    shard: str | None = None
    error: str | None = None
    hint: str | None = None


def parse(output: bytes) -> list[RunReport]:
    """From `--output jsonl`."""
    return [_report(json.loads(line)) for line in output.splitlines()]


def _report(fields: dict[str, Any]) -> RunReport:
    # Before Python 3.11, fromisoformat takes no Z.
    as_of = fields.get("as_of") and datetime.fromisoformat(fields["as_of"].replace("Z", "+00:00"))
    return RunReport(**{**fields, "as_of": as_of})
