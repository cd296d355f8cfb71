//! Change events in JSON, one to a line or a message.

mod canal;
mod caution;
mod connect;
mod debezium;
pub(crate) mod export;
mod lines;
mod list;
mod maxwell;
mod provenance;
mod rows;
mod schema;
mod sqlserver;
mod wire;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

pub(crate) use self::caution::Caution;
use self::rows::Rows;
use super::file::Plain;
use super::log::{Change, Place, Premise};
use crate::config::{Format, Plan, same_name};
use crate::error::Result;
use crate::time::{self, Time};
use crate::value::{ColumnType, DecimalMark};

const NOT_AN_EVENT: &str = "give one JSON event a line or a message, and name its format";

#[derive(Clone)]
pub(crate) struct Event {
    pub(crate) place: Place,
    /// The source's table, as `database.name`.
    pub(crate) table: Option<String>,
    /// When the source committed it.
    pub(crate) at: Option<Time>,
    /// Neighbours that share this were committed together.
    pub(crate) transaction: Option<u64>,
    pub(crate) rank: Option<Rank>,
    /// The same for an event that is delivered again, and for no other of its time.
    pub(crate) identity: Option<u64>,
    /// A digest of where its transaction has it. Without one, two of a transaction's events can be the same text.
    pub(crate) position: Option<u64>,
    pub(crate) changes: Vec<Change>,
    /// What its only change takes for granted.
    pub(crate) premise: Option<Premise>,
    /// Its source lets two rows have one key until a statement or a transaction ends.
    pub(crate) keys_may_overlap: bool,
    /// The input lacks the start of its transaction.
    pub(crate) is_headless: bool,
    pub(crate) cautions: Vec<Caution>,
}

/// Where the source's own log has an event.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(crate) struct Rank {
    pub(crate) order: (u64, u64),
    /// It never falls from one commit to the next.
    pub(crate) exact: bool,
    /// It never falls from one change of a row to the next.
    #[serde(default)]
    pub(crate) orders_rows: bool,
}

impl Rank {
    pub(crate) fn of_commit(order: (u64, u64)) -> Self {
        Self { order, exact: true, orders_rows: true }
    }

    /// Of a log in which transactions are interleaved.
    fn of_change(order: u64) -> Self {
        Self { order: (0, order), exact: false, orders_rows: true }
    }

    /// A number that rises on the whole.
    fn rough(order: u64) -> Self {
        Self { order: (0, order), exact: false, orders_rows: false }
    }
}

impl Event {
    pub(crate) fn of(changes: Vec<Change>) -> Self {
        Self {
            place: Place::Line(0),
            table: None,
            at: None,
            transaction: None,
            rank: None,
            identity: None,
            position: None,
            changes,
            premise: None,
            keys_may_overlap: false,
            is_headless: false,
            cautions: vec![],
        }
    }

    pub(crate) fn is_delete(&self) -> bool {
        matches!(self.changes[..], [Change::Delete(..)])
    }

    pub(crate) fn is_truncate(&self) -> bool {
        self.changes.iter().any(|change| matches!(change, Change::Truncate))
    }

    /// `name` may leave out the database. An event that names no table is of any.
    pub(crate) fn is_of(&self, name: &str) -> bool {
        let is_named = |table: &String| {
            same_name(table, name) || table.split_once('.').is_some_and(|(_, own)| same_name(own, name))
        };
        self.table.as_ref().is_none_or(is_named)
    }
}

pub(crate) fn digest(text: &str) -> u64 {
    xxh3_64(text.as_bytes())
}

/// What is known of the columns beforehand. An event without a schema cannot be read without it.
pub(crate) struct Known<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) stored: Vec<(String, ColumnType)>,
}

impl Known<'_> {
    fn pinned(&self, name: &str) -> Option<ColumnType> {
        self.plan.pinned_type(self.plan.stored_name(name))
    }

    fn type_of(&self, name: &str) -> ColumnType {
        let stored = || self.stored.iter().find(|(stored, _)| same_name(stored, self.plan.stored_name(name)));
        self.pinned(name).or_else(|| Some(stored()?.1)).unwrap_or_default()
    }

    pub(crate) fn types(&self) -> impl Iterator<Item = (&str, ColumnType)> {
        let Plan { settings, .. } = self.plan;
        let names = self.stored.iter().map(|(name, _)| name).chain(settings.types.keys()).chain(settings.rename.keys());
        names.map(|name| (name.as_str(), self.type_of(name)))
    }
}

