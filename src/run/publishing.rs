//! What follows a commit: sending, publishing and purging. And when a command reads the published copy instead.

use std::path::{Path, PathBuf};
use std::time::Duration;

use annals_core::error::{Error, ErrorKind, Result};
use annals_core::fs::{Access, atomic};
use annals_core::report::RunReport;
use annals_core::time;
use annals_history::publish::{Published, known, publish, reader};
use annals_history::table::Table;
use annals_history::warehouse::Warehouse;
use itertools::Itertools;

use super::Annals;

const DEFAULT_FOLDER: &str = "published";

impl Annals {
    /// The default is the config's folder, else the one last published to.
    pub(crate) fn publish(&self, folder: Option<PathBuf>) -> Result<(PathBuf, Published)> {
        let warehouse = self.readable()?;
        let folder = match folder.or_else(|| self.publish_to.clone()) {
            Some(folder) => folder,
            None => known::folders(&self.path)?.into_iter().next().unwrap_or_else(|| DEFAULT_FOLDER.into()),
        };
        publish(&warehouse, &folder).map(|published| (folder, published))
    }

    /// Follows runs, whatever their outcome, so that what a killed command has left undone is done. A step that fails
    /// adds a report.
    pub(super) fn conclude(&self, warehouse: Warehouse, dry_run: bool, mut reports: Vec<RunReport>) -> Vec<RunReport> {
        let failures = self.deliver_and_close(warehouse, dry_run).into_iter();
        reports.extend(failures.map(|(step, input, error)| self.failure(step, &input, error)));
        reports
    }

    /// The same for a job that is no run.
    pub(super) fn conclude_amendment(&self, warehouse: Warehouse, dry_run: bool) -> Result<()> {
        self.deliver_and_close(warehouse, dry_run).pop().map_or(Ok(()), |(.., error)| Err(error))
    }

    /// Sends, publishes and purges. Returns each step that has failed, with what it was about.
    fn deliver_and_close(&self, warehouse: Warehouse, dry_run: bool) -> Vec<(&'static str, String, Error)> {
        let mut steps = Vec::new();
        if !dry_run {
            let folder = self.publish_to.iter().map(|folder| folder.display()).join("");
            steps.push(("(send)", String::new(), self.send_changes(&warehouse)));
            steps.push(("(publish)", folder, self.refresh_copies(&warehouse)));
        }
        if warehouse.is_purge_due() && !dry_run {
            let purged = warehouse.purge().map_err(|error| {
                error.about("what was erased is in no table, and still among the warehouse's bytes").with_hint(
                    "the purge needs room for a copy beside the warehouse. Each command that writes tries it again",
                )
            });
            steps.push(("(purge)", self.path.display().to_string(), purged));
        } else if self.is_last_call {
            warehouse.close_for_exit(&self.path);
        }
        steps.into_iter().filter_map(|(step, input, outcome)| Some((step, input, outcome.err()?))).collect()
    }

    /// The config's folder, and any other that has what has since been erased or ignored. One that fails does not stop
    /// the others.
    pub(super) fn refresh_copies(&self, warehouse: &Warehouse) -> Result<()> {
        let configured = self.publish_to.as_ref().and_then(|folder| folder.canonicalize().ok());
        let (outdated, fault) = match known::outdated(warehouse) {
            Ok(outdated) => (outdated, Ok(())),
            Err(error) => (vec![], Err(error)),
        };
        let others = outdated.into_iter().rev().filter(|folder| Some(folder) != configured.as_ref());
        others.chain(self.publish_to.clone()).map(|folder| self.refresh(warehouse, &folder)).fold(fault, Result::and)
    }

    fn refresh(&self, warehouse: &Warehouse, folder: &Path) -> Result<()> {
        publish(warehouse, folder).map(drop).map_err(|error| {
            let way_out = error.hint().unwrap_or("remove the cause");
            Error::new(error.kind(), format!("the warehouse is up to date, and {} is not: {error}", folder.display()))
                .with_hint(format!("{way_out}, then run `annals publish`"))
        })
    }

    /// The warehouse or, while it is busy, its published copy with a warning that says so. The copy lacks the values
    /// that were replaced in place, so it may not serve for the `changes_of` a table.
    pub(crate) fn readable_at_once(&self, changes_of: Option<&str>) -> Result<(Warehouse, Option<String>)> {
        let busy = match Warehouse::open(&self.path, Access::Read, Duration::ZERO, self.limits) {
            Err(error) if error.kind() == ErrorKind::Busy => error,
            opened => return Ok((opened?, None)),
        };
        let folders = known::folders(&self.path).unwrap_or_default();
        let found = folders.iter().find_map(|folder| Some((folder, reader::open(folder, self.limits).ok()?)));
        let Some((folder, (mut copy, at))) = found else { return Ok((self.readable()?, None)) };
        if let Some(name) = changes_of
            && Table::find(&copy, name)?.is_some_and(|table| table.has_replaced_values())
        {
            return Ok((self.readable()?, None));
        }
        copy.path = atomic::resolved(&self.path);
        let warning = format!("{busy}, so this is the published copy of {} in {}", time::display(at), folder.display());
        Ok((copy, Some(warning)))
    }
}
