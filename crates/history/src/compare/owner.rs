//! Whether a bad row is a forgotten key's.
//!
//! Its key may be in another format than the stored one, under an earlier name, out of place, or in a line that is no
//! JSON. So every reading that the row allows is tried, and a row that allows none may be anybody's.

use std::sync::Arc;

use annals_core::config::{Plan, same_name};
use annals_core::error::{OrFail, Result};
use annals_core::value::{ColumnType, Conversion, DateOrder, DecimalMark, ValueFormat, to_text};
use arrow::array::{Array, ArrayRef, StringArray};
use chrono_tz::Tz;
use itertools::Itertools;
use regex::Regex;
use serde_json::{Map, Value};

use crate::catalog::forgotten::Forgotten;
use crate::table::{Column, Table};

/// A row that allows more keys than this may be anybody's.
const MOST_READINGS: usize = 10_000;
const DELIMITERS: [&str; 4] = [",", ";", "\t", "|"];

/// What stands in place of the reason why such a row is bad, since that quotes its values.
pub const WITHHELD: &str = "the row is bad, and its text is withheld, since it may hold what was erased or hashed";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    Forgotten,
    /// Its key cannot be told, or it has a forgotten one beside another.
    Doubtful,
    Other,
}

/// Where an input has the key's columns.
pub struct KeyPositions {
    pub positions: Vec<usize>,
    /// How many fields a whole row has.
    pub width: usize,
}

pub struct Owners<'a> {
    table: &'a Table,
    forgotten: &'a Forgotten,
    parts: Vec<Part<'a>>,
    value_formats: Vec<ValueFormat>,
    zone: Tz,
}

/// One column of the key.
struct Part<'a> {
    column: &'a Column,
    /// Its name here, and those that it has in the source.
    names: Vec<&'a String>,
    /// Finds it in JSON. The group is its value, unless that is cut off.
    member: Regex,
}