/// Why an event cannot be decoded, and the way out.
struct Fault(String, &'static str);

impl From<serde_json::Error> for Fault {
    /// serde's own words may quote a value.
    fn from(error: serde_json::Error) -> Self {
        let what = if error.is_data() { "does not have the format's fields" } else { "is not JSON" };
        Self(format!("the event {what} (column {})", error.column()), NOT_AN_EVENT)
    }
}

impl Fault {
    fn change(self, text: &str) -> Change {
        Change::Bad { reason: self.0, hint: self.1, text: Some(text.into()) }
    }
}

/// Which database an event is from, where that decides what its values mean.
#[derive(Clone, Copy, Default, PartialEq)]
enum Vendor {
    Postgres,
    MySql,
    Oracle,
    Other,
    #[default]
    Unknown,
}

/// A time in a unit of so many microseconds. Debezium gives 0 for none.
fn stamp(ticks: Option<i64>, unit: i64) -> Option<Time> {
    ticks?.checked_mul(unit).filter(|micros| *micros > 0 && time::is_storable(*micros)).map(time::from_micros)
}

fn qualified(database: Option<&str>, table: Option<&str>) -> Option<String> {
    table.filter(|table| !table.is_empty()).map(|table| format!("{}.{table}", database.unwrap_or_default()))
}

pub(crate) struct Decoder<'a> {
    format: Format,
    rows: Rows<'a>,
}

impl<'a> Decoder<'a> {
    pub(crate) fn new(format: Format, known: &'a Known) -> Self {
        Self { format, rows: Rows::new(known, format) }
    }

    /// `None` for a message that says nothing of any row, such as a heartbeat. `key` is a Kafka message's.
    ///
    /// `deleted` is a digest of the key of the partition's previous message, if that was a delete. Debezium follows
    /// each delete with a tombstone, which says something new only once compaction has taken the delete away.
    pub(crate) fn decode(
        &mut self,
        place: Place,
        (key, value): (Option<&[u8]>, Option<&[u8]>),
        deleted: &mut Option<u64>,
    ) -> Option<Event> {
        let bytes = value.unwrap_or(b"null");
        let follows_delete = deleted.take().is_some_and(|deleted| Some(deleted) == key.map(xxh3_64));
        let decoded = match (str::from_utf8(bytes).map(str::trim), self.format) {
            (Ok(""), _) => Ok(None),
            (Ok(text), Format::Debezium) => debezium::decode(&mut self.rows, key, text, follows_delete),
            (Ok(text), Format::Connect) => connect::decode(&mut self.rows, key, text, follows_delete),
            (Ok("null"), _) => Ok(None),
            (Ok(text), Format::Canal) => canal::decode(&mut self.rows, text),
            (Ok(text), _) => maxwell::decode(&mut self.rows, text),
            (Err(_), _) => {
                Err(Fault("the event is not UTF-8".into(), "annals reads JSON; for a file, name its encoding"))
            }
        };
        let bad = |fault: Fault| Some(Event::of(vec![fault.change(&String::from_utf8_lossy(bytes))]));
        let event = decoded.unwrap_or_else(bad)?;
        *deleted = key.filter(|_| event.is_delete()).map(xxh3_64);
        Some(Event { place, cautions: self.rows.cautions.take(), ..event })
    }
}

/// What a file has.
#[derive(Default)]
pub(crate) struct Found {
    pub(crate) events: Vec<Event>,
    pub(crate) warnings: Vec<String>,
    /// How it may write numbers, if it is a table that a spreadsheet can have saved.
    pub(crate) decimal: Option<DecimalMark>,
}

/// `table` is the source's table, if it is known which one is wanted. A binlog needs it.
pub(crate) fn read_file(file: &Plain, format: Format, known: &Known, table: Option<&str>) -> Result<Found> {
    match format {
        Format::SqlserverCdc => sqlserver::read(file, known),
        Format::Logminer => super::redo::file::read(file, known),
        Format::Binlog => {
            let (input, table) = (file.unpacked()?.open()?, table.unwrap_or(&known.plan.table));
            Ok(Found { events: super::binlog::file::read((input, &file.label), table, known)?, ..Found::default() })
        }
        _ => lines::read(&file.unpacked()?, format, known),
    }
}
