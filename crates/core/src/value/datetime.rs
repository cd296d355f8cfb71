//! Dates, times and timestamps as people write them.

use std::sync::LazyLock;

use chrono::{Datelike, Month, NaiveDate};
use regex::Regex;

use super::time::MICROS_PER_DAY;
use super::value_format::Evidence;
use super::{Ambiguity, DateOrder, Parsed, Scalar, ValueFormat};
use crate::error::Result;

const DAYS_BEFORE_1970: i32 = 719_163;

pub fn parse_datetime(text: &str, value_format: &ValueFormat) -> Option<Parsed> {
    let (date, rest) = iso_date(text).or_else(|| written_date(text, &value_format.dates))?;
    if rest.is_empty() {
        return Some(date);
    }
    let clock = Clock::read(rest.strip_prefix(['T', ' ']).or_else(|| rest.strip_prefix(", "))?.trim_start())?;
    let Scalar::Date(days) = date.value else { return Some(date) };
    let (micros, nanos) = (i64::from(days) * MICROS_PER_DAY + clock.micros, clock.nanos);
    let value = match clock.offset_seconds {
        None => Scalar::Timestamp { micros, nanos },
        Some(offset) => Scalar::Instant { micros: micros - offset * 1_000_000, nanos },
    };
    let canonical = date.canonical && clock.canonical && rest.starts_with(' ') && !rest.starts_with("  ");
    Some(Parsed { value, canonical, evidence: date.evidence })
}

/// Just `2024-01-31` and `2024-01-31 18:30:00`.
#[inline(always)]
pub(super) fn parse_iso(text: &str) -> Option<Parsed> {
    let (date, rest) = iso_date(text)?;
    let (Scalar::Date(days), &[b' ', h, hh, b':', m, mm, b':', s, ss]) = (date.value, rest.as_bytes()) else {
        return rest.is_empty().then_some(date);
    };
    let seconds = clock_seconds(number(&[h, hh])?, number(&[m, mm])?, number(&[s, ss])?)?;
    Some(Parsed::new(
        Scalar::Timestamp { micros: i64::from(days) * MICROS_PER_DAY + seconds * 1_000_000, nanos: 0 },
        true,
    ))
}

fn clock_seconds(hour: u32, minute: u32, second: u32) -> Option<i64> {
    (hour < 24 && minute < 60 && second < 60).then_some((hour * 3600 + minute * 60 + second).into())
}

/// `10:30` is a time only where one is `expected`: elsewhere it may be a score or a duration.
pub(super) fn parse_time(text: &str, expected: bool) -> Option<Parsed> {
    let clock = Clock::read(text).filter(|clock| clock.offset_seconds.is_none() && clock.nanos == 0)?;
    (expected || text.matches(':').count() == 2).then_some(Parsed::new(Scalar::Time(clock.micros), clock.canonical))
}

/// Whether `31.01.24` could be meant as a date, which matters in a column that is known to hold dates.
pub(super) fn has_short_year(text: &str) -> bool {
    parts(text).is_some_and(|([first, _, last], _, _)| first.len() <= 2 && last.len() == 2)
}

fn days(date: NaiveDate) -> Scalar {
    Scalar::Date(date.num_days_from_ce() - DAYS_BEFORE_1970)
}

fn number(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |sum, byte| byte.is_ascii_digit().then(|| sum * 10 + u32::from(byte - b'0')))
}

#[inline(always)]
fn iso_date(text: &str) -> Option<(Parsed, &str)> {
    let (date, rest) = text.split_at_checked(10)?;
    let date = date.as_bytes();
    if date[4] != b'-' || date[7] != b'-' {
        return None;
    }
    let year = number(&date[..4]).filter(|year| *year > 0)?;
    let date = NaiveDate::from_ymd_opt(year as i32, number(&date[5..7])?, number(&date[8..])?)?;
    Some((Parsed::new(days(date), true), rest))
}

/// The three parts of a date, its separator, and what follows it.
fn parts(text: &str) -> Option<([&str; 3], &str, &str)> {
    static DATE: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
        Regex::new(
            r"^([0-9]{1,4}|[A-Za-z]{3,9})([-/. 年]) ?([0-9]{1,2}|[A-Za-z]{3,9})(?:[-/.,月] ?| )([0-9]{1,4})日?((?:[ T,].*)?)$",
        )
    });
    // Most text ends in a letter and is no date; this keeps it away from the regex.
    if text.len() > 48 || text.bytes().filter(u8::is_ascii_digit).count() < 3 {
        return None;
    }
    let (_, [first, separator, second, third, rest]) = DATE.as_ref().ok()?.captures(text)?.extract();
    Some(([first, second, third], separator, rest))
}

