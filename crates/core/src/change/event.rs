//! A change event, whichever format it came in, and what it takes to read one.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Change;
use super::caution::Caution;
use super::spooling::HoldsChanges;
use crate::config::{Plan, same_name};
use crate::input::links::Premise;
use crate::input::log_position::LogPosition;
use crate::spool::Spool;
use crate::value::time::Time;
use crate::value::{ColumnType, DecimalMark};

#[derive(Clone, Serialize, Deserialize)]
pub struct Event {
    pub log_position: LogPosition,
    /// The source's table, as `database.name`.
    pub table: Option<String>,
    /// When the source committed it.
    #[serde(with = "chrono::serde::ts_microseconds_option")]
    pub at: Option<Time>,
    /// Neighbours that share this were committed together.
    pub transaction: Option<u64>,
    pub source_order: Option<SourceOrder>,
    /// The same for an event that is delivered again, and for no other of its time.
    pub identity: Option<u64>,
    /// A digest of where its transaction has it. Without one, two of a transaction's events can be the same text.
    pub position: Option<u64>,
    pub changes: Vec<Change>,
    /// What its only change takes for granted.
    pub premise: Option<Premise>,
    /// Its source lets two rows have one key until a statement or a transaction ends.
    pub keys_may_overlap: bool,
    /// The input lacks the start of its transaction.
    pub is_headless: bool,
    /// It has more changes of the event before, which was too large to hold. It is a repeat if that one is.
    pub is_continuation: bool,
    pub cautions: Vec<Caution>,
}

impl HoldsChanges for Event {
    fn changes(&self) -> &[Change] {
        &self.changes
    }

    fn changes_mut(&mut self) -> &mut [Change] {
        &mut self.changes
    }
}

/// Where the source's own log has an event.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct SourceOrder {
    pub order: (u64, u64),
    /// It never falls from one commit to the next.
    pub exact: bool,
    /// It never falls from one change of a row to the next.
    #[serde(default)]
    pub orders_rows: bool,
}

impl SourceOrder {
    pub fn of_commit(order: (u64, u64)) -> Self {
        Self { order, exact: true, orders_rows: true }
    }

    /// Of a log in which transactions are interleaved.
    pub fn of_change(order: u64) -> Self {
        Self { order: (0, order), exact: false, orders_rows: true }
    }

    /// A number that rises on the whole.
    pub fn rough(order: u64) -> Self {
        Self { order: (0, order), exact: false, orders_rows: false }
    }
}

impl Event {
    pub fn of(changes: Vec<Change>) -> Self {
        Self {
            log_position: LogPosition::Line(0),
            table: None,
            at: None,
            transaction: None,
            source_order: None,
            identity: None,
            position: None,
            changes,
            premise: None,
            keys_may_overlap: false,
            is_headless: false,
            is_continuation: false,
            cautions: vec![],
        }
    }

    pub fn is_delete(&self) -> bool {
        matches!(self.changes[..], [Change::Delete(..)])
    }

    pub fn is_truncate(&self) -> bool {
        self.changes.iter().any(|change| matches!(change, Change::Truncate))
    }

    /// `name` may leave out the database. An event that names no table is of any.
    pub fn is_of(&self, name: &str) -> bool {
        let is_named = |table: &String| {
            same_name(table, name) || table.split_once('.').is_some_and(|(_, own)| same_name(own, name))
        };
        self.table.as_ref().is_none_or(is_named)
    }
}

pub fn text_digest(text: &str) -> u64 {
    xxh3_64(text.as_bytes())
}

/// What is known of the columns beforehand. An event without a schema cannot be read without it.
pub struct Known<'a> {
    pub plan: &'a Plan,
    pub stored: Vec<(String, ColumnType)>,
}

impl Known<'_> {
    pub fn pinned(&self, name: &str) -> Option<ColumnType> {
        self.plan.pinned_type(self.plan.stored_name(name))
    }

    pub fn type_of(&self, name: &str) -> ColumnType {
        let stored = || self.stored.iter().find(|(stored, _)| same_name(stored, self.plan.stored_name(name)));
        self.pinned(name).or_else(|| Some(stored()?.1)).unwrap_or_default()
    }

    pub fn types(&self) -> impl Iterator<Item = (&str, ColumnType)> {
        let Plan { settings, .. } = self.plan;
        let names = self.stored.iter().map(|(name, _)| name).chain(settings.types.keys()).chain(settings.rename.keys());
        names.map(|name| (name.as_str(), self.type_of(name)))
    }
}

/// What a file has.
#[derive(Default)]
pub struct EventFile {
    pub events: Spool<Event>,
    pub warnings: Vec<String>,
    /// How it may write numbers, if it is a table that a spreadsheet can have saved.
    pub decimal: Option<DecimalMark>,
}
