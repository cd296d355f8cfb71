//! Another tool's type-2 table as input: each version is an observation at its start, and each gap one of a delete.
//!
//! The observations go to a temporary file first, since the table may be in the very file that is the warehouse.

mod layout;
mod locate;
mod versions;

use annals_core::config::Plan;
use annals_core::error::{Error, Result, counted};
use annals_core::file::{self, Plain};
use annals_core::format::parquet::Parquet;
use annals_core::input::{Description, Events, Input, Parts, adjusted};
use annals_core::report::RunReport;
use annals_core::sql::Literal;
use annals_core::value::time::Time;
use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use itertools::Itertools;

use self::versions::Versions;
use crate::warehouse::{Limits, Warehouse, time_at};

pub use self::layout::{ImportLayout, Tool, matching_name};
pub use self::versions::Dropped;

pub struct Origin<'a> {
    pub file: &'a Plain,
    /// The table in a DuckDB file.
    pub table: Option<&'a str>,
    pub layout: ImportLayout,
    pub repair: bool,
}

/// It is given the text of each of a key's parts.
pub type KeyTest<'a> = &'a dyn Fn(&[String]) -> bool;

pub struct ImportedHistory {
    observations: Parquet,
    description: Description,
    pub digest: String,
    /// The time of the last observation.
    pub newest: Time,
    pub rows: u64,
    pub dropped: Vec<Dropped>,
    pub warnings: Vec<String>,
}

impl ImportedHistory {
    pub fn read(origin: &Origin, plan: &Plan, is_forgotten: Option<KeyTest>, limits: Limits) -> Result<Self> {
        let (engine, layout) = (Warehouse::bare(limits)?, &origin.layout);
        let (relation, label) = locate::locate(&engine, origin.file, layout, origin.table, &plan.table)?;
        let described = engine
            .describe(&relation)
            .map_err(|error| Error::refused(format!("cannot read {label}: {}", error.source_message())))?;
        let mut columns =
            described.iter().map(|(name, _)| name.clone()).filter(|name| !layout.owns(name)).collect_vec();
        let find = |name: &String| {
            matching_name(name, &columns).or_else(|| matching_name(plan.stored_name(name), &columns)).cloned()
        };
        let key: Option<Vec<_>> = plan.settings.key.iter().map(find).collect();
        let key = key.filter(|key| !key.is_empty()).ok_or_else(|| {
            Error::usage(format!("the key is not set, or {label} lacks a column of it"))
                .with_hint(format!("name the columns that identify a row with --key, from: {}", columns.join(", ")))
        })?;
        let ignored = plan.settings.ignore.iter().filter_map(find).collect_vec();
        let listed = plan.settings.columns.iter().filter_map(find).chain(key.clone()).collect_vec();
        let hashed = plan.settings.hash.iter().filter_map(find).collect_vec();
        if hashed.iter().any(|name| key.contains(name)) {
            return Err(Error::usage(
                "its key is under hash, and the faults of another tool's history are told by their keys",
            )
            .with_hint("import it without hash. Once that is set again, the next load hashes its past too"));
        }
        columns.retain(|name| !ignored.contains(name) && (plan.settings.columns.is_empty() || listed.contains(name)));

        let versions = Versions { engine: &engine, label: &label, key: &key, columns: &columns };
        versions.stage(&relation, &described, layout, plan.zone)?;
        let left_out = is_forgotten.map_or(Ok(0), |is_forgotten| versions.leave_out(is_forgotten))?;
        let (mut warnings, observations) = (versions.judge(origin.repair)?, versions.observations());
        warnings.extend(
            (left_out > 0).then(|| format!("{label}: left out {} whose key is forgotten", counted(left_out, "row"))),
        );
        let newest = engine.one(&format!("SELECT max(_annals_at) FROM {observations}"), |row| time_at(row, 0))?;
        let newest = newest.ok_or_else(|| Error::refused(format!("{label} has no versions")))?;
        let spool = Plain::spooled(&label, |_| Ok(()))?;
        let path = spool.path.clone();
        engine.write_parquet(&format!("FROM {}", engine.lossless(&observations)?), &path)?;

        let (observations, mut dropped) = (Parquet::open(spool, None)?, versions.dropped(layout)?);
        if !hashed.is_empty() {
            dropped.iter_mut().for_each(|dropped| dropped.record = None);
        }
        let mut description = Description { label, file: None, ..observations.description().clone() };
        description.columns.truncate(columns.len());
        let (digest, rows) = (file::digest(&path)?, engine.count("SELECT count(*) FROM versions")?);
        Ok(Self { observations, description, digest, newest, rows, dropped, warnings })
    }
}

impl Input for ImportedHistory {
    fn description(&self) -> &Description {
        &self.description
    }

    fn read(&mut self, wanted: &[usize]) -> Result<Parts<'_>> {
        let width = self.description.columns.len();
        Ok(adjusted(self.observations.read(&[wanted, &[width, width + 1]].concat())?, |batch| {
            let own = batch.columns.split_off(batch.columns.len() - 2);
            let (at, gone) = (own[0].as_primitive::<Int64Type>(), own[1].as_boolean());
            batch.events = Some(Events { at: at.iter().collect(), gone: gone.values().iter().collect() });
            Ok(())
        }))
    }
}

/// Counts the run in the other tool's rows, and keeps those that were left out.
pub fn record_import(warehouse: &Warehouse, imported: &ImportedHistory, report: &mut RunReport) -> Result<()> {
    (report.read, report.rejected) = (imported.rows, imported.dropped.len() as u64);
    report.warnings.extend(imported.warnings.iter().cloned());
    let RunReport { run, read, rejected, .. } = *report;
    let (name, input) = (report.table.sql(), report.input.sql());
    for rows in imported.dropped.chunks(1000) {
        let row = |Dropped { row, reason, record }: &Dropped| {
            format!("({run}, {name}, {input}, {row}, {}, {})", reason.sql(), record.sql())
        };
        warehouse.execute(&format!("INSERT INTO _annals.rejects VALUES {}", rows.iter().map(row).join(", ")))?;
    }
    warehouse.execute(&format!(
        "UPDATE _annals.runs SET read = {read}, rejected = {rejected} WHERE run = {run};
         UPDATE _annals.tables SET imported = true WHERE table_name = {name}"
    ))
}
