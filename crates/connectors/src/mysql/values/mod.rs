//! Each of MySQL's types as a row event stores it, written as a SELECT would write it.

pub(crate) mod bytes;
pub(crate) mod charset;
mod decimal;
mod json;
pub(crate) mod types;

use std::net::{Ipv4Addr, Ipv6Addr};

use annals_core::change::{Cell, Row};
use chrono::DateTime;

use self::bytes::Bytes;
use self::charset::Charset;

/// The numbers are widths in bytes, unless named otherwise.
#[derive(Clone, Copy, PartialEq)]
enum WireType {
    Integer(usize),
    Year,
    Bit(usize),
    Float,
    Double,
    Decimal {
        precision: usize,
        scale: usize,
    },
    Date,
    Time {
        digits: usize,
    },
    DateTime {
        digits: usize,
    },
    Timestamp {
        digits: usize,
    },
    /// CHAR or BINARY, without its padding.
    Fixed(usize),
    /// The width is that of the length.
    Varying(usize),
    Geometry(usize),
    Json(usize),
    Enum(usize),
    Set(usize),
    Uuid,
    Inet4,
    Inet6,
}

pub(super) struct Field {
    kind: WireType,
    pub(super) unsigned: bool,
    pub(super) charset: Charset,
    /// Of an enum or a set. `None` for one that cannot be decoded.
    pub(super) members: Vec<Option<Vec<u8>>>,
}

impl Field {
    /// `None` for the date and time formats from before MySQL 5.6, and for MariaDB's compressed columns.
    pub(super) fn read(code: u8, metadata: &mut Bytes) -> Option<Self> {
        let mut next = || metadata.little(1).map(|byte| byte as usize);
        let digits = |digits: usize| (digits <= 6).then_some(digits);
        let kind = match code {
            1 => WireType::Integer(1),
            2 => WireType::Integer(2),
            9 => WireType::Integer(3),
            3 => WireType::Integer(4),
            8 => WireType::Integer(8),
            13 => WireType::Year,
            16 => WireType::Bit(next()?.min(1) + next()?),
            4 => next().and(Some(WireType::Float))?,
            5 => next().and(Some(WireType::Double))?,
            246 => next()
                .zip(next())
                .filter(|(all, scale)| scale <= all)
                .map(|(precision, scale)| WireType::Decimal { precision, scale })?,
            10 | 14 => WireType::Date,
            17 => WireType::Timestamp { digits: digits(next()?)? },
            18 => WireType::DateTime { digits: digits(next()?)? },
            19 => WireType::Time { digits: digits(next()?)? },
            15 => WireType::Varying(if next().and(next())? == 0 { 1 } else { 2 }),
            242 | 252 => WireType::Varying(next()?),
            245 => WireType::Json(next()?),
            255 => WireType::Geometry(next()?),
            254 => match (next()?, next()?) {
                (247, width) => WireType::Enum(width),
                (248, width) => WireType::Set(width),
                // Two bits of the type hold the length's highest, inverted.
                (real, length) => WireType::Fixed(length | (!real & 0x30) << 4),
            },
            _ => return None,
        };
        Some(Self { kind, unsigned: false, charset: Charset::Binary, members: vec![] })
    }

    pub(super) fn has_sign(&self) -> bool {
        matches!(
            self.kind,
            WireType::Integer(_) | WireType::Float | WireType::Double | WireType::Decimal { .. } | WireType::Year
        )
    }

    pub(super) fn has_charset(&self, mariadb: bool) -> bool {
        matches!(self.kind, WireType::Fixed(_) | WireType::Varying(_))
            || (mariadb && matches!(self.kind, WireType::Geometry(_)))
    }

    pub(super) fn is_enum(&self) -> bool {
        matches!(self.kind, WireType::Enum(_))
    }

    pub(super) fn is_list(&self) -> bool {
        matches!(self.kind, WireType::Enum(_) | WireType::Set(_))
    }

