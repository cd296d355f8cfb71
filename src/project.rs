//! A project: its config, its sources, and opening its warehouse.

use annals_history::timeline::finish::renew_views;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use annals_connectors::connector::Connector;
use annals_connectors::published::known;
use annals_connectors::registry;
use annals_core::config::{Config, HashKey, Settings, same_name};
use annals_core::error::{Error, ErrorKind, Result, nearest};
use annals_core::fs::permissions::Readers;
use annals_core::fs::{Access, atomic, location, scratch};
use annals_core::progress::{Progress, Silent};
use annals_core::report::RunReport;
use annals_core::source::{ReadOptions, Source, SourceTable};
use annals_history::catalog::forgotten::Forgotten;
use annals_history::store::Store;
use annals_history::table::Table;
use annals_history::warehouse::{Limits, Warehouse};
use itertools::Itertools;

use crate::options::Options;
use annals_history::query::status::Configured;

/// A project: a config, if there is one, and a warehouse. The warehouse is held only during a call.
///
/// A call fails as a whole only if it cannot start. After that, each table or file has its own [`RunReport`],
/// with its own error. If the config has `publish` and that fails, one more report says so, for the table `(publish)`.
/// A sink that fails gives one for the table `(send)`, and the rest of an interrupted erasure one for `(purge)`.
pub struct Annals {
    pub(crate) config: Config,
    pub(crate) path: PathBuf,
    pub(crate) publish_to: Option<PathBuf>,
    pub(crate) wait: Duration,
    pub(crate) limits: Limits,
    pub(crate) progress: Box<dyn Progress + Send>,
    /// The process ends after the next call.
    pub(crate) is_last_call: bool,
}

impl Annals {
    /// Reads and checks the config.
    pub fn open(options: &Options) -> Result<Self> {
        let config = Config::read(options.config.as_deref())?;
        let path = options.warehouse.clone().map_or_else(|| config.warehouse(), Ok)?;
        location::require_local(&path, "the warehouse")?;
        scratch::sweep(atomic::folder_of(&atomic::resolved(&path)));
        scratch::sweep(&std::env::temp_dir());
        let limits = Limits { threads: config.threads, memory: config.memory_limit()? };
        let (publish_to, wait) = (config.publish()?, options.wait);
        Ok(Self { publish_to, config, path, limits, wait, progress: Box::new(Silent), is_last_call: false })
    }

    /// The same project, whose calls tell `progress` how they get on, and ask it whether to stop.
    pub fn with_progress(self, progress: impl Progress + Send + 'static) -> Self {
        Self { progress: Box::new(progress), ..self }
    }

    /// The same project, for a process that ends after the next call. DuckDB's memory is then left to the operating
    /// system, which spares a short run a twentieth of its time. The process must not open the warehouse again.
    pub fn before_exit(self) -> Self {
        Self { is_last_call: true, ..self }
    }

    /// Sets the process's umask so that no file that it makes is more readable than the warehouse. Only that reaches the
    /// temporary files of DuckDB and Spark.
    pub fn restrict_umask(&self) {
        Readers::of(&self.path).confine_process();
    }

    /// The warehouse's path.
    pub fn warehouse(&self) -> &Path {
        &self.path
    }

    /// Reports a step that has failed outside any run.
    pub(crate) fn failure(&self, table: &str, input: &str, error: Error) -> RunReport {
        let report = crate::pipeline::failure(table, input, error);
        self.progress.finished(&report);
        report
    }

    pub(crate) fn readable(&self) -> Result<Warehouse> {
        Warehouse::open(&self.path, Access::Read, self.wait, self.limits)
    }

    /// A table's entry and its forgotten keys, for a job that starts without the warehouse.
    pub(crate) fn erased_from(&self, name: &str) -> Result<(Table, Forgotten)> {
        let warehouse = match self.readable() {
            Err(error) if error.kind() == ErrorKind::Usage => return Ok(Default::default()),
            opened => opened?,
        };
        let table = Table::find(&warehouse, name)?.unwrap_or_default();
        Forgotten::of(&warehouse, &table).map(|forgotten| (table, forgotten))
    }

    pub(crate) fn writable(&self, dry_run: bool) -> Result<Store> {
        let is_new = !self.path.exists();
        if is_new && !dry_run {
            known::clear(&self.path);
        }
        let mut warehouse = match is_new && dry_run {
            true => Warehouse::in_memory(self.limits)?,
            false => Warehouse::open(&self.path, Access::Write, self.wait, self.limits)?,
        };
        if !dry_run {
            warehouse.migrate(renew_views)?;
        }
        warehouse.path = self.path.canonicalize().or_else(|_| std::path::absolute(&self.path)).unwrap_or_default();
        Ok(Store::new(warehouse, self.config.spark.clone(), &self.path))
    }

