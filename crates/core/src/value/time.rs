//! Instants, at the warehouse's precision of one microsecond.

use chrono::{DateTime, NaiveDateTime, Offset, SubsecRound, TimeDelta, TimeZone, Utc};
use chrono_tz::Tz;

use super::datetime::parse_datetime;
use super::{Scalar, ValueFormat};
use crate::error::Result;

pub type Time = DateTime<Utc>;

/// The smallest step between two instants.
pub const TICK: TimeDelta = TimeDelta::microseconds(1);

pub const MICROS_PER_DAY: i64 = 86_400_000_000;

pub fn now() -> Time {
    whole_micros(Utc::now())
}

pub fn whole_micros(time: Time) -> Time {
    time.trunc_subsecs(6)
}

pub fn from_micros(micros: i64) -> Time {
    Time::from_timestamp_micros(micros).unwrap_or(if micros < 0 { Time::MIN_UTC } else { Time::MAX_UTC })
}

/// A time as a user types it. Without a zone it is UTC.
pub fn parse(text: &str) -> Result<Time, String> {
    let text = text.trim();
    if text.eq_ignore_ascii_case("now") {
        return Ok(now());
    }
    parse_datetime(text, &ValueFormat::default())
        .and_then(|parsed| micros_of(parsed.value, Tz::UTC))
        .map(from_micros)
        .ok_or_else(|| "write a time as 2024-01-31, \"2024-01-31 18:30:00\" or 2024-01-31T18:30:00+01:00".into())
}

/// The instant that a date or timestamp stands for, where zone-less ones are in `zone`.
pub fn micros_of(value: Scalar, zone: Tz) -> Option<i64> {
    match value {
        Scalar::Date(days) => local_to_utc(i64::from(days) * MICROS_PER_DAY, zone),
        Scalar::Timestamp { micros, .. } => local_to_utc(micros, zone),
        Scalar::Instant { micros, .. } => Some(micros),
        _ => None,
    }
}

/// What a clock in `zone` reads at an instant. `None` in the hour that occurs twice, unless it reads back as that instant.
pub fn utc_to_local(micros: i64, zone: Tz) -> Option<i64> {
    let local = Time::from_timestamp_micros(micros)?.with_timezone(&zone).naive_local().and_utc().timestamp_micros();
    Some(local).filter(|local| local_to_utc(*local, zone) == Some(micros))
}

/// The microseconds of a row's timestamp. `epochs` accepts numbers, as databases without a timestamp type store them.
pub fn of_timestamp(text: &str, value_format: &ValueFormat, zone: Tz, epochs: bool) -> Option<i64> {
    match parse_datetime(text, value_format) {
        Some(parsed) => micros_of(parsed.value, zone),
        None => epoch(text.parse().ok().filter(|_| epochs)?, zone),
    }
}

/// A Julian day, or seconds, milliseconds or microseconds since 1970.
pub fn epoch(number: f64, zone: Tz) -> Option<i64> {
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

/// Settles repeated and skipped local times as DuckDB does, so that Rust and SQL agree on every value.
pub fn local_to_utc(micros: i64, zone: Tz) -> Option<i64> {
    let local = Time::from_timestamp_micros(micros)?.naive_utc();
    if zone == Tz::UTC {
        return Some(micros);
    }
    match zone.from_local_datetime(&local).latest() {
        Some(instant) => Some(instant.timestamp_micros()),
        None => Some(micros - offset_seconds(local.checked_sub_signed(TimeDelta::days(1))?, zone) * 1_000_000),
    }
}

pub fn offset_seconds(utc: NaiveDateTime, zone: Tz) -> i64 {
    zone.offset_from_utc_datetime(&utc).fix().local_minus_utc().into()
}

/// Whether the zone is at UTC in both summer and winter.
pub fn is_utc(zone: Tz) -> bool {
    [0, 182].iter().all(|days| offset_seconds((now() + TimeDelta::days(*days)).naive_utc(), zone) == 0)
}

/// A time for a message.
pub fn display(time: Time) -> String {
    time.format("%Y-%m-%d %H:%M:%S%.f UTC").to_string()
}

/// Whether history can be dated at this time: the years 1 to 9999, which every client and format can write.
pub fn is_storable(micros: i64) -> bool {
    (-62_135_596_800_000_000..253_402_300_800_000_000).contains(&micros)
}
