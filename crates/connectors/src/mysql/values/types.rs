//! Which stored type each MySQL type becomes, and the expression that reads it.

use annals_core::config::Plan;
use annals_core::input::SourceColumn;
use annals_core::value::ColumnType::{self, *};

use crate::sql::DbColumn;

const fn integer(bits: u8) -> ColumnType {
    Integer { bits, signed: true }
}

const AS_IT_IS: &str = "{}";
const AS_TEXT: &str = "CAST({} AS CHAR)";

/// Types by name, their stored type, and the expression that gives the bytes which `rows` decodes.
const TYPES: &[(&str, ColumnType, &str)] = &[
    ("tinyint", integer(8), AS_IT_IS),
    ("smallint", integer(16), AS_IT_IS),
    ("mediumint int", integer(32), AS_IT_IS),
    ("bigint", integer(64), AS_IT_IS),
    ("year boolean", integer(16), "CAST({} AS SIGNED)"),
    ("bit", Integer { bits: 64, signed: false }, "CAST({} AS UNSIGNED)"),
    ("float", Float, AS_IT_IS),
    ("double", Double, AS_IT_IS),
    ("date", Date, AS_IT_IS),
    ("datetime", Timestamp, AS_IT_IS),
    ("timestamp", TimestampTz, AS_IT_IS),
    // Here, a decimal has more than 38 digits.
    ("decimal", Numeric, "CAST({} + 0 AS CHAR)"),
    // A TIME can be negative, or over 24 hours.
    ("time inet4 inet6 null", Text, AS_TEXT),
    ("char varchar tinytext text mediumtext longtext enum set", Text, AS_IT_IS),
    ("json", Json, AS_IT_IS),
    ("uuid", Uuid, AS_TEXT),
    ("binary varbinary tinyblob blob mediumblob longblob vector", Blob, AS_IT_IS),
    (
        "geometry point linestring polygon multipoint multilinestring multipolygon geometrycollection geomcollection",
        Blob,
        AS_IT_IS,
    ),
];

/// `declared` is as SHOW COLUMNS gives it, such as `decimal(10,2) unsigned`.
pub(crate) fn column(name: &str, quoted: &str, declared: &str, plan: &Plan) -> DbColumn {
    let base = declared.split(['(', ' ']).next().unwrap_or_default();
    let decimal = declared.split(' ').next().filter(|_| base == "decimal").and_then(|decimal| decimal.parse().ok());
    let known = TYPES
        .iter()
        .find(|(names, ..)| names.split(' ').any(|known| known == base))
        .map(|(_, stored, read)| (*stored, *read));
    let (stored, read) = match (known, decimal) {
        (_, Some(decimal)) => (decimal, AS_IT_IS),
        (Some((date, _)), _) if date.is_datetime() && plan.pinned_type(plan.stored_name(name)) == Some(Text) => {
            (Text, AS_TEXT)
        }
        (Some((Integer { bits, .. }, read)), _) if declared.contains(" unsigned") => {
            (Integer { bits, signed: false }, read)
        }
        _ => known.unwrap_or((Text, AS_TEXT)),
    };
    DbColumn { unknown: known.is_none(), ..DbColumn::new(name, stored, declared, read.replace("{}", quoted)) }
}

/// The declaration that a query's column would have. `shown` is a zero of a decimal, else the character set.
pub(crate) fn of_result(type_name: &str, shown: &str) -> String {
    match type_name {
        "DECIMAL" => format!("decimal(38,{})", shown.split_once('.').map_or(0, |(_, fraction)| fraction.len())),
        // Text in a binary collation is announced as binary.
        _ if (type_name.contains("BINARY") || type_name.contains("BLOB")) && shown != "binary" => "text".into(),
        _ => type_name.to_lowercase(),
    }
}

/// Other values are bounded by the 64 KB that a row can hold.
pub(crate) fn may_be_long(column: &DbColumn) -> bool {
    matches!(column.source.column_type, Blob | Json) || column.declared.contains("text")
}

/// How a column of MySQL's is stored. `declared` is as SHOW COLUMNS gives it.
pub(crate) fn mysql_column(name: &str, declared: &str, plan: &Plan) -> SourceColumn {
    column(name, "", declared, plan).source
}
