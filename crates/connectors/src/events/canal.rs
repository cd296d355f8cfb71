//! Canal's flat messages: several rows each, with every value as text.

use std::collections::HashMap;

use annals_core::change::Change;
use annals_core::change::caution::Risk;
use annals_core::change::event::{Event, SourceOrder, text_digest};
use annals_core::config::Plan;
use annals_core::error::Result;
use annals_core::input::MOST_COLUMNS;
use annals_core::value::ColumnType;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::rows::{Object, RowDecoder};
use super::schema::Schema;
use super::wire::Wire;
use super::{Fault, NOT_AN_EVENT, Vendor, qualified, timestamp};
use crate::mysql::values::types::mysql_column;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Message<'a> {
    #[serde(rename = "type")]
    kind: String,
    database: Option<String>,
    table: Option<String>,
    /// The database's time, and Canal's own.
    es: Option<i64>,
    ts: Option<u64>,
    gtid: Option<String>,
    is_ddl: Option<bool>,
    pk_names: Option<Vec<String>>,
    #[serde(borrow)]
    mysql_type: Option<&'a RawValue>,
    data: Option<Vec<Object<'a>>>,
    old: Option<Vec<Option<Object<'a>>>>,
}

pub(super) fn decode(rows: &mut RowDecoder, text: &str) -> Result<Option<Event>, Fault> {
    let message: Message = serde_json::from_str(text)?;
    let table = qualified(message.database.as_deref(), message.table.as_deref());
    rows.set_table(table.as_deref(), Vendor::MySql);
    let changes = changes(rows, &message).unwrap_or_else(|fault| vec![fault.change(text)]);
    let transaction = message.gtid.as_deref().filter(|gtid| !gtid.is_empty()).map(text_digest);
    if transaction.is_none() && message.data.is_some() && message.kind != "INIT" {
        rows.cautions.note(Risk::NoTransactions, "Canal's canal.instance.gtidon=true");
    }
    Ok(Some(Event {
        table,
        at: timestamp(message.es, 1000),
        transaction,
        source_order: message.ts.map(SourceOrder::of_change),
        // It has no position, and a row can take the same values twice in a second.
        identity: Some(text_digest(text)),
        ..Event::of(changes)
    }))
}

fn changes(rows: &mut RowDecoder, message: &Message) -> Result<Vec<Change>, Fault> {
    let kind = message.kind.as_str();
    let data = match (kind, &message.data) {
        ("INSERT" | "INIT" | "UPDATE" | "DELETE", Some(data)) => data,
        ("TRUNCATE", _) => return Ok(vec![Change::Truncate]),
        ("ALTER" | "ERASE" | "RENAME", _) => {
            return Ok(vec![Change::NeedsSnapshot { why: format!("it has a statement ({kind})"), wrote_rows: false }]);
        }
        _ if kind == "QUERY" || message.is_ddl == Some(true) => return Ok(vec![]),
        _ => return Err(Fault("it is no Canal event: its type is not known, or it has no data".into(), NOT_AN_EVENT)),
    };
    rows.set_schema(message.mysql_type, |text, known, _| schema(text, known.plan))?;
    let change = |(at, row): (usize, &Object)| {
        let old = message.old.as_ref().and_then(|old| old.get(at)?.as_ref());
        let (shape, row, old) = rows.read(row, old, message.pk_names.as_deref().unwrap_or_default())?;
        Ok(match kind {
            "UPDATE" => Change::Update(shape, old, row),
            "DELETE" => Change::Delete(shape, row),
            _ => Change::Insert(shape, row),
        })
    };
    data.iter().enumerate().map(change).collect()
}

fn schema(text: &str, plan: &Plan) -> Result<Schema, Fault> {
    let form = |(name, declared): (String, String)| {
        let form = match mysql_column(&name, &declared.to_lowercase().replace("integer", "int"), plan).column_type {
            ColumnType::Blob => (ColumnType::Blob, Wire::Latin1),
            // Canal writes it in its own zone, and does not say which.
            ColumnType::TimestampTz => (ColumnType::Timestamp, Wire::Plain),
            other => (other, Wire::Plain),
        };
        (name, form.into())
    };
    Ok(serde_json::from_str::<HashMap<String, String>>(text)?.into_iter().take(MOST_COLUMNS).map(form).collect())
}
