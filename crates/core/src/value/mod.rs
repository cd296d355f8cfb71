//! Column types, and the ways between text and typed values that lose nothing.

mod arrow_types;
mod convert;
mod datetime;
mod json;
mod normalization;
mod number;
mod profile;
mod text;
pub mod time;
mod types;
mod value_format;

pub use arrow_types::{coded_text, is_packed, normalize, type_of, with_leaves};
pub use convert::{Conversion, Converted, USUAL_NULLS, is_usual_null};
pub use datetime::parse_datetime;
pub use json::canonical_json;
pub use normalization::Normalization;
pub use number::is_canonical_number;
pub use profile::Profile;
pub use text::{float_text, timestamp_text, to_text};
pub use types::{ColumnType, MAX_DIGITS};
pub use value_format::{Evidence, settle_value_formats};

/// What a piece of text stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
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
pub enum Ambiguity {
    Number,
    Date,
}

#[derive(Clone, Copy, Debug)]
pub struct Parsed {
    pub value: Scalar,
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
pub struct ValueFormat {
    pub decimal: DecimalMark,
    pub dates: DateOrder,
    /// `USUAL_NULLS` stand for NULL, unless the column is text.
    pub usual_nulls: bool,
    /// The word `NULL` stands for NULL even in text.
    pub null_word: bool,
    /// A column with nanoseconds, which has no zone, takes an instant as the time in the table's zone.
    pub instants_as_local: bool,
    /// What is done to each value once it has its type.
    pub normalization: Normalization,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DecimalMark {
    /// A semicolon file, where either is common.
    Unknown,
    /// `1.234` has a decimal point unless a neighbour shows otherwise.
    #[default]
    LikelyPoint,
    Point,
    Comma,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum DateOrder {
    #[default]
    Unknown,
    DayFirst,
    MonthFirst,
    Format(String),
}
