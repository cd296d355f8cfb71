"""The data: a customer table of 12 columns, made from hashes so that every machine gets the same one."""

from dataclasses import dataclass
from pathlib import Path

import duckdb
from measure import ROOT

COLUMNS = {
    "id": "BIGINT",
    "name": "TEXT",
    "email": "TEXT",
    "street": "TEXT",
    "city": "TEXT",
    "country": "TEXT",
    "segment": "TEXT",
    "balance": "DECIMAL(12,2)",
    "score": "INTEGER",
    "active": "BOOLEAN",
    "signup_date": "DATE",
    "updated_at": "TIMESTAMP",
}


def connect(path: Path | str = ":memory:") -> duckdb.DuckDBPyConnection:
    db = duckdb.connect(str(path), config={"autoinstall_known_extensions": "false"})
    return db.execute("SET enable_progress_bar = false")


def customers(rows: int) -> str:
    """A query for `rows` customers. `fate`, from 0 to 999, decides what happens to each."""
    return f"""
        SELECT id,
               ['Ada', 'Bram', 'Cleo', 'Dara', 'Emil', 'Fumi', 'Gita', 'Hana'][1 + x % 8] || ' ' || md[1:8] AS name,
               md[9:16] || '.' || id || '@example' || x // 8 % 50 || '.com' AS email,
               1 + x // 400 % 9999 || ' ' || md[17:22] || [' Street', ' Square', ' Road', ' Way'][1 + y % 4] AS street,
               'City ' || y // 4 % 5000 AS city,
               ['AU', 'BR', 'CA', 'DE', 'FR', 'GB', 'IN', 'JP', 'NL', 'US'][1 + y // 20000 % 10] AS country,
               ['home', 'small', 'medium', 'enterprise', 'public'][1 + y // 200000 % 5] AS segment,
               CAST(x // 4000000 % 10000000 * 0.01 AS DECIMAL(12, 2)) AS balance,
               CAST(y // 1000000 % 1000 AS INTEGER) AS score,
               y // 1000000000 % 10 > 0 AS active,
               DATE '2015-01-01' + CAST(y // 10000000000 % 3000 AS INTEGER) AS signup_date,
               TIMESTAMP '2023-01-01' + to_seconds(x // 3 % 31536000) AS updated_at,
               ('0x' || md[23:30])::BIGINT % 1000 AS fate
        FROM (
            SELECT id, md5(id::TEXT) AS md, (md5_number_lower('x' || id) >> 1)::BIGINT AS x,
                   (md5_number_lower('y' || id) >> 1)::BIGINT AS y
            FROM range(1, {rows + 1}) ids(id)
        )"""


def digest(db: duckdb.DuckDBPyConnection, relation: str, columns: dict[str, str] = COLUMNS) -> object:
    values = ", ".join(f"CAST({name} AS {kind})" for name, kind in columns.items())
    return db.sql(f"SELECT count(*), sum(hash({values})) FROM {relation}").fetchall()


@dataclass(frozen=True)
class Days:
    files: tuple[Path, Path]
    key: list[str]
    columns: dict[str, str]
    # Digests of the rows that are current after day 2, and of those that it ends.
    current: object
    ended: object


def two_days(
    name: str,
    rows: int,
    *,
    replace: str = "id AS id",
    key: tuple[str, ...] = ("id",),
    id_type: str = "BIGINT",
    shuffled: bool = False,
    suffix: str = "parquet",
) -> Days:
    """On day 2, 1% of the rows change and 0.2% are gone, all scattered, and 0.3% are new. The files are kept."""
    db, columns = connect(), COLUMNS | {"id": id_type}
    changed = """CAST(balance + (fate < 10)::INTEGER AS DECIMAL(12, 2)) AS balance,
                 if(fate < 5, street || ', back door', street) AS street,
                 if(fate < 10, TIMESTAMP '2024-01-02', updated_at) AS updated_at"""
    all_rows = ROOT / "data" / f"customers-{rows}.parquet"
    queries = {
        "1": f"FROM '{all_rows}' WHERE id <= {rows}",
        "2": f"SELECT * REPLACE ({changed}) FROM '{all_rows}' WHERE id > {rows} OR fate NOT IN (10, 11)",
        "ended": f"FROM '{all_rows}' WHERE id <= {rows} AND fate < 12",
    }
    export(db, customers(rows + rows * 3 // 1000), all_rows)
    first, second, ended = (all_rows.with_name(f"{name}-{rows}-{part}.{suffix}") for part in queries)
    for path, query in zip((first, second, ended), queries.values(), strict=True):
        order = f"ORDER BY md5(id || '{path.name}')" if shuffled else ""
        export(db, f"SELECT * EXCLUDE (fate) REPLACE ({replace}) FROM ({query}) {order}", path)
    current, gone = (digest(db, f"'{path}'", columns) for path in (second, ended))
    return Days((first, second), list(key), columns, current, gone)


def narrow_days(rows: int) -> Days:
    """The same two days for a table of four columns, which is cheap to make at any size."""
    db, columns = connect(), {"id": "BIGINT", "status": "TEXT", "amount": "INTEGER", "opened_on": "DATE"}

    def accounts(last: int, condition: str, raised: str = "0") -> str:
        return f"""
            SELECT id, ['open', 'frozen', 'overdrawn', 'closed'][1 + x % 4] AS status,
                   CAST(x // 4 % 100000 + {raised} AS INTEGER) AS amount,
                   DATE '2015-01-01' + CAST(x // 400000 % 3000 AS INTEGER) AS opened_on
            FROM (SELECT id, (hash(id) >> 1)::BIGINT AS x, x // 1200000000 % 1000 AS fate
                  FROM range(1, {last + 1}) ids(id))
            WHERE {condition}"""

    first, second = (ROOT / "data" / f"narrow-{rows}-{day}.parquet" for day in (1, 2))
    export(db, accounts(rows, "true"), first)
    export(db, accounts(rows + rows * 3 // 1000, f"id > {rows} OR fate NOT IN (10, 11)", "(fate < 10)::INT"), second)
    current, gone = (digest(db, it, columns) for it in (f"'{second}'", f"({accounts(rows, 'fate < 12')})"))
    return Days((first, second), ["id"], columns, current, gone)


def export(db: duckdb.DuckDBPyConnection, query: str, path: Path) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_stem("partial")
        db.sql(f"COPY ({query}) TO '{partial}'")
        partial.rename(path)
