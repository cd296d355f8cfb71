//! The warehouse, as its sinks read it.

pub(crate) mod change_table;
mod dataset;
pub mod outbox;
mod position;
mod view;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use annals_core::config::{ChangeMode, EngineKind};
use annals_core::error::{Error, Result};
use annals_core::failpoint;
use annals_core::sink::{Backlog, Dataset, Feed, TableViews, ViewFiles, WarehouseState};
use annals_core::value::ColumnType;
use arrow::array::RecordBatch;
use itertools::Itertools;

use self::dataset::StoredDataset;
use self::outbox::Outbox;
use self::position::Standing;
use self::view::TableView;
use crate::catalog::ledger::ERASES;
use crate::catalog::sink_offsets::{self, Behind};
use crate::published::views_file;

use crate::table::Table;
use crate::table::relation::Relation;
use crate::views;
use crate::warehouse::Warehouse;

pub use position::mark_restored;

pub struct WarehouseFeed<'a> {
    warehouse: &'a Warehouse,
    outboxes: Vec<Outbox<'a>>,
    backlogs: Vec<Behind>,
    /// Whether the sink has the table of a name. `None` for the whole warehouse.
    chosen: Option<&'a dyn Fn(&str) -> bool>,
    standings: OnceCell<Vec<Rc<Standing<'a>>>>,
}

impl<'a> WarehouseFeed<'a> {
    /// For a published folder.
    pub fn whole(warehouse: &'a Warehouse) -> Self {
        Self { warehouse, outboxes: Vec::new(), backlogs: Vec::new(), chosen: None, standings: OnceCell::new() }
    }

    /// For a lake, which has the tables whose names are `chosen`.
    pub fn of_tables(warehouse: &'a Warehouse, chosen: &'a dyn Fn(&str) -> bool) -> Self {
        Self { chosen: Some(chosen), ..Self::whole(warehouse) }
    }

    /// The name and the feed of each sink that lacks some changes.
    pub fn of_sinks_behind(warehouse: &'a Warehouse) -> Result<Vec<(String, Self)>> {
        let (mut by_sink, empty) = (BTreeMap::new(), || Self::whole(warehouse));
        for outbox in Outbox::all(warehouse)? {
            by_sink.entry(outbox.sink.clone()).or_insert_with(empty).outboxes.push(outbox);
        }
        for behind in sink_offsets::behind(warehouse)? {
            by_sink.entry(behind.sink.clone()).or_insert_with(empty).backlogs.push(behind);
        }
        Ok(by_sink.into_iter().collect())
    }

    /// Whether any sink lacks some changes. Only a migration can tell that of format 1.
    pub fn has_unsent(warehouse: &'a Warehouse) -> Result<bool> {
        Ok(warehouse.format < 2 || !Self::of_sinks_behind(warehouse)?.is_empty())
    }

    /// The views that `drop` and `alter` have taken away, but for those whose names one of the sink's tables has again.
    pub fn dropped_views(&self) -> Result<Vec<String>> {
        if self.warehouse.format < 2 {
            return Ok(vec![]);
        }
        let mut dropped: Vec<String> =
            self.warehouse.rows("SELECT DISTINCT view_name FROM _annals.dropped", |row| row.get(0))?;
        if !dropped.is_empty() {
            let present = self.standings()?.iter().flat_map(|standing| views::names(&standing.table)).collect_vec();
            dropped.retain(|name| !present.contains(name));
        }
        Ok(dropped)
    }

    fn has(&self, table: &Table) -> bool {
        // A table on Spark is in the published layout already, in its own storage.
        self.chosen.map_or(table.engine() == EngineKind::Duckdb, |chosen| chosen(&table.name))
    }

    /// Those of the sink's tables.
    fn standings(&self) -> Result<&[Rc<Standing<'a>>]> {
        if let Some(known) = self.standings.get() {
            return Ok(known);
        }
        let tables = Table::every(self.warehouse)?.into_iter().filter(|table| self.has(table));
        let found = tables.map(|table| Standing::of(self.warehouse, table).map(Rc::new)).try_collect()?;
        Ok(self.standings.get_or_init(|| found))
    }

