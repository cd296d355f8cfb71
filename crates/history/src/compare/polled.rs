//! Dating polled rows. Each is the newest truth, so it must come after all that is known of its key.

use annals_core::error::Result;
use annals_core::sql::Literal;
use annals_core::value::time::Time;

use super::Staged;
use super::classify::earliest;
use crate::catalog::ledger;
use crate::table::Table;
use crate::warehouse::Warehouse;

/// `incoming` with `boundary`: the last time at which anything is known of the row's key, if that is not before it.
/// As a constant, the time of its `earliest` row lets DuckDB pass over most of the table.
fn bounded(warehouse: &Warehouse, table: &Table, shard: Option<&str>, earliest: Option<Time>) -> String {
    let ([open, closed, notes], keys, recent) = (table.storage(), table.keys("b"), earliest.sql());
    format!(
        "(SELECT i.*, greatest(b.boundary, {horizon}, (SELECT max(as_of) FROM _annals.runs WHERE {in_force} AND {of_shard} AND kind = 'snapshot')) AS boundary
          FROM incoming i
          LEFT JOIN (
              SELECT {keys}, max(observed_at) AS boundary
              FROM (SELECT {keys}, observed_at FROM {open} b
                    UNION ALL SELECT {keys}, valid_to FROM {closed} b
                    UNION ALL SELECT {keys}, observed_at FROM {notes} b WHERE kind IN ('seen', 'gone', 'quarantined', 'horizon')) b
              SEMI JOIN incoming i ON {same_key}
              WHERE observed_at >= {recent}
              GROUP BY {keys}
          ) b ON {same_key})",
        horizon = table.pruned_to.sql(),
        in_force = ledger::in_force(&table.name),
        of_shard = ledger::of_shard(warehouse, shard),
        same_key = table.same_key("i", "b"))
}

/// Where a row's timestamp is too early, the poll dates it.
pub(crate) fn date_rows(
    warehouse: &Warehouse,
    table: &Table,
    shard: Option<&str>,
    staged: &Staged,
    read_at: Time,
) -> Result<()> {
    let earliest = if staged.earliest.is_some() { staged.earliest } else { earliest(warehouse)? };
    if earliest > table.newest.max(table.pruned_to) {
        return Ok(());
    }
    let too_early =
        format!("SELECT seq FROM {} WHERE observed_at <= boundary", bounded(warehouse, table, shard, earliest));
    warehouse.execute(&format!("UPDATE incoming SET observed_at = {} WHERE seq IN ({too_early})", read_at.sql()))
}

/// Drops a change log's deletes that are of another row than the one just written. Under a key that is checked late,
/// one row can take a key before another has left it. A key's last entry stays, since the source has confirmed it.
pub(crate) fn drop_overtaken_deletes(warehouse: &Warehouse, table: &Table, read_at: Time) -> Result<()> {
    warehouse.execute(&format!(
        "DELETE FROM incoming WHERE seq IN (
             SELECT seq FROM incoming i WHERE observed_at < {}
             WINDOW own AS (PARTITION BY {} ORDER BY line)
             QUALIFY gone AND NOT lag(gone) OVER own AND lag(fingerprint) OVER own <> fingerprint AND lead(seq) OVER own IS NOT NULL)",
        read_at.sql(),
        table.keys("i")
    ))
}

/// A log's entries keep their order: one that would tie or run backwards comes 1 µs after the one before.
/// The rows that were read beside them, which have the poll's time, come last.
pub(crate) fn date_entries(warehouse: &Warehouse, table: &Table, shard: Option<&str>, read_at: Time) -> Result<()> {
    warehouse.execute(&format!(
        "UPDATE incoming SET observed_at = make_timestamptz(micros)
         FROM (
             SELECT seq AS dated, n + max(greatest(epoch_us(observed_at), epoch_us(boundary) + 1) - n) OVER (PARTITION BY {keys} ORDER BY n) AS micros
             FROM (SELECT *, row_number() OVER (PARTITION BY {keys} ORDER BY observed_at = {read_at}, line) AS n FROM {bounded} i) i
         )
         WHERE seq = dated AND epoch_us(observed_at) <> micros",
        keys = table.keys("i"),
        read_at = read_at.sql(),
        bounded = bounded(warehouse, table, shard, earliest(warehouse)?)
    ))
}
