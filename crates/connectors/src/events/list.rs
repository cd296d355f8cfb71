//! An array of a schema's values, as the JSON that Postgres's `to_json` makes of it.

use annals_core::change::{Cell, Row};
use annals_core::error::Result;
use annals_core::value::ColumnType;
use itertools::Itertools;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Fault;
use super::wire::Wire;

/// `raw` is an array, or one of its items.
pub(super) fn as_json(column: &str, raw: &str, item_type: ColumnType, wire: Wire) -> Result<String, Fault> {
    if raw.starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(raw)?;
        let items = items.iter().map(|item| as_json(column, item.get(), item_type, wire));
        return Ok(format!("[{}]", items.process_results(|mut items| items.join(","))?));
    }
    if raw == "null" || (wire == Wire::Plain && !matches!(item_type, ColumnType::Json | ColumnType::TimestampTz)) {
        return Ok(raw.into());
    }
    let mut formatted = Row::default();
    wire.spell(column, raw, &mut formatted)?;
    let Some(Cell::Value(bytes)) = formatted.cells().next() else { return Ok(raw.into()) };
    let text = String::from_utf8_lossy(bytes);
    let string = match item_type {
        ColumnType::Blob => format!(r"\x{}", hex::encode(bytes)),
        ColumnType::Time => without_trailing_zeros(&text).into(),
        ColumnType::Timestamp | ColumnType::TimestampNs => without_trailing_zeros(&text).replace(' ', "T"),
        ColumnType::TimestampTz => match text.strip_suffix('Z') {
            Some(local) => format!("{}+00:00", without_trailing_zeros(local)),
            None => text.into(),
        },
        ColumnType::Date | ColumnType::Text => text.into(),
        _ => return Ok(text.into()),
    };
    Ok(Value::String(string).to_string())
}

fn without_trailing_zeros(time: &str) -> &str {
    if time.contains('.') { time.trim_end_matches('0').trim_end_matches('.') } else { time }
}
