//! MySQL's binary JSON as the text that a SELECT gives: members in their stored order, and a space after each mark.

use std::io;

use itertools::Itertools;
use mysql_common::binlog::jsonb::{JsonDom, JsonNumber, JsonScalar, ObjectKey, Value};
use mysql_common::constants::ColumnType;
use mysql_common::io::ParseBuf;

/// MySQL's own limit.
const DEEPEST: usize = 100;

pub(super) fn text(bytes: &[u8]) -> Option<String> {
    if bytes.is_empty() { Some("null".into()) } else { written(ParseBuf(bytes).parse(()), 0) }
}

fn written(value: io::Result<Value>, depth: usize) -> Option<String> {
    match value.ok().filter(|_| depth <= DEEPEST)? {
        Value::SmallArray(items) => array(items.iter(), depth),
        Value::LargeArray(items) => array(items.iter(), depth),
        Value::SmallObject(members) => object(members.iter(), depth),
        Value::LargeObject(members) => object(members.iter(), depth),
        Value::Opaque(own) if own.value_type() == ColumnType::MYSQL_TYPE_NEWDECIMAL => {
            let ([precision, scale], digits) = own.data_raw().split_first_chunk()?;
            crate::mysql::values::decimal::text(digits, usize::from(*precision), usize::from(*scale))
        }
        // mysql_common would negate it, if it were a time.
        Value::Opaque(own) if own.data_raw().starts_with(&i64::MIN.to_le_bytes()) && is_time(own.value_type()) => None,
        scalar => Some(match scalar.parse().ok()? {
            JsonDom::Scalar(JsonScalar::Number(JsonNumber::Double(number))) => double(number),
            JsonDom::Scalar(JsonScalar::DateTime(time)) => format!("\"{time:.6}\""),
            other => serde_json::Value::from(other).to_string(),
        }),
    }
}

fn is_time(column_type: ColumnType) -> bool {
    use ColumnType::*;
    matches!(column_type, MYSQL_TYPE_DATE | MYSQL_TYPE_TIME | MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP)
}

fn array<'a>(items: impl Iterator<Item = io::Result<Value<'a>>>, depth: usize) -> Option<String> {
    let items: Vec<_> = items.map(|item| written(item, depth + 1)).collect::<Option<_>>()?;
    Some(format!("[{}]", items.join(", ")))
}

fn object<'a>(members: impl Iterator<Item = io::Result<(ObjectKey<'a>, Value<'a>)>>, depth: usize) -> Option<String> {
    let member = |(key, value): (ObjectKey, Value)| {
        Some(format!("{}: {}", serde_json::Value::from(key.value()), written(Ok(value), depth + 1)?))
    };
    let members: Vec<_> = members.map(|found| member(found.ok()?)).collect::<Option<_>>()?;
    Some(format!("{{{}}}", members.iter().format(", ")))
}

/// The shortest digits, with an exponent where `my_gcvt` uses one.
fn double(number: f64) -> String {
    let (plain, scientific) = (number.to_string(), format!("{number:e}"));
    match scientific.split_once('e').and_then(|(_, exponent)| exponent.parse().ok()) {
        Some(-15..) if plain.contains('.') => plain,
        Some(0..15) => plain + ".0",
        _ => scientific,
    }
}
