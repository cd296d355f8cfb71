//! Each value's one canonical format, in Rust and in SQL. The two must agree: a column that widens to text
//! gets its stored values from SQL and its incoming ones from Rust.

use std::fmt::{LowerExp, Write};

use arrow::array::{Array, ArrowPrimitiveType, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Float64Type, Int64Type, Time64MicrosecondType, TimeUnit, *};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::{DateTime, Datelike, NaiveDateTime, Timelike};

use super::arrow_types::is_packed;
use crate::error::{OrFail, Result};

const DOING: &str = "writing values as text";

/// Binary values come out as `\x` and hex digits.
pub fn to_text(array: &dyn Array) -> Result<StringArray> {
    fn each<T: ArrowPrimitiveType>(array: &dyn Array, text: impl Fn(T::Native) -> String) -> StringArray {
        array.as_primitive::<T>().iter().map(|value| value.map(&text)).collect()
    }
    Ok(match array.data_type() {
        DataType::Utf8 => array.as_string().clone(),
        packed if is_packed(packed) => cast(array, &DataType::Utf8).or_fail(DOING)?.as_string().clone(),
        DataType::Null => StringArray::new_null(array.len()),
        DataType::Float32 => each::<Float32Type>(array, float_text),
        DataType::Float64 => each::<Float64Type>(array, float_text),
        DataType::Decimal128(_, 1..) => {
            let padded = formatted(array, "")?;
            padded.iter().map(|text| Some(text?.trim_end_matches('0').trim_end_matches('.'))).collect()
        }
        DataType::Date32 => each::<Date32Type>(array, |days| match days.unsigned_abs() {
            0x7fff_ffff.. => infinity(days < 0),
            _ => datetime(i64::from(days) * 86_400, 0).map_or_else(|| days.to_string(), date_text),
        }),
        DataType::Time64(TimeUnit::Microsecond) => each::<Time64MicrosecondType>(array, |micros| {
            clock_text((micros / 1_000_000) as u32, (micros % 1_000_000) as u32 * 1000)
        }),
        DataType::Timestamp(unit, zone) => {
            let per_second = match unit {
                TimeUnit::Second => 1,
                TimeUnit::Millisecond => 1_000,
                TimeUnit::Microsecond => 1_000_000,
                TimeUnit::Nanosecond => 1_000_000_000,
            };
            let suffix = if zone.is_some() { "+00" } else { "" };
            let ticks = cast(array, &DataType::Int64).or_fail(DOING)?;
            each::<Int64Type>(&ticks, |ticks| timestamp_text(ticks, per_second, suffix))
        }
        DataType::Binary => formatted(array, "\\x")?,
        _ => formatted(array, "")?,
    })
}

fn formatted(array: &dyn Array, prefix: &str) -> Result<StringArray> {
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new().with_null("NULL")).or_fail(DOING)?;
    let nulls = array.logical_nulls();
    let present = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
    Ok((0..array.len()).map(|row| present(row).then(|| format!("{prefix}{}", formatter.value(row)))).collect())
}

/// The shortest digits that give the value back, with an exponent where DuckDB uses one.
pub fn float_text<F: LowerExp + ToString>(value: F) -> String {
    let scientific = format!("{value:e}");
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) if !(-4..16).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        _ => value.to_string().to_lowercase(),
    }
}

fn infinity(negative: bool) -> String {
    if negative { "-infinity" } else { "infinity" }.into()
}

fn datetime(seconds: i64, nanos: u32) -> Option<NaiveDateTime> {
    DateTime::from_timestamp(seconds, nanos).map(|instant| instant.naive_utc())
}

fn date_text(at: NaiveDateTime) -> String {
    let (common_era, year) = at.year_ce();
    format!("{year:04}-{:02}-{:02}{}", at.month(), at.day(), if common_era { "" } else { " (BC)" })
}

fn clock_text(seconds: u32, nanos: u32) -> String {
    let mut text = format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    if nanos > 0 {
        let _ = write!(text, ".{}", format!("{nanos:09}").trim_end_matches('0'));
    }
    text
}

pub fn timestamp_text(ticks: i64, per_second: i64, suffix: &str) -> String {
    let nanos = (ticks.rem_euclid(per_second) * (1_000_000_000 / per_second)) as u32;
    match datetime(ticks.div_euclid(per_second), nanos) {
        _ if ticks.unsigned_abs() >= i64::MAX as u64 => infinity(ticks < 0),
        Some(at) => format!("{} {}{suffix}", date_text(at), clock_text(at.num_seconds_from_midnight(), nanos)),
        None => ticks.to_string(),
    }
}