impl<'a> Owners<'a> {
    pub fn new(table: &'a Table, forgotten: &'a Forgotten, plan: &'a Plan) -> Result<Self> {
        let part = |column: &'a Column| {
            let renamed = plan.settings.rename.iter().chain(&table.settings.rename);
            let sources = renamed.filter(|(_, to)| same_name(to, &column.name)).map(|(from, _)| from);
            let names = sources.chain([&column.name]).collect_vec();
            let member = format!(
                r#"(?i)"\s*(?:{})\s*"\s*:\s*(?:("(?:[^"\\]|\\.)*"|[^\s"{{\[,}}]+)\s*[,}}])?"#,
                names.iter().map(|name| regex::escape(name.trim())).join("|")
            );
            Ok(Part { column, names, member: Regex::new(&member).or_fail("looking for a key")? })
        };
        let value_formats = [
            (DecimalMark::Point, DateOrder::DayFirst),
            (DecimalMark::Comma, DateOrder::MonthFirst),
            (DecimalMark::Point, plan.dates.clone()),
        ];
        let value_format =
            |(decimal, dates)| ValueFormat { decimal, dates, instants_as_local: true, ..ValueFormat::default() };
        let parts = table.key().into_iter().map(part).collect::<Result<_>>()?;
        Ok(Self { table, forgotten, parts, value_formats: value_formats.map(value_format).into(), zone: plan.zone })
    }

    /// Whether the digests are all of the key as a source writes it. If not, any bad row may be a forgotten key's.
    pub(super) fn can_tell(table: &Table, forgotten: &Forgotten) -> bool {
        forgotten.by_columns.is_empty()
            && !table.settings.is_keyless()
            && table.key().iter().all(|column| !table.transforms.contains_key(&column.id))
    }

    /// `record` is as `_annals.rejects` has it: an object, or a list if its fields are out of place.
    pub fn of_record(&self, record: &str, layout: Option<&KeyPositions>) -> Owner {
        match serde_json::from_str(record) {
            _ if !Self::can_tell(self.table, self.forgotten) => Owner::Doubtful,
            Ok(Value::Object(named)) => self.of_named(&named),
            Ok(Value::Array(fields)) => self.of_fields(&fields.iter().map(text).collect_vec(), layout),
            _ => Owner::Doubtful,
        }
    }

    /// `key` has a text for each of its columns, as a source writes it.
    pub fn of_key(&self, key: &[impl AsRef<str>]) -> Owner {
        if key.len() != self.parts.len() {
            return Owner::Doubtful;
        }
        self.of_texts(key.iter().map(|part| vec![part.as_ref().into()]).collect())
    }

    fn of_named(&self, named: &Map<String, Value>) -> Owner {
        let values = |wanted: &dyn Fn(&String) -> bool| {
            named.iter().filter(|(name, _)| wanted(name)).map(|(_, value)| text(value)).collect_vec()
        };
        let texts = |part: &Part| match values(&|name| part.names.iter().any(|own| same_name(own, name))) {
            // It was read under a `rename` that is no longer set.
            own if own.is_empty() => values(&|name| self.table.column(name).is_none()),
            own => own,
        };
        self.of_texts(self.parts.iter().map(texts).collect())
    }

    pub(super) fn of_fields(&self, fields: &[String], layout: Option<&KeyPositions>) -> Owner {
        let owner = match (fields, layout) {
            ([line], _) if line.contains(['{', '}']) => self.of_json(line),
            ([_], Some(KeyPositions { width: 2.., .. })) | (_, None) => Owner::Doubtful,
            (_, Some(layout)) => {
                self.of_texts(layout.positions.iter().map(|at| near(fields, *at, layout.width)).collect())
            }
        };
        // Text that equals a forgotten key is that key wherever it stands. A number may be any other.
        let words = || {
            let pieces = fields.iter().flat_map(|field| field.split([',', ';', '\t', '|', '"']));
            pieces.chain(fields.iter().map(String::as_str)).map(String::from).unique().collect_vec()
        };
        let is_distinct = |part: &Part| matches!(part.column.column_type, ColumnType::Text | ColumnType::Uuid);
        let mentions_one = || self.of_texts(vec![words(); self.parts.len()]) != Owner::Other;
        if owner == Owner::Other && self.parts.iter().any(is_distinct) && mentions_one() {
            Owner::Doubtful
        } else {
            owner
        }
    }

    /// A damaged line may hold several objects, and an event has its row twice.
    fn of_json(&self, line: &str) -> Owner {
        let values = |part: &Part| {
            let value = |raw: &str| serde_json::from_str(raw).map_or_else(|_| raw.into(), |value| text(&value));
            let found = part.member.captures_iter(line).map(|member| Some(value(member.get(1)?.as_str())));
            found.unique().collect::<Option<Vec<String>>>()
        };
        let Some(texts) = self.parts.iter().map(values).collect::<Option<Vec<_>>>() else { return Owner::Doubtful };
        let keys = texts.iter().multi_cartesian_product().take(MOST_READINGS);
        keys.map(|key| self.of_key(&key)).all_equal_value().unwrap_or(Owner::Doubtful)
    }

    /// `texts` has, for each of the key's columns, all that may be its value.
    fn of_texts(&self, texts: Vec<Vec<String>>) -> Owner {
        let readings = |(part, texts): (&Part, Vec<String>)| {
            texts.iter().flat_map(|text| self.readings(part.column, text)).unique().collect_vec()
        };
        let readings = self.parts.iter().zip(texts).map(readings).collect_vec();
        match readings.iter().map(Vec::len).fold(1, usize::saturating_mul) {
            1..=MOST_READINGS if readings.iter().multi_cartesian_product().any(|key| self.forgotten.has(&key)) => {
                Owner::Forgotten
            }
            1..=MOST_READINGS => Owner::Other,
            _ => Owner::Doubtful,
        }
    }

    /// The canonical text of each value of the column that a text may stand for.
    fn readings(&self, column: &Column, text: &str) -> Vec<String> {
        let bare = text.trim_matches(|c: char| c.is_whitespace() || "\"'".contains(c));
        match column.column_type {
            _ if bare.is_empty() => vec![String::new()],
            ColumnType::Text | ColumnType::Json => vec![text.into(), bare.into(), bare.replace("''", "'")],
            ColumnType::Blob => {
                let digits = bare.trim_start_matches(r"\x").trim_start_matches("X'").to_lowercase();
                [digits, hex::encode(text)].map(|digits| format!(r"\x{digits}")).into()
            }
            to => {
                let texts: ArrayRef = Arc::new(StringArray::from(vec![bare]));
                let read = |value_format| {
                    let conversion = Conversion { from: None, to, value_format, zone: self.zone, typed: None };
                    let value = to_text(&conversion.apply(&texts, &[0]).ok()?.array).ok()?;
                    value.is_valid(0).then(|| value.value(0).into())
                };
                self.value_formats.iter().filter_map(read).collect()
            }
        }
    }
}

/// All that may be the value at a position, in a row that has too many fields or too few.
fn near(fields: &[String], position: usize, width: usize) -> Vec<String> {
    let (surplus, lack) = (fields.len().saturating_sub(width), width.saturating_sub(fields.len()));
    // Nothing stands before the first field, so it never shifts.
    let shifted = position.saturating_sub(lack)..=position + if position == 0 { 0 } else { surplus };
    let pieces = (1..=surplus.min(4)).filter_map(|more| fields.get(position..=position + more));
    let joined = pieces.flat_map(|pieces| DELIMITERS.map(|delimiter| pieces.join(delimiter)));
    shifted.filter_map(|at| fields.get(at).cloned()).chain(joined).collect()
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
