//! What Debezium says of where a row's change came from, and the change that follows from that.
//!
//! An event has it under `source`, and a flattened row in the fields that `add.fields` names.

use annals_core::change::Change;
use annals_core::change::caution::Risk;
use annals_core::change::event::{Event, SourceOrder, text_digest};
use annals_core::error::Result;
use annals_core::input::links::Premise;
use annals_core::input::log_position::Lsn;
use annals_core::value::time::Time;
use itertools::Itertools;
use serde_json::value::RawValue;

use super::rows::{Object, RowDecoder};
use super::{Fault, Vendor, qualified, timestamp};
use crate::mysql::binlog::file_number;

/// The fields that tell one event from its like, across connectors.
const POSITION: [&str; 9] = ["file", "pos", "row", "lsn", "commit_lsn", "change_lsn", "event_serial_no", "scn", "ssn"];
/// Those that name its transaction, best first.
const TRANSACTION: [&str; 4] = ["txId", "gtid", "commit_lsn", "pos"];
/// What Debezium puts in an old row for a column that Postgres has not logged, unless the column has a default.
const FILLERS: [&str; 13] = [
    "null",
    "0",
    "0.0",
    "false",
    "[]",
    r#""""#,
    r#""0""#,
    r#""{}""#,
    r#""AA==""#,
    r#"{"scale":0,"value":"AA=="}"#,
    r#""1970-01-01T00:00:00Z""#,
    r#""1970-01-01T00:00:00.000000Z""#,
    r#""00000000-0000-0000-0000-000000000000""#,
];

#[derive(Default)]
pub(super) struct Provenance<'a> {
    pub(super) source: Object<'a>,
    pub(super) op: Option<&'a str>,
    /// When the connector handled it, in milliseconds.
    pub(super) handled_at: Option<i64>,
    /// The id that `provide.transaction.metadata` adds.
    pub(super) transaction: Option<&'a str>,
}

/// A change, with what it takes for granted.
pub(super) type Premised = (Change, Option<Premise>);

impl Provenance<'_> {
    pub(super) fn field(&self, name: &str) -> Option<&str> {
        self.source.get(name).map(|value| value.get().trim_matches('"')).filter(|value| *value != "null")
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.field(name)?.parse().ok()
    }

    pub(super) fn table(&self) -> Option<String> {
        qualified(self.field("schema").or(self.field("db")), self.field("table"))
    }

    pub(super) fn vendor(&self) -> Vendor {
        match self.field("connector") {
            Some("postgresql") => Vendor::Postgres,
            Some("mysql" | "mariadb") => Vendor::MySql,
            Some("oracle") => Vendor::Oracle,
            Some(_) => Vendor::Other,
            None if self.field("file").is_some() => Vendor::MySql,
            None if self.field("scn").is_some() => Vendor::Oracle,
            None if self.field("lsn").is_some() => Vendor::Postgres,
            None => Vendor::Unknown,
        }
    }

    pub(super) fn time(&self) -> Option<Time> {
        let time = |name, unit| timestamp(self.number(name).map(u64::cast_signed), unit);
        time("ts_us", 1).or(time("ts_ms", 1000)).or(timestamp(self.handled_at, 1000))
    }

    fn source_order(&self) -> Option<SourceOrder> {
        let in_binlog = self.field("file").and_then(file_number).map(u64::from).zip(self.number("pos"));
        let committed = || self.field("commit_lsn").and_then(Lsn::parse).map(|lsn| (lsn.0, lsn.1.into()));
        match in_binlog.or_else(committed) {
            Some(order) => Some(SourceOrder::of_commit(order)),
            // A transaction that a snapshot does not see may have written before the snapshot's place.
            None if self.op == Some("r") && ["lsn", "scn"].iter().any(|name| self.source.contains_key(*name)) => {
                Some(SourceOrder::of_change(0))
            }
            None => {
                let handled = || self.handled_at.map(|at| SourceOrder::rough(at.cast_unsigned()));
                self.number("lsn").or(self.number("scn")).map(SourceOrder::of_change).or_else(handled)
            }
        }
    }

    /// `images` are the rows that the message has, and `payload` is all of it.
    pub(super) fn event(
        &self,
        rows: &mut RowDecoder,
        (change, premise): Premised,
        images: &[&Object],
        payload: &str,
    ) -> Event {
        let (position, is_streamed) = (POSITION.map(|name| self.field(name).unwrap_or_default()), self.op != Some("r"));
        let has_position = position.iter().any(|part| !part.is_empty());
        let values = images.iter().flat_map(|row| row.values().map(|value| value.get()));
        let identity = match has_position {
            true => text_digest(&position.into_iter().chain(self.op).chain(values).join(",")),
            false => text_digest(payload),
        };
        // Postgres's id ends in each event's own LSN.
        let declared = self.transaction.filter(|_| self.field("txId").is_none());
        if rows.vendor == Vendor::MySql && is_streamed && declared.or(self.field("gtid")).is_none() {
            rows.cautions.note(Risk::NoTransactions, "the connector's provide.transaction.metadata=true");
        }
        let transaction = declared.or(TRANSACTION.into_iter().find_map(|name| self.field(name)));
        Event {
            table: self.table(),
            at: self.time(),
            transaction: transaction.map(|id| text_digest(&format!("{} {id}", position[0]))),
            source_order: self.source_order(),
            identity: Some(identity),
            position: has_position.then(|| text_digest(&position.join(","))),
            premise,
            keys_may_overlap: is_streamed && matches!(rows.vendor, Vendor::Postgres | Vendor::Oracle),
            ..Event::of(vec![change])
        }
    }
}

