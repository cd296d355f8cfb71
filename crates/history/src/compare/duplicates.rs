//! The guard against a key that occurs twice in one input.

use annals_core::config::{OnBadRow, Plan};
use annals_core::error::{Error, Result, counted};
use annals_core::input::Input;
use annals_core::source::run::Observing;
use itertools::Itertools;

use super::Comparison;
use super::suspicions::NO_PARTS;
use crate::dialect::Dialect;

use crate::index::key_range::{KeyRange, count_and_range};
use crate::table::relation::{INCOMING, QUARANTINED, REJECTED};
use crate::table::{Column, Role, Table};
use crate::warehouse::Warehouse;

/// The range of integer keys that is checked at once, with a bit each: 32 MiB a thread.
const MOST_BITS: u64 = 1 << 28;
/// Keys that are in no order are read once for each such range.
const MOST_RANGES: u64 = 16;

/// How many columns are tried as a further part of the key.
const MOST_CANDIDATES: usize = 50;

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
        && last.abs_diff(first) < (MOST_RANGES * MOST_BITS).min(64 * count)
    {
        let distinct_from = |first: i64| {
            let (key, last) = (column.of("s"), last.min(first.saturating_add_unsigned(MOST_BITS - 1)));
            let bits = format!("bitstring_agg({key}::BIGINT, '{first}'::BIGINT, '{last}'::BIGINT)");
            warehouse.count(&format!(
                "SELECT coalesce(bit_count({bits}), 0) FROM {rows} WHERE {key} BETWEEN {first} AND {last}"
            ))
        };
        return Ok((first..=last).step_by(MOST_BITS as usize).map(distinct_from).sum::<Result<u64>>()? < count);
    }
    let twice = format!("SELECT 1 FROM {rows} GROUP BY {} HAVING count(*) > 1 LIMIT 1", table.keys("s"));
    Ok(warehouse.first(&twice, |_| Ok(()))?.is_some())
}

/// Leaves one row a key in `incoming` or, in a delta, one a key and time.
/// Under quarantine, rows that disagree go to `rejected`, and their keys to `quarantined`.
pub(super) fn resolve(comparison: &Comparison, table: &Table, rows: &mut dyn Input) -> Result<Resolved> {
    let (&Comparison { engine, plan, observing, .. }, input) = (comparison, &rows.description().clone());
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
    let declared = if rejected > 0 { rows.declared_key()? } else { vec![] };
    // Such rows are no bad ones, and setting them aside would only hide that.
    let has_outgrown_key =
        declared.iter().any(|name| !plan.is_key(name) && !plan.lists(&table.settings.key, plan.stored_name(name)));
    if rejected > 0 && (has_outgrown_key || plan.settings.on_bad_row != Some(OnBadRow::Quarantine)) {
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
            None => format!(
                "if they are different rows, {}. If they are versions of one, set latest_by = \"<column>\" (--latest-by) to pick one",
                wider_key(comparison, table)?
            ),
        };
        let (places, apart) = match input.parts() {
            [] => (format!("{}s {first} and {second}", input.unit()), String::new()),
            _ => (format!("{} and {}", input.place(first), input.place(second)), format!("{NO_PARTS}. Else ")),
        };
        let cause = format!("key {key} occurs twice{when} in {} ({places}) with different values{more}", input.label);
        if has_outgrown_key {
            let way_out = match comparison.history.is_empty() {
                true => format!("set key = {declared:?}"),
                false => plan.hint_for_new_key(&declared) + &fillers(table, plan, &declared, comparison),
            };
            return Err(
                Error::refused(format!("{cause}. The source's key is ({})", declared.join(", "))).with_hint(way_out)
            );
        }
        return Err(Error::refused(cause).with_hint(format!("{apart}{pick}, or use --on-bad-row quarantine")));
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

/// The way to a key that tells the rows in `duplicates` apart. It names the first column in which every pair differs.
fn wider_key(comparison: &Comparison, table: &Table) -> Result<String> {
    let others = table.shown().filter(|column| column.role != Role::Key).take(MOST_CANDIDATES).collect_vec();
    let differ = others.iter().map(|column| format!(", NOT bool_or(NOT {})", column.differs("d", "k"))).join("");
    let sql = format!("SELECT 0{differ} FROM duplicates d JOIN incoming k ON k.seq = d.kept WHERE d.clashes");
    let found: Vec<bool> =
        comparison.engine.one(&|_| sql.clone(), |row| (1..=others.len()).map(|at| row.get(at)).collect())?;
    let column = others.iter().zip(found).find(|(_, differs)| *differs).map_or("<column>", |(column, _)| &column.name);
    if comparison.history.is_empty() {
        return Ok(format!("add a column such as {column} to the key"));
    }
    let key = format!("{},{column}", table.settings.key.join(","));
    let [name, key] = [&table.name, &key].map(|word| shlex::try_quote(word).unwrap_or_default());
    Ok(format!("the key needs another column, as with `annals alter {name} --key {key}`"))
}

/// What the hint adds if a column of the new key has never been stored.
fn fillers(table: &Table, plan: &Plan, declared: &[String], comparison: &Comparison) -> String {
    let is_new = |name: &&str| table.column(name).is_none_or(|column| comparison.history.of(column).is_none());
    let new = declared.iter().map(|name| plan.stored_name(name)).filter(is_new);
    new.map(|name| format!(". Add `--fill {name}=VALUE`, with the {name} of the rows so far")).join("")
}