    fn datasets_of_tables(&self, with_runs: bool) -> Result<Vec<StoredDataset<'a>>> {
        self.standings()?.iter().map(|standing| StoredDataset::of_table(standing, with_runs)).flatten_ok().collect()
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
        let unsent = |table: &str, sink: &str, error: Error| {
            let way_out = format!(
                "{}. The changes are kept, and the next run sends them",
                error.hint().unwrap_or("remove the cause")
            );
            error.about(format!("the changes of {table} are stored and not sent to {sink}")).with_hint(way_out)
        };
        // A table's later changes wait for its outbox.
        let (mut outcome, mut waiting) = (Ok(()), Vec::new());
        for outbox in &self.outboxes {
            if !waiting.contains(&outbox.table())
                && let Err(error) = take(outbox).and_then(|_| self.warehouse.transaction(|| outbox.remove()))
            {
                outcome = outcome.and(Err(unsent(outbox.table(), &outbox.sink, error)));
                waiting.push(outbox.table());
            }
        }
        let ready = self.backlogs.iter().filter(|behind| !waiting.contains(&&*behind.table));
        let outcomes =
            ready.map(|behind| self.offer(behind, take).map_err(|error| unsent(&behind.table, &behind.sink, error)));
        outcomes.fold(outcome, Result::and)
    }

    fn warehouse(&self) -> Result<WarehouseState<'_>> {
        let hashed = "(SELECT string_agg(concat(' #', table_id, '.', hash(transforms)), '' ORDER BY table_id)
                       FROM _annals.tables WHERE contains(transforms, 'hashing'))";
        let sql = &format!(
            "SELECT (SELECT coalesce(max(run), 0) FROM _annals.runs),
                    concat((SELECT epoch_us(max(finished_at)) FROM _annals.runs WHERE {ERASES}),
                           (SELECT string_agg(concat(' ', table_id, '.', column_id), '' ORDER BY table_id, column_id)
                            FROM _annals.stored_columns WHERE role = 'ignored'), {})",
            if self.warehouse.format < 2 { "''" } else { hashed }
        );
        let (Warehouse { id, path, format, .. }, (last_run, withheld)) =
            (self.warehouse, self.warehouse.one(sql, |row| row.try_into())?);
        Ok(WarehouseState { id, path, format: *format, last_run, withheld, is_whole: self.chosen.is_none() })
    }

    fn tables(&self) -> Result<Vec<TableViews<'_>>> {
        let mut tables = Vec::new();
        for table in Table::every(self.warehouse)? {
            let is_wanted = self.has(&table);
            if is_wanted || table.withholds() {
                tables.push(TableView::all(Standing::of(self.warehouse, table)?, is_wanted));
            }
        }
        Ok(tables)
    }

    fn datasets(&self) -> Result<Vec<Box<dyn Dataset + '_>>> {
        let mut datasets = self.datasets_of_tables(self.chosen.is_none())?;
        if self.chosen.is_none() {
            datasets.extend(StoredDataset::of_catalog(self.warehouse));
        }
        Ok(datasets.into_iter().map(|dataset| Box::new(dataset) as _).collect())
    }

    fn write_views(&self, files: &ViewFiles, path: &Path) -> Result<()> {
        let datasets = self.datasets_of_tables(false)?.into_iter();
        let datasets = datasets.map(|dataset| ((dataset.is_private, dataset.name), dataset.relation)).collect();
        let tables = self.standings()?.iter().map(|standing| &standing.table).collect_vec();
        views_file::write(self.warehouse, &tables, &datasets, files, path)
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

    fn columns(&self) -> Vec<(String, ColumnType)> {
        change_table::sent_types(self.table)
    }

    fn key(&self) -> Vec<usize> {
        change_table::key_positions(self.table)
    }

    fn end(&self) -> i64 {
        self.table.last_change.unwrap_or_default()
    }

    fn read(&self, take: &mut dyn FnMut(&RecordBatch) -> Result<()>) -> Result<()> {
        let Self { warehouse, table, behind: Behind { sink, offset, .. } } = self;
        let sql = format!(
            "SELECT {} FROM {} v WHERE {} ORDER BY v.sequence",
            change_table::sent_columns(table),
            Relation::Changes(table.id),
            change_table::is_unsent(sink, *offset)
        );
        warehouse.stream(&sql, |batch| take(&batch)).map(drop)
    }
}
