//! Conversions between types as Spark expressions. Each is NULL where the value would not survive.
//!
//! They read only plain formats, on which they agree with `value::Conversion`. That judges every other value.

use annals_core::value::ColumnType::{self, *};
use annals_core::value::{DecimalMark, USUAL_NULLS};
use chrono_tz::Tz;

use super::SPARK;

const DATE: &str = r"(?!0000)\d{4}-\d\d-\d\d";
const CLOCK: &str = r"[ T]([01]\d|2[0-3]):\d\d(:[0-5]\d(\.\d{1,6})?)?";
const OFFSET: &str = r"(Z|[+-]\d\d(:?\d\d)?)";

/// How one input's text is read.
#[derive(Clone, Copy)]
pub(crate) struct Reader {
    pub mark: DecimalMark,
    pub zone: Tz,
    /// As in `ValueFormat`.
    pub usual_nulls: bool,
}

fn is(value: &str, pattern: &str) -> String {
    format!("({value} RLIKE {})", SPARK.text(&format!(r"^(?:{pattern})\z")))
}

fn cast(value: &str, to: ColumnType) -> String {
    format!("try_cast({value} AS {})", type_name(to))
}

pub(crate) fn null(column_type: ColumnType) -> String {
    cast("NULL", column_type)
}

fn only_if(condition: &str, value: &str) -> String {
    format!("if({condition}, {value}, NULL)")
}

/// For a stored value, which may also lose its zone.
pub(crate) fn retyped(value: &str, from: ColumnType, to: ColumnType, zone: Tz) -> String {
    let reader = Reader { mark: DecimalMark::Point, zone, usual_nulls: false };
    if from == TimestampTz && to.is_datetime() {
        let local = cast(&format!("from_utc_timestamp({value}, {})", SPARK.text(zone.name())), Timestamp);
        return reader.converted(&local, Some(Timestamp), to);
    }
    reader.converted(value, Some(from), to)
}

impl Reader {
    /// `from` is `None` for text that may stand for anything.
    pub(crate) fn converted(self, value: &str, from: Option<ColumnType>, to: ColumnType) -> String {
        let Some(from) = from.filter(|from| *from != Text) else { return self.parsed(value, to) };
        let and_back = |there: String| only_if(&format!("{} = {value}", cast(&there, from)), &there);
        match (from, to) {
            _ if from == to => value.into(),
            (Blob, Text) => format!("try_validate_utf8({})", cast(value, Text)),
            // Java does not write a float with the fewest digits, as DuckDB does.
            (Unknown | Blob, _) | (Float | Double, Text | Blob | Double) | (TimestampTz, Date | Timestamp) => null(to),
            (Float | Double, _) if to.is_exact_number() => and_back(cast(&cast(&cast(value, Text), wide(to)), to)),
            _ if from.is_exact_number() && to.is_exact_number() => and_back(cast(value, to)),
            (Date | Timestamp, TimestampTz) => self.instant(&cast(value, Timestamp)),
            (Date | Timestamp, Date | Timestamp) => and_back(cast(value, to)),
            _ => Self { mark: DecimalMark::Point, ..self }.parsed(&text(value, from), to),
        }
    }

    /// A condition: the text is neither NULL, nor stands for it in a column of that type.
    pub(crate) fn is_value(self, value: &str, to: ColumnType) -> String {
        match to {
            Text | Blob | Unknown => format!("{value} IS NOT NULL"),
            _ => format!("{value} IS NOT NULL AND NOT {}", self.is_null_marker(value)),
        }
    }

    fn is_null_marker(self, value: &str) -> String {
        if self.usual_nulls {
            is(value, &format!("(?i){}", USUAL_NULLS.map(regex::escape).join("|")))
        } else {
            "false".into()
        }
    }

    fn parsed(self, value: &str, to: ColumnType) -> String {
        let pointed = format!("replace({value}, ',', '.')");
        let local = || only_if(&is(value, &format!("{DATE}({CLOCK})?")), &cast(value, Timestamp));
        match to {
            Text => value.into(),
            Blob => cast(value, Blob),
            Boolean => only_if(&is(value, "(?i)true|t|yes|y|1|false|f|no|n|0"), &cast(value, Boolean)),
            Integer { .. } | Decimal { .. } => {
                let scale = if let Decimal { scale, .. } = to { scale } else { 0 };
                let fits = is(value, &self.number(&format!(r"(?=\d)\d{{0,{scale}}}0*")));
                only_if(&fits, &cast(&cast(&pointed, wide(to)), to))
            }
            Double => {
                // Up to 17 digits with a fraction, and 15 without, as every double keeps them.
                let short =
                    r"(?=-?(\d{1,15}|0[.,]0*\d{1,17}|(?=.*[.,]\d*[1-9])[\d.,]{1,18}|\d{1,15}[.,]0+)([eE].*)?\z)";
                let exponent = r"([eE][+-][12]?\d?\d|(?<=[.,]\d{1,17})[eE][12]?\d?\d)?";
                // After one whole digit, an exponent up to 307 neither overflows nor loses digits.
                let far = r"(?=-?[1-9]([.,]\d+)?[eE])";
                let number = self.number(r"\d+");
                let pattern = format!("{short}({number}{exponent}|{far}{number}[eE][+-]30[0-7])|(?i)nan|-?inf(inity)?");
                only_if(&is(value, &pattern), &cast(&pointed, Double))
            }
            Float => {
                let double = self.parsed(value, Double);
                let float = cast(&double, Float);
                only_if(
                    &format!("{double} IN ({}, {})", cast(&float, Double), cast(&cast(&float, Text), Double)),
                    &float,
                )
            }
            Date => only_if(&is(value, &format!(r"{DATE}([ T]00:00(:00(\.0{{1,6}})?)?)?")), &cast(value, Date)),
            Timestamp => local(),
            TimestampTz => {
                format!(
                    "if({}, {}, {})",
                    is(value, &format!("{DATE}{CLOCK}{OFFSET}")),
                    cast(value, to),
                    self.instant(&local())
                )
            }
            _ => null(to),
        }
    }

