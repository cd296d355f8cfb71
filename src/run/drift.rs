//! `check --source`: the changes that the capture modes miss, found by a dry run that verifies every row.

use annals_connectors::registry::Location;
use annals_core::error::Result;
use annals_history::query::check::Finding;
use annals_history::table::Table;

use super::Annals;
use super::options::RunOptions;

impl Annals {
    /// One finding for each database table that has been loaded. A snapshot misses nothing, but it may be refused.
    /// No names means every configured table.
    pub(crate) fn drift(&self, names: &[String]) -> Result<Vec<Finding>> {
        let (warehouse, mut tables) = (self.readable()?, Vec::new());
        for name in self.chosen(names)? {
            if matches!(self.source_of(name)?.2, Location::Database(_)) {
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
