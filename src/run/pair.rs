//! Two files as two snapshots in a scratch warehouse, so that `diff` reads and compares just as `load` does.

use std::path::Path;

use annals_core::config::{Format, Settings};
use annals_core::error::{Error, Result};
use annals_core::progress::Silent;
use annals_core::report::RunReport;
use annals_core::time;
use annals_core::value::ColumnType;
use annals_history::table::Table;
use annals_history::warehouse::{Limits, Warehouse};
use itertools::Itertools;

use super::files::Files;
use super::session::{Permits, Session};

pub(crate) const TABLE: &str = "diff";

/// Returns the warehouse and the second file's report, with the warnings of both.
pub(crate) fn load_pair(paths: [&Path; 2], settings: &Settings) -> Result<(Warehouse, RunReport)> {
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

pub(super) fn load(dated: &[Files], settings: &Settings) -> Result<(Warehouse, RunReport)> {
    let warehouse = Warehouse::in_memory(Limits::default())?;
    // What looks like damage is among the differences that are asked for.
    let permits = Permits { mass_delete: true, as_is: true, ..Permits::default() };
    let session = Session { warehouse: &warehouse, progress: &Silent, permits, dry_run: false, source: None };
    let mut last = RunReport::default();
    for mut report in dated.iter().flat_map(|files| files.load(&session, (TABLE, settings, false))) {
        report.error.take().map_or(Ok(()), Err)?;
        report.warnings.splice(..0, last.warnings);
        last = report;
    }
    Ok((warehouse, last))
}
