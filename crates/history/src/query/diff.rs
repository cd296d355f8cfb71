//! The differences between the two snapshots that a scratch warehouse holds.

use annals_core::error::Result;
use annals_core::sql::{Literal, ident};
use itertools::Itertools;

use super::added;
use super::rows::{MARKS, Rows};
use crate::table::Table;
use crate::warehouse::Warehouse;

/// One row for each changed value. A new or deleted key has one row, with all its values as JSON.
pub fn diff(warehouse: Warehouse, name: &str) -> Result<Rows> {
    let table = Table::named(&warehouse, name)?;
    let (keys, same_key, [open, closed, _]) = (table.keys("v"), table.same_key("v", "p"), table.storage());
    let whole = table.tracked().map(|column| format!("{}, {}", column.name.sql(), column.text_of("v"))).join(", ");
    let by_column = table.tracked().enumerate().map(|(position, column)| {
        format!(
            " UNION ALL SELECT 'changed', {keys}, {position}, {}, {}, {} FROM {open} v JOIN {closed} p ON {same_key} WHERE {}",
            column.name.sql(),
            column.text_of("p"),
            column.text_of("v"),
            column.differs("v", "p")
        )
    });
    let [change, attribute, old_value, new_value] =
        ["change", "attribute", "old_value", "new_value"].map(|name| match table.column(name) {
            Some(column) if table.key().contains(&column) => added(&table, name),
            _ => name.into(),
        });
    let sql = format!(
        "SELECT v.change AS {change}, {named}, v.attribute AS {attribute}, v.old_value AS {old_value}, v.new_value AS {new_value},
                CASE v.change WHEN 'new' THEN '+' WHEN 'deleted' THEN '-' ELSE '~{unmarked} -+' END AS {MARKS}
         FROM (
             SELECT 'new' AS change, {keys}, 0 AS position, CAST(NULL AS VARCHAR) AS attribute,
                    CAST(NULL AS VARCHAR) AS old_value, CAST(json_object({whole}) AS VARCHAR) AS new_value
             FROM {open} v ANTI JOIN {closed} p ON {same_key} WHERE v.run > 1
             UNION ALL
             SELECT 'deleted', {keys}, 0, NULL, CAST(json_object({whole}) AS VARCHAR), NULL
             FROM {closed} v ANTI JOIN {open} p ON {same_key}
             {by_column}
         ) v
         ORDER BY {keys}, v.position",
        named = table.key().iter().map(|column| format!("{} AS {}", column.of("v"), ident(&column.name))).join(", "),
        unmarked = " ".repeat(table.key().len()), by_column = by_column.format("")
    );
    Ok(Rows::marked(warehouse, sql))
}
