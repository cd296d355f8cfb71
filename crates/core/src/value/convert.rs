//! Turns a column of one batch into a stored type. A value that would not survive is reported, never rounded.

use std::sync::{Arc, LazyLock};

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, PrimitiveArray, StringArray, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Date32Type, Float64Type, Int32Type, Int64Type, Time64MicrosecondType, TimeUnit, TimestampMicrosecondType,
    TimestampNanosecondType, UInt64Type, *,
};
use chrono_tz::Tz;
use regex::Regex;

use super::arrow_types::is_packed;
use super::datetime::{has_short_year, parse_datetime, parse_iso, parse_time};
use super::number::{digit_count, fits_double, parse_number, parse_plain, rescale};
use super::profile::Profile;
use super::text::{float_text, to_text};
use super::time::{MICROS_PER_DAY, micros_of, utc_to_local};
use super::types::ColumnType;
use super::value_format::Evidence;
use super::{Ambiguity, DateOrder, DecimalMark, Normalization, Parsed, Scalar, ValueFormat};
use crate::error::{OrFail, Result};

/// What exports write for NULL, in any case.
pub const USUAL_NULLS: [&str; 5] = ["NULL", r"\N", "NAN", "NA", "N/A"];

/// How a value is written that has a type of its own.
static CANONICAL: ValueFormat = ValueFormat {
    decimal: DecimalMark::Point,
    dates: DateOrder::Unknown,
    usual_nulls: false,
    null_word: false,
    instants_as_local: false,
    normalization: Normalization::NONE,
};

pub fn is_usual_null(text: &str) -> bool {
    USUAL_NULLS.iter().any(|marker| marker.eq_ignore_ascii_case(text.trim()))
}

pub struct Conversion<'a> {
    /// The type of the input's values, or `None` for text that may stand for anything.
    pub from: Option<ColumnType>,
    pub to: ColumnType,
    pub value_format: &'a ValueFormat,
    pub zone: Tz,
    /// As `Batch::typed`.
    pub typed: Option<&'a BooleanBuffer>,
}

pub struct Converted {
    /// NULL at each cast failure.
    pub array: ArrayRef,
    pub cast_failures: Vec<usize>,
    pub profile: Profile,
}

