"""The data: a customer table of 12 columns, made from hashes so that every machine gets the same one."""

from pathlib import Path

import duckdb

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
    return duckdb.connect(str(path), config={"autoinstall_known_extensions": "false"})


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