/// Whether the table's key may have a column that Postgres leaves out of an old row. `primary_key` is the message's
/// key, which is empty if the message has none.
fn may_lack_key(rows: &RowDecoder, primary_key: &[String]) -> bool {
    let plan = rows.known.plan;
    let is_logged = |name: &String| primary_key.iter().any(|own| plan.means(name, plan.stored_name(own)));
    matches!(rows.vendor, Vendor::Postgres | Vendor::Unknown) && !plan.settings.key.iter().all(is_logged)
}

/// An update whose old row is not given.
pub(super) fn update(rows: &mut RowDecoder, after: &Object, primary_key: &[String]) -> Result<Premised, Fault> {
    let (shape, row, _) = rows.read(after, None, primary_key)?;
    let is_postgres = rows.vendor == Vendor::Postgres;
    if is_postgres {
        rows.doubt_null_arrays(after);
    }
    let may_leave_key = is_postgres && may_lack_key(rows, primary_key) && rows.known.plan.settings.deleted.is_none();
    let premise = if primary_key.is_empty() { Premise::LikelyKeepsKey } else { Premise::KeepsKey };
    Ok((Change::Update(shape, None, row), may_leave_key.then_some(premise)))
}

/// A key that looks like a filler may be one. The old row's other values then tell whether it is that key's row.
pub(super) fn delete(rows: &mut RowDecoder, before: &Object, primary_key: &[String]) -> Result<Premised, Fault> {
    let plan = rows.known.plan;
    let is_filler =
        |name: &str, value: &RawValue| FILLERS.contains(&value.get()) || rows.default_of(name) == Some(value.get());
    let is_doubtful = may_lack_key(rows, primary_key)
        && before.iter().any(|(name, value)| value.get() != "null" && is_filler(name, value) && plan.is_key(name))
        && before.iter().any(|(name, value)| !is_filler(name, value) && !plan.is_key(name));
    let mut logged = None;
    if is_doubtful {
        let real = |(name, value): (&String, &'_ &RawValue)| !is_filler(name, value) || plan.is_key(name);
        logged = Some(Object::from_iter(
            before.iter().map(|field| (field.0.clone(), if real(field) { *field.1 } else { RawValue::NULL })),
        ));
    }
    let (shape, row, _) = rows.read(logged.as_ref().unwrap_or(before), None, primary_key)?;
    Ok((Change::Delete(shape, row), is_doubtful.then_some(Premise::NamesItsRow)))
}
