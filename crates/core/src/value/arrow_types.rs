//! Arrow's many types, mapped to the few that are stored.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, make_array, new_null_array};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, TimeUnit, TimestampNanosecondType};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};

use super::text::to_text;
use super::types::ColumnType;
use crate::error::{OrFail, Result};

pub fn type_of(data_type: &DataType) -> ColumnType {
    use DataType::*;
    let integer = |bits, signed| ColumnType::Integer { bits, signed };
    match data_type {
        Null => ColumnType::Unknown,
        Boolean => ColumnType::Boolean,
        Int8 => integer(8, true),
        Int16 => integer(16, true),
        Int32 => integer(32, true),
        Int64 => integer(64, true),
        UInt8 => integer(8, false),
        UInt16 => integer(16, false),
        UInt32 => integer(32, false),
        UInt64 => integer(64, false),
        Float16 | Float32 => ColumnType::Float,
        Float64 => ColumnType::Double,
        Decimal32(precision, scale @ 0..)
        | Decimal64(precision, scale @ 0..)
        | Decimal128(precision, scale @ 0..)
        | Decimal256(precision @ ..=38, scale @ 0..) => {
            ColumnType::Decimal { precision: *precision, scale: scale.unsigned_abs() }
        }
        Date32 | Date64 => ColumnType::Date,
        Time32(_) | Time64(TimeUnit::Microsecond) => ColumnType::Time,
        Timestamp(_, Some(_)) => ColumnType::TimestampTz,
        Timestamp(TimeUnit::Nanosecond, None) => ColumnType::TimestampNs,
        Timestamp(_, None) => ColumnType::Timestamp,
        Duration(_) => ColumnType::Duration,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => ColumnType::Blob,
        Dictionary(_, values) => type_of(values),
        nested if nested.is_nested() => ColumnType::Json,
        _ => ColumnType::Text,
    }
}

pub fn coded_text() -> DataType {
    DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into())
}

/// Whether it is text as a Parquet page has it, in place or by a dictionary. Most is fingerprinted and never copied.
pub fn is_packed(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(..) => *data_type == coded_text(),
        other => *other == DataType::Utf8View,
    }
}

/// The field, with `change` applied to each type in it that holds no others, in their order.
pub fn with_leaves(field: &FieldRef, change: &mut impl FnMut(&DataType) -> DataType) -> FieldRef {
    use DataType::*;
    let data_type = match field.data_type() {
        List(item) => List(with_leaves(item, change)),
        LargeList(item) => LargeList(with_leaves(item, change)),
        FixedSizeList(item, length) => FixedSizeList(with_leaves(item, change), *length),
        Map(entry, is_sorted) => Map(with_leaves(entry, change), *is_sorted),
        Struct(members) => Struct(members.iter().map(|member| with_leaves(member, change)).collect()),
        leaf => change(leaf),
    };
    Field::clone(field).with_data_type(data_type).into()
}

/// The same values in the one Arrow layout that `column_type` has.
pub fn normalize(array: &ArrayRef, column_type: ColumnType) -> Result<ArrayRef> {
    let doing = "converting a column";
    let wanted = column_type.arrow();
    match (array.data_type(), column_type) {
        (found, _) if *found == wanted => Ok(array.clone()),
        (DataType::Null, _) => Ok(new_null_array(&wanted, array.len())),
        (DataType::FixedSizeBinary(16), ColumnType::Uuid) => {
            let uuids = array.as_fixed_size_binary().iter().map(|bytes| uuid::Uuid::from_slice(bytes?).ok());
            Ok(Arc::new(uuids.map(|uuid| Some(uuid?.to_string())).collect::<StringArray>()))
        }
        (found, ColumnType::Json) if found.is_nested() => json_text(array).or_fail(doing),
        (DataType::Timestamp(TimeUnit::Microsecond, Some(_)), _) => {
            array.to_data().into_builder().data_type(wanted).build().map(make_array).or_fail(doing)
        }
        // Left for the conversion, which names each row whose nanoseconds have no place in a TIMESTAMPTZ.
        (DataType::Timestamp(TimeUnit::Nanosecond, Some(_)), _)
            if array.as_primitive::<TimestampNanosecondType>().iter().flatten().any(|nanos| nanos % 1000 != 0) =>
        {
            Ok(array.clone())
        }
        (DataType::Duration(_) | DataType::Interval(_), _) => Ok(Arc::new(to_text(array)?)),
        _ => cast_with_options(array, &wanted, &CastOptions { safe: false, ..CastOptions::default() }).or_fail(doing),
    }
}

fn json_text(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let field = Arc::new(Field::new("", array.data_type().clone(), true));
    let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Lossless));
    let mut encoder = make_encoder(&field, array, &options)?;
    let texts = (0..array.len()).map(|row| {
        (!encoder.is_null(row)).then(|| {
            let mut json = Vec::new();
            encoder.encode(row, &mut json);
            String::from_utf8_lossy(&json).into_owned()
        })
    });
    Ok(Arc::new(texts.collect::<StringArray>()))
}

/// Encodes what Arrow's JSON writer refuses or loses: a map whose keys are no text, a union, NaN and the infinities.
#[derive(Debug)]
struct Lossless;

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder> = match array.data_type() {
            DataType::Map(entry, _) if !array.as_map().key_type().is_string() => {
                let (map, key_type) = (array.as_map(), type_of(array.as_map().key_type()));
                let keys = normalize(map.keys(), key_type).and_then(|keys| to_text(&keys));
                let keys = keys.map_err(|error| ArrowError::CastError(error.to_string()))?;
                let mut values = make_encoder(entry, map.values(), options)?;
                Box::new(Encoding(move |row: usize, out: &mut Vec<u8>| {
                    out.push(b'{');
                    let (first, end) = (map.value_offsets()[row] as usize, map.value_offsets()[row + 1] as usize);
                    for entry in first..end {
                        let comma = if entry > first { "," } else { "" };
                        out.extend(format!("{comma}{}:", serde_json::Value::from(keys.value(entry))).bytes());
                        if values.is_null(entry) { out.extend(b"null") } else { values.encode(entry, out) }
                    }
                    out.push(b'}');
                }))
            }
            DataType::Union(branches, _) => {
                let union = array.as_union();
                let encoder = |(id, _)| Ok((id, make_encoder(field, union.child(id), options)?));
                let mut encoders = branches.iter().map(encoder).collect::<Result<HashMap<_, _>, ArrowError>>()?;
                Box::new(Encoding(move |row: usize, out: &mut Vec<u8>| {
                    if let Some(encoder) = encoders.get_mut(&union.type_id(row)) {
                        encoder.encode(union.value_offset(row), out);
                    }
                }))
            }
            floating if floating.is_floating() => {
                let doubles = cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone();
                if doubles.iter().flatten().all(f64::is_finite) {
                    return Ok(None);
                }
                let texts = to_text(array).map_err(|error| ArrowError::CastError(error.to_string()))?;
                Box::new(Encoding(move |row: usize, out: &mut Vec<u8>| {
                    let quote = if doubles.value(row).is_finite() { "" } else { "\"" };
                    out.extend(format!("{quote}{}{quote}", texts.value(row)).bytes());
                }))
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.logical_nulls())))
    }
}

/// A function that writes one row's JSON.
struct Encoding<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for Encoding<F> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        self.0(row, out);
    }
}
