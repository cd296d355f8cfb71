//! Avro's binary encoding, read straight into JSON.
//!
//! Bytes become Base64, as Connect writes them. A value of a logical type becomes its text, so that it can be read
//! within a column of JSON too.

use annals_core::file::LONGEST_ROW;
use annals_core::input::DEEPEST_JSON;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;

use super::schema::{Kind, Logical, NodeId, Schema};
use crate::events::wire::{DAY, clock, decimal_text, instant};

/// Each level of JSON may be within a union, and a column within an envelope.
const DEEPEST: usize = 2 * (DEEPEST_JSON + 3);

/// Returns which of the schema's `roots` the datum is, or else what is wrong with it.
pub(super) fn write_json(schema: &Schema, datum: &[u8], out: &mut Vec<u8>) -> Result<usize, String> {
    let mut reader = Reader { schema, rest: datum, out, is_over_limit: false };
    let branch = if matches!(schema.nodes[schema.root].kind, Kind::Union(_)) { reader.length() } else { Some(0) };
    match branch.filter(|branch| schema.roots().get(*branch).and_then(|root| reader.value(*root, 0)).is_some()) {
        Some(branch) if reader.rest.is_empty() => Ok(branch),
        _ if reader.is_over_limit => Err("is over the limit on a row's size or nesting".into()),
        _ => Err("is no datum of that".into()),
    }
}

/// Each method gives `None` for bytes that do not fit the schema.
struct Reader<'a> {
    schema: &'a Schema,
    rest: &'a [u8],
    out: &'a mut Vec<u8>,
    is_over_limit: bool,
}

impl<'a> Reader<'a> {
    fn value(&mut self, id: NodeId, depth: usize) -> Option<()> {
        // A few bytes can stand for any number of nulls.
        self.is_over_limit = depth > DEEPEST || self.out.len() > LONGEST_ROW;
        let node = &self.schema.nodes[id];
        match &node.kind {
            _ if self.is_over_limit => None,
            Kind::Null => self.write(()),
            Kind::Boolean => {
                let byte = self.take(1)?[0];
                self.write([false, true].get(usize::from(byte))?)
            }
            Kind::Int => {
                let number = i32::try_from(self.long()?).ok()?;
                self.number(number.into(), node.logical)
            }
            Kind::Long => self.long().and_then(|number| self.number(number, node.logical)),
            Kind::Float => {
                let number = f32::from_le_bytes(self.take(4)?.try_into().ok()?);
                if number.is_finite() { self.write(number) } else { self.not_finite(number.into()) }
            }
            Kind::Double => {
                let number = f64::from_le_bytes(self.take(8)?.try_into().ok()?);
                if number.is_finite() { self.write(number) } else { self.not_finite(number) }
            }
            Kind::Bytes => self.sized().and_then(|bytes| self.bytes(bytes, node.logical)),
            Kind::Fixed(size) => self.take(*size).and_then(|bytes| self.bytes(bytes, node.logical)),
            Kind::String => self.string(),
            Kind::Enum(symbols) => self.length().and_then(|at| self.write(symbols.get(at)?)),
            Kind::Union(branches) => self.length().and_then(|at| self.value(*branches.get(at)?, depth + 1)),
            Kind::Array(items) => {
                self.enclosed(*b"[]", |reader| reader.blocks(|reader| reader.value(*items, depth + 1)))
            }
            Kind::Map(values) => self.enclosed(*b"{}", |reader| {
                reader.blocks(|reader| reader.string().and_then(|()| reader.member(*values, depth)))
            }),
            Kind::Record(fields) => self.enclosed(*b"{}", |reader| {
                fields.iter().try_for_each(|(name, id)| {
                    reader.write(name).and_then(|()| reader.member(*id, depth)).map(|()| reader.out.push(b','))
                })
            }),
        }
    }

    /// What follows a name in an object.
    fn member(&mut self, id: NodeId, depth: usize) -> Option<()> {
        self.out.push(b':');
        self.value(id, depth + 1)
    }

