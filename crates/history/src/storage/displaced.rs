//! Keeping the segments that a run takes out of a timeline, so that `T_known_at` can put them back.
//!
//! A run in order only adds segments and ends open ones, and their `run` and `end_run` tell that. So it keeps nothing here.

use annals_core::config::Strategy;
use annals_core::error::Result;
use annals_core::sql::{self, Literal};
use annals_core::value::ColumnType;
use annals_core::value::time::Time;
use itertools::Itertools;

use crate::engine::{Alteration, Engine};
use crate::table::displaced::{Displaced, SEGMENT, Withdrawn};
use crate::table::relation::Relation;
use crate::table::typed_key::parsed;
use crate::table::{Column, Table};
use crate::warehouse::Warehouse;

/// Records that a run puts the segments `arriving` in the place of those `leaving`. Both are relations.
pub(crate) fn record(warehouse: &Warehouse, table: &mut Table, run: i64, leaving: &str, arriving: &str) -> Result<()> {
    if table.strategy() == Strategy::Overwrite {
        return Ok(());
    }
    // No reader has seen what this run has placed itself.
    let seen = format!("FROM {} s WHERE placed_by < {run}", with_placed_by(table, leaving));
    if table.displaced.is_none() && warehouse.first(&format!("SELECT 1 {seen} LIMIT 1"), |_| Ok(()))?.is_some() {
        table.displaced = Some(Displaced::default());
        let own = format!("{SEGMENT}, run AS placed_by, run AS displaced_by, {}", table.all("s"));
        let columns = empty_columns(&table.columns);
        warehouse.execute(&format!(
            "CREATE TABLE {} AS SELECT {own} FROM (SELECT {SEGMENT} FROM {leaving}), (SELECT {}) s LIMIT 0",
            Relation::Displaced(table.id),
            columns.format(", ")
        ))?;
    }
    if let Some(displaced) = table.displaced() {
        let all = table.all("s");
        warehouse.execute(&format!(
            "INSERT INTO {displaced} BY NAME SELECT {SEGMENT}, placed_by, {run} AS displaced_by, {all} {seen}"
        ))?;
    }
    warehouse.execute(&format!(
        "INSERT INTO _annals.placed SELECT {}, version_id, observed_at, {run} FROM {arriving} WHERE run < {run}",
        table.id
    ))
}

/// A relation of segments, each with the run that has put it in place as `placed_by`.
pub(crate) fn with_placed_by(table: &Table, segments: &str) -> String {
    format!(
        "(SELECT s.*, greatest(s.run, p.placing) AS placed_by FROM {segments} s
          LEFT JOIN (SELECT version_id, observed_at, max(run) AS placing FROM _annals.placed WHERE table_id = {} GROUP BY 1, 2) p
            ON p.version_id = s.version_id AND p.observed_at = s.observed_at)",
        table.id
    )
}

pub(crate) fn alter(warehouse: &Warehouse, table: &Table, alteration: Alteration) -> Result<()> {
    table.displaced().map_or(Ok(()), |relation| warehouse.alter(relation, alteration))
}

/// Comes before a column gets another type. `is_lost` is a condition on the rows whose value that cannot hold.
pub(super) fn keep_values(warehouse: &Warehouse, table: &mut Table, column: &Column, is_lost: &str) -> Result<()> {
    let Some(relation) = table.displaced() else { return Ok(()) };
    if warehouse.count(&format!("SELECT count(*) FROM {relation} WHERE {is_lost}"))? == 0 {
        return Ok(());
    }
    let (former, known) = (column.former(), table.former_type(column));
    if known.is_none() {
        alter(warehouse, table, Alteration::Add(&former, ColumnType::Text))?;
    }
    let text = format!("coalesce({former}, if({is_lost}, {}, NULL))", column.as_text(&column.stored()));
    alter(warehouse, table, Alteration::Retype(&former, ColumnType::Text, &|_| text.clone()))?;
    table
        .displaced
        .get_or_insert_default()
        .former_types
        .insert(column.id, known.unwrap_or_default().join(column.column_type));
    Ok(())
}

/// Gives up those texts of a column. Each that its type can hold becomes its value.
pub(crate) fn drop_texts(warehouse: &Warehouse, table: &mut Table, column: &Column) -> Result<()> {
    if table.displaced.as_mut().and_then(|displaced| displaced.former_types.remove(&column.id)).is_none() {
        return Ok(());
    }
    let value = format!("coalesce({}, {})", parsed(column, &column.former()), column.stored());
    alter(warehouse, table, Alteration::Retype(&column.stored(), column.column_type, &|_| value.clone()))?;
    alter(warehouse, table, Alteration::Drop(&column.former()))
}

/// Comes before an undo takes these columns away.
pub(crate) fn withdraw_columns(warehouse: &Warehouse, table: &mut Table, columns: &[Column]) -> Result<()> {
    let (Some(relation), Some(mut displaced), widened) = (table.displaced(), table.displaced.clone(), table.widened())
    else {
        return Ok(());
    };
    let mut texts = String::new();
    for column in widened.shown().filter(|own| columns.iter().any(|column| column.id == own.id)) {
        let (stored, name) = (format!("w_{}", uuid::Uuid::new_v4().simple()), column.name.clone());
        texts += &format!(", {} AS {stored}", column.text_of("v"));
        displaced.withdrawn.push(Withdrawn {
            name,
            stored,
            column_type: column.column_type,
            key_check: key_check(table, column),
        });
    }
    if !texts.is_empty() {
        let rows = table.displaced_segments(&widened).unwrap_or_default();
        warehouse.execute(&format!("CREATE OR REPLACE TABLE {relation} AS SELECT d.*{texts} FROM {relation} d JOIN {rows} v ON v.row_id = d.rowid"))?;
    }
    table.displaced = Some(displaced);
    Ok(())
}

