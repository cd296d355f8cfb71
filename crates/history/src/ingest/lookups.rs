//! The warehouse's answers to what a source may ask.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::path::Path;

use annals_core::error::Result;
use annals_core::source::SourceTable;
use annals_core::source::admission::SourceRecord;
use annals_core::source::catalog::{Catalog, LoadedFile, LoadedFiles, StoredTable, TableCheckpoint, TableState};
use annals_core::source::checkpoint::Checkpoint;
use annals_core::value::time::Time;

use super::target::Target;
use crate::catalog::file_traits::FileTraits;
use crate::catalog::ledger::{self, Recorded};
use crate::catalog::{audit, checkpoints, delivered, sources};
use crate::table::Table;
use crate::warehouse::Warehouse;

impl Catalog for Warehouse {
    fn identity(&self) -> (&str, &Path) {
        (&self.id, &self.path)
    }

    fn table(&self, table: &SourceTable) -> Result<TableState> {
        Target::resolve(self, table).map(|target| target.state())
    }

    fn checkpoint(&self, table: &SourceTable) -> Result<Option<Checkpoint>> {
        checkpoints::read(self, table.name.trim(), table.settings.shard())
    }

    fn checkpoints(&self) -> Result<Vec<TableCheckpoint>> {
        checkpoints::of_every_table(self)
    }

    fn sources(&self, table: &SourceTable) -> Result<Vec<SourceRecord>> {
        sources::of_table(self, table.name.trim(), table.settings.shard())
    }

    fn loaded_files(&self, table: &SourceTable) -> Result<LoadedFiles> {
        let (stored, shard) = (Table::find(self, &table.name)?, table.settings.shard());
        let loaded = |Recorded { run, kind, as_of, file, .. }| Some(LoadedFile { run, kind, as_of, file: file? });
        Ok(LoadedFiles {
            runs: ledger::files(self, &table.name, shard)?.into_iter().filter_map(loaded).collect(),
            has_marker: stored
                .as_ref()
                .map_or(Ok(false), |table| FileTraits::last(self, &table.name, shard).map(|last| last.has_marker))?,
            engine: stored.as_ref().map(Table::engine),
        })
    }

    fn delivered_among(&self, table: &StoredTable, events: &[(Time, u64)]) -> Result<HashMap<(Time, u64), usize>> {
        delivered::among(self, table, events)
    }

    fn pruned_spans(&self, table: &StoredTable) -> Result<Vec<RangeInclusive<Time>>> {
        delivered::pruned_spans(self, table)
    }

    fn relying_since(
        &self,
        table: &StoredTable,
        since: Time,
        first_run: i64,
    ) -> Result<HashMap<Option<u64>, (Time, i64)>> {
        delivered::relying_since(self, table, since, first_run)
    }

    fn keys_observed_since(&self, table: &str, since: Time) -> Result<HashSet<u64>> {
        let table = Table::named(self, table)?;
        key_hashes(self, &table, &table.keys_observed_since(since))
    }

    fn audited_from(&self, source: &str, first: i64) -> Result<HashSet<(Option<i64>, Option<Time>)>> {
        audit::numbered_from(self, source, first)
    }

    fn tables_with_erasures(&self) -> Result<Vec<String>> {
        audit::forgetful(self)
    }
}

pub(super) fn key_hashes(warehouse: &Warehouse, table: &Table, rows: &str) -> Result<HashSet<u64>> {
    let hashes = warehouse.rows(&format!("SELECT hash({}) FROM {rows} v", table.keys("v")), |row| row.get(0))?;
    Ok(hashes.into_iter().collect())
}
