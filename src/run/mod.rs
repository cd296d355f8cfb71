//! The jobs that write: each extracts, compares and loads, and commits a run whole or not at all.

mod admission;
mod ahead;
mod alter;
mod audit;
mod capture;
mod continuity;
mod drift;
mod engine;
mod erase;
pub(crate) mod erased_keys;
mod files;
mod folder;
mod import;
mod ingest;
pub(crate) mod init;
mod inputs;
mod options;
mod outbox;
pub(crate) mod pair;
mod poll;
mod publishing;
pub(crate) mod restore;
mod session;
mod source;
mod stream;
mod undo;
mod verify;

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use annals_connectors::registry::Location;
use annals_core::config::{Config, Settings, same_name};
use annals_core::error::{Error, ErrorKind, Result, nearest};
use annals_core::fs::{Access, atomic, scratch};
use annals_core::progress::{Progress, Silent};
use annals_core::report::RunReport;
use annals_history::catalog::forgotten::Forgotten;
use annals_history::engine::spark::Spark;
use annals_history::publish::known;
use annals_history::table::Table;
use annals_history::warehouse::{Limits, Warehouse};
use itertools::Itertools;

use self::files::Files;
use self::folder::Folder;
use self::poll::ReadMode;
use self::session::{Permits, Session};
use self::source::Connections;
use self::stream::{Desk, Hold};

pub use options::{LoadOptions, Options, RunOptions, UndoOptions};
pub(crate) use stream::Following;

/// A configured table: its name, its settings and its source.
type Sourced<'a> = (&'a str, Settings, Location);

/// A project: a config, if there is one, and a warehouse. The warehouse is held only during a call.
///
/// A call fails as a whole only if it cannot start. After that, each table or file has its own [`RunReport`],
/// with its own error. If the config has `publish` and that fails, one more report says so, for the table `(publish)`.
/// A sink that fails gives one for the table `(send)`, and the rest of an interrupted erasure one for `(purge)`.
pub struct Annals {
    pub(crate) config: Config,
    pub(crate) path: PathBuf,
    publish_to: Option<PathBuf>,
    wait: Duration,
    limits: Limits,
    progress: Box<dyn Progress + Send>,
    /// The process ends after the next call.
    is_last_call: bool,
}

impl Annals {
    /// Reads and checks the config.
    pub fn open(options: &Options) -> Result<Self> {
        let config = Config::read(options.config.as_deref())?;
        let path = options.warehouse.clone().map_or_else(|| config.warehouse(), Ok)?;
        scratch::sweep(atomic::folder_of(&atomic::resolved(&path)));
        scratch::sweep(&std::env::temp_dir());
        let limits = Limits { threads: config.threads, memory: config.memory_limit()? };
        let (publish_to, wait) = (config.publish()?, options.wait);
        Ok(Self { publish_to, config, path, limits, wait, progress: Box::new(Silent), is_last_call: false })
    }

    /// The nightly job: reads each configured table from its source.
    pub fn run(&self, options: &RunOptions) -> Result<Vec<RunReport>> {
        let tables = self.sourced(&options.tables)?;
        let (feeds, others) = stream::feeds(&tables, options.full);
        let first = match others.first() {
            Some((_, settings, Location::Database(server))) if feeds.is_empty() => Some((server, settings)),
            _ => None,
        };
        // Starting DuckDB leaves the other cores idle.
        let (connections, warehouse) = Connections::opened_during(first, || self.writable(options.dry_run));
        let warehouse = warehouse?;
        let desk = Desk::new(self, options, Hold::Throughout(&warehouse));
        feeds.into_iter().for_each(|mut feed| desk.drain(&mut *feed));
        let mut reports = desk.reports.take();
        let reading = match options {
            RunOptions { full: true, .. } => ReadMode::Everything,
            RunOptions { checks_source: true, .. } => ReadMode::Checking,
            _ => ReadMode::WhatIsNew,
        };
        match desk.session(|session| self.read_each(session, &others, connections, reading)) {
            Ok(own) => reports.extend(own),
            Err(error) => reports.extend(others.iter().map(|(name, ..)| self.failure(name, name, error.clone()))),
        }
        for (name, settings, _) in tables.iter().filter(|_| !options.dry_run) {
            self.apply_ignore(&warehouse, (name, settings, true), &mut reports);
        }
        Ok(self.conclude(warehouse, options.dry_run, reports))
    }

    /// Reads tables that follow no log or topic.
    fn read_each(
        &self,
        session: &Session,
        tables: &[&Sourced],
        mut connections: Connections,
        reading: ReadMode,
    ) -> Result<Vec<RunReport>> {
        annals_core::failpoint::fail("reading-ahead")?;
        let mut ahead = ahead::Ahead::read(session.warehouse)?;
        let reports = (1..).zip(tables).flat_map(|(place, (name, settings, location))| {
            let source = location.label();
            let session = &Session { source: Some(&source), ..*session };
            match location {
                Location::Folder(folder) => {
                    let folder = Folder { session, table: name, settings, path: folder, warehouse_path: &self.path };
                    engine::around(session, (name, settings, true), || folder.run())
                }
                Location::Database(server) => {
                    if place == tables.len() {
                        session.warehouse.expect_last_run();
                    }
                    source::run(session, (name, settings), (&mut connections, server), &mut ahead, reading)
                }
                Location::Topics(_) => vec![],
            }
        });
        Ok(session.settle(reports.collect()))
    }

