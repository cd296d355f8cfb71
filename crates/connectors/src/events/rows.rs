//! JSON objects as rows, typed by a schema where there is one.

use std::collections::HashSet;
use std::sync::Arc;

use annals_core::change::caution::{Cautions, Risk};
use annals_core::change::event::{Known, text_digest};
use annals_core::change::{Cell, Row, Shape};
use annals_core::config::Format;
use annals_core::error::Result;
use annals_core::input::{DEEPEST_JSON, MOST_COLUMNS, SourceColumn};
use annals_core::value::ColumnType;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::value::RawValue;

use super::schema::{Form, Schema, UBIGINT};
use super::wire::Wire;
use super::{Fault, Vendor, list};

/// What Debezium puts for a large value that an update left alone, in each type that it can have: text, bytes in Base64
/// and in hex, hstore as a string and as a map, and arrays of text, bytes, UUIDs and numbers.
const UNCHANGED: [&str; 9] = [
    r#""__debezium_unavailable_value""#,
    r#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#,
    r#""5f5f646562657a69756d5f756e617661696c61626c655f76616c7565""#,
    r#""{\"__debezium_unavailable_value\":\"__debezium_unavailable_value\"}""#,
    r#"{"__debezium_unavailable_value":"__debezium_unavailable_value"}"#,
    r#"["__debezium_unavailable_value"]"#,
    r#"["X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="]"#,
    r#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#,
    "[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101]",
];
const SMALLER: &str = "have the connector leave out what is not needed";

/// Values stay as they were written, so that no number passes through a float.
pub(super) type Object<'a> = IndexMap<String, &'a RawValue>;

pub(super) struct RowDecoder<'a> {
    pub(super) known: &'a Known<'a>,
    /// Kafka Connect's converter has wire forms for dates and decimals.
    by_connect: bool,
    pub(super) vendor: Vendor,
    shape: Arc<Shape>,
    /// The last schema, with the text that gave it.
    schema: (String, Schema),
    /// For each column of `shape`.
    facts: Vec<Facts>,
    /// Digests of the column names that each table has had.
    names: IndexMap<u64, HashSet<u64>>,
    pub(super) cautions: Cautions,
}

#[derive(Clone, Copy)]
struct Facts {
    is_ignored: bool,
    is_key: bool,
    /// Its type in `Known`.
    known: ColumnType,
}

impl<'a> RowDecoder<'a> {
    pub(super) fn new(known: &'a Known, format: Format) -> Self {
        let by_connect = matches!(format, Format::Debezium | Format::Connect);
        let (vendor, shape, schema, facts, names, cautions) = Default::default();
        Self { known, by_connect, vendor, shape, schema, facts, names, cautions }
    }

    /// Says whose rows come next.
    pub(super) fn set_table(&mut self, table: Option<&str>, vendor: Vendor) {
        (self.cautions.table, self.vendor) = (table.map_or(0, text_digest), vendor);
    }

    /// Most events repeat the schema of the one before.
    pub(super) fn set_schema(
        &mut self,
        text: Option<&RawValue>,
        read: impl FnOnce(&str, &Known, Vendor) -> Result<Schema, Fault>,
    ) -> Result<(), Fault> {
        let text = text.map_or("", RawValue::get);
        if self.schema.0 != text {
            let schema = if text.is_empty() { Schema::new() } else { read(text, self.known, self.vendor)? };
            let plan = self.known.plan;
            let risks = schema.iter().filter_map(|(name, form)| Some((name, form.risk?)));
            for (name, risk) in risks.take(MOST_COLUMNS).sorted_by_key(|(name, _)| *name) {
                if !plan.ignores(name) {
                    self.cautions.note(risk, name);
                }
            }
            (self.schema, self.shape) = ((text.into(), schema), Arc::default());
        }
        Ok(())
    }

    /// A column's default in the schema, as JSON.
    pub(super) fn default_of(&self, name: &str) -> Option<&str> {
        self.schema.1.get(name)?.default.as_deref()
    }