fn key_check(table: &Table, column: &Column) -> Option<String> {
    table.hashing(column).map(|hashing| hashing.key_check.clone())
}

/// For a table that has started afresh with new columns, after `withdraw_columns` of all the old ones.
pub(crate) fn start_afresh(warehouse: &Warehouse, table: &mut Table) -> Result<()> {
    let (Some(relation), Some(displaced)) = (table.displaced(), &mut table.displaced) else { return Ok(()) };
    displaced.former_types.clear();
    let columns =
        empty_columns(&table.columns).chain(displaced.withdrawn.iter().map(|column| column.stored.clone())).join(", ");
    warehouse.execute(&format!(
        "CREATE OR REPLACE TABLE {relation} AS SELECT {SEGMENT}, placed_by, displaced_by, {columns} FROM {relation}"
    ))
}

fn empty_columns(columns: &[Column]) -> impl Iterator<Item = String> {
    columns.iter().map(|column| format!("CAST(NULL AS {}) AS {}", column.column_type.sql(), column.stored()))
}

/// Gives each withdrawn column's texts to the new column of its name. It erases them if that is hashed otherwise, or if
/// the name `is_unwanted`.
pub(crate) fn settle_withdrawn(
    warehouse: &Warehouse,
    table: &mut Table,
    is_unwanted: impl Fn(&str) -> bool,
) -> Result<()> {
    let (Some(relation), Some(mut displaced)) = (table.displaced(), table.displaced.clone()) else { return Ok(()) };
    for was in std::mem::take(&mut displaced.withdrawn) {
        match table.column(&was.name) {
            Some(column)
                if key_check(table, column) == was.key_check && !displaced.former_types.contains_key(&column.id) =>
            {
                warehouse.execute(&format!("ALTER TABLE {relation} RENAME {} TO {}", was.stored, column.former()))?;
                displaced.former_types.insert(column.id, was.column_type);
            }
            None if !is_unwanted(&was.name) => displaced.withdrawn.push(was),
            _ => warehouse.alter(relation, Alteration::Drop(&was.stored)).and_then(|()| warehouse.require_purge())?,
        }
    }
    table.displaced = Some(displaced);
    Ok(())
}

/// Erases those that meet a condition on `v`, and those whose key no longer fits its columns, which may be anybody's.
pub(crate) fn erase(warehouse: &Warehouse, table: &Table, condition: &str) -> Result<()> {
    let (Some(relation), Some(rows)) = (table.displaced(), table.displaced_segments(table)) else { return Ok(()) };
    let with_texts = table.key().into_iter().filter(|column| table.former_type(column).is_some());
    let misfits = with_texts
        .map(|column| format!("({0} IS NOT NULL AND {1} IS NULL)", column.former(), parsed(column, &column.former())));
    let has_no_key = sql::all(table.key().iter().map(|column| format!("{} IS NULL", column.of("v"))));
    warehouse.execute(&format!(
        "DELETE FROM {relation} WHERE {} OR rowid IN (SELECT row_id FROM {rows} v WHERE {condition} OR {has_no_key})",
        sql::any(misfits)
    ))
}

/// Follows a prune, whose versions are in `dropped`. It also drops the versions that are only here and had ended by the
/// horizon, and all that was displaced by then. Returns whether it dropped any segment.
pub(crate) fn erase_past(warehouse: &Warehouse, table: &Table, horizon: Time) -> Result<bool> {
    let (horizon, dropped) = (horizon.sql(), "version_id IN (SELECT version_id FROM dropped)");
    warehouse.execute(&format!("DELETE FROM _annals.placed WHERE table_id = {} AND {dropped}", table.id))?;
    let Some(relation) = table.displaced() else { return Ok(false) };
    let erased = warehouse.count(&format!(
        "DELETE FROM {relation}
         WHERE {dropped} OR displaced_by IN (SELECT run FROM _annals.runs WHERE finished_at <= {horizon})
            OR version_id IN (SELECT version_id FROM {relation} GROUP BY version_id HAVING arg_max(valid_to, (displaced_by, valid_to)) <= {horizon}
                              EXCEPT SELECT version_id FROM {})",
        table.segments(None)
    ))?;
    Ok(erased > 0)
}

/// For a table that is dropped, or is to keep no past.
pub(crate) fn remove(warehouse: &Warehouse, table: &mut Table) -> Result<()> {
    table.displaced().map_or(Ok(()), |relation| warehouse.execute(&format!("DROP TABLE {relation}")))?;
    table.displaced = None;
    ["placed", "batches", "gaps"]
        .iter()
        .try_for_each(|name| warehouse.execute(&format!("DELETE FROM _annals.{name} WHERE table_id = {}", table.id)))
}
