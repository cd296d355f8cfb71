//! A configured database: where it is, and how to connect to it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use annals_core::config::{Capture, Settings, same_name, timeout};
use annals_core::error::{Error, Result};
use annals_core::fs::Access;
use annals_core::retry::with_retries;
use itertools::Itertools;

use super::Database;
use super::database_url::malformed_url;
use super::dialect::Dialect;
use super::log::Log;
use super::setup::LogSetup;
use crate::listed::Listed;
use crate::section::Section;

/// One vendor's way to a database.
pub trait Endpoint: Send + Sync {
    /// Its url, with only the parts that say where it is.
    fn label(&self) -> String;

    fn connect(&self, server: &Server, access: Access) -> Result<Box<dyn Database>>;

    fn connect_to_log(&self, server: &Server) -> Result<Box<dyn Log>>;

    /// Carries out `annals capture` for the tables under log capture, and returns what is to be said.
    fn set_up_log(&self, server: &Server, setup: &LogSetup) -> Result<String>;

    /// What is to be said of a table whose triggers are removed, if the log still captures it.
    fn log_left_behind(&self, _: &Server, _: &mut dyn Database, _: &Listed) -> Result<Option<String>> {
        Ok(None)
    }

    /// Its dialect, if that is known without a connection.
    fn known_dialect(&self) -> Option<&'static dyn Dialect> {
        None
    }

    /// The file, if the database is one.
    fn file(&self) -> Option<&Path> {
        None
    }

    /// Whether its client can read a table before that table's turn.
    fn reads_ahead(&self) -> bool {
        false
    }

    /// Whether the setting `dialect` applies to it.
    fn takes_dialect(&self) -> bool {
        false
    }
}

/// Not `Debug`, because a URL may hold a password.
#[derive(Clone)]
pub struct Server {
    pub name: String,
    pub endpoint: Arc<dyn Endpoint>,
    pub connect_timeout: Duration,
    pub statement_timeout: Duration,
    pub retries: u8,
    pub connections: usize,
    pub slot: Option<String>,
    pub statement_log: String,
    pub audit: bool,
    pub row_security: bool,
    pub lock_tables: bool,
    pub tables: Vec<Sibling>,
    /// Every configured table under log capture, of any source, since two sources may share one log.
    pub logged_tables: Vec<(String, Settings)>,
}

/// A configured table, as far as its source's other tables must know it.
#[derive(Clone)]
pub struct Sibling {
    pub name: String,
    /// As its section has it, and without its schema.
    pub from: String,
    pub in_source: String,
    /// The columns whose values must be kept nowhere, by each name that they have.
    pub ignored: Vec<String>,
    /// It has a list of `columns`, so any other may be such a column.
    pub ignores_unlisted: bool,
}

impl Sibling {
    pub fn new(name: &str, settings @ Settings { ignore, hash, rename, .. }: &Settings) -> Self {
        let hidden = ignore.iter().chain(hash);
        let renamed = rename.iter().filter(|(_, to)| hidden.clone().any(|ignored| same_name(ignored, to)));
        let ignored = hidden.clone().chain(renamed.map(|(from, _)| from)).cloned().collect();
        let from = settings.name_in_source(name);
        Self {
            name: name.trim().into(),
            from: from.into(),
            in_source: from.rsplit('.').next().unwrap_or(from).into(),
            ignored,
            ignores_unlisted: !settings.columns.is_empty(),
        }
    }
}

impl Server {
    pub fn new(section: &Section, endpoint: impl Endpoint + 'static) -> Result<Self> {
        let Section { name, settings, config, .. } = *section;
        if !settings.options.is_empty() {
            return Err(Error::usage(format!("source {name:?} has options, which are for Kafka"))
                .with_hint("put a database's in its url"));
        }
        let is_name = |slot: &&String| {
            (1..64).contains(&slot.len()) && slot.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        };
        if let Some(slot) = settings.slot.as_ref().filter(|slot| !is_name(slot)) {
            return Err(Error::usage(format!("{slot:?} cannot be a slot's name"))
                .with_hint("use up to 63 of a to z, 0 to 9 and _"));
        }
        if settings.dialect.is_some() && !endpoint.takes_dialect() {
            return Err(Error::usage(format!("source {name:?} has a dialect, which is for ODBC")).with_hint("drop it"));
        }
        let own = config
            .tables
            .iter()
            .filter(|(_, table)| table.source.is_none() || table.sources().iter().any(|source| source == name));
        let logged = config.tables.iter().filter(|(_, table)| table.capture == Some(Capture::Log));
        let logged = logged.map(|(name, _)| Ok(config.shards(name)?.into_iter().map(|shard| (name.clone(), shard))));
        Ok(Self {
            logged_tables: logged.flatten_ok().collect::<Result<_>>()?,
            name: name.into(),
            endpoint: Arc::new(endpoint),
            connect_timeout: section.connect_timeout()?,
            statement_timeout: timeout("statement_timeout", settings.statement_timeout.as_deref(), "1h")?,
            retries: section.retries(),
            connections: settings.connections.map_or(4, |count| count.get().into()),
            slot: settings.slot.clone(),
            statement_log: settings.statement_log.clone().unwrap_or_else(|| "history_log".into()),
            audit: settings.audit.unwrap_or(true),
            row_security: settings.row_security.unwrap_or(false),
            lock_tables: settings.lock_tables.unwrap_or(false),
            tables: own.map(|(name, table)| Sibling::new(name, table)).collect(),
        })
    }

    /// Its name in the ledger.
    pub fn label(&self) -> String {
        self.endpoint.label()
    }

    pub fn connect(&self, access: Access) -> Result<Box<dyn Database>> {
        with_retries(self.retries, || self.endpoint.connect(self, access))
    }

    pub fn connect_to_log(&self) -> Result<Box<dyn Log>> {
        self.endpoint.connect_to_log(self)
    }

    /// The error for a url that its client cannot read.
    pub fn malformed(&self) -> Error {
        malformed_url(&self.name)
    }
}
