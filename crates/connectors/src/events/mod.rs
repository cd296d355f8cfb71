//! Change events in JSON, one to a line or a message.

mod canal;
mod connect;
mod debezium;
mod lines;
mod list;
mod maxwell;
mod provenance;
mod rows;
mod schema;
pub(crate) mod wire;

use annals_core::change::Change;
use annals_core::change::event::{Event, EventFile, Known};
use annals_core::config::Format;
use annals_core::error::Result;
use annals_core::file::Plain;
use annals_core::input::log_position::LogPosition;
use annals_core::time;
use annals_core::value::time::Time;
use xxhash_rust::xxh3::xxh3_64;

use self::rows::RowDecoder;
use crate::sqlserver::export;

const NOT_AN_EVENT: &str = "give one JSON event a line or a message, and name its format";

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
fn timestamp(ticks: Option<i64>, unit: i64) -> Option<Time> {
    ticks?.checked_mul(unit).filter(|micros| *micros > 0 && time::is_storable(*micros)).map(time::from_micros)
}

fn qualified(database: Option<&str>, table: Option<&str>) -> Option<String> {
    table.filter(|table| !table.is_empty()).map(|table| format!("{}.{table}", database.unwrap_or_default()))
}

pub struct Decoder<'a> {
    format: Format,
    rows: RowDecoder<'a>,
}

impl<'a> Decoder<'a> {
    pub fn new(format: Format, known: &'a Known) -> Self {
        Self { format, rows: RowDecoder::new(known, format) }
    }

    /// `None` for a message that says nothing of any row, such as a heartbeat. `key` is a Kafka message's.
    ///
    /// `deleted` is a digest of the key of the partition's previous message, if that was a delete. Debezium follows
    /// each delete with a tombstone, which says something new only once compaction has taken the delete away.
    pub fn decode(
        &mut self,
        log_position: LogPosition,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        deleted: &mut Option<u64>,
    ) -> Option<Event> {
        let bytes = value.unwrap_or(b"null");
        let follows_delete = deleted.take().is_some_and(|deleted| Some(deleted) == key.map(xxh3_64));
        let decoded = match (str::from_utf8(bytes).map(str::trim), self.format) {
            _ if bytes.starts_with(&[0]) => Err(Fault(
                "the event starts with a zero byte, as Avro does in Confluent's framing".into(),
                "read the topic itself, and set its source's registry",
            )),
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
        Some(Event { log_position, cautions: self.rows.cautions.take(), ..event })
    }
}

/// `table` is the source's table, if it is known which one is wanted. A binlog needs it.
pub fn read_file(file: &Plain, format: Format, known: &Known, table: Option<&str>) -> Result<EventFile> {
    match format {
        Format::SqlserverCdc => export::read(file, known),
        Format::Logminer => crate::oracle::redo::file::read(file, known),
        Format::Binlog => {
            let (input, table) = (file.unpacked()?.open()?, table.unwrap_or(&known.plan.table));
            Ok(EventFile {
                events: crate::mysql::binlog::file::read(input, &file.label, table, known)?,
                ..EventFile::default()
            })
        }
        _ => lines::read(&file.unpacked()?, format, known),
    }
}
