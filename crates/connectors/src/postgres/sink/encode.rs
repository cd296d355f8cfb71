//! Rows in the binary COPY format: for each a count of fields, and for each field a length and big-endian bytes.

use std::borrow::Cow;

use annals_core::value::ColumnType;
use annals_core::value::time::MICROS_PER_DAY;
use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, Time64MicrosecondType,
    TimestampMicrosecondType,
};
use itertools::Itertools;
use serde_json::Value;

use super::super::copy::{EPOCH_DAYS, NEGATIVE};

/// It comes before a jsonb's text.
pub(super) const JSONB_VERSION: u8 = 1;
const NULL: i32 = -1;
/// A numeric's digits are in this base.
const BASE: u128 = 10_000;

/// Appends the bytes of the value in a row.
type WriteValue<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

pub(super) struct Encoder<'a> {
    columns: Vec<(Option<&'a NullBuffer>, WriteValue<'a>)>,
    rows: usize,
}

impl<'a> Encoder<'a> {
    /// Each column must have the Arrow layout of its type, and that must be one that Postgres has.
    pub(super) fn new(columns: &'a [ArrayRef], types: &[ColumnType]) -> Self {
        Self {
            rows: columns.first().map_or(0, Array::len),
            columns: columns.iter().zip(types).map(|(values, it)| (values.nulls(), writer(values, *it))).collect(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.rows
    }

    pub(super) fn write_row(&self, row: usize, out: &mut Vec<u8>) {
        out.extend((self.columns.len() as i16).to_be_bytes());
        for (nulls, write) in &self.columns {
            let length_at = out.len();
            out.extend(NULL.to_be_bytes());
            if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                let start = out.len();
                write(row, out);
                let length = (out.len() - start) as i32;
                out[length_at..start].copy_from_slice(&length.to_be_bytes());
            }
        }
    }
}

fn writer(values: &ArrayRef, column_type: ColumnType) -> WriteValue<'_> {
    fn fixed<T: ArrowPrimitiveType, const N: usize>(
        values: &ArrayRef,
        bytes: fn(T::Native) -> [u8; N],
    ) -> WriteValue<'_> {
        let values = values.as_primitive::<T>();
        Box::new(move |row, out| out.extend(bytes(values.value(row))))
    }
    fn text(values: &ArrayRef, write: fn(&str, &mut Vec<u8>)) -> WriteValue<'_> {
        let values = values.as_string::<i32>();
        Box::new(move |row, out| write(values.value(row), out))
    }
    match column_type {
        ColumnType::Boolean => Box::new(move |row, out| out.push(values.as_boolean().value(row).into())),
        ColumnType::Integer { bits: 16, .. } => fixed::<Int16Type, _>(values, i16::to_be_bytes),
        ColumnType::Integer { bits: 32, .. } => fixed::<Int32Type, _>(values, i32::to_be_bytes),
        ColumnType::Integer { .. } => fixed::<Int64Type, _>(values, i64::to_be_bytes),
        ColumnType::Float => fixed::<Float32Type, _>(values, f32::to_be_bytes),
        ColumnType::Double => fixed::<Float64Type, _>(values, f64::to_be_bytes),
        ColumnType::Decimal { scale, .. } => {
            let values = values.as_primitive::<Decimal128Type>();
            Box::new(move |row, out| numeric(values.value(row), scale, out))
        }
        ColumnType::Date => fixed::<Date32Type, _>(values, |days| date(days).to_be_bytes()),
        ColumnType::Time => fixed::<Time64MicrosecondType, _>(values, i64::to_be_bytes),
        ColumnType::Timestamp | ColumnType::TimestampTz => {
            fixed::<TimestampMicrosecondType, _>(values, |micros| timestamp(micros).to_be_bytes())
        }
        ColumnType::Blob => Box::new(move |row, out| out.extend(values.as_binary::<i32>().value(row))),
        ColumnType::Uuid => {
            text(values, |uuid, out| out.extend(uuid::Uuid::parse_str(uuid).unwrap_or_default().as_bytes()))
        }
        ColumnType::Json => text(values, |json, out| {
            out.push(JSONB_VERSION);
            out.extend(jsonb(json).as_bytes());
        }),
        // Postgres's text cannot hold a NUL.
        _ => text(values, |text, out| match text.contains('\0') {
            true => out.extend(text.replace('\0', "\u{fffd}").as_bytes()),
            false => out.extend(text.as_bytes()),
        }),
    }
}

/// Both keep infinity as the greatest value. Its negative is the least in Postgres, and one more in DuckDB.
fn date(days: i32) -> i32 {
    if days == i32::MAX { days } else { days.saturating_sub(EPOCH_DAYS) }
}

fn timestamp(micros: i64) -> i64 {
    if micros == i64::MAX { micros } else { micros.saturating_sub(i64::from(EPOCH_DAYS) * MICROS_PER_DAY) }
}

/// A count of digits, the first one's weight, a sign, a display scale, then the digits. As Postgres itself writes it,
/// no digit at either end is 0.
fn numeric(value: i128, scale: u8, out: &mut Vec<u8>) {
    // The least significant comes first. It is filled up with zeros, where the scale is no multiple of four.
    let (mut digits, mut count, mut rest) = ([0_u16; 12], 0, value.unsigned_abs());
    let mut divisor = if scale.is_multiple_of(4) { BASE } else { 10_u128.pow(u32::from(scale % 4)) };
    while rest > 0 {
        digits[count] = (rest % divisor * (BASE / divisor)) as u16;
        (count, rest, divisor) = (count + 1, rest / divisor, BASE);
    }
    let weight = if value == 0 { 0 } else { count as i16 - i16::from(scale.div_ceil(4)) - 1 };
    let digits = &digits[digits.iter().position(|digit| *digit != 0).unwrap_or(0)..count];
    let head = [digits.len() as u16, weight.cast_unsigned(), if value < 0 { NEGATIVE } else { 0 }, scale.into()];
    head.iter().chain(digits.iter().rev()).for_each(|word| out.extend(word.to_be_bytes()));
}

/// DuckDB takes more for JSON than jsonb does, such as NaN. Such a value becomes a JSON string of its text.
fn jsonb(json: &str) -> Cow<'_, str> {
    let json: Cow<str> = match json.contains(r"\u0000") {
        true => json.split(r"\\").map(|part| part.replace(r"\u0000", r"\ufffd")).join(r"\\").into(),
        false => json.into(),
    };
    match serde_json::from_str::<Value>(&json) {
        Ok(_) => json,
        Err(_) => Value::from(json.replace('\0', "\u{fffd}")).to_string().into(),
    }
}
