//! A snapshot with a row whose key cannot be read. Any key that it lacks may be that row's, so it ends none.
//!
//! It quarantines every key that it lacks, live or not, so that history is the same in any order and after any undo.

use annals_core::error::Result;
use annals_core::value::time::Time;

use crate::catalog::file_traits::FileTraits;
use crate::dialect::Dialect;
use crate::engine::Engine;
use crate::table::Table;
use crate::table::relation::{INCOMING, QUARANTINED};

/// Moves the keys that the snapshot would end from `incoming` to `quarantined`, and adds those that are not live.
pub(super) fn spare_absent_keys(engine: &dyn Engine, table: &Table, at: Time) -> Result<()> {
    let keys = table.keys("k");
    engine.insert(QUARANTINED, &|_| format!("SELECT {keys} FROM incoming k WHERE line IS NULL"))?;
    engine.delete(INCOMING, &|_| "line IS NULL".into())?;
    engine.insert(QUARANTINED, &|dialect| {
        format!(
            "SELECT DISTINCT {keys} FROM {} k WHERE NOT {}",
            table.segments_in(dialect, None),
            is_live(dialect, table, at)
        )
    })
}

/// Has each such snapshot after `since` quarantine the keys that a late input is the first to bring.
pub(crate) fn spare_late_keys(engine: &dyn Engine, table: &Table, since: Time) -> Result<()> {
    for (run, at) in FileTraits::ending_no_key(engine.warehouse(), &table.name, since)? {
        engine.insert(table.notes(), &|dialect| {
            format!(
                "SELECT DISTINCT 'quarantined' AS kind, {at} AS observed_at, {run} AS run, {keys} FROM incoming k
             WHERE NOT {is_live}
               AND NOT EXISTS (SELECT 1 FROM {notes} q WHERE q.kind = 'quarantined' AND q.run = {run} AND {same_key})",
                notes = table.notes(),
                keys = table.keys("k"),
                is_live = is_live(dialect, table, at),
                at = dialect.time(at),
                same_key = table.same_key("q", "k")
            )
        })?;
    }
    Ok(())
}

/// A condition on the key of `k`.
fn is_live(dialect: Dialect, table: &Table, at: Time) -> String {
    let (segments, same_key, at) = (table.segments_in(dialect, Some(at)), table.same_key("l", "k"), dialect.time(at));
    format!("EXISTS (SELECT 1 FROM {segments} l WHERE {same_key} AND l.observed_at <= {at} AND {at} < l.valid_to)")
}
