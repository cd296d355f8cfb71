//! Changing a stored column's type, only where every value survives.

use super::displaced;
use annals_core::error::Result;
use annals_core::value::{ColumnType, MAX_DIGITS};
use chrono_tz::Tz;

use super::drop_column;
use crate::catalog::columns::History;
use crate::dialect::{DUCKDB, Dialect};
use crate::engine::{Alteration, Engine, Sql};
use crate::table::{Role, Table};
use itertools::Itertools;

/// Returns false, and changes nothing, if a stored value would not come back the same from the new type.
pub(crate) fn retype(engine: &dyn Engine, table: &mut Table, index: usize, to: ColumnType, zone: Tz) -> Result<bool> {
    let (name, from) = (table.columns[index].stored(), table.columns[index].column_type);
    let converted = |dialect: Dialect| dialect.retyped(&name, from, to, zone);
    let is_lost =
        |dialect: Dialect| format!("{} IS DISTINCT FROM {name}", dialect.retyped(&converted(dialect), to, from, zone));
    let lost = |dialect: Dialect| {
        table
            .relations()
            .map(|storage| format!("SELECT 1 FROM {storage} WHERE {}", is_lost(dialect)))
            .join(" UNION ALL ")
    };
    if from != ColumnType::Unknown {
        if table.relations().next().is_some() && engine.exists(&lost)? {
            return Ok(false);
        }
        displaced::keep_values(engine.warehouse(), table, &table.columns[index].clone(), &is_lost(DUCKDB))?;
    }
    alter(engine, table, index, to, &converted).map(|()| true)
}

/// Turns a text column into a decimal, if one holds all its values and no two keys become one. Returns whether it did.
/// Only a database declares such a column, so the table is in DuckDB.
pub(crate) fn parse_numbers(engine: &dyn Engine, table: &mut Table, index: usize) -> Result<bool> {
    let name = table.columns[index].stored();
    let texts = table.relations().map(|storage| format!("SELECT {name} AS text FROM {storage}")).join(" UNION ALL ");
    let trimmed = r"regexp_replace(text, '(\.\d*[1-9])0+$|\.0+$', '\1')";
    let keeps_keys_apart = match table.columns[index].role {
        Role::Key => "count(DISTINCT text) = count(DISTINCT number)",
        _ => "true",
    };
    let sql = format!(
        r"SELECT max(strlen(split_part(number, '.', 2))) AS scale FROM (SELECT text, {trimmed} AS number FROM ({texts}))
          HAVING bool_and(regexp_full_match(text, '-?(0|[1-9]\d*)(\.\d+)?')) AND {keeps_keys_apart}
             AND scale + max(strlen(ltrim(split_part(number, '.', 1), '-0'))) <= {MAX_DIGITS}"
    );
    let Some(scale) = engine.warehouse().first(&sql, |row| row.get(0))? else { return Ok(false) };
    let to = ColumnType::Decimal { precision: MAX_DIGITS, scale };
    let number = format!("TRY_CAST({name} AS {to})");
    let is_lost = format!(
        "{name} IS NOT NULL AND {} IS DISTINCT FROM {}",
        DUCKDB.canonical_text(&number, to),
        trimmed.replace("text", &name)
    );
    displaced::keep_values(engine.warehouse(), table, &table.columns[index].clone(), &is_lost)?;
    alter(engine, table, index, to, &|_| number.clone()).map(|()| true)
}

/// `converted` is the expression for the column's new values.
fn alter(engine: &dyn Engine, table: &mut Table, index: usize, to: ColumnType, converted: Sql) -> Result<()> {
    let name = table.columns[index].stored();
    if table.columns[index].column_type.sql() != to.sql() {
        crate::storage::alter(engine, table, Alteration::Retype(&name, to, converted))?;
    }
    table.columns[index].column_type = to;
    Ok(())
}

/// After an undo: drops the columns that only that run had, and narrows those that only it widened.
pub(crate) fn shrink(history: &History, engine: &dyn Engine, table: &mut Table, zone: Tz) -> Result<()> {
    if history.is_empty() {
        return Ok(());
    }
    for name in
        table.columns.iter().filter(|column| !column.is_private()).map(|column| column.name.clone()).collect_vec()
    {
        let Some(index) = table.position_of(&name) else { continue };
        let column = &table.columns[index];
        let Some(needs) = history.of(column) else {
            displaced::withdraw_columns(engine.warehouse(), table, std::slice::from_ref(&column.clone()))?;
            drop_column(engine, table, index)?;
            continue;
        };
        let (stored, needed) =
            (column.column_type, needs.types.iter().copied().fold(ColumnType::Unknown, ColumnType::join));
        // A column with zones gives them up for nanoseconds.
        let is_narrower =
            needed.join(stored) == stored || (needed, stored) == (ColumnType::TimestampTz, ColumnType::TimestampNs);
        if needed != stored && needs.has_values() && is_narrower {
            retype(engine, table, index, needed, zone)?;
        }
    }
    Ok(())
}
