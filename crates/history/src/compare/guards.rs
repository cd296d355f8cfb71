//! The guards that need history to judge: contradictions, mass deletes, and another source.

use annals_core::config::Plan;
use annals_core::error::{Error, Result, counted};
use annals_core::source::run::Observing;
use annals_core::time;

use super::Staged;
use super::classify::{Changes, Span};
use crate::dialect::Dialect;
use crate::engine::Engine;
use crate::storage::snapshots::Snapshots;
use crate::table::Table;
use crate::warehouse::time_at;

const DEFAULT_MAX_DELETE_PERCENT: u8 = 50;
/// A share of a handful of keys says nothing.
const FEW_KEYS: u64 = 10;

/// Refuses an input that gives a key one state at a time for which an earlier run gave it another.
pub(crate) fn refuse_contradiction(engine: &dyn Engine, table: &Table, span: Span, label: &str) -> Result<()> {
    let snapshots = Snapshots::stage(engine, table, Some(span.first))?;
    let sql = |dialect @ Dialect { materialized, epoch_us, .. }| {
        format!("WITH disputed AS {materialized} (
             SELECT i.* FROM incoming i LEFT JOIN prior p USING (seq) WHERE coalesce(p.matters, NOT i.gone)
         ), stated AS (
             SELECT seq, run FROM prior WHERE matters AND observed_at = new_at
             UNION ALL
             SELECT i.seq, n.run FROM disputed i JOIN {notes} n ON {same_key} AND n.observed_at = i.observed_at
             WHERE n.kind IN ('seen', 'gone')
             UNION ALL
             SELECT i.seq, s.run FROM disputed i JOIN snapshots s ON s.taken_at = i.observed_at WHERE NOT i.gone AND {new}
             UNION ALL
             SELECT p.seq, s.run FROM prior p JOIN snapshots s ON s.taken_at = p.new_at WHERE p.matters AND {old}
         )
         SELECT {key}, {epoch_us}(i.observed_at), x.run, count(*) OVER ()
         FROM (SELECT seq, max(run) AS run FROM stated GROUP BY seq) x JOIN disputed i USING (seq)
         ORDER BY i.line NULLS LAST, {keys} NULLS LAST LIMIT 1",
        notes = table.notes(),
        same_key = table.same_key("i", "n"),
        new = snapshots.speaks_for("i"),
        old = snapshots.speaks_for("p"),
        key = table.key_text_in(dialect, "i"),
        keys = table.keys("i").replace(',', " NULLS LAST,")
    )
    };
    let found = engine.first(&sql, |row| {
        Ok((row.get::<_, String>(0)?, time_at(row, 1)?.unwrap_or_default(), row.get::<_, i64>(2)?, row.get(3)?))
    })?;
    let Some((key, at, run, rows)) = found else { return Ok(()) };
    let more = if rows > 1 { format!(" (the first of {})", counted(rows, "difference")) } else { String::new() };
    Err(Error::refused(format!(
        "run {run} has loaded {} already, and {label} differs from it at key {key}{more}",
        time::display(at)
    ))
    .with_hint("--replace restates that time. If the file is of another time, give it with --as-of"))
}

/// Refuses another database's rows, if most of them differ from the table's. `change` names both databases.
pub(crate) fn refuse_other_source(
    engine: &dyn Engine,
    table: &Table,
    plan: &Plan,
    changes: &Changes,
    change: &str,
) -> Result<()> {
    let live = engine.count(&|_| format!("SELECT count(*) FROM {}", live_rows(table, plan)))?;
    let (changed, rows) = (changes.inserted + changes.updated + changes.deleted, live + changes.inserted);
    if live == 0 || changed <= FEW_KEYS || changed * 2 <= rows {
        return Ok(());
    }
    Err(Error::refused(format!("{change}, which would change {} of {}", changed.min(rows), counted(rows, "row"))).with_hint(
        "give each database a warehouse or a table of its own. If the table has really moved, use `run --accept-source`",
    ))
}

/// Those of the shard that is read, from FROM on.
fn live_rows(table: &Table, plan: &Plan) -> String {
    format!("{} s WHERE {}", table.open(), table.in_shard(plan.shard.as_ref(), "s"))
}

/// Refuses a snapshot or key scan that looks cut short.
pub(crate) fn refuse_mass_delete(
    engine: &dyn Engine,
    table: &Table,
    plan: &Plan,
    observing: Observing,
    staged: &Staged,
    label: &str,
) -> Result<()> {
    let limit = u64::from(plan.settings.max_delete_percent.unwrap_or(DEFAULT_MAX_DELETE_PERCENT));
    if limit == 100 || !observing.ends_absent_keys() {
        return Ok(());
    }
    let sql = "SELECT count(*), count(*) FILTER (WHERE valid_from < new_at) FROM prior WHERE line IS NULL";
    let (absent, ended): (u64, u64) =
        if staged.rows > 0 { engine.one(&|_| sql.into(), |row| row.try_into())? } else { (0, 0) };
    let has_rows = || {
        engine.warehouse().without_flushing(|| engine.exists(&|_| format!("SELECT 1 FROM {}", live_rows(table, plan))))
    };
    let cause = if staged.live == 0 && (absent > 0 || (observing.is_snapshot() && staged.read == 0 && has_rows()?)) {
        format!("{label} has no live rows, and the table is not empty")
    } else if ended > FEW_KEYS && ended * 100 > staged.covered * limit {
        format!("{label} would end {ended} of {}, which is over {limit}%", counted(staged.covered, "live key"))
    } else {
        return Ok(());
    };
    let of_file = if staged.findings.is_some() && !plan.settings.is_keyless() {
        ". If the file has only the latest rows, use --delta (delta = true)"
    } else {
        ""
    };
    Err(Error::refused(cause).with_hint(format!(
        "if those rows are really gone, use --allow-mass-delete or set max_delete_percent{of_file}"
    )))
}
