//! Columns whose text can differ while their value does not: JSON, and numbers that no decimal holds.
//!
//! An incoming value that equals one which its key has already is given that one's text. Everything after that,
//! analysts' views included, can then compare text.

use annals_core::config::Plan;
use annals_core::error::Result;
use annals_core::value::ColumnType;

use super::binding::{Binding, Field};
use super::classify::{earliest, filter_of_keys};
use crate::dialect::DUCKDB;
use crate::table::{Column, Role, Table};
use crate::warehouse::Warehouse;
use crate::warehouse::json_value::FUNCTION;

/// The columns of the input that are compared by value.
pub(super) fn columns<'a>(table: &'a Table, binding: &Binding, plan: &Plan) -> Vec<&'a Column> {
    let by_value = |field: &Field| {
        let column = &table.columns[field.column?];
        let is_by_value = match column.column_type {
            ColumnType::Json => true,
            ColumnType::Text => {
                matches!(field.source.column_type, ColumnType::Json | ColumnType::Numeric)
                    || plan.json_texts.contains(&field.source.name)
            }
            _ => false,
        };
        (is_by_value && column.role != Role::Key).then_some(column)
    };
    binding.fields.iter().filter_map(by_value).collect()
}

/// Rewrites `incoming`. A row keeps the fingerprint of the source's text, so that the next run knows it at once.
pub(super) fn adopt_stored_texts(warehouse: &Warehouse, table: &Table, columns: &[&Column]) -> Result<()> {
    let stored = table.segments_where(DUCKDB, earliest(warehouse)?, &filter_of_keys(warehouse, table, None)?);
    let (keys, same_key) = (table.keys("v"), table.same_key("v", "i"));
    for column in columns {
        let (name, value) = (column.stored(), column.of("v"));
        warehouse.execute(&format!(
            "UPDATE incoming SET {name} = known FROM (
                 WITH stored AS MATERIALIZED (SELECT {keys}, {value}, observed_at FROM {stored} v)
                 SELECT seq AS rewritten, text,
                        first_value(text) OVER (PARTITION BY {keys}, {FUNCTION}(text) ORDER BY seq NULLS FIRST, observed_at DESC) AS known
                 FROM (SELECT {keys}, CAST({value} AS VARCHAR) AS text, observed_at, NULL::BIGINT AS seq
                       FROM stored v SEMI JOIN incoming i ON {same_key}
                       UNION ALL SELECT {keys}, CAST({value} AS VARCHAR), observed_at, seq FROM incoming v) v
                 WHERE text IS NOT NULL
             )
             WHERE seq = rewritten AND known <> text"
        ))?;
    }
    Ok(())
}
