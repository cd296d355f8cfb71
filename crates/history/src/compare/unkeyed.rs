//! A snapshot with a row whose key cannot be read. Any key that it lacks may be that row's, so it ends none.
//!
//! It quarantines every key that it lacks, live or not, so that history is the same in any order and after any undo.

use crate::catalog::file_traits::FileTraits;
use crate::table::Table;
use crate::warehouse::Warehouse;
use annals_core::error::Result;
use annals_core::sql::Literal;
use annals_core::value::time::Time;

/// Moves the keys that the snapshot would end from `incoming` to `quarantined`, and adds those that are not live.
pub(super) fn spare_absent_keys(warehouse: &Warehouse, table: &Table, at: Time) -> Result<()> {
    warehouse.execute(&format!(
        "INSERT INTO quarantined SELECT {keys} FROM incoming k WHERE line IS NULL;
         DELETE FROM incoming WHERE line IS NULL;
         INSERT INTO quarantined SELECT DISTINCT {keys} FROM {segments} k WHERE NOT {is_live}",
        keys = table.keys("k"),
        segments = table.segments(None),
        is_live = is_live(table, at)
    ))
}

/// Has each such snapshot after `since` quarantine the keys that a late input is the first to bring.
pub fn spare_late_keys(warehouse: &Warehouse, table: &Table, since: Time) -> Result<()> {
    for (run, at) in FileTraits::ending_no_key(warehouse, &table.name, since)? {
        warehouse.execute(&format!(
            "INSERT INTO {notes} BY NAME
             SELECT DISTINCT 'quarantined' AS kind, {at} AS observed_at, {run} AS run, {keys} FROM incoming k
             WHERE NOT {is_live}
               AND NOT EXISTS (SELECT 1 FROM {notes} q WHERE q.kind = 'quarantined' AND q.run = {run} AND {same_key})",
            notes = table.notes(),
            keys = table.keys("k"),
            is_live = is_live(table, at),
            at = at.sql(),
            same_key = table.same_key("q", "k")
        ))?;
    }
    Ok(())
}

/// A condition on the key of `k`.
fn is_live(table: &Table, at: Time) -> String {
    let (segments, same_key, at) = (table.segments(Some(at)), table.same_key("l", "k"), at.sql());
    format!("EXISTS (SELECT 1 FROM {segments} l WHERE {same_key} AND l.observed_at <= {at} AND {at} < l.valid_to)")
}
