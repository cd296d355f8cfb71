//! A table's storage and columns, and what its runs have shown about them.

use std::collections::BTreeMap;

use chrono_tz::Tz;
use itertools::Itertools;

use super::books::Line;
use super::retype::retype;
use super::{Column, Role, Table, Warehouse, time_at};
use crate::config::OnNewColumn;
use crate::error::Result;
use crate::sql::Literal;
use crate::time::Time;
use crate::value::ColumnType;

/// Makes the table's three storage tables, with the columns that it has.
pub(crate) fn create_storage(warehouse: &Warehouse, table: &Table) -> Result<()> {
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

pub(crate) fn add_to_storage(warehouse: &Warehouse, table: &Table, column: &Column) -> Result<()> {
    alter(warehouse, table, &format!("ADD {} {}", column.stored(), column.column_type.sql()))
}

/// Takes a column and all its values out of the table.
pub(crate) fn drop_column(warehouse: &Warehouse, table: &mut Table, index: usize) -> Result<()> {
    let column = table.columns.remove(index);
    alter(warehouse, table, &format!("DROP {}", column.stored()))
}

fn alter(warehouse: &Warehouse, table: &Table, change: &str) -> Result<()> {
    warehouse.execute(&table.storage().map(|storage| format!("ALTER TABLE {storage} {change}")).join("; "))
}

/// One column as one run collected it.
pub(crate) struct Collected {
    pub(crate) column_id: i64,
    pub(crate) position: usize,
    pub(crate) column_type: ColumnType,
    pub(crate) canonical: bool,
    pub(crate) stamp: bool,
}

/// One column, over all the runs in force.
#[derive(Clone)]
pub(crate) struct ColumnHistory {
    types: Vec<ColumnType>,
    canonical: bool,
    pub(crate) stamp: bool,
    /// The earliest run's time, and the column's position in it.
    first: (Time, i64),
    /// The time of the last run that collected it, up to the time that was asked about.
    last: Option<Time>,
}

impl ColumnHistory {
    pub(crate) fn has_values(&self) -> bool {
        self.types.iter().any(|found| *found != ColumnType::Unknown)
    }

    /// Whether writing the stored values as text gives back just what arrived.
    pub(crate) fn can_become_text(&self, stored: ColumnType) -> bool {
        let spelt_alike = |found: &ColumnType| {
            [ColumnType::Unknown, stored].contains(found) || (found.is_exact_number() && stored.is_exact_number())
        };
        self.canonical && self.types.iter().all(spelt_alike)
    }

    fn absorb(&mut self, other: Self) {
        self.types.extend(other.types);
        self.canonical &= other.canonical;
        self.stamp |= other.stamp;
        self.first = self.first.min(other.first);
        self.last = self.last.max(other.last);
    }
}

/// What the runs in force have shown, by column id. Empty if no run is in force.
#[derive(Clone, Default)]
pub(crate) struct History(BTreeMap<i64, ColumnHistory>);

impl History {
    /// `around` is the time of the run being loaded, if it has one.
    pub(crate) fn read(warehouse: &Warehouse, table: &Table, around: Option<Time>) -> Result<Self> {
        Ok(Self::select(warehouse, &format!("table_id = {}", table.id), around)?.remove(&table.id).unwrap_or_default())
    }

    /// By table id, for runs that come after all others.
    pub(crate) fn of_every_table(warehouse: &Warehouse) -> Result<BTreeMap<i64, Self>> {
        Self::select(warehouse, "true", None)
    }

    fn select(warehouse: &Warehouse, condition: &str, around: Option<Time>) -> Result<BTreeMap<i64, Self>> {
        let sql = format!(
            "SELECT column_id, type, bool_and(canonical), bool_or(stamp), epoch_us(min(as_of)),
                    arg_min(position, (as_of, position)), epoch_us(max(as_of) FILTER (as_of <= coalesce({}, as_of))), table_id
             FROM _annals.run_columns JOIN _annals.runs USING (run)
             WHERE {condition} AND status = 'loaded'
             GROUP BY table_id, column_id, type",
            around.sql()
        );
        let rows = warehouse.rows(&sql, |row| {
            let first = (time_at(row, 4)?.unwrap_or_default(), row.get(5)?);
            let history = ColumnHistory {
                types: vec![],
                canonical: row.get(2)?,
                stamp: row.get(3)?,
                first,
                last: time_at(row, 6)?,
            };
            Ok((row.get(7)?, row.get(0)?, row.get::<_, String>(1)?, history))
        })?;
        let mut all = BTreeMap::<i64, Self>::new();
        for (table_id, id, column_type, history) in rows {
            all.entry(table_id).or_default().absorb(id, ColumnHistory { types: vec![column_type.parse()?], ..history });
        }
        Ok(all)
    }

    fn absorb(&mut self, id: i64, history: ColumnHistory) {
        self.0.entry(id).and_modify(|known| known.absorb(history.clone())).or_insert(history);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn of(&self, column: &Column) -> Option<&ColumnHistory> {
        self.0.get(&column.id)
    }

    /// Whether the run just before the one being loaded had the column or, if none is before it, the run just after.
    pub(crate) fn neighbour_had(&self, column: &Column) -> bool {
        let previous = self.0.values().filter_map(|history| history.last).max();
        self.of(column).is_some_and(|history| match previous {
            Some(_) => history.last == previous,
            None => Some(history.first.0) == self.earliest(),
        })
    }

    fn earliest(&self) -> Option<Time> {
        self.0.values().map(|history| history.first.0).min()
    }

    /// Adds a run's columns, here and in the warehouse.
    pub(crate) fn record(
        &mut self,
        warehouse: &Warehouse,
        table: &Table,
        (run, as_of, continues): (i64, Time, bool),
        columns: &[Collected],
    ) -> Result<()> {
        let mut rows = Vec::new();
        for &Collected { column_id, position, column_type, canonical, stamp } in columns {
            rows.push(format!("{}, {run}, {column_id}, {position}, '{column_type}', {canonical}, {stamp}", table.id));
            let first = (as_of, position as i64);
            self.absorb(column_id, ColumnHistory { types: vec![column_type], canonical, stamp, first, last: None });
        }
        if continues {
            return warehouse.execute(&format!(
                "INSERT INTO _annals.run_columns VALUES ({}) EXCEPT FROM _annals.run_columns WHERE run = {run}",
                rows.join("), (")
            ));
        }
        rows.into_iter()
            .try_for_each(|values| warehouse.write_down(Line { book: "run_columns", replaces: None, values }))
    }

    /// Sets what depends on which runs are in force, and must not depend on the order in which they came.
    pub(crate) fn arrange(&self, table: &mut Table) {
        let fill = table.settings.on_new_column == Some(OnNewColumn::Fill);
        for column in &mut table.columns {
            let Some(history) = self.of(column) else { continue };
            if matches!(column.role, Role::Tracked | Role::Stamp) {
                column.role = if history.stamp { Role::Stamp } else { Role::Tracked };
            }
            column.filled_at = Some(history.first.0).filter(|first| fill && Some(*first) > self.earliest());
        }
        table.columns.sort_by_cached_key(|column| (self.of(column).map(|history| history.first), column.name.clone()));
    }

    /// After an undo: drops the columns that only that run had, and narrows those that only it widened.
    pub(crate) fn shrink(&self, warehouse: &Warehouse, table: &mut Table, zone: Tz) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        for index in (0..table.columns.len()).rev() {
            let column = &table.columns[index];
            let Some(history) = self.of(column) else {
                drop_column(warehouse, table, index)?;
                continue;
            };
            let (stored, needed) =
                (column.column_type, history.types.iter().copied().fold(ColumnType::Unknown, ColumnType::join));
            // A column with zones gives them up for nanoseconds.
            let is_narrower =
                needed.join(stored) == stored || (needed, stored) == (ColumnType::TimestampTz, ColumnType::TimestampNs);
            if needed != stored && history.has_values() && is_narrower {
                retype(warehouse, table, index, needed, zone)?;
            }
        }
        Ok(())
    }
}
