//! The three relations in which each table's timeline is stored: making them, and changing their columns.

pub mod retype;
pub(crate) mod snapshots;

use annals_core::error::Result;
use itertools::Itertools;

use crate::table::{Column, Table};
use crate::warehouse::Warehouse;

/// Makes the table's three storage tables, with the columns that it has.
pub fn create_storage(warehouse: &Warehouse, table: &Table) -> Result<()> {
    let columns =
        table.columns.iter().map(|column| format!("{} {}", column.stored(), column.column_type.sql())).join(", ");
    let segment = "observed_at TIMESTAMPTZ, valid_from TIMESTAMPTZ, version_id BIGINT, run BIGINT, fingerprint UBIGINT";
    let [open, closed, notes] = table.storage();
    warehouse.execute(&format!(
        "CREATE OR REPLACE TABLE {open} ({segment}, {columns});
         CREATE OR REPLACE TABLE {closed} ({segment}, valid_to TIMESTAMPTZ, end_run BIGINT, superseded BOOLEAN, {columns});
         CREATE OR REPLACE TABLE {notes} (kind VARCHAR, observed_at TIMESTAMPTZ, run BIGINT, {columns})"
    ))
}

pub fn add_to_storage(warehouse: &Warehouse, table: &Table, column: &Column) -> Result<()> {
    alter(warehouse, table, &format!("ADD {} {}", column.stored(), column.column_type.sql()))
}

/// Takes a column and all its values out of the table.
pub fn drop_column(warehouse: &Warehouse, table: &mut Table, index: usize) -> Result<()> {
    let column = table.columns.remove(index);
    alter(warehouse, table, &format!("DROP {}", column.stored()))
}

fn alter(warehouse: &Warehouse, table: &Table, change: &str) -> Result<()> {
    warehouse.execute(&table.storage().map(|storage| format!("ALTER TABLE {storage} {change}")).join("; "))
}