impl Conversion<'_> {
    /// `lines` gives each row's place in the input.
    pub fn apply(&self, array: &ArrayRef, lines: &[i64]) -> Result<Converted> {
        let (mut converted, normalization) = (self.to_type(array, lines)?, self.value_format.normalization);
        if !normalization.is_none() {
            let normalized = normalization.apply(&converted.array, self.to)?;
            converted.cast_failures.extend(new_nulls(&converted.array, &normalized));
            converted.array = normalized;
        }
        Ok(converted)
    }

    fn to_type(&self, array: &ArrayRef, lines: &[i64]) -> Result<Converted> {
        let unchanged = |array| Converted { array, cast_failures: Vec::new(), profile: Profile::default() };
        let Some(from) = self.from else {
            let texts = array.as_string();
            if !self.value_format.null_word {
                return self.parse_all(texts, self.value_format, lines);
            }
            return self.parse_all(
                &texts.iter().map(|text| text.filter(|text| *text != "NULL")).collect(),
                self.value_format,
                lines,
            );
        };
        let wider_number = from.is_exact_number() && self.to.is_exact_number() && from.join(self.to) == self.to;
        if array.null_count() == array.len() {
            return Ok(unchanged(new_null_array(&self.to.arrow(), array.len())));
        }
        if from == self.to && (*array.data_type() == self.to.arrow() || is_packed(array.data_type())) {
            return Ok(unchanged(array.clone()));
        }
        if wider_number || from == ColumnType::Blob {
            let array_after = cast(array, &self.to.arrow()).or_fail("converting a column")?;
            let cast_failures = new_nulls(array, &array_after);
            return Ok(Converted { cast_failures, ..unchanged(array_after) });
        }
        if from == ColumnType::Numeric {
            if self.to == ColumnType::Text {
                return Ok(unchanged(array.clone()));
            }
            let trimmed = array.as_string::<i32>().iter().map(|text| text.map(without_trailing_zeros)).collect();
            return self.parse_all(&trimmed, &CANONICAL, lines);
        }
        self.parse_all(&to_text(array)?, if from == ColumnType::Text { self.value_format } else { &CANONICAL }, lines)
    }

    fn parse_all(&self, texts: &StringArray, value_format: &ValueFormat, lines: &[i64]) -> Result<Converted> {
        let is_textual = matches!(
            self.to,
            ColumnType::Text | ColumnType::Json | ColumnType::Duration | ColumnType::Uuid | ColumnType::Blob
        );
        let usual_nulls = value_format.usual_nulls && !is_textual;
        let mut column = Parser {
            to: self.to,
            texts,
            typed: self.typed,
            value_format,
            usual_nulls,
            lines,
            profile: Profile::default(),
        };
        let (zone, instants_as_local) = (self.zone, self.value_format.instants_as_local);
        let array: ArrayRef = match self.to.arrow() {
            DataType::Boolean => Arc::new(column.booleans()),
            DataType::Int8 => column.values::<Int8Type>(integer),
            DataType::Int16 => column.values::<Int16Type>(integer),
            DataType::Int32 => column.values::<Int32Type>(integer),
            DataType::Int64 => column.values::<Int64Type>(integer),
            DataType::UInt8 => column.values::<UInt8Type>(integer),
            DataType::UInt16 => column.values::<UInt16Type>(integer),
            DataType::UInt32 => column.values::<UInt32Type>(integer),
            DataType::UInt64 => column.values::<UInt64Type>(integer),
            DataType::Decimal128(precision, scale) => column.values::<Decimal128Type>(|value| match value {
                Scalar::Number { digits, scale: from } => {
                    rescale(digits, from, scale as u8).filter(|digits| digit_count(*digits) <= precision)
                }
                _ => None,
            }),
            DataType::Float32 => column.floats::<Float32Type>(|double| {
                let float = double as f32;
                let kept = f64::from(float) == double || float.to_string().parse() == Ok(double) || double.is_nan();
                kept.then_some(float)
            }),
            DataType::Float64 => column.floats::<Float64Type>(Some),
            DataType::Date32 => column.values::<Date32Type>(|value| match value {
                Scalar::Date(days) => Some(days),
                Scalar::Timestamp { micros, nanos: 0 } if micros % MICROS_PER_DAY == 0 => {
                    (micros / MICROS_PER_DAY).try_into().ok()
                }
                _ => None,
            }),
            DataType::Time64(_) => column.values::<Time64MicrosecondType>(|value| match value {
                Scalar::Time(micros) => Some(micros),
                _ => None,
            }),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => column.values::<TimestampNanosecondType>(|value| {
                let (micros, nanos) = match value {
                    Scalar::Instant { micros, nanos } if instants_as_local => (utc_to_local(micros, zone)?, nanos),
                    _ => zoneless(value)?,
                };
                micros.checked_mul(1000)?.checked_add(nanos.into())
            }),
            DataType::Timestamp(_, None) => column.values::<TimestampMicrosecondType>(|value| {
                zoneless(value).and_then(|(micros, nanos)| (nanos == 0).then_some(micros))
            }),
            DataType::Timestamp(..) => column.values::<TimestampMicrosecondType>(|value| match value {
                Scalar::Timestamp { nanos: 1.., .. } | Scalar::Instant { nanos: 1.., .. } => None,
                _ => micros_of(value, zone),
            }),
            DataType::Binary => cast(&column.texts(), &DataType::Binary).or_fail("converting a column")?,
            _ => Arc::new(column.texts()),
        };
        let mut cast_failures = new_nulls(texts, &array);
        if usual_nulls && self.to != ColumnType::Unknown {
            cast_failures.retain(|row| !is_usual_null(texts.value(*row)));
        }
        Ok(Converted { cast_failures, array, profile: column.profile })
    }
}

