//! The two things that a row can say about itself: when it was written, and that it is gone.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use chrono_tz::Tz;

use crate::error::Result;
use crate::time::{self, MICROS_PER_DAY, local_to_utc, micros_of};
use crate::value::{Spelling, parse_datetime, to_text};

/// Each row's time in microseconds, or `None` where the value is not one.
/// `epochs` accepts numbers, as databases without a timestamp type store them.
pub(super) fn times(array: &ArrayRef, spelling: &Spelling, zone: Tz, epochs: bool) -> Result<Vec<Option<i64>>> {
    let times: Vec<_> = match array.data_type() {
        DataType::Timestamp(TimeUnit::Microsecond, own_zone) => {
            let zone = if own_zone.is_some() { Tz::UTC } else { zone };
            array.as_primitive::<TimestampMicrosecondType>().iter().map(|micros| local_to_utc(micros?, zone)).collect()
        }
        _ => {
            let time = |text: &str| match parse_datetime(text, spelling) {
                Some(parsed) => micros_of(parsed.value, zone),
                None => epoch(text.parse().ok().filter(|_| epochs)?, zone),
            };
            to_text(array)?.iter().map(|text| time(text?.trim())).collect()
        }
    };
    Ok(times.into_iter().map(|micros| micros.filter(|micros| time::is_storable(*micros))).collect())
}

fn epoch(number: f64, zone: Tz) -> Option<i64> {
    match number {
        2.4e6..2.6e6 => {
            let millis = ((number - 2_440_587.5) * (MICROS_PER_DAY / 1000) as f64).round();
            local_to_utc(millis as i64 * 1000, zone)
        }
        1e8..1e11 => Some((number * 1e6).round() as i64),
        1e11..1e14 => Some((number * 1e3).round() as i64),
        1e14..1e17 => Some(number as i64),
        _ => None,
    }
}

/// Whether each row is soft-deleted, or the text of a value that says neither.
pub(super) fn deletions(array: &ArrayRef, spelling: &Spelling) -> Result<Vec<Result<bool, String>>> {
    let gone = |text: &str| match text.trim().to_lowercase().as_str() {
        "" | "false" | "f" | "no" | "n" | "0" | "0.0" | r"\x00" => Ok(false),
        "true" | "t" | "yes" | "y" | "1" | "1.0" | "-1" | r"\x01" => Ok(true),
        other if other.parse().is_ok_and(|number| epoch(number, Tz::UTC).is_some()) => Ok(true),
        _ => parse_datetime(text.trim(), spelling).map(|_| true).ok_or_else(|| text.to_owned()),
    };
    Ok(to_text(array)?.iter().map(|text| text.map_or(Ok(false), gone)).collect())
}
