//! Decodes the binary COPY format: for each row a count of fields, and for each field a length and big-endian bytes.

use annals_core::error::{Error, Result};
use annals_core::input::{BATCH_ROWS, Batch};
use annals_core::value::ColumnType;
use annals_core::value::time::MICROS_PER_DAY;
use arrow::array::ArrayRef;
use arrow::datatypes::{
    Date32Type, Float64Type, Int32Type, Int64Type, Time64MicrosecondType, TimestampMicrosecondType, *,
};

use crate::sql::Select;
use crate::sql::decode::{self, Raw};

/// Postgres counts from 2000.
pub(super) const EPOCH_DAYS: i32 = 10_957;
/// The sign of such a numeric.
pub(super) const NEGATIVE: u16 = 0x4000;
/// The signature and the flags. The length of an extension follows.
const HEADER: usize = 15;

pub(super) fn decode(select: &Select, first_line: i64, bytes: &[u8], with_header: bool) -> Result<Batch> {
    let columns = split(bytes, select.columns.len(), with_header)
        .ok_or_else(|| Error::failed("the source sent a damaged COPY stream"))?;
    decode::batch(select, first_line, &columns, column)
}

pub(super) fn after_header(mut bytes: &[u8]) -> Option<&[u8]> {
    bytes.split_off(..HEADER)?;
    field(&mut bytes).map(|_| bytes)
}

pub(super) fn split(mut bytes: &[u8], width: usize, with_header: bool) -> Option<Vec<Vec<Option<&[u8]>>>> {
    if with_header {
        bytes = after_header(bytes)?;
    }
    let mut columns: Vec<_> = (0..width).map(|_| Vec::with_capacity(BATCH_ROWS)).collect();
    while !bytes.is_empty() {
        match i16::from_be_bytes(bytes.split_off(..2)?.try_into().ok()?) {
            -1 => break,
            count if count as usize == width => {
                columns.iter_mut().try_for_each(|column| field(&mut bytes).map(|value| column.push(value)))?
            }
            _ => return None,
        }
    }
    Some(columns)
}

pub(super) fn field<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(i32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?)) {
        Ok(length) => bytes.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

fn column(raw: &Raw) -> ArrayRef {
    let int4 = |bytes: &[u8]| bytes.try_into().ok().map(i32::from_be_bytes);
    let int8 = |bytes: &[u8]| bytes.try_into().ok().map(i64::from_be_bytes);
    match raw.column.source.column_type {
        ColumnType::Boolean => raw.booleans(),
        ColumnType::Integer { bits: 16, .. } => {
            raw.each::<Int16Type>(|bytes| bytes.try_into().ok().map(i16::from_be_bytes))
        }
        ColumnType::Integer { bits: 32, .. } => raw.each::<Int32Type>(int4),
        ColumnType::Integer { .. } => raw.each::<Int64Type>(int8),
        ColumnType::Float => raw.each::<Float32Type>(|bytes| bytes.try_into().ok().map(f32::from_be_bytes)),
        ColumnType::Double => raw.each::<Float64Type>(|bytes| bytes.try_into().ok().map(f64::from_be_bytes)),
        ColumnType::Decimal { scale, .. } => raw.each::<Decimal128Type>(|bytes| numeric(bytes, scale)),
        ColumnType::Time => raw.each::<Time64MicrosecondType>(int8),
        // Both keep infinity as the greatest value. Its negative is the least in Postgres, and one more in DuckDB.
        ColumnType::Date => raw.each::<Date32Type>(|bytes| match int4(bytes)? {
            infinite @ (i32::MAX | i32::MIN) => Some(infinite.max(-i32::MAX)),
            days => days.checked_add(EPOCH_DAYS),
        }),
        ColumnType::Timestamp | ColumnType::TimestampTz => {
            raw.each::<TimestampMicrosecondType>(|bytes| match int8(bytes)? {
                infinite @ (i64::MAX | i64::MIN) => Some(infinite.max(-i64::MAX)),
                micros => micros.checked_add(i64::from(EPOCH_DAYS) * MICROS_PER_DAY),
            })
        }
        _ => raw.bytes(),
    }
}

/// A count of digits, the first one's weight, a sign, a display scale, then digits in base 10,000. NaN gives `None`.
fn numeric(bytes: &[u8], scale: u8) -> Option<i128> {
    let ([_, weight, sign, _], digits) = bytes.as_chunks::<2>().0.split_first_chunk()?;
    let mut value: i128 = 0;
    let mut exponent = 4 * i32::from(i16::from_be_bytes(*weight)) + i32::from(scale);
    for digit in digits {
        let (digit, power) = (i128::from(u16::from_be_bytes(*digit)), 10_i128.checked_pow(exponent.unsigned_abs())?);
        value = value.checked_add(if exponent >= 0 {
            digit.checked_mul(power)?
        } else {
            Some(digit / power).filter(|_| digit % power == 0)?
        })?;
        exponent -= 4;
    }
    match u16::from_be_bytes(*sign) {
        0 => Some(value),
        NEGATIVE => Some(-value),
        _ => None,
    }
}
