//! What a table's runs have shown about its columns.

use std::collections::BTreeMap;

use annals_core::config::OnNewColumn;
use annals_core::error::Result;
use annals_core::sql::Literal;
use annals_core::value::ColumnType;
use annals_core::value::time::Time;

use crate::table::{Column, Role, Table};
use crate::warehouse::write_buffer::CatalogRow;
use crate::warehouse::{Warehouse, time_at};

/// One column as one run collected it.
pub struct Collected {
    pub column_id: i64,
    pub position: usize,
    pub column_type: ColumnType,
    pub canonical: bool,
    pub timestamp: bool,
}

/// One column, over all the runs in force.
#[derive(Clone)]
pub struct ColumnHistory {
    pub(crate) types: Vec<ColumnType>,
    canonical: bool,
    pub timestamp: bool,
    /// The earliest run's time, and the column's position in it.
    first: (Time, i64),
    /// The time of the last run that collected it, up to the time that was asked about.
    last: Option<Time>,
}

impl ColumnHistory {
    pub fn has_values(&self) -> bool {
        self.types.iter().any(|found| *found != ColumnType::Unknown)
    }

    /// Whether writing the stored values as text gives back just what arrived.
    pub fn can_become_text(&self, stored: ColumnType) -> bool {
        let formatted_alike = |found: &ColumnType| {
            [ColumnType::Unknown, stored].contains(found) || (found.is_exact_number() && stored.is_exact_number())
        };
        self.canonical && self.types.iter().all(formatted_alike)
    }

    fn absorb(&mut self, other: Self) {
        self.types.extend(other.types);
        self.canonical &= other.canonical;
        self.timestamp |= other.timestamp;
        self.first = self.first.min(other.first);
        self.last = self.last.max(other.last);
    }
}

/// What the runs in force have shown, by column id. Empty if no run is in force.
#[derive(Clone, Default)]
pub struct History(BTreeMap<i64, ColumnHistory>);

impl History {
    /// `around` is the time of the run being loaded, if it has one.
    pub fn read(warehouse: &Warehouse, table: &Table, around: Option<Time>) -> Result<Self> {
        Self::for_shard(warehouse, table, around, None)
    }

    /// The same, where only the runs of one shard are that run's neighbours, since another may have other columns.
    pub fn for_shard(warehouse: &Warehouse, table: &Table, around: Option<Time>, shard: Option<&str>) -> Result<Self> {
        let mut found = Self::select(warehouse, &format!("table_id = {}", table.id), around, shard)?;
        Ok(found.remove(&table.id).unwrap_or_default())
    }

    /// By table id, for runs that come after all others.
    pub fn of_every_table(warehouse: &Warehouse) -> Result<BTreeMap<i64, Self>> {
        Self::select(warehouse, "true", None, None)
    }

    fn select(
        warehouse: &Warehouse,
        condition: &str,
        around: Option<Time>,
        shard: Option<&str>,
    ) -> Result<BTreeMap<i64, Self>> {
        let sql = format!(
            "SELECT column_id, type, bool_and(canonical), bool_or(stamp), epoch_us(min(as_of)),
                    arg_min(position, (as_of, position)), epoch_us(max(as_of) FILTER (as_of <= coalesce({}, as_of) AND {})), table_id
             FROM _annals.run_columns JOIN _annals.runs USING (run)
             WHERE {condition} AND status = 'loaded'
             GROUP BY table_id, column_id, type",
            around.sql(),
 super::ledger::of_shard(warehouse, shard)
        );
        let rows = warehouse.rows(&sql, |row| {
            let first = (time_at(row, 4)?.unwrap_or_default(), row.get(5)?);
            let history = ColumnHistory {
                types: vec![],
                canonical: row.get(2)?,
                timestamp: row.get(3)?,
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

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of(&self, column: &Column) -> Option<&ColumnHistory> {
        self.0.get(&column.id)
    }

    /// Whether the run just before the one being loaded had the column or, if none is before it, the run just after.
    pub fn neighbour_had(&self, column: &Column) -> bool {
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
    pub fn record(
        &mut self,
        warehouse: &Warehouse,
        table: &Table,
        run: i64,
        as_of: Time,
        continues: bool,
        columns: &[Collected],
    ) -> Result<()> {
        let mut rows = Vec::new();
        for &Collected { column_id, position, column_type, canonical, timestamp } in columns {
            rows.push(format!(
                "{}, {run}, {column_id}, {position}, '{column_type}', {canonical}, {timestamp}",
                table.id
            ));
            let first = (as_of, position as i64);
            self.absorb(column_id, ColumnHistory { types: vec![column_type], canonical, timestamp, first, last: None });
        }
        if continues {
            return warehouse.execute(&format!(
                "INSERT INTO _annals.run_columns VALUES ({}) EXCEPT FROM _annals.run_columns WHERE run = {run}",
                rows.join("), (")
            ));
        }
        rows.into_iter()
            .try_for_each(|values| warehouse.buffer_row(CatalogRow { table: "run_columns", replaces: None, values }))
    }

    /// Sets what depends on which runs are in force, and must not depend on the order in which they came.
    pub fn arrange(&self, table: &mut Table) {
        let fill = table.settings.on_new_column == Some(OnNewColumn::Fill);
        for column in &mut table.columns {
            let Some(history) = self.of(column) else { continue };
            if matches!(column.role, Role::Tracked | Role::Timestamp) {
                column.role = if history.timestamp { Role::Timestamp } else { Role::Tracked };
            }
            column.filled_at = Some(history.first.0).filter(|first| fill && Some(*first) > self.earliest());
        }
        table.columns.sort_by_cached_key(|column| (self.of(column).map(|history| history.first), column.name.clone()));
    }
}