    /// Loads files or folders into a table, oldest first. Those of one time are the parts of one snapshot. A snapshot
    /// that is refused does not stop the others.
    pub fn load(&self, table: &str, files: &[impl AsRef<Path>], options: &LoadOptions) -> Result<Vec<RunReport>> {
        let configured = self.config.table(table)?;
        let settings =
            configured.as_ref().map_or_else(|| options.settings.clone(), |config| options.settings.or(config));
        let files = Files::named(table, &settings, files, options.as_of, &self.path)?;
        let warehouse = self.writable(options.dry_run)?;
        if files.inputs.len() == 1 {
            warehouse.expect_last_run();
        }
        let permits = Permits {
            replace: options.replace,
            mass_delete: options.allow_mass_delete,
            as_is: options.as_is,
            other_source: false,
        };
        let session = Session {
            warehouse: &warehouse,
            progress: &*self.progress,
            permits,
            dry_run: options.dry_run,
            source: None,
        };
        let table = (table, &settings, configured.is_some());
        let mut reports = engine::around(&session, table, || files.load(&session, table));
        if !options.dry_run {
            self.apply_ignore(&warehouse, table, &mut reports);
        }
        Ok(self.conclude(warehouse, options.dry_run, reports))
    }

    /// The report of a table or a step that has failed outside any run.
    fn failure(&self, table: &str, input: &str, error: Error) -> RunReport {
        let report = RunReport { table: table.into(), input: input.into(), ..RunReport::default() }.stopped(error);
        self.progress.finished(&report);
        report
    }

    pub(crate) fn with_progress(self, progress: impl Progress + Send + 'static) -> Self {
        Self { progress: Box::new(progress), ..self }
    }

    pub(crate) fn with_last_call(self, is_last_call: bool) -> Self {
        Self { is_last_call, ..self }
    }

    pub(crate) fn readable(&self) -> Result<Warehouse> {
        Warehouse::open(&self.path, Access::Read, self.wait, self.limits)
    }

    /// A table's entry and its forgotten keys, for a job that starts without the warehouse.
    fn erased_from(&self, name: &str) -> Result<(Table, Forgotten)> {
        let warehouse = match self.readable() {
            Err(error) if error.kind() == ErrorKind::Usage => return Ok(Default::default()),
            opened => opened?,
        };
        let table = Table::find(&warehouse, name)?.unwrap_or_default();
        Forgotten::of(&warehouse, &table).map(|forgotten| (table, forgotten))
    }

    fn writable(&self, dry_run: bool) -> Result<Warehouse> {
        let is_new = !self.path.exists();
        if is_new && !dry_run {
            known::clear(&self.path);
        }
        let mut warehouse = match is_new && dry_run {
            true => Warehouse::in_memory(self.limits)?,
            false => Warehouse::open(&self.path, Access::Write, self.wait, self.limits)?,
        };
        if !dry_run {
            warehouse.migrate()?;
        }
        warehouse.path = self.path.canonicalize().or_else(|_| std::path::absolute(&self.path)).unwrap_or_default();
        warehouse.spark_transaction.spark = Rc::new(Spark::new(self.config.spark.clone(), &self.path));
        Ok(warehouse)
    }

    /// Writable, and never made anew.
    fn existing(&self, dry_run: bool) -> Result<Warehouse> {
        if self.path.exists() { self.writable(dry_run) } else { self.readable() }
    }

    fn chosen(&self, wanted: &[String]) -> Result<Vec<&str>> {
        let listed = || self.config.tables.keys().map(String::as_str);
        if listed().next().is_none() {
            return Err(Error::usage("no table is configured")
                .with_hint("list sources and tables in annals.toml, or name the file with --config. `annals demo` writes an example"));
        }
        let find = |name: &String| {
            listed().find(|listed| same_name(listed, name)).ok_or_else(|| {
                Error::usage(format!("the config has no table {name:?}"))
                    .with_hint(format!("did you mean {}?", nearest(name, listed()).unwrap_or_default()))
            })
        };
        let found: Vec<_> =
            if wanted.is_empty() { listed().collect() } else { wanted.iter().map(find).try_collect()? };
        Ok(found.into_iter().unique().collect())
    }

    fn sourced(&self, wanted: &[String]) -> Result<Vec<Sourced<'_>>> {
        self.chosen(wanted)?.into_iter().map(|name| self.source_of(name)).collect()
    }

    fn source_of<'a>(&self, name: &'a str) -> Result<Sourced<'a>> {
        let mut settings = self.config.table(name)?.unwrap_or_default();
        // Taking `strategy` out of the config must not quietly keep the old one.
        settings.strategy.get_or_insert_default();
        let source = settings.source.as_ref().ok_or_else(|| {
            Error::usage(format!("{name}: no source is set"))
                .with_hint("add source = \"<name>\", naming an entry of [sources]")
        })?;
        let location = annals_connectors::registry::locate(&self.config, source, self.config.source(source)?)?;
        Ok((name, settings, location))
    }
}
