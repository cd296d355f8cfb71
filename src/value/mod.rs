//! Column types, and the ways between text and typed values that lose nothing.

mod arrow_types;
mod convert;
mod datetime;
mod json;
mod number;
mod profile;
mod spelling;
mod text;
mod types;

pub(crate) use arrow_types::{coded_text, is_packed, normalize, type_of, with_leaves};
pub(crate) use convert::{Conversion, Converted, USUAL_NULLS, is_usual_null};
pub(crate) use datetime::parse_datetime;
pub(crate) use json::canonical_json;
pub(crate) use number::is_canonical_number;
pub(crate) use profile::Profile;
pub(crate) use spelling::{Evidence, settle_spellings};
pub(crate) use text::{canonical_sql, float_text, timestamp_text, to_text};
pub(crate) use types::{ColumnType, MAX_DIGITS};

/// What a piece of text stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scalar {
    Boolean(bool),
    /// `digits` times ten to the power of minus `scale`.
    Number {
        digits: i128,
        scale: u8,
    },
    /// A number too large or small for 38 digits.
    Double(f64),
    Date(i32),
    Time(i64),
    Timestamp {
        micros: i64,
        nanos: u16,
    },
    Instant {
        micros: i64,
        nanos: u16,
    },
    /// `1,234` or `03/04/2024`, until a setting or another value settles it.
    Ambiguous(Ambiguity),
    /// One of `USUAL_NULLS`.
    Null,
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ambiguity {
    Number,
    Date,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Parsed {
    pub(crate) value: Scalar,
    /// The text is just what annals would write for the value.
    canonical: bool,
    evidence: Evidence,
}

impl Parsed {
    fn new(value: Scalar, canonical: bool) -> Self {
        Self { value, canonical, evidence: Evidence::default() }
    }
}

/// How one column of an input writes its numbers and dates.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Spelling {
    pub(crate) decimal: DecimalMark,
    pub(crate) dates: DateOrder,
    /// `USUAL_NULLS` stand for NULL, unless the column is text.
    pub(crate) usual_nulls: bool,
    /// The word `NULL` stands for NULL even in text.
    pub(crate) null_word: bool,
    /// A column with nanoseconds, which has no zone, takes an instant as the time in the table's zone.
    pub(crate) instants_as_local: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum DecimalMark {
    /// A semicolon file, where either is common.
    Unknown,
    /// `1.234` has a decimal point unless a neighbour shows otherwise.
    #[default]
    LikelyPoint,
    Point,
    Comma,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum DateOrder {
    #[default]
    Unknown,
    DayFirst,
    MonthFirst,
    Format(String),
}
