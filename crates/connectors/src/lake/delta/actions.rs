//! A table's state as Delta's actions.

use std::collections::{BTreeMap, HashMap, HashSet};

use annals_core::value::ColumnType;
use arrow::datatypes::{Decimal128Type, DecimalType};
use chrono::{DateTime, Datelike};
use itertools::Itertools;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::deletion_vector;
use crate::lake::files::state::{DataFile, State};
use crate::lake::files::statistics::Bound;

/// The field of `commitInfo` that names a commit's state.
pub(super) const STATE: &str = "annalsState";
/// Some readers parse a bound as a double, which keeps so many digits.
const EXACT_IN_DOUBLE: u128 = 10u128.pow(15);
const SECONDS_A_DAY: i64 = 86_400;

/// The actions that make `next` of `before`.
pub(super) fn commit(before: &State, next: &State) -> Vec<Value> {
    let identity = |file: &DataFile| (file.tag, file.marks.map(|marks| marks.tag));
    let [had, has] = [before, next].map(|state| state.files.iter().map(identity).collect::<HashSet<_>>());
    let removed = before.files.iter().filter(|file| !has.contains(&identity(file))).collect_vec();
    let at = next.committed_at.timestamp_millis();
    let mut actions = vec![json!({"commitInfo": {
        "timestamp": at,
        "operation": if removed.is_empty() { "WRITE" } else { "MERGE" },
        "operationParameters": {},
        "engineInfo": concat!("annals/", env!("CARGO_PKG_VERSION")),
        STATE: next.tag,
    }})];
    let changed = [protocol, metadata].into_iter().filter(|of| before.version() == 0 || of(before) != of(next));
    actions.extend(changed.map(|of| of(next)));
    actions.extend(removed.into_iter().map(|file| {
        let remove = json!({"deletionTimestamp": at, "extendedFileMetadata": true});
        json!({"remove": of_file(file, remove)})
    }));
    actions.extend(next.files.iter().filter(|file| !had.contains(&identity(file))).map(|file| add(file, next)));
    actions
}

/// Those of a checkpoint.
pub(super) fn whole(state: &State) -> Vec<Value> {
    [protocol(state), metadata(state)].into_iter().chain(state.files.iter().map(|file| add(file, state))).collect()
}

/// It asks no more of a reader than the table needs.
fn protocol(state: &State) -> Value {
    let has_naive_times = state.schema.types().contains(&ColumnType::Timestamp);
    let features = [(state.has_marks, "deletionVectors"), (has_naive_times, "timestampNtz")];
    match &features.into_iter().filter(|(needs, _)| *needs).map(|(_, name)| name).collect_vec()[..] {
        [] => json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}),
        features => json!({"protocol": {
            "minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features,
        }}),
    }
}

fn metadata(state: &State) -> Value {
    let fields = state.schema.columns.iter().map(
        |column| json!({"name": column.name, "type": type_name(column.column_type), "nullable": true, "metadata": {}}),
    );
    json!({"metaData": {
        "id": state.table,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json!({"type": "struct", "fields": fields.collect_vec()}).to_string(),
        "partitionColumns": [],
        "configuration": if state.has_marks { json!({"delta.enableDeletionVectors": "true"}) } else { json!({}) },
    }})
}

fn type_name(column_type: ColumnType) -> String {
    match column_type {
        ColumnType::Decimal { precision, scale } => return format!("decimal({precision},{scale})"),
        ColumnType::Boolean => "boolean",
        ColumnType::Integer { bits: 32, .. } => "integer",
        ColumnType::Integer { .. } => "long",
        ColumnType::Float => "float",
        ColumnType::Double => "double",
        ColumnType::Date => "date",
        ColumnType::Timestamp => "timestamp_ntz",
        ColumnType::TimestampTz => "timestamp",
        ColumnType::Blob => "binary",
        _ => "string",
    }
    .into()
}

fn add(file: &DataFile, state: &State) -> Value {
    let add = json!({"modificationTime": state.committed_at.timestamp_millis(), "stats": statistics(file, state)});
    json!({"add": of_file(file, add)})
}

/// `action`, with the fields that adding and removing a file share.
fn of_file(file: &DataFile, mut action: Value) -> Value {
    (action["path"], action["size"]) = (file.path().into(), file.bytes.into());
    (action["partitionValues"], action["dataChange"]) = (json!({}), true.into());
    if let Some(marks) = file.marks {
        action["deletionVector"] = deletion_vector::descriptor(marks);
    }
    action
}

fn statistics(file: &DataFile, state: &State) -> String {
    let columns: HashMap<_, _> = state.schema.columns.iter().map(|column| (column.id, column)).collect();
    let (mut nulls, [mut least, mut most]) = (BTreeMap::new(), [BTreeMap::new(), BTreeMap::new()]);
    for (own, column) in file.statistics.iter().filter_map(|own| Some((own, columns.get(&own.column)?))) {
        nulls.insert(&column.name, own.nulls);
        let written = |bound, is_upper| RawValue::from_string(bound_text(bound, column.column_type, is_upper)?).ok();
        if let Some((lower, upper)) =
            own.bounds.as_ref().and_then(|[lower, upper]| written(lower, false).zip(written(upper, true)))
        {
            least.insert(&column.name, lower);
            most.insert(&column.name, upper);
        }
    }
    let [least, most] = [least, most].map(|bounds| serde_json::to_string(&bounds).unwrap_or_default());
    // Marks may have taken the rows at the bounds, and times are rounded outwards.
    format!(
        r#"{{"numRecords":{},"minValues":{least},"maxValues":{most},"nullCount":{},"tightBounds":false}}"#,
        file.rows,
        json!(nulls)
    )
}

/// A bound as JSON. `None` if readers would not take it rightly.
fn bound_text(bound: &Bound, column_type: ColumnType, is_upper: bool) -> Option<String> {
    let number = match bound {
        Bound::Text(text) => return Some(Value::from(text.as_str()).to_string()),
        Bound::Number(number) => *number,
    };
    let time = |millis: Option<i64>, format| {
        let time = DateTime::from_timestamp_millis(millis?).filter(|time| (1..=9999).contains(&time.year()))?;
        Some(format!("\"{}\"", time.format(format)))
    };
    let millis = || (number + if is_upper { 999 } else { 0 }).div_euclid(1000).try_into().ok();
    match column_type {
        ColumnType::Integer { .. } => Some(number.to_string()),
        ColumnType::Decimal { precision, scale } if number.unsigned_abs() < EXACT_IN_DOUBLE => {
            Some(Decimal128Type::format_decimal(number, precision, scale.cast_signed()))
        }
        ColumnType::Date => time((number as i64).checked_mul(SECONDS_A_DAY * 1000), "%F"),
        ColumnType::Timestamp => time(millis(), "%FT%T%.3f"),
        ColumnType::TimestampTz => time(millis(), "%FT%T%.3fZ"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_is_never_within_the_values() {
        let text = |number, kind: &str, is_upper| bound_text(&Bound::Number(number), kind.parse().unwrap(), is_upper);
        assert_eq!(text(-1, "timestamptz", false).unwrap(), "\"1969-12-31T23:59:59.999Z\"");
        assert_eq!(text(1, "timestamp", true).unwrap(), "\"1970-01-01T00:00:00.001\"");
        assert_eq!(text(-5, "decimal(18,2)", false).unwrap(), "-0.05");
        assert_eq!(text(10i128.pow(17) + 1, "decimal(18,2)", true), None);
        assert_eq!(text(253_402_300_799_999_999, "timestamp", true), None);
    }
}