fn written_date<'a>(text: &'a str, order: &DateOrder) -> Option<(Parsed, &'a str)> {
    if let DateOrder::Format(format) = order
        && let Ok((date, rest)) = NaiveDate::parse_and_remainder(text, format)
        && date.year() >= 1000
    {
        return Some((Parsed::new(days(date), false), rest));
    }
    let ([first, second, third], separator, rest) = parts(text)?;
    let date = |year: &str, month: &str, day: &str| {
        let month = month.parse().ok().or_else(|| Some(month.parse::<Month>().ok()?.number_from_month()))?;
        let year = year.parse().ok().filter(|year| *year >= 1000)?;
        NaiveDate::from_ymd_opt(year, month, day.parse().ok()?).map(days)
    };
    let numeric = [first, second].iter().all(|part| part.as_bytes()[0].is_ascii_digit());
    if numeric && separator == " " {
        return None;
    }
    let mut evidence = Evidence::default();
    let (day_first, month_first) = (date(third, second, first), date(third, first, second));
    let value = match order {
        _ if first.len() == 4 && numeric => date(first, second, third)?,
        _ if third.len() == 2 && separator == "/" => Scalar::Ambiguous(Ambiguity::Date),
        _ if !numeric => day_first.or(month_first)?,
        DateOrder::Format(_) => return None,
        DateOrder::DayFirst => day_first?,
        DateOrder::MonthFirst => month_first?,
        DateOrder::Unknown => {
            evidence.day_first = month_first.is_none();
            evidence.month_first = day_first.is_none();
            match (day_first, month_first) {
                // Where dates are written with dots, the day comes first.
                (Some(a), Some(b)) if a != b && separator != "." => Scalar::Ambiguous(Ambiguity::Date),
                _ => day_first.or(month_first)?,
            }
        }
    };
    Some((Parsed { value, canonical: false, evidence }, rest))
}

struct Clock {
    micros: i64,
    nanos: u16,
    offset_seconds: Option<i64>,
    canonical: bool,
}

impl Clock {
    fn read(text: &str) -> Option<Self> {
        let hour_digits = text.bytes().take(3).position(|byte| byte == b':').filter(|count| *count > 0)?;
        let mut hour = number(&text.as_bytes()[..hour_digits])?;
        let (minute, rest) = two_digits(&text[hour_digits + 1..])?;
        let (second, rest) = rest.strip_prefix(':').map_or(Some((0, rest)), two_digits)?;
        let full_width = text.len() - rest.len() == 8;
        let (fraction, rest) = match rest.strip_prefix(['.', ',']) {
            Some(digits) => digits.split_at(digits.bytes().take_while(u8::is_ascii_digit).count()),
            None => ("", rest),
        };
        let canonical =
            full_width && !fraction.ends_with('0') && !text.contains(',') && (rest.is_empty() || rest == "+00");
        let nanos = 10_u32.pow(9_u32.checked_sub(fraction.len() as u32)?) * number(fraction.as_bytes())?;
        let mut rest = rest.trim_start_matches([' ', '\u{202f}']);
        if let Some((half, after)) = rest.split_at_checked(2)
            && let Some(afternoon) = ["AM", "PM"].iter().position(|name| half.eq_ignore_ascii_case(name))
        {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + 12 * afternoon as u32)?;
            rest = after.trim_start();
        }

        Some(Self {
            micros: clock_seconds(hour, minute, second)? * 1_000_000 + i64::from(nanos / 1000),
            nanos: (nanos % 1000) as u16,
            offset_seconds: if rest.is_empty() { None } else { Some(offset_seconds(rest)?) },
            canonical,
        })
    }
}

fn two_digits(text: &str) -> Option<(u32, &str)> {
    let (digits, rest) = text.split_at_checked(2)?;
    Some((number(digits.as_bytes())?, rest))
}

fn offset_seconds(zone: &str) -> Option<i64> {
    if ["Z", "UTC", "GMT"].iter().any(|utc| zone.eq_ignore_ascii_case(utc)) {
        return Some(0);
    }
    let (hours, rest) = two_digits(zone.strip_prefix(['+', '-'])?)?;
    let (minutes, rest) = if rest.is_empty() { (0, rest) } else { two_digits(rest.trim_start_matches(':'))? };
    let seconds = (rest.is_empty() && hours < 24 && minutes < 60).then_some(i64::from(hours * 3600 + minutes * 60))?;
    Some(if zone.starts_with('-') { -seconds } else { seconds })
}
