//! `status` and `check`: whether the tables are fresh, and sound.

use std::collections::BTreeMap;

use annals_connectors::registry;
use annals_core::error::{Error, Result};
use annals_core::source::{Lag, ReadOptions};
use annals_history::catalog::checkpoints;
use annals_history::query::Rows;
use annals_history::query::check::{self, Finding};
use annals_history::query::status::LogStanding;
use annals_history::table::Table;
use chrono::TimeDelta;
use itertools::Itertools;

use crate::options::RunOptions;
use crate::project::Annals;

/// A listing, and what it has found to be wrong.
#[non_exhaustive]
pub struct Inspection {
    /// What the command prints.
    pub rows: Rows,
    /// The error that it then exits with, if any.
    pub fault: Option<Error>,
}

impl Annals {
    /// Each table's size, freshness, position and lag. No names means all. One that was last loaded over `max_age` ago
    /// is a fault. A source that does not answer leaves its lag out, and gives a warning.
    pub fn status(&self, tables: &[String], max_age: Option<TimeDelta>) -> Result<Inspection> {
        let mut warnings = Vec::new();
        let backlogs =
            self.backlogs(|table, error| warnings.push(format!("its lag is not known: {}", error.about(table))))?;
        let configured = self.config.tables.keys().collect_vec();
        let (rows, fault) =
            annals_history::query::status::status(self.readable()?, &configured, tables, &backlogs, max_age)?;
        Ok(Inspection { rows: rows.with_warnings(warnings), fault })
    }

    /// Reads every block, and verifies that each table's history is sound. No names means all. With `source`, it also
    /// reads each database table whole, for the changes that an ordinary run would miss.
    pub fn check(&self, tables: &[String], source: bool) -> Result<Inspection> {
        let drift = if source { self.drift(tables)? } else { vec![] };
        check::check(self.readable()?, tables, drift).map(|(rows, fault)| Inspection { rows, fault })
    }

    /// How far behind its log or topic each table is, as its source tells now.
    fn backlogs(&self, mut warn: impl FnMut(&str, Error)) -> Result<Vec<LogStanding>> {
        // The warehouse is not held while sources are waited for.
        let checkpoints = checkpoints::of_every_table(&self.readable()?)?;
        let (mut backlogs, mut by_source) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (table, checkpoint) in &checkpoints {
            let Some(position) = registry::position_of(checkpoint)? else { continue };
            backlogs.push(LogStanding {
                table: table.clone(),
                position,
                complete_at: checkpoint.current_load,
                lag: Lag::default(),
            });
            match self.config.table(table)?.map(|_| self.configured(table)) {
                Some(Ok((table, source))) => by_source.entry(source).or_default().push(table),
                Some(Err(error)) => warn(table, error),
                None => {}
            }
        }
        for (name, tables) in by_source {
            let connector = self
                .connector(&name)
                .inspect_err(|error| tables.iter().for_each(|table| warn(&table.name, error.clone())));
            for mut source in
                connector.map(|connector| connector.sources(tables, ReadOptions::default())).unwrap_or_default()
            {
                for table in source.tables().into_iter().cloned().collect_vec() {
                    let lag = source
                        .lag(&table, &checkpoints[&table.name])
                        .inspect_err(|error| warn(&table.name, error.clone()));
                    backlogs
                        .iter_mut()
                        .filter(|backlog| backlog.table == table.name)
                        .for_each(|backlog| backlog.lag = lag.clone().unwrap_or_default());
                }
            }
        }
        Ok(backlogs)
    }

    /// One finding for each database table that has been loaded. A snapshot misses nothing, but it may be refused.
    /// No names means every configured table.
    fn drift(&self, names: &[String]) -> Result<Vec<Finding>> {
        let (warehouse, mut tables) = (self.readable()?, Vec::new());
        for name in self.chosen(names)? {
            if self.connector(&self.configured(name)?.1)?.into_server().is_some() {
                tables.extend(Table::find(&warehouse, name)?.map(|table| table.name));
            }
        }
        drop(warehouse);
        if tables.is_empty() {
            return Ok(vec![]);
        }
        let options =
            RunOptions { tables, dry_run: true, allow_mass_delete: true, checks_source: true, ..RunOptions::default() };
        let reports = self.run(&options)?;
        match reports.iter().find_map(|report| report.error.clone()) {
            Some(error) => Err(error),
            None => Ok(options.tables.iter().map(|table| Finding::of_drift(table, &reports)).collect()),
        }
    }
}
