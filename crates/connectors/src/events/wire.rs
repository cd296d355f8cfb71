//! How a JSON value stands for a column's value.

use annals_core::change::{Cell, Row};
use annals_core::error::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, Datelike};
use itertools::Itertools;
use serde::Deserialize;

use super::Fault;

const NEEDS_SCHEMA: &str = "have the connector include its schema, or give the column's type with types = { ... }";
pub(crate) const DAY: i64 = 86_400_000_000_000;
const SECOND: i128 = 1_000_000_000;
/// Postgres's, as its JDBC driver has them.
const INFINITY: i64 = 9_223_372_036_825_200_000;
const MINUS_INFINITY: i64 = -9_223_372_036_832_400_000;
pub(super) const MILLI: i64 = 1_000_000;
pub(super) const MICRO: i64 = 1000;

/// A unit is in nanoseconds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wire {
    Plain,
    /// Where the table has numbers, text that is none is a decimal whose scale is not known.
    Number,
    /// Base64 of the unscaled digits, with this scale. Without a schema, it may also be plain text.
    Decimal {
        scale: i32,
        certain: bool,
    },
    /// An object with the scale and the digits.
    ScaledDecimal,
    Days,
    /// Since 1970. Without a unit, the magnitude must show it.
    Epoch(Option<i64>),
    /// Since midnight. It is written with at least `digits` after the point.
    Clock {
        unit: Option<i64>,
        digits: u8,
    },
    /// A date or a time that has no zone, and ends in `Z` all the same.
    FalseZone,
    /// As `P1Y2M3DT4H5M6.7S`.
    Interval,
    /// Unsigned, with its highest bit taken for a sign.
    Unsigned,
    Base64,
    /// Base64 of a little-endian number.
    Bits,
    /// The same, written as at least `width` binary digits.
    BitString {
        width: u32,
    },
    /// An object with `wkb` and `srid`, which MySQL stores end to end.
    Geometry,
    /// An object with `x` and `y`.
    Point,
    /// One character a byte.
    Latin1,
}

impl Wire {
    /// `raw` is JSON, and not null.
    pub(super) fn spell(self, column: &str, raw: &str, row: &mut Row) -> Result<(), Fault> {
        let unescaped =
            raw.strip_prefix('"').and_then(|text| text.strip_suffix('"')).filter(|text| !text.contains('\\'));
        let escaped =
            (raw.starts_with('"') && unescaped.is_none()).then(|| serde_json::from_str::<String>(raw)).transpose()?;
        let formatted = match unescaped.or(escaped.as_deref()) {
            Some(text) => self.of_text(text, row),
            None => self.of_other(raw, row),
        };
        formatted.ok_or_else(|| Fault(format!("the value of {column} can be read several ways, or none"), NEEDS_SCHEMA))
    }

    /// Whether a value is a span that no time of day stands for.
    pub(super) fn exceeds_a_day(self, raw: &str) -> bool {
        let Self::Clock { unit, .. } = self else { return false };
        raw.parse::<i64>().is_ok_and(|ticks| !(0..=DAY / unit.unwrap_or(MICRO)).contains(&ticks))
    }

