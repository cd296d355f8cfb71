//! What follows a commit: sending, publishing and purging.

use std::path::{Path, PathBuf};

use annals_connectors::delivery::Delivery;
use annals_connectors::published::{ParquetCopy, Published, known};
use annals_connectors::registry;
use annals_core::config::SinkConfig;
use annals_core::error::{Error, Result};
use annals_core::fs::atomic;
use annals_core::report::RunReport;
use annals_core::sink::{Feed, Sink};
use annals_history::feed::WarehouseFeed;
use annals_history::store::Store;
use annals_history::table::Table;
use annals_history::warehouse::Warehouse;
use itertools::Itertools;

use crate::options::PublishOptions;
use crate::project::Annals;

const DEFAULT_FOLDER: &str = "published";

impl Annals {
    /// Writes every table as Parquet, and returns the folder too. The default is the config's, else the one last published to.
    pub fn publish(&self, folder: Option<PathBuf>) -> Result<(PathBuf, Published)> {
        let warehouse = self.readable()?;
        let folder = match folder.or_else(|| self.publish_to.clone()) {
            Some(folder) => folder,
            None => known::folders(&self.path)?.into_iter().next().unwrap_or_else(|| DEFAULT_FOLDER.into()),
        };
        ParquetCopy::at(folder.clone()).publish(&WarehouseFeed::whole(&warehouse)).map(|published| (folder, published))
    }

    /// Whether `publish` has a folder to write to by default. A project with a lake has one only if it has used one.
    pub fn publishes_by_default(&self) -> Result<bool> {
        Ok(self.publish_to.is_some() || self.config.lakes().next().is_none() || !known::folders(&self.path)?.is_empty())
    }

    /// Brings every sink up to date, and returns the names of the lakes. It compares each of their tables with the
    /// warehouse's by value. One sink's failure does not keep the others back.
    pub fn catch_up(&self, options: &PublishOptions) -> Result<Vec<String>> {
        let lakes = self.config.lakes().map(String::from).collect_vec();
        let delivery = Delivery { compares: true, replaces: options.replace };
        let is_named_well =
            self.config.streams().try_for_each(|name| registry::sink(&self.config, name, delivery).map(drop));
        let has_streams = self.config.streams().next().is_some() && is_named_well.is_ok();
        if !has_streams && lakes.is_empty() {
            return is_named_well.map(|()| lakes);
        }
        let warehouse = self.readable()?;
        if has_streams && WarehouseFeed::has_unsent(&warehouse)? {
            // A topic's offset is kept in the warehouse.
            drop(warehouse);
            let store = self.existing(false)?;
            self.send_changes(&store).and(self.fill_lakes(&store, delivery))?;
        } else {
            self.fill_lakes(&warehouse, delivery)?;
        }
        is_named_well.map(|()| lakes)
    }

    /// Follows runs, whatever their outcome, so that what a killed command has left undone is done. A step that fails
    /// adds a report.
    pub(crate) fn deliver(&self, store: Store, dry_run: bool, mut reports: Vec<RunReport>) -> Vec<RunReport> {
        let failures = self.deliver_and_close(store, dry_run).into_iter();
        reports.extend(failures.map(|(step, input, error)| self.failure(step, &input, error)));
        reports
    }

    /// The same for a job that is no run.
    pub(crate) fn deliver_amendment(&self, store: Store, dry_run: bool) -> Result<()> {
        self.deliver_and_close(store, dry_run).pop().map_or(Ok(()), |(.., error)| Err(error))
    }

