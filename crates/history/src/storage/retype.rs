//! Changing a stored column's type, only where every value survives.

use annals_core::error::Result;
use annals_core::sql::Literal;
use annals_core::value::{ColumnType, MAX_DIGITS, canonical_sql};
use chrono_tz::Tz;

use super::drop_column;
use crate::catalog::columns::History;
use crate::table::{Role, Table};
use crate::warehouse::Warehouse;

/// Returns false, and changes nothing, if a stored value would not come back the same from the new type.
pub fn retype(warehouse: &Warehouse, table: &mut Table, index: usize, to: ColumnType, zone: Tz) -> Result<bool> {
    let (name, from) = (table.columns[index].stored(), table.columns[index].column_type);
    let conversion = if warehouse.is_on_spark() { crate::engine::spark::values::retyped } else { conversion };
    let converted = conversion(&name, from, to, zone);
    if from != ColumnType::Unknown {
        let back = conversion(&converted, to, from, zone);
        let lost =
            table.storage().map(|storage| format!("SELECT 1 FROM {storage} WHERE {back} IS DISTINCT FROM {name}"));
        if warehouse.first(&format!("{} LIMIT 1", lost.join(" UNION ALL ")), |_| Ok(()))?.is_some() {
            return Ok(false);
        }
    }
    alter(warehouse, table, index, to, &converted).map(|()| true)
}

/// Turns a text column into a decimal, if one holds all its values and no two keys become one. Returns whether it did.
pub fn parse_numbers(warehouse: &Warehouse, table: &mut Table, index: usize) -> Result<bool> {
    let name = table.columns[index].stored();
    let texts = table.storage().map(|storage| format!("SELECT {name} AS text FROM {storage}")).join(" UNION ALL ");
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
    let Some(scale) = warehouse.first(&sql, |row| row.get(0))? else { return Ok(false) };
    let to = ColumnType::Decimal { precision: MAX_DIGITS, scale };
    alter(warehouse, table, index, to, &format!("CAST({name} AS {to})")).map(|()| true)
}

/// `converted` is the expression for the column's new values.
fn alter(warehouse: &Warehouse, table: &mut Table, index: usize, to: ColumnType, converted: &str) -> Result<()> {
    let name = table.columns[index].stored();
    if table.columns[index].column_type.sql() != to.sql() {
        for storage in table.storage() {
            warehouse.execute(&format!("ALTER TABLE {storage} ALTER {name} TYPE {} USING {converted}", to.sql()))?;
        }
    }
    table.columns[index].column_type = to;
    Ok(())
}

fn conversion(value: &str, from: ColumnType, to: ColumnType, zone: Tz) -> String {
    let zone = zone.name().sql();
    let source = match (from, to) {
        (ColumnType::Unknown, _) | (_, ColumnType::Unknown) => "NULL".into(),
        (_, ColumnType::Blob) => format!("encode({})", canonical_sql(value, from)),
        (_, ColumnType::TimestampTz) if from.is_datetime() => format!("timezone({zone}, CAST({value} AS TIMESTAMP))"),
        (ColumnType::TimestampTz, _) if to.is_datetime() => format!("timezone({zone}, {value})"),
        _ if from.is_datetime() && to.is_datetime() => value.into(),
        _ if from.is_exact_number() && to.is_exact_number() => value.into(),
        // By way of the text, so that the float 1.1 becomes the double 1.1, as an incoming 1.1 does.
        _ => canonical_sql(value, from),
    };
    format!("TRY_CAST({source} AS {})", to.sql())
}

/// After an undo: drops the columns that only that run had, and narrows those that only it widened.
pub fn shrink(history: &History, warehouse: &Warehouse, table: &mut Table, zone: Tz) -> Result<()> {
    if history.is_empty() {
        return Ok(());
    }
    for index in (0..table.columns.len()).rev() {
        let column = &table.columns[index];
        let Some(needs) = history.of(column) else {
            drop_column(warehouse, table, index)?;
            continue;
        };
        let (stored, needed) =
            (column.column_type, needs.types.iter().copied().fold(ColumnType::Unknown, ColumnType::join));
        // A column with zones gives them up for nanoseconds.
        let is_narrower =
            needed.join(stored) == stored || (needed, stored) == (ColumnType::TimestampTz, ColumnType::TimestampNs);
        if needed != stored && needs.has_values() && is_narrower {
            retype(warehouse, table, index, needed, zone)?;
        }
    }
    Ok(())
}