    fn of_text(self, text: &str, row: &mut Row) -> Option<()> {
        let is_number = || text.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte));
        match self {
            Self::Number => row.push_text(text.parse::<f64>().ok().and(Some(text))?),
            // Four digits are base64 too. A number with a scale would have its point.
            Self::Decimal { scale: 0, certain: false }
                if is_number() && !text.contains(['-', '.']) && text.len().is_multiple_of(4) =>
            {
                return None;
            }
            Self::Decimal { certain: false, .. } if is_number() && BASE64_STANDARD.decode(text).is_err() => {
                row.push_text(text)
            }
            Self::Decimal { scale, .. } => row.push_text(decimal(text, scale)?),
            Self::Base64 => row.push(Cell::Value(&BASE64_STANDARD.decode(text).ok()?)),
            Self::Bits => {
                let bytes = BASE64_STANDARD.decode(text).ok().filter(|bytes| bytes.len() <= 8)?;
                row.push_text(bytes.iter().rev().fold(0_u64, |bits, byte| bits << 8 | u64::from(*byte)));
            }
            Self::BitString { width } => {
                let digits = num_bigint::BigUint::from_bytes_le(&BASE64_STANDARD.decode(text).ok()?).to_str_radix(2);
                row.push_text("0".repeat((width as usize).saturating_sub(digits.len())) + &digits);
            }
            Self::FalseZone => row.push_text(text.trim_end_matches('Z')),
            Self::Interval => row.push_text(interval(text).as_deref().unwrap_or(text)),
            Self::Latin1 => {
                row.push(Cell::Value(&text.chars().map(|c| u8::try_from(c).ok()).collect::<Option<Vec<_>>>()?))
            }
            _ => row.push(Cell::Value(text.as_bytes())),
        }
        Some(())
    }

    fn of_other(self, raw: &str, row: &mut Row) -> Option<()> {
        let number = || raw.parse::<i64>().ok();
        match self {
            Self::ScaledDecimal => {
                #[derive(Deserialize)]
                struct Scaled {
                    scale: i32,
                    value: String,
                }
                let Scaled { scale, value } = serde_json::from_str(raw).ok()?;
                row.push_text(decimal(&value, scale)?);
            }
            // Debezium's stand-ins for Postgres's infinities are Java's, cut to 32 bits. A snapshot has its own, which
            // the connector's zone moves by a day.
            Self::Days => match number()? {
                -2_147_472_692 | -622_191_235..=-622_191_233 => row.push_text("infinity"),
                -2_147_472_691 | -625_821_273..=-625_821_271 => row.push_text("-infinity"),
                days => row.push_text(instant(days, DAY, "%m-%d")?),
            },
            Self::Epoch(unit) => match (number()?, unit) {
                (INFINITY, _) => row.push_text("infinity"),
                (MINUS_INFINITY, _) => row.push_text("-infinity"),
                (ticks, None | Some(MILLI)) if ticks == INFINITY / 1000 => row.push_text("infinity"),
                (ticks, None | Some(MILLI)) if ticks == MINUS_INFINITY / 1000 => row.push_text("-infinity"),
                (ticks, _) => row.push_text(instant(ticks, unit.or_else(|| unit_of(ticks))?, "%m-%d %H:%M:%S%.f")?),
            },
            Self::Clock { unit, digits } => {
                let ticks = number()?;
                // Fewer microseconds than a day has milliseconds could be either.
                let unit = unit.or(Some(MICRO).filter(|_| !(1..=DAY / MILLI).contains(&ticks)))?;
                row.push_text(clock(i128::from(ticks) * i128::from(unit), digits, unit == 1));
            }
            Self::Unsigned => match number() {
                Some(number) => row.push_text(number.cast_unsigned()),
                None => row.push_text(raw),
            },
            Self::Geometry => {
                #[derive(Deserialize)]
                struct Geometry {
                    wkb: String,
                    srid: Option<u32>,
                }
                let Geometry { wkb, srid } = serde_json::from_str(raw).ok()?;
                let bytes = [&srid.unwrap_or(0).to_le_bytes()[..], &BASE64_STANDARD.decode(wkb).ok()?].concat();
                row.push(Cell::Value(&bytes));
            }
            Self::Point => {
                #[derive(Deserialize)]
                struct Point {
                    x: f64,
                    y: f64,
                }
                let Point { x, y } = serde_json::from_str(raw).ok()?;
                row.push_text(format_args!("({x},{y})"));
            }
            _ => row.push(Cell::Value(raw.as_bytes())),
        }
        Some(())
    }
}

