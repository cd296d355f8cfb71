//! The guard against a key that occurs twice in one input.

use annals_core::config::{OnBadRow, Plan};
use annals_core::error::{Error, Result, counted};
use annals_core::input::Description;
use annals_core::source::run::Observing;
use itertools::Itertools;

use super::suspicions::NO_PARTS;
use crate::dialect::Dialect;
use crate::engine::Engine;
use crate::index::key_range::{KeyRange, count_and_range};
use crate::table::relation::{INCOMING, QUARANTINED, REJECTED};
use crate::table::{Column, Table};
use crate::warehouse::Warehouse;

/// The widest range of integer keys that is checked with a bit each: 32 MiB a thread.
const MOST_BITS: u64 = 1 << 28;

#[derive(Default)]
pub(super) struct Resolved {
    /// Rows that were the same as the one kept.
    pub(super) repeats: u64,
    pub(super) rejected: u64,
    /// Rows that were not the first of their key, whatever became of them.
    pub(super) surplus: u64,
}

/// Whether a first load has stored some key twice.
pub(super) fn any_stored(warehouse: &Warehouse, table: &Table) -> Result<bool> {
    let rows = format!("{} s", table.open());
    // Setting bits takes a tenth of the time of grouping.
    if let (count, Some(KeyRange { column, first, last })) = count_and_range(warehouse, table, &rows)?
        && last.abs_diff(first) < MOST_BITS.min(64 * count)
    {
        let bits = format!("bitstring_agg({}::BIGINT, '{first}'::BIGINT, '{last}'::BIGINT)", column.of("s"));
        return Ok(warehouse.count(&format!("SELECT bit_count({bits}) FROM {rows}"))? < count);
    }
    let twice = format!("SELECT 1 FROM {rows} GROUP BY {} HAVING count(*) > 1 LIMIT 1", table.keys("s"));
    Ok(warehouse.first(&twice, |_| Ok(()))?.is_some())
}

/// Leaves one row a key in `incoming` or, in a delta, one a key and time.
/// Under quarantine, rows that disagree go to `rejected`, and their keys to `quarantined`.
pub(super) fn resolve(
    engine: &dyn Engine,
    table: &Table,
    plan: &Plan,
    input: &Description,
    observing: Observing,
) -> Result<Resolved> {
    let dated = matches!(observing, Observing::Delta(_));
    let group = |dialect: Dialect| match observing {
        Observing::Delta(_) => format!("{}, i.observed_at", table.keys("i")),
        // Each of a log's entries stands alone. Only the rows read beside them can clash.
        Observing::Poll { at, logged: true, .. } => {
            format!("{}, if(i.observed_at < {}, i.seq, NULL)", table.keys("i"), dialect.time(at))
        }
        _ => table.keys("i"),
    };
    if !engine.exists(&|dialect| format!("SELECT 1 FROM incoming i GROUP BY {} HAVING count(*) > 1", group(dialect)))? {
        return Ok(Resolved::default());
    }
    // Outside a delta, a soft-deleted row beside a live one is an earlier life of the key.
    let live_first = (!dated).then(|| "i.gone".to_owned());
    let latest = table.columns.iter().find(|column| plan.lists(&plan.settings.latest_by, &column.name));
    let latest_first = latest.map(|column| format!("{} DESC NULLS LAST", column.of("i")));
    let preference = ["i.seq * 0".to_owned()].into_iter().chain(live_first).chain(latest_first).join(", ");
    engine.create_as("duplicates", &|dialect| format!("WITH ranked AS (
                SELECT i.*, rank() OVER (PARTITION BY {group} ORDER BY {preference}) = 1 AS preferred,
                       first_value(seq) OVER (PARTITION BY {group} ORDER BY {preference}, line) AS kept
                FROM incoming i
                QUALIFY count(*) OVER (PARTITION BY {group}) > 1
            ), paired AS (
                SELECT r.*, k.line AS kept_line, r.preferred AND (r.gone <> k.gone OR (NOT r.gone AND {differs})) AS clashes
                FROM ranked r JOIN incoming k ON k.seq = r.kept
            )
            SELECT *, bool_or(clashes) OVER (PARTITION BY kept) AS contested FROM paired",
            group = group(dialect), differs = table.differs("r", "k", |_| true)
        ),
    )?;
    let key = |dialect| table.key_text_in(dialect, "d");
    let (rejected, repeats, surplus) = engine.one(&|_| "SELECT count(*) FILTER (WHERE contested), count(*) FILTER (WHERE NOT contested AND preferred AND seq <> kept),
                count(*) FILTER (WHERE seq <> kept)
         FROM duplicates".into(), |row| row.try_into(),
    )?;
    if rejected > 0 && plan.settings.on_bad_row != Some(OnBadRow::Quarantine) {
        let sql = |dialect| {
            format!("SELECT {key}, least(kept_line, line), greatest(kept_line, line), (SELECT count(DISTINCT kept) FROM duplicates WHERE clashes)
             FROM duplicates d WHERE clashes ORDER BY line LIMIT 1", key = key(dialect)
        )
        };
        let (key, first, second, keys): (String, i64, i64, u64) = engine.one(&sql, |row| row.try_into())?;
        let more = if keys > 1 { format!(" (the first of {})", counted(keys, "such key")) } else { String::new() };
        let when = if dated { " at one time" } else { "" };
        let pick = match latest {
            Some(column) => format!("they tie in {}, so latest_by cannot pick one; correct them", column.name),
            None => "set latest_by = \"<column>\" (--latest-by) to pick one".into(),
        };
        let (places, apart) = match input.parts() {
            [] => (format!("{}s {first} and {second}", input.unit()), String::new()),
            _ => (format!("{} and {}", input.place(first), input.place(second)), format!("{NO_PARTS}. Else ")),
        };
        return Err(Error::refused(format!(
            "key {key} occurs twice{when} in {} ({places}) with different values{more}",
            input.label
        ))
        .with_hint(format!("{apart}{pick}, or use --on-bad-row quarantine")));
    }
    if rejected > 0 {
        engine.insert(REJECTED, &|dialect| {
            let pair = |column: &Column| {
                format!(
                    "{}, {}",
                    dialect.text(&column.name),
                    dialect.canonical_text(&column.of("d"), column.column_type)
                )
            };
            format!(
                "SELECT line, 'key ' || {} || ' occurs more than once with different values' AS reason, {} AS record
                 FROM duplicates d WHERE contested",
                key(dialect),
                dialect.json_object(&table.shown().map(pair).join(", "))
            )
        })?;
        engine.insert(QUARANTINED, &|_| format!("SELECT {} FROM duplicates d WHERE contested", table.keys("d")))?;
    }
    engine.delete(INCOMING, &|_| "seq IN (SELECT seq FROM duplicates WHERE contested OR seq <> kept)".into())?;
    Ok(Resolved { repeats, rejected, surplus })
}
