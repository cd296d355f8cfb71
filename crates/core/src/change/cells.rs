//! A column of cells as an array. Numbers and booleans are written as Arrow parses them, and times as Postgres prints them.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowPrimitiveType, BinaryArray, PrimitiveArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{Date32Type, Time64MicrosecondType, TimestampMicrosecondType, TimestampNanosecondType};

use crate::error::{OrFail, Result};
use crate::input::SourceColumn;
use crate::value::time::MICROS_PER_DAY;
use crate::value::{ColumnType, Scalar, ValueFormat, parse_datetime};

/// The calendar repeats every 400 years.
const DAYS_A_CYCLE: i128 = 146_097;
const NANOS_PER_DAY: i128 = MICROS_PER_DAY as i128 * 1000;

/// A value that the column's type cannot hold becomes NULL.
pub fn array(column: &SourceColumn, values: &[Option<&[u8]>]) -> Result<ArrayRef> {
    let (bytes, to) = (BinaryArray::from_iter(values), column.column_type);
    if to == ColumnType::Blob && !column.untyped {
        return Ok(Arc::new(bytes));
    }
    let each_checked = |_| values.iter().map(|value| str::from_utf8((*value)?).ok()).collect();
    let texts = StringArray::try_from_binary(bytes).unwrap_or_else(each_checked);
    Ok(match to {
        _ if column.untyped => Arc::new(texts),
        ColumnType::Date => each::<Date32Type>(&texts, to, |text| ticks(text, NANOS_PER_DAY, i32::MAX)),
        ColumnType::Timestamp | ColumnType::TimestampTz => {
            each::<TimestampMicrosecondType>(&texts, to, |text| ticks(text, 1000, i64::MAX))
        }
        ColumnType::TimestampNs => each::<TimestampNanosecondType>(&texts, to, |text| ticks(text, 1, i64::MAX)),
        ColumnType::Time => each::<Time64MicrosecondType>(&texts, to, |text| match text {
            "24:00:00" => Some(MICROS_PER_DAY),
            _ => ticks(&format!("1970-01-01 {text}"), 1000, i64::MAX),
        }),
        _ => cast(&texts, &to.arrow()).or_fail("reading a log's values")?,
    })
}

fn each<T: ArrowPrimitiveType>(texts: &StringArray, to: ColumnType, read: fn(&str) -> Option<T::Native>) -> ArrayRef {
    let values: PrimitiveArray<T> = texts.iter().map(|text| read(text?)).collect();
    Arc::new(values.with_data_type(to.arrow()))
}

/// The time since 1970 in a unit of so many nanoseconds, if it is a whole number of them.
fn ticks<T: TryFrom<i128> + std::ops::Neg<Output = T>>(text: &str, unit: i128, infinity: T) -> Option<T> {
    match text {
        "infinity" => Some(infinity),
        "-infinity" => Some(-infinity),
        _ => {
            nanos(text).or_else(|| far_nanos(text)).filter(|nanos| nanos % unit == 0)?.div_euclid(unit).try_into().ok()
        }
    }
}

fn nanos(text: &str) -> Option<i128> {
    match parse_datetime(text, &ValueFormat::default())?.value {
        Scalar::Date(days) => Some(i128::from(days) * NANOS_PER_DAY),
        Scalar::Timestamp { micros, nanos } | Scalar::Instant { micros, nanos } => {
            Some(i128::from(micros) * 1000 + i128::from(nanos))
        }
        _ => None,
    }
}

/// For a year before 1 or after 9999.
fn far_nanos(text: &str) -> Option<i128> {
    let (text, before_christ) = text.strip_suffix(" BC").map_or((text, false), |text| (text, true));
    let (year, rest) = text.split_at(1 + text.get(1..)?.find('-')?);
    let year: i128 = year.parse::<i32>().ok()?.into();
    let year = if before_christ { 1 - year } else { year };
    let stand_in = nanos(&format!("{}{rest}", 2000 + year.rem_euclid(400)))?;
    Some(stand_in + (year.div_euclid(400) - 5) * DAYS_A_CYCLE * NANOS_PER_DAY)
}

/// Whether it is one of MySQL's dates that do not exist, such as `2024-00-15`.
pub fn is_no_date(value: &[u8]) -> bool {
    let is_date = |date: &[u8]| date.iter().enumerate().all(|(at, byte)| byte.is_ascii_digit() != [4, 7].contains(&at));
    value
        .get(..10)
        .is_some_and(|date| is_date(date) && str::from_utf8(date).is_ok_and(|date| far_nanos(date).is_none()))
}
