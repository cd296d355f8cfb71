//! Taking values out of storage for good: those of some keys, of a column, or of the distant past.

use crate::storage::displaced;
use crate::table::relation::Relation;
use annals_core::error::Result;
use annals_core::sql::Literal;
use annals_core::value::time::Time;

use super::notes::is_in_scope_of;
use crate::catalog::{audit, delivered, ledger};
use crate::engine::{Engine, Sql};
use crate::table::Table;
use crate::warehouse::Warehouse;

/// Erases the keys in the temporary table `erased_keys`, and returns how many versions they had.
pub fn erase_keys(warehouse: &Warehouse, table: &Table) -> Result<u64> {
    let (segments, notes) = (table.segments(None), table.notes());
    let is_erased = format!("EXISTS (FROM erased_keys e WHERE {})", table.same_key("e", "v"));
    if table.scope().next().is_some() {
        let rows = format!(
            "(SELECT {all} FROM {segments} v UNION ALL SELECT {all} FROM {notes} v WHERE kind = 'seen')",
            all = table.all("v")
        );
        let [theirs, others] =
            ["", "NOT"].map(|not| is_in_scope_of(table, &format!("(FROM {rows} v WHERE {not} {is_erased})")));
        warehouse.execute(&format!("DELETE FROM {notes} v WHERE kind = 'scope' AND {theirs} AND NOT {others}"))?;
    }
    warehouse.execute(&format!("DELETE FROM {notes} v WHERE kind <> 'scope' AND {is_erased}"))?;
    if let Some(changes) = table.changes() {
        warehouse.execute(&format!("DELETE FROM {changes} v WHERE {is_erased}"))?;
    }
    displaced::erase(warehouse, table, &is_erased)?;
    drop_versions(warehouse, table, &|_| format!("{segments} v WHERE {is_erased}"))
}

/// Erases a column's values. A row's fingerprint has a hash of each, so it goes too, until the next snapshot.
pub fn erase_column(warehouse: &Warehouse, table: &mut Table, index: usize) -> Result<()> {
    let id = table.columns[index].id;
    crate::storage::drop_column(warehouse, table, index)?;
    crate::storage::clear_fingerprints(warehouse, table)?;
    warehouse.execute(&format!("DELETE FROM _annals.run_columns WHERE table_id = {} AND column_id = {id}", table.id))
}

/// Erases the texts that may quote any of the table's values, and has the file purged. `from` is its name in the source.
pub fn erase_traces(warehouse: &Warehouse, table: &str, from: &str, run: i64) -> Result<()> {
    audit::withhold(warehouse, table, from.rsplit('.').next().unwrap_or(from))?;
    ledger::erase_errors(warehouse, table, run)?;
    warehouse.require_purge()
}

/// Drops the versions that had ended by `horizon`, has the file purged, and returns how many.
pub fn erase_past(engine: &dyn Engine, table: &Table, horizon: Time) -> Result<u64> {
    let [open, closed, notes] = table.storage();
    let mark_pruned = format!(
        "UPDATE _annals.runs SET pruned = true
         WHERE {in_force} AND (as_of <= {horizon} OR run IN (
             SELECT run FROM {open} WHERE observed_at <= {horizon}
             UNION ALL SELECT run FROM {closed} WHERE observed_at <= {horizon}
             UNION ALL SELECT run FROM {notes} WHERE observed_at <= {horizon}))",
        in_force = ledger::in_force(&table.name),
        horizon = horizon.sql()
    );
    engine.exposing(&table.storage(), || engine.warehouse().execute(&mark_pruned))?;
    engine
        .delete(notes, &|dialect| format!("kind IN ('seen', 'gone') AND observed_at <= {}", dialect.time(horizon)))?;
    let versions = drop_versions(engine, table, &|dialect| {
        format!("{closed} WHERE NOT superseded AND valid_to <= {}", dialect.time(horizon))
    })?;
    let warehouse = engine.warehouse();
    delivered::trim(warehouse, table, horizon)?;
    let had_displaced = engine.exposing(&[open, closed, Relation::Temporary("dropped")], || {
        displaced::erase_past(warehouse, table, horizon)
    })?;
    if had_displaced || (versions > 0 && !engine.is_spark()) {
        warehouse.require_purge()?;
    }
    Ok(versions)
}

/// `segments` is a query from its FROM clause on.
pub(crate) fn drop_versions(engine: &dyn Engine, table: &Table, segments: Sql) -> Result<u64> {
    let dropped =
        engine.create_as("dropped", &|dialect| format!("SELECT DISTINCT version_id FROM {}", segments(dialect)))?;
    let is_dropped = format!("IN (SELECT version_id FROM {dropped})");
    for relation in [table.open(), table.closed()] {
        engine.delete(relation, &|_| format!("version_id {is_dropped}"))?;
    }
    let unlink = format!(
        "UPDATE _annals.retired SET successor = NULL WHERE table_name = {} AND successor {is_dropped}",
        table.name.sql()
    );
    engine.exposing(&[dropped], || engine.warehouse().execute(&unlink))?;
    engine.count(&|_| format!("SELECT count(*) FROM {dropped}"))
}