    /// Writable, and never made anew.
    pub(crate) fn existing(&self, dry_run: bool) -> Result<Store> {
        if !self.path.exists() {
            self.readable()?;
        }
        self.writable(dry_run)
    }

    /// The sources of the configured tables that are named, or of all, in the order of their tables.
    pub(crate) fn sources(&self, wanted: &[String], options: ReadOptions) -> Result<Vec<Box<dyn Source>>> {
        let (names, mut sources) = (self.chosen(wanted)?, Vec::new());
        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        for name in &names {
            for (table, source) in self.configured(name)? {
                by_source.entry(source).or_default().push(table);
            }
        }
        for (source, tables) in by_source {
            sources.extend(self.connector(&source)?.sources(tables, options));
        }
        sources.sort_by_cached_key(|source| {
            source.tables().first().and_then(|first| names.iter().position(|name| *name == first.name))
        });
        Ok(sources)
    }

    /// A configured table with the name of its source, or each of its shards with that of theirs.
    pub(crate) fn configured(&self, name: &str) -> Result<Vec<(SourceTable, String)>> {
        let shards = self.config.shards(name)?;
        if shards.is_empty() {
            return Err(Error::usage(format!("{name}: no source is set"))
                .with_hint("add source = \"<name>\", naming an entry of [sources]"));
        }
        let with_source = |mut settings: Settings| {
            // Taking `strategy` out of the config must not quietly keep the old one.
            settings.strategy.get_or_insert_default();
            let source = settings.sources().concat();
            (SourceTable::new(&self.config, name, settings), source)
        };
        Ok(shards.into_iter().map(with_source).collect())
    }

    /// The tables that have a section.
    pub(crate) fn sections(&self) -> Result<Vec<Configured>> {
        let section = |name: &String| {
            let shards = self.config.shards(name)?.iter().filter_map(|shard| Some(shard.shard()?.to_owned())).collect();
            Ok(Configured { name: name.clone(), shards })
        };
        self.config.tables.keys().map(section).collect()
    }

    /// A key as it is stored. Of a hashed column, a user may give the value or its hash.
    pub(crate) fn stored_key(&self, table: &Table, values: &[String]) -> Result<Vec<String>> {
        let key = table.key();
        let stored = |(at, value): (usize, &String)| match key.get(at) {
            Some(column) => table.as_stored(column, value, || HashKey::of(self.config.hash_key.as_deref())),
            None => Ok(value.clone()),
        };
        values.iter().enumerate().map(stored).collect()
    }

    /// A table with a caller's settings, which come before its section's.
    pub(crate) fn with_settings(&self, name: &str, given: &Settings) -> Result<SourceTable> {
        let section = self.config.table(name)?;
        let mut settings = section.as_ref().map_or_else(|| given.clone(), |section| given.or(section));
        let is_unknown_to =
            |lake: &&str| given.sinks().iter().any(|sink| sink == lake) && !self.config.sends(name, lake);
        if let Some(lake) = self.config.lakes().find(is_unknown_to) {
            return Err(Error::usage(format!("only the config can name the tables of the sink {lake}"))
                .with_hint(format!("add {name:?} to its tables")));
        }
        settings.sink = self.config.change_sinks(name, settings.sinks());
        let of_section = section.as_ref().map(Settings::sources).unwrap_or_default();
        if let Some(source) = given.sources().first() {
            if settings.source_column.is_none() || !(of_section.is_empty() || of_section.contains(source)) {
                return Err(Error::usage(format!("{name} has no shard {source:?}")).with_hint(
                    "--source names one of a table's sources, and goes with --source-column (source_column)",
                ));
            }
            let zone = self.config.source(source).ok().and_then(|source| source.timezone.clone());
            settings.timezone = settings.timezone.or(zone);
        }
        Ok(SourceTable::new(&self.config, name, settings))
    }

    pub(crate) fn connector(&self, source: &str) -> Result<Box<dyn Connector>> {
        registry::connector(&self.config, source, self.config.source(source)?)
    }

    pub(crate) fn chosen(&self, wanted: &[String]) -> Result<Vec<&str>> {
        let listed = || self.config.tables.keys().map(String::as_str);
        if listed().next().is_none() {
            return Err(Error::usage("no table is configured")
                .with_hint("list sources and tables in annals.toml, or name the file with --config. `annals demo` writes an example"));
        }
        let find = |name: &String| {
            listed().find(|listed| same_name(listed, name)).ok_or_else(|| {
                Error::usage(format!("the config has no table {name:?}")).with_hint(match nearest(name, listed()) {
                    Some(near) => format!("did you mean {near}?"),
                    None => {
                        "`annals status` lists the tables, and `annals init --update` adds a database's new ones".into()
                    }
                })
            })
        };
        let found: Vec<_> =
            if wanted.is_empty() { listed().collect() } else { wanted.iter().map(find).try_collect()? };
        Ok(found.into_iter().unique().collect())
    }
}