/// Whether it is just as Arrow writes one.
fn is_duration(text: &str) -> bool {
    static PATTERN: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"^(P0D|-?PT[0-9]{1,19}(\.[0-9]{0,8}[1-9])?S)$").ok());
    PATTERN.as_ref().is_some_and(|pattern| pattern.is_match(text))
}

fn without_trailing_zeros(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

fn new_nulls(before: &dyn Array, after: &dyn Array) -> Vec<usize> {
    if before.null_count() == after.null_count() {
        return Vec::new();
    }
    (0..before.len()).filter(|&row| before.is_valid(row) && after.is_null(row)).collect()
}

fn integer<T: TryFrom<i128>>(value: Scalar) -> Option<T> {
    let Scalar::Number { digits, scale } = value else { return None };
    rescale(digits, scale, 0)?.try_into().ok()
}

fn zoneless(value: Scalar) -> Option<(i64, u16)> {
    match value {
        Scalar::Date(days) => Some((i64::from(days) * MICROS_PER_DAY, 0)),
        Scalar::Timestamp { micros, nanos } => Some((micros, nanos)),
        _ => None,
    }
}

struct Parser<'a> {
    to: ColumnType,
    texts: &'a StringArray,
    typed: Option<&'a BooleanBuffer>,
    value_format: &'a ValueFormat,
    usual_nulls: bool,
    lines: &'a [i64],
    profile: Profile,
}

