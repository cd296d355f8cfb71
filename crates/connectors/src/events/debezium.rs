//! Debezium's change events, with or without the schema wrapper.

use annals_core::change::Change;
use annals_core::change::event::Event;
use annals_core::change::journal::NO_KEY;
use annals_core::error::Result;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::connect::{key_names, key_object, tombstone, unwrapped};
use super::provenance::{self, Premised, Provenance};
use super::rows::{Object, RowDecoder};
use super::schema::Field;
use super::{Fault, NOT_AN_EVENT, Vendor};
use crate::statements::command_of;

#[derive(Deserialize)]
struct Envelope<'a> {
    op: Option<String>,
    #[serde(borrow)]
    before: Option<Object<'a>>,
    after: Option<Object<'a>>,
    source: Option<Object<'a>>,
    ts_ms: Option<i64>,
    transaction: Option<Object<'a>>,
    ddl: Option<String>,
}

/// `follows_delete` says that the message before was a delete with the same key.
pub(super) fn decode(
    rows: &mut RowDecoder,
    key: Option<&[u8]>,
    text: &str,
    follows_delete: bool,
) -> Result<Option<Event>, Fault> {
    let (schema, payload) = unwrapped(text)?;
    let Some(mut envelope): Option<Envelope> = serde_json::from_str(payload)? else {
        return if follows_delete || key.is_none() { Ok(None) } else { tombstone(rows, key).map(Some) };
    };
    let source = envelope.source.take().unwrap_or_default();
    let transaction = envelope.transaction.as_ref().and_then(|transaction| transaction.get("id")).map(|id| id.get());
    let provenance = Provenance { source, op: envelope.op.as_deref(), handled_at: envelope.ts_ms, transaction };
    if let Some(ddl) = &envelope.ddl {
        return Ok(schema_change(&provenance, ddl));
    }
    if envelope.op.is_none() && is_aside(&serde_json::from_str(payload)?) || provenance.op == Some("m") {
        return Ok(None);
    }
    rows.set_table(provenance.table().as_deref(), provenance.vendor());
    let change = change(rows, &envelope, schema, key).unwrap_or_else(|fault| (fault.change(text), None));
    let images = [&envelope.before, &envelope.after].into_iter().flatten().collect_vec();
    Ok(Some(provenance.event(rows, change, &images, payload)))
}

/// A heartbeat, a transaction's start or end, or a table's description.
fn is_aside(fields: &Object) -> bool {
    fields.keys().eq(["ts_ms"]) || ["event_count", "ddl", "tableChanges"].iter().any(|name| fields.contains_key(*name))
}

/// Such a statement can change rows and leave no event of them. A snapshot makes up some of its own.
fn schema_change(provenance: &Provenance, ddl: &str) -> Option<Event> {
    let (table, command) = (provenance.table()?, command_of(ddl));
    let is_streamed = provenance.field("snapshot").is_none_or(|snapshot| snapshot == "false");
    (is_streamed && ["ALTER", "DROP", "RENAME", "TRUNCATE"].contains(&&*command)).then(|| {
        let needs_snapshot =
            Change::NeedsSnapshot { why: format!("it has a statement ({command})"), wrote_rows: false };
        Event { table: Some(table), ..Event::of(vec![needs_snapshot]) }
    })
}

fn change(
    rows: &mut RowDecoder,
    envelope: &Envelope,
    schema: Option<&RawValue>,
    key: Option<&[u8]>,
) -> Result<Premised, Fault> {
    rows.set_schema(schema, |text, known, vendor| {
        let fields = serde_json::from_str::<Field>(text)?.fields;
        let row = fields.iter().find(|field| matches!(&*field.field, "after" | "before"));
        Ok(row.map(|row| row.schema(known, vendor)).unwrap_or_default())
    })?;
    let (Envelope { op, before, after, .. }, names) = (envelope, key_names(key));
    let change = match (op.as_deref(), before, after) {
        (Some("r" | "c"), _, Some(after)) => {
            let change = rows.read(after, None, &names).map(|(shape, row, _)| Change::Insert(shape, row))?;
            // Only the second half of a change of key has placeholders.
            if rows.vendor == Vendor::Postgres && change.relies_on_the_past() {
                rows.doubt_null_arrays(after);
            }
            change
        }
        (Some("u"), None, Some(after)) => return provenance::update(rows, after, &names),
        (Some("u"), Some(before), Some(after)) => {
            rows.read(after, Some(before), &names).map(|(shape, row, old)| Change::Update(shape, old, row))?
        }
        (Some("d"), Some(before), _) => return provenance::delete(rows, before, &names),
        // A message's key says which row went, where the event does not.
        (Some("d"), None, _) => {
            let own_key = key_object(key).ok_or(Fault("a delete does not give the key".into(), NO_KEY))?;
            return provenance::delete(rows, &own_key, &names);
        }
        (Some("t"), ..) => Change::Truncate,
        (None, None, None) => {
            return Err(Fault(
                "it is no Debezium event: it has no op and no row".into(),
                "for rows that ExtractNewRecordState has flattened, use the format connect",
            ));
        }
        _ => {
            return Err(Fault(
                "it is no Debezium event: its op is not r, c, u, d or t, or it has no row".into(),
                NOT_AN_EVENT,
            ));
        }
    };
    Ok((change, None))
}
