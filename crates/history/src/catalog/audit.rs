//! The audit trail: the statements that a source has logged.

use std::collections::HashSet;
use std::sync::Arc;

use annals_core::error::Result;
use annals_core::source::run::AuditEntry;
use annals_core::sql::Literal;
use annals_core::value::time::Time;
use arrow::array::{Int64Array, StringArray};

use crate::warehouse::append::batch_of;
use crate::warehouse::{Warehouse, time_at};

pub fn numbered_from(warehouse: &Warehouse, source: &str, first: i64) -> Result<HashSet<(Option<i64>, Option<Time>)>> {
    let sql = format!(
        "SELECT fino_id, epoch_us(exec_time) FROM _annals.statements WHERE source = {} AND place IS NULL AND coalesce(fino_id >= {first}, true)",
        source.sql()
    );
    Ok(warehouse.rows(&sql, |row| Ok((row.get(0)?, time_at(row, 1)?)))?.into_iter().collect())
}

pub fn record(warehouse: &Warehouse, source: &str, run: i64, entries: &[AuditEntry]) -> Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    warehouse.create_temporary(
        "said",
        "(id BIGINT, place VARCHAR, micros BIGINT, command VARCHAR, tables JSON, text VARCHAR)",
    )?;
    let batches = entries.chunks(256).map(|entries| {
        let tables = entries.iter().map(|entry| serde_json::Value::from(entry.tables.clone()).to_string());
        batch_of(vec![
            Arc::new(Int64Array::from_iter(entries.iter().map(|entry| entry.id))),
            Arc::new(StringArray::from_iter(entries.iter().map(|entry| entry.log_position.as_deref()))),
            Arc::new(Int64Array::from_iter(entries.iter().map(|entry| entry.at.map(|at| at.timestamp_micros())))),
            Arc::new(StringArray::from_iter(entries.iter().map(|entry| entry.command))),
            Arc::new(StringArray::from_iter_values(tables)),
            Arc::new(StringArray::from_iter(entries.iter().map(|entry| entry.text))),
        ])
    });
    warehouse.append("said", batches)?;
    warehouse.execute(&format!(
        "INSERT INTO _annals.statements
         SELECT {}, id, place, make_timestamptz(micros), command, CAST(tables AS VARCHAR[]), text, {run} FROM said",
        source.sql()
    ))
}

pub fn forgetful(warehouse: &Warehouse) -> Result<Vec<String>> {
    let sql = "SELECT table_name FROM _annals.tables
               WHERE table_id IN (SELECT table_id FROM _annals.forgotten) OR json_array_length(left_out, '$.erased') > 0";
    warehouse.rows(sql, |row| row.get(0))
}

/// Erases the text of each statement that wrote a table, or has its name in the source. A statement need not say
/// whose values it has.
pub fn withhold(warehouse: &Warehouse, table: &str, name_in_source: &str) -> Result<()> {
    warehouse.execute(&format!(
        r"UPDATE _annals.statements SET sql_fulltext = NULL
          WHERE sql_fulltext IS NOT NULL AND (list_contains(list_transform(tables, lambda name: lower(name)), lower({}))
             OR regexp_matches(sql_fulltext, '(^|\W)' || regexp_escape({}) || '(\W|$)', 'i'))",
        table.sql(),
        name_in_source.sql()
    ))
}
