//! The types that a stored column can have, and which one holds two others.

use std::fmt;
use std::str::FromStr;

use arrow::datatypes::{DataType, TimeUnit};

use self::ColumnType::*;
use crate::error::Result;

pub const MAX_DIGITS: u8 = 38;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ColumnType {
    /// Only NULLs so far. Stored as text until a value shows the type.
    #[default]
    Unknown,
    Boolean,
    Integer {
        bits: u8,
        signed: bool,
    },
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// An exact number that a database declares without a precision, or with more than a decimal has. It arrives as
    /// text. No column is stored so: it is a decimal while one holds its values, and text after that.
    Numeric,
    Float,
    Double,
    Date,
    Time,
    Timestamp,
    TimestampNs,
    TimestampTz,
    /// Stored as ISO 8601 text in seconds, such as `PT90.5S`. An INTERVAL has no nanoseconds, and loses more in Parquet.
    Duration,
    Uuid,
    Json,
    Text,
    Blob,
}

impl ColumnType {
    /// Whether Spark has such a type.
    pub fn fits_spark(self) -> bool {
        !matches!(self, Integer { signed: false, .. } | Time | TimestampNs | Duration | Uuid | Json)
    }

    pub const BIGINT: Self = Integer { bits: 64, signed: true };

    /// The type in which a column starts that has no values yet.
    pub fn first_stored(self) -> Self {
        if self == Numeric { Decimal { precision: MAX_DIGITS, scale: 0 } } else { self }
    }

    /// The decimal that holds `whole` digits and `scale` more, in a width that leaves room to grow.
    pub fn decimal(whole: u8, scale: u8) -> Option<Self> {
        let digits = whole.saturating_add(scale);
        (digits <= MAX_DIGITS).then_some(Decimal { precision: if digits <= 18 { 18 } else { MAX_DIGITS }, scale })
    }

    pub fn fits_bigint(self) -> bool {
        matches!(self, Integer { bits, signed } if signed || bits < 64)
    }

    pub fn is_exact_number(self) -> bool {
        matches!(self, Integer { .. } | Decimal { .. })
    }

    pub fn is_number(self) -> bool {
        self.is_exact_number() || matches!(self, Float | Double)
    }

    pub fn is_datetime(self) -> bool {
        matches!(self, Date | Timestamp | TimestampNs | TimestampTz)
    }

    pub fn same_family(self, other: Self) -> bool {
        self == other || (self.is_number() && other.is_number()) || (self.is_datetime() && other.is_datetime())
    }

    /// The narrowest type for the values of both.
    pub fn join(self, other: Self) -> Self {
        match (self, other) {
            (a, b) if a == b => a,
            (Unknown, known) | (known, Unknown) => known,
            (Blob, _) | (_, Blob) => Blob,
            (Numeric, exact) | (exact, Numeric) if exact.is_exact_number() => Numeric,
            (a, b) if !a.same_family(b) => Text,
            (Float | Double, _) | (_, Float | Double) => Double,
            (a, b) if a.is_datetime() => {
                [TimestampTz, TimestampNs].into_iter().find(|wide| [a, b].contains(wide)).unwrap_or(Timestamp)
            }
            (a, b) => a.join_exact_numbers(b),
        }
    }

    fn join_exact_numbers(self, other: Self) -> Self {
        if let (Integer { bits: a, signed: a_signed }, Integer { bits: b, signed: b_signed }) = (self, other) {
            let signed = a_signed || b_signed;
            let width = |bits: u8, is_signed: bool| if is_signed == signed { bits } else { bits * 2 };
            let bits = width(a, a_signed).max(width(b, b_signed));
            if bits <= 64 {
                return Integer { bits, signed };
            }
        }
        let ((a_whole, a_scale), (b_whole, b_scale)) = (self.digits(), other.digits());
        let scale = a_scale.max(b_scale);
        // Capped, not given up: few values use all 38 digits, and each is checked when it is converted.
        Decimal { precision: (a_whole.max(b_whole) + scale).min(MAX_DIGITS), scale }
    }

    /// Digits before and after the point.
    pub fn digits(self) -> (u8, u8) {
        match self {
            Decimal { precision, scale } => (precision - scale, scale),
            Integer { bits: 8, .. } => (3, 0),
            Integer { bits: 16, .. } => (5, 0),
            Integer { bits: 32, .. } => (10, 0),
            Integer { signed: true, .. } => (19, 0),
            _ => (20, 0),
        }
    }