    /// `items` leaves a comma after each.
    fn enclosed(&mut self, [open, close]: [u8; 2], items: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        self.out.push(open);
        items(self)?;
        self.out.pop_if(|last| *last == b',');
        self.out.push(close);
        Some(())
    }

    /// Each block has a count, and the last has none. A negative one is followed by the block's size.
    fn blocks(&mut self, item: impl Fn(&mut Self) -> Option<()>) -> Option<()> {
        loop {
            let count = match self.long()? {
                0 => return Some(()),
                count @ 1.. => count.unsigned_abs(),
                count => self.length().map(|_| count.unsigned_abs())?,
            };
            (0..count).try_for_each(|_| item(self).map(|()| self.out.push(b',')))?;
        }
    }

    fn number(&mut self, number: i64, logical: Option<Logical>) -> Option<()> {
        let infinity = if number < 0 { "-infinity" } else { "infinity" };
        match logical {
            // As DuckDB has them, and annals sends them.
            Some(Logical::Date) if number.unsigned_abs() >= i32::MAX as u64 => self.write(infinity),
            Some(Logical::Timestamp { .. }) if number.unsigned_abs() >= i64::MAX as u64 => self.write(infinity),
            Some(Logical::Date) => self.write(instant(number, DAY, "%m-%d")?),
            Some(Logical::Time { unit }) if (0..=DAY / unit).contains(&number) => {
                self.write(clock((number * unit).into(), 0, false))
            }
            Some(Logical::Time { .. }) => None,
            Some(Logical::Timestamp { unit, is_local }) => {
                self.write(instant(number, unit, if is_local { "%m-%dT%H:%M:%S%.f" } else { "%m-%dT%H:%M:%S%.fZ" })?)
            }
            _ => self.write(number),
        }
    }

    /// As Java spells them.
    fn not_finite(&mut self, number: f64) -> Option<()> {
        self.write(if number.is_nan() {
            "NaN"
        } else if number < 0.0 {
            "-Infinity"
        } else {
            "Infinity"
        })
    }

    fn bytes(&mut self, bytes: &'a [u8], logical: Option<Logical>) -> Option<()> {
        match logical {
            Some(Logical::Decimal { scale, .. }) => {
                decimal_text(bytes, scale).map(|digits| self.out.extend(digits.bytes()))
            }
            Some(Logical::BigDecimal) => {
                let after = std::mem::replace(&mut self.rest, bytes);
                let (digits, scale) = (self.sized()?, self.long()?.try_into().ok()?);
                self.rest = after;
                self.write(decimal_text(digits, scale)?)
            }
            Some(Logical::Uuid) => self.write(uuid::Uuid::from_slice(bytes).ok()?.to_string()),
            Some(Logical::Duration) => {
                let [months, days, millis] =
                    <[[u8; 4]; 3]>::try_from(bytes.as_chunks().0).ok()?.map(u32::from_le_bytes);
                self.write(format!(
                    "P{}Y{}M{days}DT0H0M{}.{:03}S",
                    months / 12,
                    months % 12,
                    millis / 1000,
                    millis % 1000
                ))
            }
            _ => self.write(BASE64_STANDARD.encode(bytes)),
        }
    }

    fn string(&mut self) -> Option<()> {
        self.sized().and_then(|bytes| self.write(str::from_utf8(bytes).ok()?))
    }

    fn write(&mut self, value: impl Serialize) -> Option<()> {
        serde_json::to_writer(&mut *self.out, &value).ok()
    }

    /// Seven bits a byte, the lowest first, after one for the sign.
    fn long(&mut self) -> Option<i64> {
        let mut bits = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.take(1)?[0];
            bits |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((bits >> 1).cast_signed() ^ -(bits & 1).cast_signed());
            }
        }
        None
    }

    fn length(&mut self) -> Option<usize> {
        self.long()?.try_into().ok()
    }

    fn sized(&mut self) -> Option<&'a [u8]> {
        self.length().and_then(|length| self.take(length))
    }

    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..length)
    }
}