impl Parser<'_> {
    /// Nearly every value is plainly of its column's type, and inlining makes that case a tight loop.
    #[inline(always)]
    fn parse(&self, row: usize, text: &str) -> Parsed {
        if self.typed.is_some_and(|typed| typed.value(row)) {
            return Parsed { evidence: Evidence::default(), ..self.parse_any(text, &CANONICAL) };
        }
        let plain = match self.to {
            to if to.is_number() => parse_plain(text, self.value_format.decimal),
            to if to.is_datetime() => parse_iso(text),
            _ => None,
        };
        plain.unwrap_or_else(|| self.parse_any(text, self.value_format))
    }

    #[inline(never)]
    fn parse_any(&self, text: &str, value_format: &ValueFormat) -> Parsed {
        let trimmed = text.trim();
        if self.usual_nulls && is_usual_null(trimmed) {
            return Parsed::new(Scalar::Null, false);
        }
        let number = || parse_number(trimmed, value_format.decimal, self.to.is_number());
        let datetime = || parse_datetime(trimmed, value_format);
        let short_year = || {
            (self.to.is_datetime() && has_short_year(trimmed))
                .then_some(Parsed::new(Scalar::Ambiguous(Ambiguity::Date), false))
        };
        let parsed = if self.to.is_datetime() { datetime().or_else(short_year).or_else(number) } else { None }
            .or_else(number)
            .or_else(datetime)
            .or_else(|| parse_time(trimmed, self.to == ColumnType::Time))
            .or_else(|| boolean(trimmed, &["true"], &["false"]));
        match parsed {
            Some(parsed) => Parsed { canonical: parsed.canonical && trimmed.len() == text.len(), ..parsed },
            None => Parsed::new(Scalar::Text, true),
        }
    }

    #[inline(always)]
    fn record(&mut self, row: usize, parsed: Parsed) -> Scalar {
        if parsed.evidence.assumed_point || matches!(parsed.value, Scalar::Ambiguous(_) | Scalar::Null) {
            self.keep_example(row, parsed.value);
        }
        self.profile.add(parsed);
        parsed.value
    }

    /// Of the first value of each kind that a message may have to name.
    #[inline(never)]
    fn keep_example(&mut self, row: usize, value: Scalar) {
        let (line, text, profile) = (self.lines[row], self.texts.value(row), &mut self.profile);
        match value {
            Scalar::Ambiguous(kind) => _ = profile.ambiguous.get_or_insert_with(|| (line, text.into(), kind)),
            Scalar::Null => _ = profile.null_marker.get_or_insert_with(|| (line, text.into())),
            _ => _ = profile.assumed_point.get_or_insert_with(|| (line, text.into())),
        }
    }

    fn values<T: ArrowPrimitiveType>(&mut self, fit: impl Fn(Scalar) -> Option<T::Native>) -> ArrayRef {
        let values: PrimitiveArray<T> =
            self.texts.iter().enumerate().map(|(row, text)| fit(self.record(row, self.parse(row, text?)))).collect();
        Arc::new(values.with_data_type(self.to.arrow()))
    }

    fn floats<T: ArrowPrimitiveType>(&mut self, fit: impl Fn(f64) -> Option<T::Native>) -> ArrayRef {
        let values = self.texts.iter().enumerate().map(|(row, text)| {
            let text = text?;
            let parsed = self.parse(row, text);
            let double = match parsed.value {
                Scalar::Number { digits, scale } if fits_double(digits, scale) => {
                    format!("{digits}e-{scale}").parse().ok()
                }
                Scalar::Double(double) => Some(double),
                _ => text.trim().parse().ok().filter(|special: &f64| !special.is_finite() && text.contains(['n', 'N'])),
            };
            match double.and_then(|double| Some((double, fit(double)?))) {
                Some((double, value)) => {
                    self.profile.add_other(self.to);
                    self.profile.evidence = self.profile.evidence.or(parsed.evidence);
                    if parsed.evidence.assumed_point {
                        self.keep_example(row, parsed.value);
                    }
                    self.profile.reformatted |= float_text(double) != text;
                    Some(value)
                }
                None => {
                    self.record(row, parsed);
                    None
                }
            }
        });
        Arc::new(values.collect::<PrimitiveArray<T>>())
    }

    fn booleans(&mut self) -> BooleanArray {
        let values = self.texts.iter().enumerate().map(|(row, text)| {
            let text = text?;
            let known = match text {
                "true" | "false" => Some(Parsed::new(Scalar::Boolean(text == "true"), true)),
                _ => boolean(text.trim(), &["true", "t", "yes", "y", "1"], &["false", "f", "no", "n", "0"]),
            };
            match self.record(row, known.unwrap_or_else(|| self.parse(row, text))) {
                Scalar::Boolean(value) => Some(value),
                _ => None,
            }
        });
        values.collect()
    }

    fn texts(&mut self) -> StringArray {
        if matches!(self.to, ColumnType::Duration | ColumnType::Uuid | ColumnType::Json) {
            return self.texts.iter().map(|text| self.checked_text(text?)).collect();
        }
        for (row, text) in self.texts.iter().enumerate() {
            if self.profile.is_text() {
                break;
            }
            if let Some(text) = text {
                self.record(row, self.parse(row, text));
            }
        }
        if self.to == ColumnType::Unknown { StringArray::new_null(self.texts.len()) } else { self.texts.clone() }
    }

    fn checked_text(&mut self, text: &str) -> Option<String> {
        let value = if self.to == ColumnType::Json {
            serde_json::from_str::<serde::de::IgnoredAny>(text).ok().map(|_| text.to_owned())
        } else if self.to == ColumnType::Duration {
            is_duration(text).then(|| text.to_owned())
        } else {
            uuid::Uuid::try_parse(text.trim()).ok().map(|uuid| uuid.to_string())
        };
        self.profile.add_other(if value.is_some() { self.to } else { ColumnType::Text });
        self.profile.reformatted |= value.as_ref().is_some_and(|value| value != text);
        value
    }
}

fn boolean(text: &str, truths: &[&str], falsehoods: &[&str]) -> Option<Parsed> {
    let among = |words: &[&str]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    let value = among(truths);
    (value || among(falsehoods)).then(|| Parsed::new(Scalar::Boolean(value), matches!(text, "true" | "false")))
}
