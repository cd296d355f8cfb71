//! Two files as two snapshots in a scratch warehouse, so that `diff` reads and compares just as `load` does.

use std::path::Path;

use annals_connectors::files::{Files, NamedFiles};
use annals_core::config::{Format, Settings, SparkConfig};
use annals_core::error::{Error, Result};
use annals_core::fs::scratch;
use annals_core::progress::Silent;
use annals_core::report::RunReport;
use annals_core::source::SourceTable;
use annals_core::time;
use annals_core::value::ColumnType;
use annals_history::ingest::attempt::Permits;
use annals_history::query::Rows;
use annals_history::store::Store;
use annals_history::table::Table;
use annals_history::warehouse::{Limits, Warehouse};
use itertools::Itertools;

use crate::pipeline::{Pipeline, Warehousing};

pub(crate) const TABLE: &str = "diff";

/// The rows that differ between two files, and the report of comparing them. It needs no warehouse.
pub fn diff(old: &Path, new: &Path, settings: &Settings) -> Result<(Rows, RunReport)> {
    scratch::sweep(&std::env::temp_dir());
    let (warehouse, report) = load_pair([old, new], settings)?;
    Ok((annals_history::query::diff::diff(warehouse, TABLE)?, report))
}

/// Returns the warehouse and the second file's report, with the warnings of both.
fn load_pair(paths: [&Path; 2], settings: &Settings) -> Result<(Warehouse, RunReport)> {
    if settings.format.is_some_and(Format::is_events) {
        return Err(Error::usage("diff compares two snapshots, and events are none")
            .with_hint("load them, and use `annals changes`"));
    }
    // Made once, since stdin cannot be read again.
    let dated = |(at, path)| Files::named(TABLE, settings, &[path], Some(time::from_micros(at)), Path::new(""));
    let pair: Vec<_> = (0..).zip(paths).map(dated).try_collect()?;
    load(&pair, settings).or_else(|refusal| {
        // Stored history cannot always turn into text without loss. Here both files are at hand, so it can.
        let (Ok(old), Ok(new)) = (table_of(&pair[..1], settings), table_of(&pair[1..], settings)) else {
            return Err(refusal);
        };
        let mut settings = settings.clone();
        for column in &old.columns {
            if new
                .column(&column.name)
                .is_some_and(|other| other.column_type.join(column.column_type) == ColumnType::Text)
            {
                settings.types.entry(column.name.clone()).or_insert_with(|| "text".into());
            }
        }
        load(&pair, &settings)
    })
}

fn table_of(file: &[Files], settings: &Settings) -> Result<Table> {
    Table::named(&load(file, settings)?.0, TABLE)
}

pub(crate) fn load(dated: &[Files], settings: &Settings) -> Result<(Warehouse, RunReport)> {
    let store = Store::new(Warehouse::in_memory(Limits::default())?, SparkConfig::default(), Path::new(""));
    // What looks like damage is among the differences that are asked for.
    let permits = Permits { mass_delete: true, as_is: true, ..Permits::default() };
    let table = SourceTable { name: TABLE.into(), settings: settings.clone(), ..SourceTable::default() };
    let pipeline = Pipeline::new(Warehousing::Held(&store), &Silent, permits, false);
    dated.iter().for_each(|files| pipeline.drain(&mut NamedFiles { table: table.clone(), files: files.clone() }));
    let mut last = RunReport::default();
    for mut report in pipeline.into_reports() {
        report.error.take().map_or(Ok(()), Err)?;
        report.warnings.splice(..0, last.warnings);
        last = report;
    }
    Ok((store.warehouse, last))
}