    /// A pattern. Where the mark is not known, `1.234` is left for the settings or another value to settle.
    fn number(self, fraction: &str) -> String {
        let (unambiguous, mark) = match self.mark {
            DecimalMark::Unknown => (r"(?!-?[1-9]\d{0,2}[.,]\d{3}(\D|\z))", "[.,]"),
            DecimalMark::Comma => ("", ","),
            DecimalMark::Point | DecimalMark::LikelyPoint => ("", r"\."),
        };
        format!(r"{unambiguous}-?(0|[1-9]\d*)({mark}{fraction})?")
    }

    /// Of a local time that occurs twice, Spark takes the earlier, and annals the later.
    fn instant(self, local: &str) -> String {
        let (local, zone) = (cast(local, TimestampTz), SPARK.text(self.zone.name()));
        if self.zone == Tz::UTC {
            return local;
        }
        let later = format!("(to_utc_timestamp({local} + INTERVAL 24 HOURS, {zone}) - INTERVAL 24 HOURS)");
        format!("if(from_utc_timestamp({later}, {zone}) = {local}, {later}, to_utc_timestamp({local}, {zone}))")
    }

    /// For a plainly written value, one of a few that are written like it and need the same type. NULL for any other.
    pub(crate) fn stand_in(self, value: &str) -> String {
        let ones = |text: String| format!("translate({text}, '23456789', '11111111')");
        let number = ones(format!(r"regexp_replace({value}, r'(?<=[\d.,])0(?!\z)', '1')"));
        let clock = ones(format!(r"regexp_replace(substr({value}, 11), r'(?<![+-]|[+-]\d)0(?=\d|:)', '1')"));
        format!(
            "CASE WHEN length({value}) > 48 THEN NULL WHEN {} THEN {number} WHEN {} THEN {value}
                  WHEN {} AND {} IS NOT NULL THEN '2001-01-01' || {clock} END",
            is(value, &self.number(r"\d+")),
            format_args!("{} OR {}", is(value, "(?i)true|false"), self.is_null_marker(value)),
            is(value, &format!("{DATE}({CLOCK}{OFFSET}?)?")),
            cast(value, TimestampTz)
        )
    }

    /// Whether a soft-delete column says that the row is gone. NULL if it says neither.
    pub(crate) fn gone(self, value: &str, from: Option<ColumnType>) -> String {
        let written = format!("trim({})", cast(value, Text));
        format!(
            "CASE WHEN {value} IS NULL OR {} THEN false WHEN {} OR {} IS NOT NULL THEN true END",
            is(&written, r"(?i)|false|f|no|n|0|0\.0"),
            is(&written, r"(?i)true|t|yes|y|1|1\.0|-1|[1-9]\d{8,16}"),
            self.converted(value, from, TimestampTz)
        )
    }
}

/// A decimal that holds all that an exact number does.
fn wide(exact: ColumnType) -> ColumnType {
    if let Decimal { .. } = exact { exact } else { Decimal { precision: 20, scale: 0 } }
}

/// As `value::to_text` writes it.
fn text(value: &str, from: ColumnType) -> String {
    let text = cast(value, Text);
    match from {
        Decimal { scale: 1.., .. } => format!("trim(TRAILING '.' FROM trim(TRAILING '0' FROM {text}))"),
        TimestampTz => format!("({text} || '+00')"),
        _ => text,
    }
}

pub(crate) fn type_name(column_type: ColumnType) -> String {
    match column_type {
        Timestamp => "TIMESTAMP_NTZ".into(),
        TimestampTz => "TIMESTAMP_LTZ".into(),
        Blob => "BINARY".into(),
        // The fingerprint, which is always NULL here.
        Integer { signed: false, .. } => "BIGINT".into(),
        Unknown | Numeric | Text | Time | TimestampNs | Duration | Uuid | Json => "STRING".into(),
        same => same.to_string(),
    }
}
