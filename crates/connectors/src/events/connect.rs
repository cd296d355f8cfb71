//! What Kafka Connect's JSON converter writes: its schema wrapper, and plain rows, as its JDBC source has them or as
//! Debezium's `ExtractNewRecordState` leaves them.

use annals_core::change::event::{Event, Known, text_digest};
use annals_core::change::{Cell, Change};
use annals_core::error::Result;
use annals_core::time;
use serde_json::value::RawValue;

use super::provenance::{self, Provenance};
use super::rows::{Object, RowDecoder};
use super::schema::Field;
use super::{Fault, NOT_AN_EVENT, Vendor};

/// What Debezium adds to a key where it sends several tables to one topic: the table's name, after the server's.
const ROUTED_TABLE: &str = "__dbz__physicalTableIdentifier";
/// The fields of `source` that `add.fields` may name without that prefix.
const OF_SOURCE: &str = "version connector name snapshot db sequence schema table txId lsn xmin server_id gtid file pos row \
                         thread query commit_lsn change_lsn event_serial_no scn commit_scn ssn";

/// A message's schema, if it has the wrapper, and its payload.
pub(super) fn unwrapped(text: &str) -> Result<(Option<&RawValue>, &str), Fault> {
    let Some(fields): Option<Object> = serde_json::from_str(text)? else { return Ok((None, text)) };
    Ok(match (fields.get("schema"), fields.get("payload")) {
        (Some(schema), Some(payload)) if fields.len() == 2 => {
            (Some(*schema).filter(|schema| schema.get() != "null"), payload.get())
        }
        _ => (None, text),
    })
}

/// A message's key, if that is an object: its schema, its columns, and the table that it names.
fn key_parts(key: Option<&[u8]>) -> Option<(Option<&RawValue>, Object<'_>, Option<String>)> {
    let (schema, payload) = unwrapped(str::from_utf8(key?).ok()?).ok()?;
    let mut columns: Object = serde_json::from_str(payload).ok()?;
    let routed = columns.shift_remove(ROUTED_TABLE).and_then(|name| serde_json::from_str::<String>(name.get()).ok());
    let table = routed.and_then(|name| Some(name[name.rmatch_indices('.').nth(1)?.0 + 1..].into()));
    Some((schema, columns, table))
}

pub(super) fn key_object(key: Option<&[u8]>) -> Option<Object<'_>> {
    key_parts(key).map(|(_, columns, _)| columns)
}

pub(super) fn key_names(key: Option<&[u8]>) -> Vec<String> {
    key_object(key).into_iter().flat_map(Object::into_keys).collect()
}

fn set_schema(rows: &mut RowDecoder, schema: Option<&RawValue>) -> Result<(), Fault> {
    rows.set_schema(schema, |text, known, vendor| Ok(serde_json::from_str::<Field>(text)?.schema(known, vendor)))
}

/// A message without a value ends its key. It has no time of its own.
pub(super) fn tombstone(rows: &mut RowDecoder, key: Option<&[u8]>) -> Result<Event, Fault> {
    let (schema, columns, table) = key_parts(key).ok_or(Fault(
        "a message without a value has no key that is a JSON object".into(),
        r"in a file, put each message's key before it, as `kcat -K '\t'` does",
    ))?;
    rows.set_table(table.as_deref(), rows.vendor);
    set_schema(rows, schema)?;
    let (shape, row, _) = rows.read(&columns, None, &key_names(key))?;
    Ok(Event { table, ..Event::of(vec![Change::Delete(shape, row)]) })
}

/// A row is its key's new state. `follows_delete` says that the message before was a delete with the same key.
pub(super) fn decode(
    rows: &mut RowDecoder,
    key: Option<&[u8]>,
    text: &str,
    follows_delete: bool,
) -> Result<Option<Event>, Fault> {
    let (schema, payload) = unwrapped(text)?;
    let Some(mut row): Option<Object> = serde_json::from_str(payload)? else {
        return if follows_delete { Ok(None) } else { tombstone(rows, key).map(Some) };
    };
    let (provenance, is_deleted) = added_fields(&mut row, rows.known);
    rows.set_table(provenance.table().as_deref(), provenance.vendor());
    set_schema(rows, schema)?;
    let names = key_names(key);
    let (change, premise) = match provenance.op {
        Some("t") => (Change::Truncate, None),
        op if is_deleted || op == Some("d") => provenance::delete(rows, &row, &names)?,
        // With the old row gone, nothing tells whether Postgres logged it.
        Some("u") => (provenance::update(rows, &row, &names)?.0, None),
        Some("m") => return Ok(None),
        _ if row.is_empty() => return Err(Fault("the row has no columns".into(), NOT_AN_EVENT)),
        _ => (rows.read(&row, None, &names).map(|(shape, row, _)| Change::Insert(shape, row))?, None),
    };
    if rows.vendor == Vendor::Unknown && change.relies_on_the_past() && change.shape().is_some() {
        rows.doubt_null_arrays(&row);
    }
    let timestamped = timestamp_of(&change, rows.known);
    let event = provenance.event(rows, (change, premise), &[&row], payload);
    let at = timestamped.or(event.at);
    // Without a timestamp, a row that comes again may be a return to earlier values.
    let identity =
        if timestamped.is_some() { Some(text_digest(payload)) } else { event.identity.filter(|_| at.is_some()) };
    Ok(Some(Event { at, identity, keys_may_overlap: event.keys_may_overlap && provenance.op.is_some(), ..event }))
}

/// Takes out what `ExtractNewRecordState` has added, but for the fields that the table has or asks for. Also returns
/// whether the row is marked as deleted.
fn added_fields<'a>(row: &mut Object<'a>, known: &Known) -> (Provenance<'a>, bool) {
    let (mut provenance, mut is_deleted, plan) = (Provenance::default(), false, known.plan);
    row.retain(|name, value| {
        let (value, Some(field)) = (*value, name.strip_prefix("__")) else { return true };
        let text = Some(value.get().trim_matches('"')).filter(|text| *text != "null");
        match (field, field.strip_prefix("source_")) {
            ("deleted", _) => is_deleted = text == Some("true"),
            ("op", _) => provenance.op = text,
            ("ts_ms", _) => provenance.handled_at = text.and_then(|text| text.parse().ok()),
            ("transaction_id", _) => provenance.transaction = text,
            ("ts_us" | "ts_ns" | "transaction_total_order" | "transaction_data_collection_order", _) => {}
            (_, Some(field)) => _ = provenance.source.insert(field.into(), value),
            _ if OF_SOURCE.split_whitespace().any(|own| own == field) => {
                _ = provenance.source.insert(field.into(), value)
            }
            _ => return true,
        }
        let settings = &plan.settings;
        let named = settings.ignore.iter().chain(&settings.updated).chain(&settings.created);
        plan.expects(name) || plan.lists(named, name) || known.stored.iter().any(|(stored, _)| stored == name)
    });
    (provenance, is_deleted)
}

/// The value under `updated`. A deleted row's is that of its last write.
fn timestamp_of(change: &Change, Known { plan, .. }: &Known) -> Option<time::Time> {
    let (Change::Insert(shape, row) | Change::Update(shape, _, row)) = change else { return None };
    let is_timestamp = |name: &str| plan.lists(&plan.settings.updated, plan.stored_name(name));
    let position = shape.columns.iter().position(|column| is_timestamp(&column.name))?;
    let Cell::Value(bytes) = row.cells().nth(position)? else { return None };
    time::of_timestamp(str::from_utf8(bytes).ok()?, &Default::default(), plan.zone, true).map(time::from_micros)
}
