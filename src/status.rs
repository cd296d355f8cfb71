//! `status` and `check`: whether the tables are fresh, and sound.

use std::collections::BTreeMap;

use annals_connectors::registry;
use annals_core::error::{Error, Result};
use annals_core::source::catalog::TableCheckpoint;
use annals_core::source::{Lag, ReadOptions};
use annals_history::catalog::checkpoints;
use annals_history::query::Rows;
use annals_history::query::check::{self, Finding};
use annals_history::query::status::{self, LogStanding};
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
    /// Each table's size, freshness, position and lag. No names means all. With `max_age`, one that is still loaded is a
    /// fault if its last load is older, or its last run was refused or failed. A source that does not answer leaves its lag out, and gives a warning.
    pub fn status(&self, tables: &[String], max_age: Option<TimeDelta>) -> Result<Inspection> {
        let mut warnings = Vec::new();
        let backlogs =
            self.backlogs(|table, error| warnings.push(format!("its lag is not known: {}", error.about(table))))?;
        let (warehouse, sections) = (self.readable()?, self.sections()?);
        let configured = self.config.text.is_some().then_some(&sections[..]);
        let fault =
            max_age.map(|max_age| status::alarm(&warehouse, configured, tables, max_age)).transpose()?.flatten();
        Ok(Inspection { rows: status::status(warehouse, &sections, tables, &backlogs)?.with_warnings(warnings), fault })
    }

    /// Reads every block, and verifies that each table's history is sound. No names means all. With `source`, it also
    /// reads each database table whole, for the changes that an ordinary run would miss, and warns of the
    /// tables that the config lacks.
    pub fn check(&self, tables: &[String], source: bool) -> Result<Inspection> {
        let drift = if source { self.drift(tables)? } else { vec![] };
        let new_tables =
            if source && tables.is_empty() { crate::init::warn_of_new_tables(&self.config)? } else { vec![] };
        check::check(self.readable()?, tables, drift)
            .map(|(rows, fault)| Inspection { rows: rows.with_warnings(new_tables), fault })
    }

    /// How far behind its log or topic each table is, as its source tells now.
    fn backlogs(&self, mut warn: impl FnMut(&str, Error)) -> Result<Vec<LogStanding>> {
        // The warehouse is not held while sources are waited for.
        let checkpoints = checkpoints::of_every_table(&self.readable()?)?;
        let (mut backlogs, mut by_source) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for TableCheckpoint { table, shard, checkpoint } in &checkpoints {
            let Some(position) = registry::position_of(checkpoint)? else { continue };
            let (table, shard, complete_at) = (table.clone(), shard.clone(), checkpoint.current_load);
            match self.config.table(&table)?.map(|_| self.configured(&table)) {
                Some(Ok(shards)) => {
                    let Some((own, source)) =
                        shards.into_iter().find(|(own, _)| own.settings.shard() == shard.as_deref())
                    else {
                        continue;
                    };
                    by_source.entry(source).or_default().push((own, checkpoint, backlogs.len()));
                }
                Some(Err(error)) => warn(&table, error),
                None => {}
            }
            backlogs.push(LogStanding { table, shard, position, complete_at, lag: Lag::default() });
        }
        for (name, logged) in by_source {
            let tables = logged.iter().map(|(table, ..)| table.clone()).collect_vec();
            let connector = self
                .connector(&name)
                .inspect_err(|error| tables.iter().for_each(|table| warn(&table.name, error.clone())));
            for mut source in
                connector.map(|connector| connector.sources(tables, ReadOptions::default())).unwrap_or_default()
            {
                for (table, checkpoint, at) in &logged {
                    if source.tables().iter().any(|own| own.name == table.name) {
                        let lag = source.lag(table, checkpoint).inspect_err(|error| warn(&table.name, error.clone()));
                        backlogs[*at].lag = lag.unwrap_or_default();
                    }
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
            let connectors: Vec<_> =
                self.configured(name)?.iter().map(|(_, source)| self.connector(source)).try_collect()?;
            if connectors.into_iter().any(|connector| connector.into_server().is_some()) {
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
