//! The warehouse, as its sinks read it.

pub(crate) mod change_table;
pub(crate) mod dataset;

use annals_core::config::ChangeMode;
use annals_core::error::{Error, Result};
use annals_core::failpoint;
use annals_core::sink::{Backlog, Dataset, Feed, WarehouseState};
use annals_core::sql::Literal;
use arrow::array::RecordBatch;
use itertools::Itertools;

use crate::catalog::sink_offsets::{self, Behind};
use crate::query::added;
use crate::table::Table;
use crate::table::relation::Relation;
use crate::warehouse::Warehouse;

pub struct WarehouseFeed<'a> {
    warehouse: &'a Warehouse,
    backlogs: Vec<Behind>,
}

impl<'a> WarehouseFeed<'a> {
    /// For a sink that no table names, and that takes datasets.
    pub fn of_datasets(warehouse: &'a Warehouse) -> Self {
        Self { warehouse, backlogs: Vec::new() }
    }

    /// The name and the feed of each sink that lacks some changes.
    pub fn of_sinks_behind(warehouse: &'a Warehouse) -> Result<Vec<(String, Self)>> {
        let by_sink = sink_offsets::behind(warehouse)?.into_iter().chunk_by(|behind| behind.sink.clone());
        Ok(by_sink
            .into_iter()
            .map(|(sink, backlogs)| (sink, Self { warehouse, backlogs: backlogs.collect() }))
            .collect())
    }

    fn offer(&self, behind: &Behind, take: &mut dyn FnMut(&dyn Backlog) -> Result<i64>) -> Result<()> {
        let (warehouse, table) = (self.warehouse, &Table::named(self.warehouse, &behind.table)?);
        let committed = take(&TableBacklog { warehouse, table, behind })?;
        failpoint::at("sink-committed");
        warehouse.transaction(|| {
            sink_offsets::set(warehouse, table, &behind.sink, committed)?;
            change_table::trim(warehouse, table)
        })
    }
}

impl Feed for WarehouseFeed<'_> {
    fn offer_changes(&self, take: &mut dyn FnMut(&dyn Backlog) -> Result<i64>) -> Result<()> {
        let unsent = |Behind { table, sink, .. }: &Behind, error: Error| {
            let way_out = format!(
                "{}. The changes are kept, and the next run sends them",
                error.hint().unwrap_or("remove the cause")
            );
            error.about(format!("the changes of {table} are stored and not sent to {sink}")).with_hint(way_out)
        };
        let outcomes =
            self.backlogs.iter().map(|behind| self.offer(behind, take).map_err(|error| unsent(behind, error)));
        outcomes.fold(Ok(()), Result::and)
    }

    fn warehouse(&self) -> Result<WarehouseState<'_>> {
        let sql = "SELECT (SELECT coalesce(max(run), 0) FROM _annals.runs),
                          concat((SELECT epoch_us(max(finished_at)) FROM _annals.runs WHERE kind IN ('forget', 'prune', 'alter')),
                                 (SELECT string_agg(concat(' ', table_id, '.', column_id), '' ORDER BY table_id, column_id)
                                  FROM _annals.stored_columns WHERE role = 'ignored'))";
        let (Warehouse { id, path, format, .. }, (last_run, withheld)) =
            (self.warehouse, self.warehouse.one(sql, |row| row.try_into())?);
        Ok(WarehouseState { id, path, format: *format, last_run, withheld })
    }

    fn datasets(&self) -> Result<Vec<Box<dyn Dataset + '_>>> {
        dataset::all(self.warehouse)
    }
}

struct TableBacklog<'a> {
    warehouse: &'a Warehouse,
    table: &'a Table,
    behind: &'a Behind,
}

impl Backlog for TableBacklog<'_> {
    fn topic(&self) -> &str {
        self.table.topic()
    }

    fn mode(&self) -> ChangeMode {
        self.table.settings.mode.unwrap_or_default()
    }

    fn key(&self) -> Vec<usize> {
        let position = |id| self.table.shown().position(|column| column.id == id);
        self.table.key().iter().filter_map(|part| Some(1 + position(part.id)?)).collect()
    }

    fn end(&self) -> i64 {
        self.table.last_change.unwrap_or_default()
    }

    fn read(&self, take: &mut dyn FnMut(&RecordBatch) -> Result<()>) -> Result<()> {
        let Self { warehouse, table, behind: Behind { sink, offset, .. } } = self;
        let sql = format!(
            "SELECT v.change AS {}, {}, v.changed_at AS {} FROM {} v
             WHERE v.sequence > {offset} AND coalesce(v.only_for = {}, true) ORDER BY v.sequence",
            added(table, "change"),
            table.all_named("v"),
            added(table, "changed_at"),
            Relation::Changes(table.id),
            sink.sql()
        );
        warehouse.stream(&sql, |batch| take(&batch)).map(drop)
    }
}
