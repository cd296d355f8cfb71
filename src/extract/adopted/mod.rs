//! Another tool's type-2 table as input: each version is an observation at its start, and each gap one of a delete.
//!
//! The observations go to a temporary file first, since the table may be in the very file that is the warehouse.

mod layout;
mod locate;
mod versions;

use std::path::Path;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use itertools::Itertools;

pub(crate) use self::layout::{Layout, Tool, spelt_like};
pub(crate) use self::versions::Dropped;
use self::versions::Versions;
use super::file::{self, Plain, parquet::Parquet};
use super::{Description, Events, Input, Parts, adjusted};
use crate::config::Plan;
use crate::error::{Error, Result, counted};
use crate::time::Time;
use crate::warehouse::{Limits, Warehouse, time_at};

pub(crate) struct Origin<'a> {
    pub(crate) file: &'a Path,
    /// The table in a DuckDB file.
    pub(crate) table: Option<&'a str>,
    pub(crate) layout: Layout,
    pub(crate) repair: bool,
}

/// It is given the text of each of a key's parts.
pub(crate) type KeyTest<'a> = &'a dyn Fn(&[String]) -> bool;

pub(crate) struct Adopted {
    observations: Parquet,
    description: Description,
    pub(crate) digest: String,
    /// The time of the last observation.
    pub(crate) newest: Time,
    pub(crate) rows: u64,
    pub(crate) dropped: Vec<Dropped>,
    pub(crate) warnings: Vec<String>,
}

impl Adopted {
    pub(crate) fn read(origin: &Origin, plan: &Plan, is_forgotten: Option<KeyTest>, limits: Limits) -> Result<Self> {
        let (engine, layout) = (Warehouse::bare(limits)?, &origin.layout);
        let (relation, label) = locate::locate(&engine, origin.file, layout, origin.table, &plan.table)?;
        let described = engine
            .describe(&relation)
            .map_err(|error| Error::refused(format!("cannot read {label}: {}", error.cause_in_duckdb())))?;
        let mut columns =
            described.iter().map(|(name, _)| name.clone()).filter(|name| !layout.owns(name)).collect_vec();
        let find = |name: &String| {
            spelt_like(name, &columns).or_else(|| spelt_like(plan.stored_name(name), &columns)).cloned()
        };
        let key: Option<Vec<_>> = plan.settings.key.iter().map(find).collect();
        let key = key.filter(|key| !key.is_empty()).ok_or_else(|| {
            Error::usage(format!("the key is not set, or {label} lacks a column of it"))
                .with_hint(format!("name the columns that identify a row with --key, from: {}", columns.join(", ")))
        })?;
        let ignored = plan.settings.ignore.iter().filter_map(find).collect_vec();
        columns.retain(|name| !ignored.contains(name));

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

        let (observations, dropped) = (Parquet::open(spool)?, versions.dropped(layout)?);
        let mut description = Description { label, file: None, ..observations.description().clone() };
        description.columns.truncate(columns.len());
        let (digest, rows) = (file::digest(&path)?, engine.count("SELECT count(*) FROM versions")?);
        Ok(Self { observations, description, digest, newest, rows, dropped, warnings })
    }
}

impl Input for Adopted {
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
