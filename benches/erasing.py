"""What erasing costs. It has no target."""

from functools import partial

from loaders import annals
from measure import ANNALS, REPEATS, ROOT, ROWS, Cost, fresh, medians, note, require, run
from workload import connect, two_days

LISTED_KEYS = 10_000


def forget() -> None:
    days, loader = two_days("plain", ROWS), annals()
    loader.first(days)
    loader.second(days)
    loaded, keys = fresh(ROOT / "loaded", like=ROOT / "second"), ROOT / "keys.txt"
    with connect(loaded / "warehouse.duckdb") as db:
        ids = [str(key) for (key,) in db.sql(f"SELECT id FROM t_current USING SAMPLE {LISTED_KEYS} ROWS").fetchall()]
    keys.write_text("\n".join(ids))

    def trial(erased: list[str], *arguments: str) -> Cost:
        folder = fresh(ROOT / "trial", like=loaded)
        cost = run([ANNALS, *arguments], folder)
        with connect(folder / "warehouse.duckdb") as db:
            left = db.sql(f"SELECT count(*) FROM t WHERE id IN ({', '.join([*erased, 'NULL'])})").fetchall()
        require(left == [(0,)], f"{arguments} left {left}")
        return cost

    backup, one, many = medians(
        REPEATS,
        partial(trial, [], "backup", "copy.duckdb"),
        partial(trial, ids[:1], "forget", "t", ids[0], "--yes"),
        partial(trial, ids, "forget", "t", "--keys-from", str(keys), "--yes"),
    )
    for work, cost in (("one key", one), (f"{LISTED_KEYS:,} keys", many)):
        note(f"`forget` of {work}, against a backup", f"{cost} against {backup}", cost.seconds / backup.seconds)
