//! Compares the rows of `incoming`, value by value, with what history holds at their times.
//!
//! If there are any, it leaves the temporary table `prior`: for each incoming row whose key was live, the segment then in force.
//! If a key has several, it also leaves `steps`: how each row differs from the one before, with `k` for its key's first.

use annals_core::error::Result;
use annals_core::source::run::Observing;
use annals_core::value::time::Time;

use super::Staged;
use crate::dialect::Dialect;
use crate::engine::Engine;
use crate::table::relation::{INCOMING, PRIOR};
use crate::table::{FOREVER, Role, Table};
use crate::warehouse::{Warehouse, time_at};

/// A smaller table takes little memory even if all of it is cached.
pub(super) const MANY_VERSIONS: u64 = 1_000_000;

#[derive(Default)]
pub(crate) struct Changes {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    pub unchanged: u64,
    /// Rows that disagree with what history holds at their times, if only in a timestamp.
    pub differences: u64,
    /// Some key has rows at several times.
    pub several_a_key: bool,
}

/// The times of the earliest and the latest observation.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub first: Time,
    pub last: Time,
    /// Every observation follows all that is known of its key.
    pub in_order: bool,
}

pub(crate) fn span(engine: &dyn Engine, table: &Table, observing: Observing) -> Result<Span> {
    let at = observing.time();
    let (first, last) = match observing {
        _ if observing.has_one_row_a_key() => (at, at),
        _ => {
            let sql = |Dialect { epoch_us, .. }| {
                format!("SELECT {epoch_us}(min(observed_at)), {epoch_us}(max(observed_at)) FROM incoming")
            };
            engine.one(&sql, |row| Ok((time_at(row, 0)?.unwrap_or(at), time_at(row, 1)?.unwrap_or(at))))?
        }
    };
    Ok(match observing {
        Observing::Poll { .. } => Span { first, last: last.max(at), in_order: true },
        _ => Span { first, last, in_order: Some(first) > table.newest },
    })
}

pub(crate) fn classify(
    engine: &dyn Engine,
    table: &Table,
    observing: Observing,
    span: Span,
    staged: &Staged,
) -> Result<Changes> {
    if staged.rows == 0 {
        return Ok(Changes { unchanged: staged.unchanged, ..Changes::default() });
    }
    let is_wanted = semi_join_filter(engine, table, staged)?;
    let prior = |dialect @ Dialect { forever, materialized, .. }| {
        // DuckDB pushes the semi-join filter into a scan only if nothing else filters it, and it derives a filter from
        // `unended`. Materializing prevents that, but copies every row.
        let (with, wanted, unended) = match span.in_order {
            true => (
                String::new(),
                format!("(SELECT rowid AS row_id, *, {forever} AS valid_to FROM {} s WHERE {is_wanted})", table.open()),
                "true",
            ),
            false => (
                format!(
                    "WITH wanted AS {materialized} {}",
                    table.segments_where(dialect, Some(span.first), &is_wanted)
                ),
                "wanted".into(),
                "i.observed_at < s.valid_to",
            ),
        };
        format!(
            "{with}
             SELECT s.*, i.seq, i.gone, i.line, i.observed_at AS new_at, i.fingerprint AS new_fingerprint,
                    i.gone OR {differs} AS differs, i.gone OR {matters} AS matters, i.gone OR {versions} AS ends_version
             FROM {wanted} s JOIN incoming i ON {same_key}
             WHERE s.observed_at <= i.observed_at AND {unended}",
            differs = table.differs("i", "s", |_| true),
            matters = table.differs("i", "s", Role::is_reported),
            versions = table.starts_version(dialect, "i", "s"),
            same_key = table.same_key("i", "s")
        )
    };
    let (warehouse, fetch) = (engine.warehouse(), || engine.create_as("prior", &prior).map(drop));
    let versions = table.next_version_id as u64;
    let sparse = span.in_order && !engine.is_spark() && versions > MANY_VERSIONS && staged.rows < versions / 16;
    if sparse {
        let text_bytes = staged.text_bytes.map_or_else(|| warehouse.text_bytes(table), Ok)?;
        warehouse.picking(table, staged.rows, text_bytes, fetch)?;
    } else {
        fetch()?;
    }
    let mut changes = count(engine)?;
    if matches!(observing, Observing::Delta(_) | Observing::Poll { logged: true, .. }) {
        recount(engine, table, &mut changes)?;
    }
    if !matches!(observing, Observing::Delta(_)) && changes.unchanged > 0 {
        drop_known(engine, table, &changes)?;
    }
    changes.unchanged += staged.unchanged;
    Ok(changes)
}

/// A condition on `s` that holds for the segments that `incoming` meets, and for few others.
fn semi_join_filter(engine: &dyn Engine, table: &Table, staged: &Staged) -> Result<String> {
    match &staged.met {
        _ if engine.is_spark() => Ok("true".into()),
        Some(met) => Ok(engine.warehouse().semi_join_filter(met, ["coalesce(s.fingerprint, 0::UBIGINT)".into()])),
        None => filter_of_keys(engine.warehouse(), table, staged.keys.as_deref()),
    }
}

