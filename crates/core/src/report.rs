//! What a run did.

use std::fmt;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::error::{Error, ErrorKind, Result};

/// How a run ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Status {
    /// Its changes, if it found any, are committed.
    #[default]
    Loaded,
    /// The same input is loaded already. `run` is the run that loaded it.
    Skipped,
    /// It would load, and nothing was written.
    DryRun,
    /// A guard refused the data, and nothing was changed.
    Refused,
    /// It could not finish, and nothing was changed.
    Failed,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The outcome for one table or file. For an undo, the counts are versions added, altered and removed.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct RunReport {
    /// The run's number in the ledger.
    pub run: i64,
    /// The table in the warehouse.
    pub table: String,
    /// How the run ended.
    pub status: Status,
    /// The file or source table that was read.
    pub input: String,
    /// The database, folder or broker that `run` read, without its user and password.
    pub source: Option<String>,
    /// The source that it read, if the table has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<String>,
    /// The time of a snapshot or poll, or of a delta's newest row.
    pub as_of: Option<DateTime<Utc>>,
    /// Rows read.
    pub read: u64,
    /// Keys that were not live just before.
    pub inserted: u64,
    /// Keys whose values changed.
    pub updated: u64,
    /// Keys that ended.
    pub deleted: u64,
    /// Rows that said what was known already.
    pub unchanged: u64,
    /// Rows kept in `_annals.rejects`.
    pub rejected: u64,
    /// Rows that verification compared with the source's.
    pub verified: u64,
    /// Changes that the capture mode missed and verification found. They also count as inserted, updated or deleted.
    pub repaired: u64,
    /// What deserves a look, though it did not stop the run.
    pub warnings: Vec<String>,
    /// The first key that verification repaired, unless the cause was known before it looked.
    #[serde(skip)]
    pub unexplained_key: Option<String>,
    /// Why the run was refused or failed. In JSON it is the fields `error` and `hint`.
    #[serde(flatten, serialize_with = "error_fields")]
    #[schemars(with = "ErrorFields")]
    pub error: Option<Error>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct ErrorFields {
    /// Why the run was refused or failed.
    error: Option<String>,
    /// The way out.
    hint: Option<String>,
}

fn error_fields<S: Serializer>(error: &Option<Error>, serializer: S) -> Result<S::Ok, S::Error> {
    let mut fields = serializer.serialize_map(Some(2))?;
    fields.serialize_entry("error", &error.as_ref().map(ToString::to_string))?;
    fields.serialize_entry("hint", &error.as_ref().and_then(Error::hint))?;
    fields.end()
}

impl RunReport {
    pub fn as_dry_run_if(self, dry_run: bool) -> Self {
        if dry_run { Self { status: Status::DryRun, ..self } } else { self }
    }

    /// Adds a later batch of the same run.
    pub fn absorb(&mut self, later: Self) {
        self.as_of = later.as_of.or(self.as_of);
        self.read += later.read;
        self.inserted += later.inserted;
        self.updated += later.updated;
        self.deleted += later.deleted;
        self.unchanged += later.unchanged;
        self.rejected += later.rejected;
        self.verified += later.verified;
        self.repaired += later.repaired;
        self.unexplained_key = self.unexplained_key.take().or(later.unexplained_key);
        self.warnings.extend(later.warnings);
    }

    /// A message that starts with the table's name, and has it only once: a source's table often has the same.
    pub fn about(&self, message: &str) -> String {
        let Self { table, input, .. } = self;
        let subject = self.shard.as_ref().map_or_else(|| table.clone(), |shard| format!("{table} ({shard})"));
        match message.strip_prefix(table) {
            Some(rest) if rest.starts_with(": ") || (input == table && rest.starts_with([' ', ','])) => subject + rest,
            _ => format!("{subject}: {message}"),
        }
    }

    /// The report of a run that changed nothing because of `error`.
    pub fn stopped(self, error: Error) -> Self {
        let error = error.clone().with_message(self.about(&error.to_string()));
        let Self { run, table, input, source, shard, as_of, read, .. } = self;
        let status = if error.kind() == ErrorKind::Refused { Status::Refused } else { Status::Failed };
        Self { run, error: Some(error), table, status, input, source, shard, as_of, read, ..Self::default() }
    }
}