    pub fn sql(self) -> String {
        if matches!(self, Unknown | Duration) { Text.to_string() } else { self.to_string() }
    }

    pub fn arrow(self) -> DataType {
        match self {
            Boolean => DataType::Boolean,
            Integer { bits: 8, signed: true } => DataType::Int8,
            Integer { bits: 16, signed: true } => DataType::Int16,
            Integer { bits: 32, signed: true } => DataType::Int32,
            Integer { signed: true, .. } => DataType::Int64,
            Integer { bits: 8, .. } => DataType::UInt8,
            Integer { bits: 16, .. } => DataType::UInt16,
            Integer { bits: 32, .. } => DataType::UInt32,
            Integer { .. } => DataType::UInt64,
            Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
            Float => DataType::Float32,
            Double => DataType::Float64,
            Date => DataType::Date32,
            Time => DataType::Time64(TimeUnit::Microsecond),
            Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            TimestampNs => DataType::Timestamp(TimeUnit::Nanosecond, None),
            TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Unknown | Numeric | Duration | Uuid | Json | Text => DataType::Utf8,
            Blob => DataType::Binary,
        }
    }
}

/// Each type's name in DuckDB, then the other names that `types` accepts.
const NAMES: &[(ColumnType, &[&str])] = &[
    (Unknown, &["UNKNOWN"]),
    (Boolean, &["BOOLEAN", "BOOL"]),
    (Integer { bits: 8, signed: true }, &["TINYINT"]),
    (Integer { bits: 16, signed: true }, &["SMALLINT"]),
    (Integer { bits: 32, signed: true }, &["INTEGER", "INT"]),
    (Integer { bits: 64, signed: true }, &["BIGINT"]),
    (Integer { bits: 8, signed: false }, &["UTINYINT"]),
    (Integer { bits: 16, signed: false }, &["USMALLINT"]),
    (Integer { bits: 32, signed: false }, &["UINTEGER"]),
    (Integer { bits: 64, signed: false }, &["UBIGINT"]),
    (Float, &["FLOAT", "REAL"]),
    (Double, &["DOUBLE", "DOUBLE PRECISION"]),
    (Date, &["DATE"]),
    (Time, &["TIME"]),
    (Timestamp, &["TIMESTAMP", "DATETIME"]),
    (TimestampNs, &["TIMESTAMP_NS"]),
    (TimestampTz, &["TIMESTAMPTZ", "TIMESTAMP WITH TIME ZONE"]),
    (Duration, &["DURATION"]),
    (Uuid, &["UUID"]),
    (Json, &["JSON"]),
    (Text, &["VARCHAR", "TEXT", "STRING"]),
    (Blob, &["BLOB", "BINARY"]),
];

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Decimal { precision, scale } => write!(f, "DECIMAL({precision},{scale})"),
            Numeric => f.write_str("NUMERIC"),
            _ => f.write_str(NAMES.iter().find(|(named, _)| named == self).ok_or(fmt::Error)?.1[0]),
        }
    }
}

impl serde::Serialize for ColumnType {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for ColumnType {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl FromStr for ColumnType {
    type Err = crate::error::Error;

    fn from_str(name: &str) -> crate::error::Result<Self> {
        let upper = name.trim().to_uppercase();
        let named = NAMES.iter().find(|(_, names)| names.contains(&upper.as_str())).map(|(named, _)| *named);
        named.or_else(|| parse_decimal(&upper)).ok_or_else(|| {
            crate::error::Error::usage(format!("{name:?} is not a column type")).with_hint(
                "use text, boolean, integer, bigint, decimal(P,S) with P up to 38, double, date, time, timestamp, \
                 timestamptz, uuid, json or blob",
            )
        })
    }
}

fn parse_decimal(name: &str) -> Option<ColumnType> {
    let arguments = name.strip_prefix("DECIMAL").or_else(|| name.strip_prefix("NUMERIC"))?;
    let arguments = arguments.trim().strip_prefix('(')?.strip_suffix(')')?;
    let (precision, scale) = arguments.split_once(',').unwrap_or((arguments, "0"));
    let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
    ((1..=MAX_DIGITS).contains(&precision) && scale <= precision).then_some(Decimal { precision, scale })
}