fn count(engine: &dyn Engine) -> Result<Changes> {
    let sql = "SELECT (SELECT count(*) FROM incoming), (SELECT count(*) FILTER (WHERE NOT gone) FROM incoming) - count(*) FILTER (WHERE NOT gone),
                      count(*) FILTER (WHERE matters AND NOT gone), count(*) FILTER (WHERE gone), count(*) FILTER (WHERE differs)
               FROM prior";
    let (rows, inserted, updated, deleted, differing): (u64, u64, u64, u64, u64) =
        engine.one(&|_| sql.into(), |row| row.try_into())?;
    let unchanged = rows - inserted - updated - deleted;
    Ok(Changes { inserted, updated, deleted, unchanged, differences: inserted + differing, several_a_key: false })
}

/// A key's later rows in one input count against the row before, unless history has something newer than that.
fn recount(engine: &dyn Engine, table: &Table, changes: &mut Changes) -> Result<()> {
    let keys = table.keys("i");
    let repeated = format!("SELECT 1 FROM incoming i GROUP BY {keys} HAVING count(*) > 1");
    changes.several_a_key = engine.exists(&|_| repeated.clone())?;
    if !changes.several_a_key {
        return Ok(());
    }
    engine.create_as("steps", &|dialect| format!("SELECT i.seq, l.k, i.observed_at, i.gone, b.seq IS NULL OR coalesce(p.observed_at > b.observed_at, false) AS by_history,
                       if(by_history, p.seq IS NOT NULL, NOT b.gone) AS was_live, if(by_history, p.matters, {matters}) AS changed,
                       if(was_live, i.gone OR if(by_history, p.differs, {differs}), NOT i.gone) AS turns,
                       i.gone OR NOT was_live OR if(by_history, p.ends_version, {versions}) AS ends_version
             FROM (SELECT seq, lag(seq) OVER own AS before, first_value(seq) OVER own AS k
                   FROM incoming i WINDOW own AS (PARTITION BY {keys} ORDER BY observed_at)) l
             JOIN incoming i ON i.seq = l.seq
             LEFT JOIN incoming b ON b.seq = l.before
             LEFT JOIN prior p ON p.seq = l.seq",
            matters = table.differs("i", "b", Role::is_reported),
            differs = table.differs("i", "b", |_| true),
            versions = table.starts_version(dialect, "i", "b")
        ),
    )?;
    let sql = "SELECT count(*) FILTER (WHERE NOT gone AND NOT was_live), count(*) FILTER (WHERE NOT gone AND was_live AND changed),
                      count(*) FILTER (WHERE gone AND was_live), count(*) FILTER (WHERE if(gone, NOT was_live, was_live AND NOT changed))
               FROM steps";
    (changes.inserted, changes.updated, changes.deleted, changes.unchanged) =
        engine.one(&|_| sql.into(), |row| row.try_into())?;
    Ok(())
}

/// Outside a delta, a row that says nothing new is not kept. Its fingerprint is, so that the next run can skip it.
fn drop_known(engine: &dyn Engine, table: &Table, changes: &Changes) -> Result<()> {
    // A key's row that equals history may still undo an earlier row of the same input.
    let alone = match changes.several_a_key {
        true => format!("seq IN (SELECT min(seq) FROM incoming i GROUP BY {} HAVING count(*) = 1)", table.keys("i")),
        false => "true".into(),
    };
    if !engine.is_spark() {
        engine.warehouse().execute(&format!(
            "UPDATE {} o SET fingerprint = p.new_fingerprint FROM prior p
             WHERE o.rowid = p.row_id AND p.valid_to = {FOREVER} AND NOT p.differs AND {alone}
               AND p.fingerprint IS DISTINCT FROM p.new_fingerprint",
            table.open()
        ))?;
    }
    engine.delete(INCOMING, &|_| {
        format!(
            "{alone} AND (seq IN (SELECT seq FROM prior WHERE NOT differs)
                      OR (gone AND NOT EXISTS (SELECT 1 FROM prior p WHERE p.seq = d.seq)))"
        )
    })?;
    engine.delete(PRIOR, &|_| "NOT differs".into())
}

/// The time of the earliest row in `incoming`.
pub(super) fn earliest(warehouse: &Warehouse) -> Result<Option<Time>> {
    warehouse.one("SELECT epoch_us(min(observed_at)) FROM incoming", |row| time_at(row, 0))
}

/// `known` are the keys in `incoming`, if they are integers.
pub(super) fn filter_of_keys(warehouse: &Warehouse, table: &Table, known: Option<&[u64]>) -> Result<String> {
    let (values, known) = match table.key()[..] {
        [only] if only.column_type.fits_bigint() => (vec![format!("CAST({} AS BIGINT)", only.of("s"))], known),
        ref key => (key.iter().map(|column| format!("hash({})", column.of("s"))).collect(), None),
    };
    if let Some(numbers) = known {
        return Ok(warehouse.semi_join_filter(numbers, values));
    }
    let numbers = warehouse.numbers(&format!("SELECT {} FROM incoming s", values.join(", ")))?;
    Ok(warehouse.semi_join_filter(&numbers, values))
}