    /// `old` may give only some columns.
    pub(super) fn read(
        &mut self,
        row: &Object,
        old: Option<&Object>,
        primary_key: &[String],
    ) -> Result<(Arc<Shape>, Row, Option<Row>), Fault> {
        if !self.shape.columns.iter().map(|column| &column.name).eq(row.keys()) || self.shape.primary_key != primary_key
        {
            self.reshape(row, primary_key)?;
        }
        let (mut new, mut before) = (Row::default(), Row::default());
        for (at, (name, value)) in row.iter().enumerate() {
            self.push(at, Some(value.get()), &mut new)?;
            // A value that is too large to log is not NULL, whatever the old row has in its place.
            let old = old.map(|old| {
                old.get(name).map(|old| old.get()).filter(|old| *old != "null" || !is_unchanged(value.get()))
            });
            old.map_or(Ok(()), |old| self.push(at, old, &mut before))?;
        }
        Ok((self.shape.clone(), new, old.and(Some(before))))
    }

    /// For the row that was just read, which Postgres logged without its unchanged large values.
    pub(super) fn doubt_null_arrays(&mut self, row: &Object) {
        for (at, (name, _)) in row.iter().enumerate().filter(|(_, (_, value))| value.get() == "null") {
            let is_json = [self.facts[at].known, self.shape.columns[at].column_type].contains(&ColumnType::Json);
            let lacks_placeholder = |form: &Form| {
                use ColumnType::*;
                form.item_type
                    .is_some_and(|item| !matches!(item, Text | Json | Blob | Uuid | Date | Integer { bits: 32.., .. }))
            };
            if !self.facts[at].is_ignored && self.schema.1.get(name).map_or(is_json, lacks_placeholder) {
                self.cautions.note(Risk::UnchangedAsNull, name);
            }
        }
    }

    fn reshape(&mut self, row: &Object, primary_key: &[String]) -> Result<(), Fault> {
        let names = self.names.entry(self.cautions.table).or_default();
        let new: Vec<_> = row.keys().map(|name| text_digest(name)).filter(|name| !names.contains(name)).collect();
        if names.len() + new.len() > MOST_COLUMNS {
            return Err(Fault(format!("the events have more than the limit of {MOST_COLUMNS} columns"), SMALLER));
        }
        names.extend(new);
        let plan = self.known.plan;
        let column =
            |name: &String| SourceColumn { name: name.clone(), column_type: ColumnType::Unknown, untyped: true };
        let facts = |name: &String| Facts {
            is_ignored: plan.ignores(name) && !(plan.settings.key.is_empty() && primary_key.contains(name)),
            is_key: plan.is_key(name) || primary_key.contains(name),
            known: self.known.type_of(name),
        };
        self.facts = row.keys().map(facts).collect_vec();
        self.shape = Arc::new(Shape { columns: row.keys().map(column).collect(), primary_key: primary_key.to_vec() });
        Ok(())
    }

    fn push(&mut self, at: usize, raw: Option<&str>, row: &mut Row) -> Result<(), Fault> {
        let (name, facts) = (&self.shape.columns[at].name, self.facts[at]);
        let (value, declared) = (raw.filter(|raw| *raw != "null" && !is_unchanged(raw)), self.schema.1.get(name));
        let Some(raw) = value.filter(|_| !facts.is_ignored) else {
            row.push(if raw == Some("null") || facts.is_ignored { Cell::Null } else { Cell::Absent });
            if let Some(form) = declared
                && self.shape.columns[at].column_type == ColumnType::Unknown
            {
                self.retype(at, form.column_type, false);
            }
            return Ok(());
        };
        if raw.starts_with(['[', '{']) && is_too_deep(raw) {
            return Err(Fault(
                format!("the value of {name} is nested deeper than the limit of {DEEPEST_JSON}"),
                SMALLER,
            ));
        }
        let (column_type, untyped, wire) = match declared {
            Some(form) => (form.column_type, false, form.wire),
            None => self.guess(name, raw, facts.known),
        };
        match declared.and_then(|form| form.item_type) {
            Some(item_type) => row.push_text(list::as_json(name, raw, item_type, wire)?),
            None => wire.spell(name, raw, row)?,
        }
        if declared.is_none() && self.by_connect && facts.known == ColumnType::Unknown && may_be_encoded(raw, facts) {
            self.cautions.note(Risk::Encoded, name);
        }
        let is_span = column_type == ColumnType::Time && wire.exceeds_a_day(raw);
        self.retype(at, if is_span { ColumnType::Text } else { column_type }, untyped);
        Ok(())
    }

