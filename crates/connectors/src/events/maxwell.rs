//! Maxwell's events: one row each, without a schema.

use annals_core::change::Change;
use annals_core::change::event::{Event, SourceOrder, text_digest};
use annals_core::error::Result;
use serde::Deserialize;

use super::rows::{Object, RowDecoder};
use super::{Fault, NOT_AN_EVENT, Vendor, qualified, timestamp};
use crate::mysql::binlog::file_number;

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(rename = "type")]
    kind: String,
    database: Option<String>,
    table: Option<String>,
    ts: Option<i64>,
    xid: Option<u64>,
    /// Its number in its transaction. The last event has `commit` instead.
    xoffset: Option<u64>,
    commit: Option<bool>,
    /// `file:offset`.
    position: Option<String>,
    primary_key_columns: Option<Vec<String>>,
    #[serde(borrow)]
    data: Option<Object<'a>>,
    old: Option<Object<'a>>,
}

pub(super) fn decode(rows: &mut RowDecoder, text: &str) -> Result<Option<Event>, Fault> {
    let message: Message = serde_json::from_str(text)?;
    let (kind, table) = (message.kind.as_str(), qualified(message.database.as_deref(), message.table.as_deref()));
    rows.set_table(table.as_deref(), Vendor::MySql);
    let change = match (kind, &message.data) {
        ("insert" | "bootstrap-insert" | "update" | "delete", Some(data)) => {
            match rows.read(data, message.old.as_ref(), message.primary_key_columns.as_deref().unwrap_or_default()) {
                Ok((shape, row, old)) if kind == "update" => Change::Update(shape, old, row),
                Ok((shape, row, _)) if kind == "delete" => Change::Delete(shape, row),
                Ok((shape, row, _)) => Change::Insert(shape, row),
                Err(fault) => fault.change(text),
            }
        }
        ("table-alter" | "table-drop", _) => {
            Change::NeedsSnapshot { why: format!("it has a statement ({kind})"), wrote_rows: false }
        }
        _ if ["bootstrap-", "database-", "table-", "heartbeat"].iter().any(|start| kind.starts_with(start)) => {
            return Ok(None);
        }
        _ => {
            return Err(Fault("it is no Maxwell event: its type is not known, or it has no data".into(), NOT_AN_EVENT));
        }
    };
    let in_binlog = message.position.as_deref().and_then(|position| {
        let (file, offset) = position.rsplit_once(':')?;
        Some(SourceOrder::of_commit((file_number(file)?.into(), offset.parse().ok()?)))
    });
    Ok(Some(Event {
        table,
        // A statement's time is in milliseconds.
        at: timestamp(message.ts, if kind.starts_with("table-") { 1000 } else { 1_000_000 }),
        transaction: message.xid,
        source_order: in_binlog.or(message.xid.map(SourceOrder::rough)),
        identity: Some(text_digest(text)),
        position: message.xoffset.or(message.commit.filter(|is_last| *is_last).map(|_| u64::MAX)),
        ..Event::of(vec![change])
    }))
}
