//! Decodes rows of the binary protocol, whose numbers are little-endian.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Mutex;

use annals_core::error::Result;
use annals_core::input::Batch;
use annals_core::value::time::MICROS_PER_DAY;
use arrow::array::ArrayRef;
use arrow::datatypes::{
    DataType, Date32Type, Float64Type, Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType, UInt64Type, *,
};
use chrono::NaiveDate;
use sqlx::mysql::MySqlRow;
use sqlx::{Decode, MySql, Row};

use crate::sql::Select;
use crate::sql::decode::{self, Raw};

/// Not by way of `Option`, in which sqlx passes a zero date off as NULL.
pub(super) fn value(row: &MySqlRow, at: usize) -> Option<&[u8]> {
    <&[u8] as Decode<MySql>>::decode(row.try_get_raw(at).ok()?).ok()
}

pub(super) fn decode(
    select: &Select,
    first_line: i64,
    rows: &[MySqlRow],
    zero_dates: &Mutex<BTreeSet<String>>,
) -> Result<Batch> {
    let mut columns: Vec<_> = select.columns.iter().map(|_| Vec::with_capacity(rows.len())).collect();
    for row in rows {
        columns.iter_mut().enumerate().for_each(|(at, column)| column.push(value(row, at)));
    }
    decode::drop_zero_dates(select, &mut columns, |bytes| micros(bytes).is_none(), zero_dates);
    decode::batch(select, first_line, &columns, column)
}

fn column(raw: &Raw) -> ArrayRef {
    match raw.column.source.column_type.arrow() {
        DataType::Int8 => raw.each::<Int8Type>(signed),
        DataType::Int16 => raw.each::<Int16Type>(signed),
        DataType::Int32 => raw.each::<Int32Type>(signed),
        DataType::Int64 => raw.each::<Int64Type>(signed),
        DataType::UInt8 => raw.each::<UInt8Type>(unsigned),
        DataType::UInt16 => raw.each::<UInt16Type>(unsigned),
        DataType::UInt32 => raw.each::<UInt32Type>(unsigned),
        DataType::UInt64 => raw.each::<UInt64Type>(unsigned),
        DataType::Float32 => raw.each::<Float32Type>(|bytes| bytes.try_into().ok().map(f32::from_le_bytes)),
        DataType::Float64 => raw.each::<Float64Type>(|bytes| bytes.try_into().ok().map(f64::from_le_bytes)),
        DataType::Decimal128(_, scale) => raw.each::<Decimal128Type>(|bytes| decimal(bytes, scale as usize)),
        DataType::Date32 => raw.each::<Date32Type>(|bytes| micros(bytes)?.div_euclid(MICROS_PER_DAY).try_into().ok()),
        DataType::Timestamp(TimeUnit::Microsecond, _) => raw.each::<TimestampMicrosecondType>(micros),
        _ => raw.bytes(),
    }
}

/// Of any width, since an expression or a UNION may widen it.
fn unsigned<T: TryFrom<u64>>(bytes: &[u8]) -> Option<T> {
    bytes.iter().rev().fold(0_u64, |value, byte| value << 8 | u64::from(*byte)).try_into().ok()
}

fn signed<T: TryFrom<i64>>(bytes: &[u8]) -> Option<T> {
    let unused = 64_usize.checked_sub(8 * bytes.len()).filter(|unused| *unused < 64)?;
    ((unsigned::<u64>(bytes)? << unused) as i64 >> unused).try_into().ok()
}

/// A decimal comes as text.
fn decimal(bytes: &[u8], scale: usize) -> Option<i128> {
    let fraction = bytes.iter().rev().position(|byte| *byte == b'.').unwrap_or(0);
    let mut digits = bytes.iter().filter(|byte| byte.is_ascii_digit());
    let value = digits.try_fold(0_i128, |value, digit| value.checked_mul(10)?.checked_add(i128::from(digit - b'0')))?;
    let value =
        value.checked_mul(10_i128.pow(scale.checked_sub(fraction)? as u32)).filter(|value| *value < 10_i128.pow(38))?;
    Some(if bytes.starts_with(b"-") { -value } else { value })
}

/// A date comes as text: `2024-01-31 10:00:00.000000`, or the start of that. One that does not exist gives `None`.
fn micros(bytes: &[u8]) -> Option<i64> {
    let mut text = *b"0000-00-00 00:00:00.000000";
    text.get_mut(..bytes.len())?.copy_from_slice(bytes);
    let part = |digits: Range<usize>| {
        text[digits].iter().try_fold(0, |part, digit| Some(part * 10 + char::from(*digit).to_digit(10)?))
    };
    let date = NaiveDate::from_ymd_opt(part(0..4)?.cast_signed(), part(5..7)?, part(8..10)?)?;
    Some(
        date.and_hms_micro_opt(part(11..13)?, part(14..16)?, part(17..19)?, part(20..26)?)?
            .and_utc()
            .timestamp_micros(),
    )
}

/// Takes the bytes for a value of the given type.
pub fn fuzz(bytes: &[u8], column_type: annals_core::value::ColumnType) {
    let described = crate::sql::DbColumn::new("c", column_type, "", String::new());
    column(&Raw { column: &described, values: &[Some(bytes)] });
}
