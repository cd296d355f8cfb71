//! Each table's entry: finding it, and saving it.

use std::collections::HashMap;

use annals_core::config::same_name;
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

    /// The entry of a table that is not stored yet. One that takes the name of a dropped table takes its id too, and so
    /// keeps its forgotten keys out. No other id is given twice.
    pub fn fresh(warehouse: &Warehouse, name: &str) -> Result<Self> {
        let sql = format!(
            "SELECT coalesce(max(table_id) FILTER (is_free AND {}), max(table_id) + 1, 1) AS id,
                    id IN (SELECT table_id FROM _annals.forgotten)
             FROM (SELECT table_id, table_name, false AS is_free FROM _annals.tables
                   UNION ALL SELECT table_id, table_name, table_id NOT IN (SELECT table_id FROM _annals.tables) FROM _annals.dropped)",
            is_named(name)
        );
        let (id, forgets) = warehouse.one(&sql, |row| row.try_into())?;
        Ok(Self { id, forgets, name: name.into(), next_version_id: 1, ..Self::default() })
    }

    /// The table that had this name before `alter --rename-to`.
    pub fn renamed_from(warehouse: &Warehouse, name: &str) -> Result<Option<Self>> {
        Ok(Self::renamed(warehouse)?.into_iter().find(|table| table.had_name(name)))
    }

    /// Those that have had another name.
    pub fn renamed(warehouse: &Warehouse) -> Result<Vec<Self>> {
        if warehouse.format < 2 { Ok(vec![]) } else { Self::select(warehouse, r#"former_names LIKE '%"table":["%'"#) }
    }

    pub fn had_name(&self, name: &str) -> bool {
        self.former_names.table.iter().any(|former| same_name(former, name))
    }

    /// The table, or an error that suggests another.
    pub fn named(warehouse: &Warehouse, name: &str) -> Result<Self> {
        if let Some(table) = Self::find(warehouse, name)? {
            return Ok(table);
        }
        let tables = Self::every(warehouse)?;
        let hint = match tables.iter().find(|table| table.had_name(name)) {
            Some(renamed) => format!("it is now called {}", renamed.name),
            None if tables.is_empty() => "nothing has been loaded yet".into(),
            None => match nearest(name, tables.iter().map(|table| table.name.as_str())) {
                Some(known) => format!("did you mean {known}? `annals status` lists the tables"),
                None => "`annals status` lists the tables".into(),
            },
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
            since_format_2 = if warehouse.format < 2 {
                "'{}', NULL::BIGINT, 0, '{}', '{}', 'null', 'null'"
            } else {
                "left_out, last_change, restatements, former_names, transforms, coalesce(first_load, 'null'), coalesce(displaced, 'null')"
            }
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
            Ok((
                table,
                [row.get(6)?, row.get(7)?, row.get(12)?, row.get(15)?, row.get(16)?, row.get(17)?, row.get(18)?],
            ))
        })?;
        if found.is_empty() {
            return Ok(Vec::new());
        }
        let mut columns = read_columns(warehouse, found.iter().map(|(table, ..)| table.id))?;
        let whole =
            |(table, [settings, source_columns, left_out, former_names, transforms, first_load, displaced]): (
                Self,
                [String; 7],
            )| {
                Ok(Self {
                    settings: serde_json::from_str(&settings).or_fail("reading a table's settings")?,
                    source_columns: serde_json::from_str(&source_columns).or_fail("reading a table's columns")?,
                    left_out: serde_json::from_str(&left_out).or_fail("reading a table's columns")?,
                    former_names: serde_json::from_str(&former_names).or_fail("reading a table's names")?,
                    transforms: serde_json::from_str(&transforms).or_fail("reading a table's columns")?,
                    first_load: serde_json::from_str(&first_load).or_fail("reading a table's first load")?,
                    displaced: serde_json::from_str(&displaced).or_fail("reading a table's columns")?,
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
            "{id}, {}, '{}', {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}",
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
            self.restatements,
            serde_json::json!(self.former_names).to_string().sql(),
            serde_json::json!(self.transforms).to_string().sql(),
            self.first_load.as_ref().map(|first| serde_json::json!(first).to_string()).sql(),
            self.displaced.as_ref().map(|displaced| serde_json::json!(displaced).to_string()).sql()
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
