//! What a caller can ask of each job.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use annals_core::config::{Settings, Strategy};
use annals_core::error::{Error, Result};
use annals_core::source::{ReadMode, ReadOptions};
use annals_history::import::Tool;
use annals_history::ingest::attempt::Permits;
use chrono::{DateTime, Utc};
use itertools::Itertools;

/// Where a project is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The config file. The default is `annals.toml` in the current folder, if there is one.
    pub config: Option<PathBuf>,
    /// The warehouse, in place of the config's.
    pub warehouse: Option<PathBuf>,
    /// How long to wait for a busy warehouse. The default is a minute.
    pub wait: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { config: None, warehouse: None, wait: Duration::from_secs(60) }
    }
}

/// The options of [`Annals::run`](crate::Annals::run).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// The tables to read. None means all.
    pub tables: Vec<String>,
    /// Reads every row of a polled table, which repairs drift.
    pub full: bool,
    /// Lets a file restate a time that is loaded already.
    pub replace: bool,
    /// Reports what would change, and writes nothing.
    pub dry_run: bool,
    /// Turns off the guard against mass deletes.
    pub allow_mass_delete: bool,
    /// Loads a file that seems to be cut off or damaged.
    pub as_is: bool,
    /// Takes another database for a table's source, though most rows differ, and takes over another warehouse's marks.
    pub accept_source: bool,
    /// Verifies every row, for `check --source`.
    pub(crate) checks_source: bool,
}

impl RunOptions {
    pub(crate) fn reading(&self) -> ReadOptions {
        let mode = match self {
            Self { full: true, .. } => ReadMode::Everything,
            Self { checks_source: true, .. } => ReadMode::Checking,
            _ => ReadMode::WhatIsNew,
        };
        ReadOptions { mode, dry_run: self.dry_run, is_following: false, accept_source: self.accept_source }
    }

    pub(crate) fn permits(&self) -> Permits {
        Permits {
            replace: self.replace,
            mass_delete: self.allow_mass_delete,
            other_source: self.accept_source,
            as_is: self.as_is,
        }
    }
}

/// The options of [`Annals::load`](crate::Annals::load).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// These come before the config's and the remembered ones.
    pub settings: Settings,
    /// The files' time. The default is the date in each one's name, else now.
    pub as_of: Option<DateTime<Utc>>,
    /// Lets a file restate a time that is loaded already.
    pub replace: bool,
    /// Reports what would change, and writes nothing.
    pub dry_run: bool,
    /// Turns off the guard against mass deletes.
    pub allow_mass_delete: bool,
    /// Loads a file that seems to be cut off or damaged.
    pub as_is: bool,
}

/// The options of [`Annals::undo`](crate::Annals::undo).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct UndoOptions {
    /// Reports what would change, and writes nothing.
    pub dry_run: bool,
}

/// What [`Annals::alter`](crate::Annals::alter) is to change. It does all that is set, in one transaction.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AlterOptions {
    /// The table's new name.
    pub rename_to: Option<String>,
    /// The columns of its new key.
    pub key: Vec<String>,
    /// For some of those, the value of each version that has none.
    pub fill: BTreeMap<String, String>,
    /// It is to have no key.
    pub keyless: bool,
    /// Its new strategy.
    pub strategy: Option<Strategy>,
    /// Each column's name, and its new one. They are renamed first, and in this order.
    pub rename_columns: Vec<(String, String)>,
    /// The columns to erase for good, and keep from being loaded again.
    pub drop_columns: Vec<String>,
    /// Lets those be loaded again, and erases nothing.
    pub lift: bool,
    /// Reports what would change, and writes nothing.
    pub dry_run: bool,
}

impl AlterOptions {
    /// What it does to a table, for the ledger and for a question.
    pub fn in_words(&self, table: &str) -> String {
        let renames = self.rename_columns.iter().map(|(from, to)| format!("rename {from} to {to}"));
        let verb = if self.lift { "lift" } else { "drop" };
        let others = [
            self.strategy.map(|strategy| format!("strategy {strategy}")),
            (!self.key.is_empty()).then(|| format!("key {}", self.key.join(","))),
            self.keyless.then(|| "no key".into()),
            (!self.drop_columns.is_empty()).then(|| format!("{verb} {}", self.drop_columns.join(", "))),
            self.rename_to.as_ref().map(|to| format!("rename the table {table} to {to}")),
        ];
        renames.chain(others.into_iter().flatten()).join("; ")
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.in_words("").is_empty()
            || (self.keyless && !self.key.is_empty())
            || (self.key.is_empty() && !self.fill.is_empty())
        {
            return Err(Error::usage("alter has nothing to change, or two things that do not go together")
                .with_hint("give it a new name, a key or none, a strategy, or columns to rename or drop"));
        }
        Ok(())
    }
}

/// The options of [`Annals::drop_table`](crate::Annals::drop_table).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DropOptions {
    /// Reports what would change, and writes nothing.
    pub dry_run: bool,
}

/// The options of [`init`](crate::init).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct InitOptions {
    /// The database. With `update`, the default is each that the config has.
    pub url: Option<String>,
    /// Adds the tables that an existing config lacks, and leaves the rest of it as it is.
    pub update: bool,
    /// Only the tables in these schemas.
    pub schemas: Vec<String>,
    /// Only the tables whose names match one of these patterns.
    pub tables: Vec<String>,
}

/// The options of [`Annals::forget`](crate::Annals::forget).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EraseOptions {
    /// Erases nothing, and lets what was erased be loaded again.
    pub lift: bool,
    /// Reports what would change, and writes nothing.
    pub dry_run: bool,
}

/// The options of [`Annals::prune`](crate::Annals::prune).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PruneOptions {
    /// The tables. None means all that keep old versions.
    pub tables: Vec<String>,
    /// Reports what would change, and writes nothing.
    pub dry_run: bool,
}

/// The options of [`Annals::restore`](crate::Annals::restore).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RestoreOptions {
    /// Reports what would change, and writes nothing.
    pub dry_run: bool,
}

/// The options of [`Annals::import`](crate::Annals::import).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ImportOptions {
    /// These come before the config's.
    pub settings: Settings,
    /// The table in a DuckDB file. The default is the one of the same name, or the only one in the layout.
    pub from_table: Option<String>,
    /// The tool that wrote it.
    pub layout: Option<Tool>,
    /// The column at which a version starts. The default is the layout's.
    pub valid_from: Option<String>,
    /// The column at which a version ends. The default is the layout's.
    pub valid_to: Option<String>,
    /// Ends each version where the next starts, and keeps what cannot be placed in `_annals.rejects`.
    pub repair: bool,
    /// Reports what would change, and writes nothing.
    pub dry_run: bool,
}

/// How [`Annals::catch_up`](crate::Annals::catch_up) treats the sinks.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PublishOptions {
    /// Take over a Delta or an Iceberg table that another warehouse, or another copy of this one, has written last.
    pub replace: bool,
}