    pub(super) fn refine(&mut self, declared: &str) {
        self.kind = match (self.kind, self.charset, declared) {
            (WireType::Fixed(16), Charset::Binary, "uuid") => WireType::Uuid,
            (WireType::Fixed(4), Charset::Binary, "inet4") => WireType::Inet4,
            (WireType::Fixed(16), Charset::Binary, "inet6") => WireType::Inet6,
            (kind, ..) => kind,
        };
    }

    /// A declaration that is stored as the column's own is.
    pub(super) fn declared(&self) -> String {
        match self.kind {
            WireType::Integer(width) => {
                let name = ["tinyint", "smallint", "mediumint", "int"].get(width - 1).unwrap_or(&"bigint");
                return format!("{name}{}", if self.unsigned { " unsigned" } else { "" });
            }
            WireType::Decimal { precision, scale } => return format!("decimal({precision},{scale})"),
            WireType::Year => "year",
            WireType::Bit(_) => "bit",
            WireType::Float => "float",
            WireType::Double => "double",
            WireType::Date => "date",
            WireType::DateTime { .. } => "datetime",
            WireType::Timestamp { .. } => "timestamp",
            WireType::Json(_) => "json",
            WireType::Uuid => "uuid",
            WireType::Fixed(_) | WireType::Varying(_) | WireType::Geometry(_) if self.charset == Charset::Binary => {
                "blob"
            }
            _ => "text",
        }
        .into()
    }