/// Milliseconds up to 2200 and in 9999, and microseconds or nanoseconds from 1978 on. Between those it could be either.
fn unit_of(ticks: i64) -> Option<i64> {
    match ticks.unsigned_abs() {
        ..7_258_118_400_000 | 253_402_214_400_000..253_402_300_800_000 => Some(MILLI),
        253_402_300_800_000..253_402_300_800_000_000 => Some(MICRO),
        253_402_300_800_000_000.. => Some(1),
        _ => None,
    }
}

/// `pattern` is for what follows the year. Postgres has more years than chrono, so whole cycles of 400 are set aside.
pub(crate) fn instant(ticks: i64, unit: i64, pattern: &str) -> Option<String> {
    const CYCLE: i128 = 146_097 * DAY as i128;
    let nanos = i128::from(ticks) * i128::from(unit);
    let within = nanos.rem_euclid(CYCLE);
    let at = DateTime::from_timestamp((within / SECOND).try_into().ok()?, (within % SECOND) as u32)?;
    let year = i128::from(at.year()) + 400 * nanos.div_euclid(CYCLE);
    Some(format!("{}{:04}-{}", if year < 0 { "-" } else { "" }, year.abs(), at.format(pattern)))
}

/// A span as hours, minutes and seconds. With `in_thousands`, the fraction has 3, 6 or 9 digits.
pub(crate) fn clock(nanos: i128, digits: u8, in_thousands: bool) -> String {
    let (sign, seconds) = (if nanos < 0 { "-" } else { "" }, nanos.abs() / SECOND);
    let fraction = format!("{:09}", nanos.abs() % SECOND);
    let needed = fraction.trim_end_matches('0').len().max(digits.into());
    let fraction = &fraction[..if in_thousands { needed.next_multiple_of(3) } else { needed }.min(9)];
    let point = if fraction.is_empty() { "" } else { "." };
    format!("{sign}{:02}:{:02}:{:02}{point}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// As Postgres prints it.
fn interval(iso: &str) -> Option<String> {
    let [years, months, days, hours, minutes, seconds] =
        iso.strip_prefix('P')?.split(['Y', 'M', 'D', 'T', 'H', 'S']).filter(|part| !part.is_empty()).collect_array()?;
    let whole = |part: &str| part.parse::<i64>().ok().map(i128::from);
    let micros = (seconds.parse::<f64>().ok().filter(|seconds| seconds.abs() < 1e9)? * 1e6).round() as i128;
    let nanos = (whole(hours)? * 60 + whole(minutes)?) * 60 * SECOND + micros * 1000;
    // A positive part that follows a negative one has its sign.
    let (mut parts, mut follows_negative) = (Vec::new(), false);
    for (count, name) in [(whole(years)?, "year"), (whole(months)?, "mon"), (whole(days)?, "day")] {
        if count != 0 {
            let sign = if follows_negative && count > 0 { "+" } else { "" };
            parts.push(format!("{sign}{count} {name}{}", if count == 1 { "" } else { "s" }));
            follows_negative = count < 0;
        }
    }
    if nanos != 0 || parts.is_empty() {
        parts.push(format!("{}{}", if follows_negative && nanos > 0 { "+" } else { "" }, clock(nanos, 0, false)));
    }
    Some(parts.join(" "))
}

fn decimal(base64: &str, scale: i32) -> Option<String> {
    decimal_text(&BASE64_STANDARD.decode(base64).ok()?, scale)
}

/// `unscaled` is in two's complement, with its highest byte first.
pub(crate) fn decimal_text(unscaled: &[u8], scale: i32) -> Option<String> {
    if unscaled.is_empty() || scale.unsigned_abs() > 16_384 {
        return None;
    }
    let number = num_bigint::BigInt::from_signed_bytes_be(unscaled);
    let (sign, places) =
        (if number.sign() == num_bigint::Sign::Minus { "-" } else { "" }, scale.unsigned_abs() as usize);
    if scale <= 0 {
        return Some(format!("{number}{}", "0".repeat(places)));
    }
    let digits = format!("{:0>width$}", number.magnitude().to_string(), width = places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    Some(format!("{sign}{whole}.{fraction}"))
}