    /// Widens a column for a value. Earlier rows keep the shape that they have.
    fn retype(&mut self, at: usize, column_type: ColumnType, untyped: bool) {
        let column = &self.shape.columns[at];
        let wider = match column.column_type {
            ColumnType::Unknown => (column_type, untyped),
            before => (before.join(column_type), untyped || column.untyped),
        };
        if wider != (column.column_type, column.untyped) {
            let column = &mut Arc::make_mut(&mut self.shape).columns[at];
            (column.column_type, column.untyped) = wider;
        }
    }

    /// A value's type, whether that is only a suggestion, and its wire form.
    fn guess(&self, name: &str, raw: &str, known: ColumnType) -> (ColumnType, bool, Wire) {
        use ColumnType::*;
        match (raw.as_bytes()[0], known) {
            (b'{', _) if self.by_connect && raw.starts_with(r#"{"scale":"#) && known != Json => {
                (Numeric, false, Wire::ScaledDecimal)
            }
            (b'{' | b'[', _) => (Json, false, Wire::Plain),
            (b't' | b'f', _) => (Boolean, false, Wire::Plain),
            (b'"', Unknown | Text) => (Text, false, Wire::Plain),
            (b'"', Blob) => (Blob, false, Wire::Base64),
            (b'"', Decimal { scale, .. }) if self.by_connect && self.known.pinned(name).is_some() => {
                (known, true, Wire::Decimal { scale: scale.into(), certain: false })
            }
            (b'"', _) if self.by_connect && known.is_number() => (known, true, Wire::Number),
            (b'"', _) if known.is_datetime() && raw.starts_with("\"0000-") => (known, false, Wire::Plain),
            (b'"', TimestampTz) if self.by_connect && raw[1..].starts_with(['+', '-', 'i']) => {
                (known, false, Wire::Plain)
            }
            (b'"', _) => (known, true, Wire::Plain),
            (_, Date) if self.by_connect => (Date, false, Wire::Days),
            (_, Time) if self.by_connect => (Time, false, Wire::Clock { unit: None, digits: 0 }),
            (_, UBIGINT) if self.by_connect => (UBIGINT, true, Wire::Unsigned),
            _ if self.by_connect && known.is_datetime() => (known, false, Wire::Epoch(None)),
            _ => (ColumnType::BIGINT, true, Wire::Plain),
        }
    }
}

fn is_unchanged(raw: &str) -> bool {
    let is_respaced = || {
        let squeezed = || raw.bytes().filter(|byte| !byte.is_ascii_whitespace());
        raw.starts_with(['[', '{']) && UNCHANGED.iter().any(|placeholder| squeezed().eq(placeholder.bytes()))
    };
    (30..400).contains(&raw.len()) && (UNCHANGED.contains(&raw) || is_respaced())
}

/// Whether a value without a schema, or the first item of one, may stand for a decimal, bytes, a date or a time.
fn may_be_encoded(raw: &str, facts: Facts) -> bool {
    // As a date, a smaller key would be before 1973.
    const LEAST_KEY: u64 = 1000;
    let first = raw.trim_start_matches(['[', ' ']).split([',', ']']).next().unwrap_or_default();
    match first.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
        Some(text) => !text.is_empty() && BASE64_STANDARD.decode(text).is_ok(),
        None => first.parse::<i64>().is_ok_and(|number| !facts.is_key || number.unsigned_abs() >= LEAST_KEY),
    }
}

/// `raw` is valid JSON.
fn is_too_deep(raw: &str) -> bool {
    let (mut depth, mut in_string, mut bytes) = (0, false, raw.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string && depth == DEEPEST_JSON => return true,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth -= 1,
            _ => {}
        }
    }
    false
}