    /// Takes one value's bytes.
    pub(super) fn take<'a>(&self, input: &mut Bytes<'a>) -> Option<&'a [u8]> {
        match self.kind {
            WireType::Integer(width) | WireType::Bit(width) | WireType::Enum(width) | WireType::Set(width) => {
                input.take(width)
            }
            WireType::Year => input.take(1),
            WireType::Date => input.take(3),
            WireType::Float => input.take(4),
            WireType::Double => input.take(8),
            WireType::Decimal { precision, scale } => input.take(decimal::size(precision, scale)),
            WireType::Time { digits } => input.take(3 + digits.div_ceil(2)),
            WireType::Timestamp { digits } => input.take(4 + digits.div_ceil(2)),
            WireType::DateTime { digits } => input.take(5 + digits.div_ceil(2)),
            WireType::Fixed(256..) => input.prefixed(2),
            WireType::Fixed(_) | WireType::Uuid | WireType::Inet4 | WireType::Inet6 => input.prefixed(1),
            WireType::Varying(width) | WireType::Geometry(width) | WireType::Json(width) => input.prefixed(width),
        }
    }

    /// `bytes` are what `take` gave.
    pub(super) fn spell(&self, bytes: &[u8], row: &mut Row) -> Option<()> {
        let (mut input, width) = (Bytes(bytes), bytes.len());
        match self.kind {
            WireType::Integer(_) if self.unsigned => row.push_text(input.little(width)?),
            WireType::Integer(_) => {
                row.push_text((input.little(width)? << (64 - 8 * width)).cast_signed() >> (64 - 8 * width))
            }
            WireType::Year => row.push_text(input.little(1).map(|year| if year == 0 { 0 } else { 1900 + year })?),
            WireType::Bit(_) => row.push_text(input.big(width)?),
            WireType::Float => row.push_text(f32::from_le_bytes(bytes.try_into().ok()?)),
            WireType::Double => row.push_text(f64::from_le_bytes(bytes.try_into().ok()?)),
            WireType::Decimal { precision, scale } => row.push_text(decimal::text(bytes, precision, scale)?),
            WireType::Date => {
                let date = input.little(3)?;
                row.push_text(format_args!("{:04}-{:02}-{:02}", date >> 9, date >> 5 & 15, date & 31));
            }
            WireType::Time { digits } => {
                let signed = input.big(width)?.cast_signed() - (1 << (8 * width - 1));
                let (sign, size, bits) = (if signed < 0 { "-" } else { "" }, signed.unsigned_abs(), 8 * (width - 3));
                row.push_text(format_args!("{sign}{}", Clock(size >> bits, size & ((1 << bits) - 1), digits)));
            }
            WireType::DateTime { digits } => {
                let packed = input.big(5)?.checked_sub(1 << 39)?;
                let (months, day, clock) =
                    (packed >> 22, packed >> 17 & 31, Clock(packed & 0x1_ffff, input.big(width - 5)?, digits));
                row.push_text(format_args!("{:04}-{:02}-{day:02} {clock}", months / 13, months % 13));
            }
            WireType::Timestamp { digits } => {
                let (seconds, fraction) = (input.big(4)?, input.big(width - 4)?);
                let packed = (seconds / 3600 % 24) << 12 | (seconds / 60 % 60) << 6 | (seconds % 60);
                let clock = Clock(packed, fraction, digits);
                match seconds + fraction {
                    0 => row.push_text(format_args!("0000-00-00 {clock}")),
                    _ => row.push_text(format_args!(
                        "{} {clock}",
                        DateTime::from_timestamp_secs(seconds.cast_signed())?.date_naive()
                    )),
                }
            }
            WireType::Fixed(length) if self.charset == Charset::Binary => row.push(Cell::Value(&padded(bytes, length))),
            WireType::Fixed(_) | WireType::Varying(_) | WireType::Geometry(_) => {
                row.push(Cell::Value(&self.charset.decode(bytes)?))
            }
            WireType::Json(_) => row.push_text(json::text(bytes)?),
            WireType::Enum(_) => match input.little(width)?.checked_sub(1) {
                Some(member) => row.push(Cell::Value(self.members.get(member as usize)?.as_ref()?)),
                None => row.push_text(""),
            },
            WireType::Set(_) => {
                let bits = input.little(width)?;
                let members = (0..64).filter(|bit| bits >> bit & 1 == 1).map(|bit| self.members.get(bit)?.as_deref());
                row.push(Cell::Value(&members.collect::<Option<Vec<_>>>()?.join(&b',')));
            }
            WireType::Uuid => row.push_text(uuid::Uuid::from_slice(&padded(bytes, 16)).ok()?),
            WireType::Inet4 => row.push_text(Ipv4Addr::from_octets(padded(bytes, 4).try_into().ok()?)),
            WireType::Inet6 => row.push_text(inet6(Ipv6Addr::from_octets(padded(bytes, 16).try_into().ok()?))),
        }
        Some(())
    }
}

fn padded(bytes: &[u8], length: usize) -> Vec<u8> {
    bytes.iter().copied().chain(std::iter::repeat(0)).take(length).collect()
}

/// MariaDB shortens the first of the longest runs of zeros even if it is of one, which the standard does not.
fn inet6(address: Ipv6Addr) -> String {
    let usual = address.to_string();
    match (address.segments(), address.to_ipv4()) {
        ([0, 0, 0, 0, 0, 0, 1..=0xffff, _], Some(compatible)) => format!("::{compatible}"),
        _ if usual.contains("::") => usual,
        _ => match format!(":{usual}:").split_once(":0:") {
            Some((before, after)) => format!("{}::{}", before.trim_start_matches(':'), after.trim_end_matches(':')),
            None => usual,
        },
    }
}

/// Hours, minutes and seconds packed in 10, 6 and 6 bits; a fraction in whole bytes; and how many digits it shows.
struct Clock(u64, u64, usize);

impl std::fmt::Display for Clock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self(packed, fraction, digits) = *self;
        write!(f, "{:02}:{:02}:{:02}", packed >> 12, packed >> 6 & 63, packed & 63)?;
        if digits == 0 {
            Ok(())
        } else {
            write!(f, ".{:0digits$}", if digits % 2 == 1 { fraction / 10 } else { fraction })
        }
    }
}
