//! The two things that a row can say about itself: when it was written, and that it is gone.

use annals_core::error::Result;
use annals_core::time;
use annals_core::value::time::{epoch, local_to_utc};
use annals_core::value::{ValueFormat, is_usual_null, parse_datetime, to_text};
use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use chrono_tz::Tz;

/// Each row's time in microseconds, or `None` where the value is not one.
pub(super) fn times(array: &ArrayRef, value_format: &ValueFormat, zone: Tz, epochs: bool) -> Result<Vec<Option<i64>>> {
    let times: Vec<_> = match array.data_type() {
        DataType::Timestamp(TimeUnit::Microsecond, own_zone) => {
            let zone = if own_zone.is_some() { Tz::UTC } else { zone };
            array.as_primitive::<TimestampMicrosecondType>().iter().map(|micros| local_to_utc(micros?, zone)).collect()
        }
        _ => to_text(array)?.iter().map(|text| time::of_timestamp(text?.trim(), value_format, zone, epochs)).collect(),
    };
    Ok(times.into_iter().map(|micros| micros.filter(|micros| time::is_storable(*micros))).collect())
}

/// Whether each row is soft-deleted, or the text of a value that says neither.
pub(super) fn deletions(array: &ArrayRef, value_format: &ValueFormat) -> Result<Vec<Result<bool, String>>> {
    let gone = |text: &str| match text.trim().to_lowercase().as_str() {
        "" | "false" | "f" | "no" | "n" | "0" | "0.0" | r"\x00" => Ok(false),
        "true" | "t" | "yes" | "y" | "1" | "1.0" | "-1" | r"\x01" => Ok(true),
        other if value_format.usual_nulls && is_usual_null(other) => Ok(false),
        other if other.parse().is_ok_and(|number| epoch(number, Tz::UTC).is_some()) => Ok(true),
        _ => parse_datetime(text.trim(), value_format).map(|_| true).ok_or_else(|| text.to_owned()),
    };
    Ok(to_text(array)?.iter().map(|text| text.map_or(Ok(false), gone)).collect())
}
