//! Rows as Avro records, under a schema that is registered for them.

use annals_core::error::{OrFail, Result};
use annals_core::value::{ColumnType, MAX_DIGITS, normalize};
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{AvroResult, Decimal, Schema};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, Time64MicrosecondType,
    TimestampMicrosecondType, TimestampNanosecondType,
};
use itertools::Itertools;
use num_bigint::BigInt;
use serde_json::json;

use super::MAGIC;
use super::registry::SchemaRegistry;
use crate::field_names::field_names;

const INT: ColumnType = ColumnType::Integer { bits: 32, signed: true };

/// Which part of a message a record is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Part {
    Key,
    Value,
}

pub(crate) struct RecordWriter {
    id: u32,
    schema: Schema,
    fields: Vec<Field>,
}

struct Field {
    name: String,
    /// Its column's, in a batch.
    position: usize,
    /// One that Avro has.
    column_type: ColumnType,
}

impl RecordWriter {
    /// Registers the schema under the subject that Confluent's serializer would use. `columns` are those of a batch, and
    /// the record has those at the `positions`.
    ///
    /// Every field may be null, and is so by default, so a column that comes or goes leaves the subject compatible. For
    /// the same end, a column is left out until a value has shown its type.
    pub(crate) fn register(
        registry: &SchemaRegistry,
        topic: &str,
        part: Part,
        columns: &[(String, ColumnType)],
        positions: &[usize],
    ) -> Result<Self> {
        let names = field_names(&columns.iter().map(|(name, _)| name.as_str()).collect_vec(), legal_name);
        let field =
            |at: &usize| Field { name: names[*at].clone(), position: *at, column_type: in_avro(columns[*at].1, part) };
        let fields = positions.iter().filter(|at| columns[**at].1 != ColumnType::Unknown).map(field).collect_vec();
        let defined = |field: &Field| json!({"name": field.name, "type": ["null", definition(field.column_type)], "default": null});
        let (name, suffix) = if part == Part::Key { ("Key", "key") } else { ("Value", "value") };
        let schema = json!({
            "type": "record",
            "name": name,
            "namespace": format!("annals.{}", legal_name(topic)),
            "fields": fields.iter().map(defined).collect_vec(),
        });
        Ok(Self {
            schema: Schema::parse(schema.clone()).or_fail("cannot make an Avro schema")?,
            id: registry.register(&format!("{topic}-{suffix}"), &schema)?,
            fields,
        })
    }

    /// Each of the rows, in the framing.
    pub(crate) fn encode(&self, rows: &RecordBatch) -> Result<Vec<Vec<u8>>> {
        let doing = "cannot write a row as Avro";
        let writer = GenericDatumWriter::builder(&self.schema).validate(false).build().or_fail(doing)?;
        let column = |field: &Field| normalize(rows.column(field.position), field.column_type);
        let columns: Vec<_> = self.fields.iter().map(column).try_collect()?;
        let encode = |row: usize| {
            let field = |(field, values): (&Field, &ArrayRef)| {
                let value = if values.is_valid(row) { value(values, row, field.column_type)? } else { Value::Null };
                Ok((field.name.clone(), Value::Union(values.is_valid(row).into(), value.into())))
            };
            let mut message = [MAGIC].into_iter().chain(self.id.to_be_bytes()).collect_vec();
            let record = Value::Record(self.fields.iter().zip(&columns).map(field).collect::<AvroResult<_>>()?);
            writer.write_value_ref(&mut message, &record).map(|_| message)
        };
        (0..rows.num_rows()).map(encode).collect::<AvroResult<_>>().or_fail(doing)
    }
}

fn legal_name(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if name.starts_with(|first: char| !first.is_ascii_digit()) { name } else { format!("_{name}") }
}

/// A key's bytes start with its schema's id, and they pick its partition. So a key has the widest type of its kind, which
/// stays as the column grows.
fn in_avro(column_type: ColumnType, part: Part) -> ColumnType {
    use ColumnType::{Decimal, Integer};
    match column_type {
        Integer { bits: 64, signed: false } => in_avro(Decimal { precision: 20, scale: 0 }, part),
        Integer { bits: ..32, .. } | INT if part == Part::Value => INT,
        Integer { .. } => ColumnType::BIGINT,
        Decimal { scale, .. } if part == Part::Key => Decimal { precision: MAX_DIGITS, scale },
        same => same,
    }
}

fn definition(column_type: ColumnType) -> serde_json::Value {
    let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name});
    match column_type {
        ColumnType::Boolean => json!("boolean"),
        INT => json!("int"),
        ColumnType::Integer { .. } => json!("long"),
        ColumnType::Decimal { precision, scale } => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        ColumnType::Float => json!("float"),
        ColumnType::Double => json!("double"),
        ColumnType::Date => logical("int", "date"),
        ColumnType::Time => logical("long", "time-micros"),
        ColumnType::Timestamp => logical("long", "local-timestamp-micros"),
        ColumnType::TimestampNs => logical("long", "local-timestamp-nanos"),
        ColumnType::TimestampTz => logical("long", "timestamp-micros"),
        ColumnType::Uuid => logical("string", "uuid"),
        ColumnType::Blob => json!("bytes"),
        ColumnType::Unknown | ColumnType::Numeric | ColumnType::Duration | ColumnType::Json | ColumnType::Text => {
            json!("string")
        }
    }
}

fn value(values: &ArrayRef, row: usize, column_type: ColumnType) -> AvroResult<Value> {
    let text = || values.as_string::<i32>().value(row);
    let micros = || values.as_primitive::<TimestampMicrosecondType>().value(row);
    Ok(match column_type {
        ColumnType::Boolean => Value::Boolean(values.as_boolean().value(row)),
        INT => Value::Int(values.as_primitive::<Int32Type>().value(row)),
        ColumnType::Integer { .. } => Value::Long(values.as_primitive::<Int64Type>().value(row)),
        ColumnType::Decimal { .. } => {
            let unscaled = BigInt::from(values.as_primitive::<Decimal128Type>().value(row));
            Value::Decimal(Decimal::new(unscaled.to_signed_bytes_be())?)
        }
        ColumnType::Float => Value::Float(values.as_primitive::<Float32Type>().value(row)),
        ColumnType::Double => Value::Double(values.as_primitive::<Float64Type>().value(row)),
        ColumnType::Date => Value::Date(values.as_primitive::<Date32Type>().value(row)),
        ColumnType::Time => Value::TimeMicros(values.as_primitive::<Time64MicrosecondType>().value(row)),
        ColumnType::Timestamp => Value::LocalTimestampMicros(micros()),
        ColumnType::TimestampNs => {
            Value::LocalTimestampNanos(values.as_primitive::<TimestampNanosecondType>().value(row))
        }
        ColumnType::TimestampTz => Value::TimestampMicros(micros()),
        ColumnType::Uuid => Value::Uuid(text().parse().unwrap_or_default()),
        ColumnType::Blob => Value::Bytes(values.as_binary::<i32>().value(row).into()),
        ColumnType::Unknown | ColumnType::Numeric | ColumnType::Duration | ColumnType::Json | ColumnType::Text => {
            Value::String(text().into())
        }
    })
}
