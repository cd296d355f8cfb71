//! What `normalize` does to a column's values before they are compared.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use super::number::{digit_count, parse_number};
use super::types::MAX_DIGITS;
use super::{ColumnType, DecimalMark, Scalar, to_text};
use crate::error::{Error, Result};

/// Each step leaves a type alone that it does not apply to. Doing it twice changes nothing more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Normalization {
    trim: bool,
    lower: bool,
    nfc: bool,
    /// The digits that stay after the point. A half goes away from zero, as in SQL.
    round: Option<u8>,
}

impl Normalization {
    pub(super) const NONE: Self = Self { trim: false, lower: false, nfc: false, round: None };

    /// Each text has one step, or several with commas between them.
    pub fn parse(texts: &[String]) -> Result<Self> {
        let mut all = Self::default();
        for step in texts.iter().flat_map(|text| text.split(',')).map(|step| step.trim().to_lowercase()) {
            let digits = step.strip_prefix("round(").and_then(|rest| rest.strip_suffix(')')?.trim().parse().ok());
            match (step.as_str(), digits) {
                ("trim", _) => all.trim = true,
                ("lower", _) => all.lower = true,
                ("nfc", _) => all.nfc = true,
                (_, Some(digits @ ..MAX_DIGITS)) => all.round = Some(digits),
                _ => {
                    return Err(Error::usage(format!("{step:?} is no way to normalize a column"))
                        .with_hint("write trim, lower, nfc or round(2), or several with commas between them"));
                }
            }
        }
        Ok(all)
    }

    pub fn is_none(self) -> bool {
        self == Self::default()
    }

    /// A type that holds every value of `declared` once it is rounded. 9.999 needs a digit more as 10.00.
    pub fn with_room(self, declared: ColumnType) -> ColumnType {
        match declared {
            ColumnType::Decimal { precision, scale } if self.round.is_some_and(|digits| digits < scale) => {
                ColumnType::Decimal { precision: MAX_DIGITS.min(precision + 1), scale }
            }
            other => other,
        }
    }

    /// `values` are of the type `stored`. A decimal that rounding takes past its precision becomes NULL.
    pub fn apply(self, values: &ArrayRef, stored: ColumnType) -> Result<ArrayRef> {
        Ok(match (stored, self.round) {
            _ if self.is_none() => values.clone(),
            (ColumnType::Text, _) => {
                Arc::new(to_text(values)?.iter().map(|text| Some(self.of_text(text?))).collect::<StringArray>())
            }
            (ColumnType::Decimal { precision, scale }, Some(digits)) if digits < scale => {
                let fitting = |value| rounded(value, scale - digits).filter(|value| digit_count(*value) <= precision);
                let values = values.as_primitive::<Decimal128Type>().unary_opt::<_, Decimal128Type>(fitting);
                Arc::new(values.with_data_type(DataType::Decimal128(precision, scale.cast_signed())))
            }
            (ColumnType::Double, Some(digits)) => Arc::new(
                values.as_primitive::<Float64Type>().unary::<_, Float64Type>(|value| rounded_float(value, digits)),
            ),
            (ColumnType::Float, Some(digits)) => Arc::new(
                values.as_primitive::<Float32Type>().unary::<_, Float32Type>(|value| rounded_float(value, digits)),
            ),
            _ => values.clone(),
        })
    }

    fn of_text(self, text: &str) -> String {
        let text = if self.trim { text.trim() } else { text };
        let text = if self.lower { text.to_lowercase() } else { text.into() };
        let text = if self.nfc { text.nfc().collect() } else { text };
        self.round.and_then(|digits| rounded_text(&text, digits)).unwrap_or(text)
    }
}

/// The same number with its last `dropped` digits zero.
fn rounded(value: i128, dropped: u8) -> Option<i128> {
    let unit = 10_i128.checked_pow(dropped.into())?;
    Some(value.checked_add(unit / 2 * value.signum())? / unit * unit)
}

/// By way of its shortest digits, so that a float gives what the same number in a CSV file does.
fn rounded_float<F: Copy + ToString + std::str::FromStr>(value: F, digits: u8) -> F {
    let text = value.to_string();
    // Only the first digit that is dropped decides, and a tiny number has hundreds.
    let end = text.find('.').map_or(text.len(), |point| text.len().min(point + usize::from(digits) + 2));
    rounded_text(&text[..end], digits).and_then(|text| text.parse().ok()).unwrap_or(value)
}

/// `None` unless the text is a number with a fraction. The result has no trailing zeros.
fn rounded_text(text: &str, digits: u8) -> Option<String> {
    let Scalar::Number { digits: value, scale: scale @ 1.. } = parse_number(text, DecimalMark::Point, false)?.value
    else {
        return None;
    };
    let value = rounded(value, scale.saturating_sub(digits))?;
    let padded = format!("{:01$}", value.unsigned_abs(), usize::from(scale) + 1);
    let (whole, fraction) = padded.split_at(padded.len() - usize::from(scale));
    let text = format!("{}{whole}.{}", if value < 0 { "-" } else { "" }, fraction.trim_end_matches('0'));
    Some(text.trim_end_matches('.').into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_rounded_alike_as_text_as_a_decimal_and_as_a_float() {
        let round = Normalization::parse(&["Round(2)".into()]).unwrap();
        for (given, expected) in [
            ("2.675", "2.68"),
            ("-2.675", "-2.68"),
            ("9.9951", "10"),
            ("-0.0001", "0"),
            ("1.50", "1.5"),
            ("100", "100"),
        ] {
            assert_eq!(round.of_text(given), expected);
            let texts: ArrayRef = Arc::new(StringArray::from(vec![given]));
            let decimal = round.with_room(ColumnType::Decimal { precision: 7, scale: 4 });
            for stored in [decimal, ColumnType::Double, ColumnType::Float] {
                let values = arrow::compute::cast(&texts, &stored.arrow()).unwrap();
                assert_eq!(to_text(&round.apply(&values, stored).unwrap()).unwrap().value(0), expected, "{stored}");
            }
        }
        assert_eq!((rounded_float(1e-300, 2), rounded_float(1e300, 2)), (0.0, 1e300));
        assert_eq!(round.of_text("007.125"), "007.125");
    }

    #[test]
    fn text_takes_each_step_that_is_named() {
        let steps = |text: &str| Normalization::parse(&[text.into()]);
        assert_eq!(steps("nfc, lower,trim").unwrap().of_text("\u{a0}Cafe\u{301} \n"), "caf\u{e9}");
        assert_eq!(steps("trim").unwrap().of_text(" A\u{301} "), "A\u{301}");
        assert!(steps("upper").is_err() && steps("round(-1)").is_err());
    }
}
