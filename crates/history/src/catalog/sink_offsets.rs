//! How far each sink has committed each table's changes.

use annals_core::error::Result;
use annals_core::sql::Literal;

use crate::table::Table;
use crate::warehouse::Warehouse;

/// A sink that lacks some of a table's changes.
pub(crate) struct Behind {
    pub(crate) sink: String,
    pub(crate) table: String,
    pub(crate) offset: i64,
}

/// In the order of the sinks' names, and then of the tables'.
pub(crate) fn behind(warehouse: &Warehouse) -> Result<Vec<Behind>> {
    let sql = "SELECT sink, table_name, sequence FROM _annals.sink_offsets JOIN _annals.tables USING (table_id)
               WHERE sequence < last_change ORDER BY sink, table_name";
    warehouse.rows(sql, |row| Ok(Behind { sink: row.get(0)?, table: row.get(1)?, offset: row.get(2)? }))
}

pub(crate) fn sinks_of(warehouse: &Warehouse, table: &Table) -> Result<Vec<String>> {
    Ok(of_table(warehouse, table)?.into_iter().map(|(sink, _)| sink).collect())
}

/// Each of the table's sinks, with its offset.
pub(crate) fn of_table(warehouse: &Warehouse, table: &Table) -> Result<Vec<(String, i64)>> {
    warehouse.rows(&format!("SELECT sink, sequence FROM _annals.sink_offsets WHERE table_id = {}", table.id), |row| {
        row.try_into()
    })
}

/// `None` if the table has no sink.
pub(crate) fn lowest(warehouse: &Warehouse, table: &Table) -> Result<Option<i64>> {
    warehouse
        .one(&format!("SELECT min(sequence) FROM _annals.sink_offsets WHERE table_id = {}", table.id), |row| row.get(0))
}

pub(crate) fn set(warehouse: &Warehouse, table: &Table, sink: &str, offset: i64) -> Result<()> {
    remove(warehouse, table, sink)?;
    warehouse.execute(&format!("INSERT INTO _annals.sink_offsets VALUES ({}, {}, {offset})", table.id, sink.sql()))
}

pub(crate) fn remove(warehouse: &Warehouse, table: &Table, sink: &str) -> Result<()> {
    warehouse.execute(&format!(
        "DELETE FROM _annals.sink_offsets WHERE table_id = {} AND sink = {}",
        table.id,
        sink.sql()
    ))
}