    /// Sends, publishes and purges. Returns each step that has failed, with what it was about.
    fn deliver_and_close(&self, store: Store, dry_run: bool) -> Vec<(&'static str, String, Error)> {
        let (Store { warehouse, .. }, mut steps) = (store, Vec::new());
        if !dry_run {
            let folder = self.publish_to.iter().map(|folder| folder.display()).join("");
            steps.push(("(send)", String::new(), self.send_changes(&warehouse)));
            steps.push(("(send)", String::new(), self.fill_lakes(&warehouse, Delivery::default())));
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
    pub(crate) fn refresh_copies(&self, warehouse: &Warehouse) -> Result<()> {
        let configured = self.publish_to.as_deref().map(atomic::resolved);
        let (outdated, fault) = match known::outdated(&self.path, &WarehouseFeed::whole(warehouse)) {
            Ok(outdated) => (outdated, Ok(())),
            Err(error) => (vec![], Err(error)),
        };
        let others = outdated.into_iter().rev().filter(|folder| Some(folder) != configured.as_ref());
        others.chain(self.publish_to.clone()).map(|folder| self.refresh(warehouse, &folder)).fold(fault, Result::and)
    }

    fn refresh(&self, warehouse: &Warehouse, folder: &Path) -> Result<()> {
        let (mut copy, feed) = (ParquetCopy::at(folder.into()), WarehouseFeed::whole(warehouse));
        let mut refresh = || match self.publish_to.as_deref() != Some(folder) && copy.is_deleted()? {
            true => known::forget_bucket(&feed.warehouse()?, folder),
            false => copy.deliver(&feed),
        };
        refresh().map_err(|error| {
            let way_out = error.hint().unwrap_or("remove the cause");
            Error::new(error.kind(), format!("the warehouse is up to date, and {} is not: {error}", folder.display()))
                .with_hint(format!("{way_out}, then run `annals publish`"))
        })
    }

    /// One lake's failure does not keep the others back.
    pub(crate) fn fill_lakes(&self, warehouse: &Warehouse, delivery: Delivery) -> Result<()> {
        let fill = |name: &str| {
            let (_span, chosen) =
                (tracing::info_span!("lake", name).entered(), |table: &str| self.config.sends(table, name));
            let feed = WarehouseFeed::of_tables(warehouse, &chosen);
            let deliver = |mut sink: Box<dyn Sink>| {
                let dropped = feed.dropped_views()?;
                let removed = if dropped.is_empty() { Ok(()) } else { sink.remove(&dropped, &feed.warehouse()?) };
                removed.and(sink.deliver(&feed))
            };
            registry::sink(&self.config, name, delivery).and_then(deliver).map_err(|error| {
                let way_out = format!(
                    "{}. Nothing is lost, and the next run catches it up",
                    error.hint().unwrap_or("remove the cause")
                );
                error.about(format!("the warehouse is up to date, and the sink {name} is not")).with_hint(way_out)
            })
        };
        self.config.lakes().chain(self.possible_copies(warehouse)?).map(fill).fold(Ok(()), Result::and)
    }

    /// The sinks whose urls are variables that are not set, and which have a table that has never sent them changes.
    /// Such a one may keep a copy, from which an erasure must not be missed in silence.
    fn possible_copies(&self, warehouse: &Warehouse) -> Result<Vec<&str>> {
        let in_doubt = |name: &&str| self.config.sink(name).is_ok_and(SinkConfig::is_in_doubt);
        let mut sinks = self.config.streams().filter(in_doubt).collect_vec();
        let tables = if sinks.is_empty() { vec![] } else { Table::every(warehouse)? };
        let may_copy = |sink: &str, table: &Table| {
            self.config.sends(&table.name, sink) && !table.settings.sinks().iter().any(|topic| topic == sink)
        };
        sinks.retain(|sink| tables.iter().any(|table| may_copy(sink, table)));
        Ok(sinks)
    }

    /// One sink's failure does not keep the others' changes back.
    pub(crate) fn send_changes(&self, warehouse: &Warehouse) -> Result<()> {
        if self.config.streams().next().is_none() {
            return Ok(());
        }
        let deliver =
            |(name, feed): (String, WarehouseFeed)| match registry::sink(&self.config, &name, Delivery::default()) {
                Ok(mut sink) => sink.deliver(&feed),
                Err(error) => feed.offer_changes(&mut |_| Err(error.clone())),
            };
        // A sink that was a topic under the same name may still have an offset.
        let behind = WarehouseFeed::of_sinks_behind(warehouse)?.into_iter();
        behind.filter(|(name, _)| self.config.lakes().all(|lake| lake != name)).map(deliver).fold(Ok(()), Result::and)
    }
}
