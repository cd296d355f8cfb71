//! Each table's entry: finding it, and saving it.

use std::collections::HashMap;

use annals_core::error::{Error, OrFail, Result, nearest};
use annals_core::sql::Literal;
use annals_core::time;
use itertools::Itertools;

use crate::table::{Column, Table};
use crate::warehouse::write_buffer::CatalogRow;
use crate::warehouse::{Warehouse, time_at};

impl Table {
    pub fn every(warehouse: &Warehouse) -> Result<Vec<Self>> {
        Self::select(warehouse, "true")
    }

    /// The named tables. No names means every table.
    pub fn chosen(warehouse: &Warehouse, names: &[String]) -> Result<Vec<Self>> {
        match names {
            [] => Self::every(warehouse),
            _ => names.iter().map(|name| Self::named(warehouse, name)).collect(),
        }
    }

    /// The entry of a table that is not stored yet.
    pub fn fresh(warehouse: &Warehouse, name: &str) -> Result<Self> {
        let id = warehouse.one("SELECT coalesce(max(table_id), 0) + 1 FROM _annals.tables", |row| row.get(0))?;
        Ok(Self { id, name: name.into(), next_version_id: 1, ..Self::default() })
    }

    /// The table, or an error that suggests another.
    pub fn named(warehouse: &Warehouse, name: &str) -> Result<Self> {
        if let Some(table) = Self::find(warehouse, name)? {
            return Ok(table);
        }
        let hint = match nearest(name, Self::every(warehouse)?.iter().map(|table| table.name.as_str())) {
            Some(known) => format!("did you mean {known}? `annals status` lists the tables"),
            None => "nothing has been loaded yet".into(),
        };
        Err(Error::usage(format!("the warehouse has no table {name:?}")).with_hint(hint))
    }

    pub fn find(warehouse: &Warehouse, name: &str) -> Result<Option<Self>> {
        Ok(Self::select(warehouse, &is_named(name))?.pop())
    }

    pub fn find_on_spark(warehouse: &Warehouse, name: &str) -> Result<Option<Self>> {
        Ok(Self::select(warehouse, &format!("{} AND generation IS NOT NULL", is_named(name)))?.pop())
    }

    fn select(warehouse: &Warehouse, condition: &str) -> Result<Vec<Self>> {
        let sql = format!(
            "SELECT table_id, table_name, next_version_id, epoch_us(newest), undoable_run, views_digest,
                    settings, source_columns, epoch_us(pruned_to), forgets, imported, generation, {since_format_2}
             FROM _annals.tables WHERE {condition} ORDER BY table_name",
            since_format_2 =
                if warehouse.format < 2 { "'{}', NULL::BIGINT, 0" } else { "left_out, last_change, restatements" }
        );
        let found = warehouse.rows(&sql, |row| {
            let table = Self {
                id: row.get(0)?,
                name: row.get(1)?,
                next_version_id: row.get(2)?,
                newest: time_at(row, 3)?,
                undoable_run: row.get(4)?,
                views_digest: row.get(5)?,
                pruned_to: time_at(row, 8)?,
                forgets: row.get(9)?,
                imported: row.get(10)?,
                generation: row.get(11)?,
                last_change: row.get(13)?,
                restatements: row.get(14)?,
                ..Self::default()
            };
            Ok((table, [row.get(6)?, row.get(7)?, row.get(12)?]))
        })?;
        if found.is_empty() {
            return Ok(Vec::new());
        }
        let mut columns = read_columns(warehouse, found.iter().map(|(table, ..)| table.id))?;
        let whole = |(table, [settings, source_columns, left_out]): (Self, [String; 3])| {
            Ok(Self {
                settings: serde_json::from_str(&settings).or_fail("reading a table's settings")?,
                source_columns: serde_json::from_str(&source_columns).or_fail("reading a table's columns")?,
                left_out: serde_json::from_str(&left_out).or_fail("reading a table's columns")?,
                columns: columns.remove(&table.id).unwrap_or_default(),
                ..table
            })
        };
        found.into_iter().map(whole).collect()
    }

    /// Writes the entry. `before` is the entry as it was read.
    pub fn save(&self, warehouse: &Warehouse, before: Option<&Self>) -> Result<()> {
        let id = self.id;
        if before.is_none_or(|before| before.columns != self.columns) {
            let rows = self.columns.iter().enumerate().map(|(position, column)| {
                let role = serde_json::json!(column.role);
                format!(
                    "({id}, {}, {position}, {}, '{}', {}, {}, {})",
                    column.id,
                    column.name.sql(),
                    column.column_type,
                    role.as_str().sql(),
                    column.in_scope,
                    column.filled_at.sql()
                )
            });
            warehouse.execute(&format!(
                "DELETE FROM _annals.stored_columns WHERE table_id = {id};
                 INSERT INTO _annals.stored_columns VALUES {}",
                rows.format(", ")
            ))?;
        }
        let values = format!(
            "{id}, {}, '{}', {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}",
            self.name.sql(),
            self.strategy(),
            serde_json::Value::from(self.settings.to_json()).to_string().sql(),
            serde_json::json!(self.source_columns).to_string().sql(),
            self.next_version_id,
            self.newest.sql(),
            self.undoable_run.sql(),
            self.views_digest.sql(),
            self.pruned_to.sql(),
            self.forgets,
            self.imported,
            self.generation.sql(),
            serde_json::json!(self.left_out).to_string().sql(),
            self.last_change.sql(),
            self.restatements
        );
        warehouse.buffer_row(CatalogRow { table: "tables", replaces: Some(("table_id", id.to_string())), values })
    }
}

fn is_named(name: &str) -> String {
    format!("lower(table_name) = lower({})", name.trim().sql())
}

fn read_columns(warehouse: &Warehouse, table_ids: impl Iterator<Item = i64>) -> Result<HashMap<i64, Vec<Column>>> {
    let sql = format!(
        "SELECT table_id, column_id, column_name, type, role, in_scope, epoch_us(filled_at)
         FROM _annals.stored_columns WHERE table_id IN ({}) ORDER BY position",
        table_ids.format(", ")
    );
    let rows: Vec<(_, _, _, String, String, _, Option<_>)> = warehouse.rows(&sql, |row| row.try_into())?;
    let columns = rows.into_iter().map(|(table_id, id, name, column_type, role, in_scope, filled_at)| {
        let role = serde_json::from_value(role.into()).or_fail("reading a column's role")?;
        Ok((
            table_id,
            Column {
                id,
                name,
                column_type: column_type.parse()?,
                role,
                in_scope,
                filled_at: filled_at.map(time::from_micros),
            },
        ))
    });
    columns.process_results(|columns| columns.into_group_map())
}
