//! Bad rows: why each is bad, what is kept of it, and which keys it may have had.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use annals_core::config::OnBadRow;
use annals_core::error::{Error, OrFail, Result, counted};
use annals_core::input::{Batch, Description, KeyOfRow, Malformed};
use annals_core::value::{Conversion, to_text};
use arrow::array::{Array, ArrayRef, BooleanArray, StringArray};
use arrow::compute::filter;
use itertools::Itertools;
use serde_json::{Map, Value};

use super::differ::Differ;
use super::owner::WITHHELD;
use crate::index::pick;
use crate::table::Column;

const MOST_DELIMITERS_IN_A_KEY: usize = 4;

pub(super) struct BadRow {
    reason: String,
    hint: String,
}

impl BadRow {
    pub(super) fn null_key(key: &[String]) -> Self {
        Self { reason: format!("the key ({}) is empty", key.join(", ")), hint: "give the row a key".into() }
    }

    pub(super) fn cast_failure(text: &str, column: &Column) -> Self {
        let Column { name, column_type, .. } = column;
        Self {
            reason: format!("{:?} does not fit the column {name}, which is {column_type}", excerpt(text)),
            hint: format!(
                "correct the value, list it under null (--null) if it stands for NULL, or store the column as text with \
                 types = {{ {name:?} = \"text\" }} (--types)"
            ),
        }
    }

    pub(super) fn short(text: &str, column: &Column) -> Self {
        Self {
            reason: format!("the row is short, and {}", Self::cast_failure(text, column).reason),
            hint: "give it all its fields. If it is a footer, leave it out, as with --skip-footer 1 (skip_footer = 1)"
                .into(),
        }
    }

    pub(super) fn unclear_deletion(text: &str, column: &str) -> Self {
        Self {
            reason: format!("{:?} in the column {column} does not say whether the row is deleted", excerpt(text)),
            hint: "write true or a time for a deleted row, and false or nothing for a live one".into(),
        }
    }

    pub(super) fn undated(text: Option<&str>, column: &str) -> Self {
        Self {
            reason: format!("{:?} in the column {column} is not a time", excerpt(text.unwrap_or_default())),
            hint: "write it as 2024-01-31 or 2024-01-31 18:30:00, or set date_format".into(),
        }
    }
}

fn excerpt(text: &str) -> String {
    text.char_indices().nth(60).map_or_else(|| text.to_owned(), |(end, _)| format!("{}...", &text[..end]))
}

pub(super) struct Reject {
    pub(super) line: i64,
    pub(super) reason: String,
    pub(super) record: Option<String>,
}

impl Reject {
    pub(super) fn new(input: &Description, line: i64, reason: &str, record: Option<String>) -> Self {
        let place = input.log_position(line);
        let reason =
            place.filter(|_| !input.has_lines).map_or_else(|| reason.into(), |place| format!("{place}: {reason}"));
        Self { line: place.map_or(line, |place| place.number().cast_signed()), reason, record }
    }
}

#[derive(Default)]
pub(super) struct Rejected {
    pub(super) count: u64,
    first: Option<(i64, BadRow)>,
    /// Only under quarantine.
    pub(super) rows: Vec<Reject>,
    /// Batches of the key's columns: the keys that must not be taken for deleted.
    pub(super) keys: Vec<Vec<ArrayRef>>,
    /// Under quarantine, the line of the first whose key cannot be read.
    pub(super) unkeyed: Option<i64>,
}

impl Rejected {
    pub(super) fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.first = [self.first.take(), other.first].into_iter().flatten().min_by_key(|(line, _)| *line);
        self.rows.extend(other.rows);
        self.keys.extend(other.keys);
        self.unkeyed = self.unkeyed.into_iter().chain(other.unkeyed).min();
    }

    /// The first bad row, if there is one.
    pub(super) fn refusal(&self, input: &Description) -> Option<Error> {
        let (line, BadRow { reason, hint }) = self.first.as_ref()?;
        let more =
            if self.count > 1 { format!(" (the first of {})", counted(self.count, "bad row")) } else { String::new() };
        let error = Error::refused(format!("{}, {}: {reason}{more}", input.label, input.place(*line)));
        Some(error.with_hint(format!("{hint}, or set bad rows aside with --on-bad-row quarantine")))
    }
}

impl Differ<'_> {
    /// `values` are the batch's fields in their stored types. The malformed rows on the `doubtful` lines may be a
    /// forgotten key's, as may a row whose key is garbled, so nothing of their text is kept.
    pub(super) fn reject(
        &self,
        batch: &Batch,
        values: &[ArrayRef],
        bad: BTreeMap<usize, BadRow>,
        doubtful: &HashSet<i64>,
    ) -> Result<Rejected> {
        let mut rejected = Rejected { count: (bad.len() + batch.malformed.len()) as u64, ..Rejected::default() };
        if rejected.count == 0 {
            return Ok(rejected);
        }
        let rows = bad.keys().copied().collect_vec();
        let texts: Vec<StringArray> = batch.columns.iter().map(|array| to_text(&pick(array, &rows)?)).try_collect()?;
        let pair = |slot: &usize| Ok((pick(&batch.columns[*slot], &rows)?, pick(&values[*slot], &rows)?));
        let pairs: Vec<(ArrayRef, ArrayRef)> = self.binding.key.iter().map(pair).collect::<Result<_>>()?;
        // An empty key was read well, and is no stored row's.
        let is_garbled = |at: &usize| pairs.iter().any(|(before, after)| before.is_valid(*at) && after.is_null(*at));
        let (mut found, hashes) = (Vec::new(), !self.plan.settings.hash.is_empty());
        for (at, (row, mut why)) in bad.into_iter().enumerate() {
            if !self.forgotten.is_empty() && is_garbled(&at) {
                found.push((batch.lines[row], BadRow { reason: WITHHELD.into(), ..why }, None));
                continue;
            }
            let text = |slot: usize| texts[slot].is_valid(at).then(|| texts[slot].value(at));
            let named = |slot: usize| Some(format!("{}={}", self.binding.fields[slot].source.name, text(slot)?));
            let key = self.binding.key.iter().filter_map(|slot| named(*slot)).join(", ");
            if !self.input.has_lines && !key.is_empty() {
                why.reason = format!("key {key}: {}", why.reason);
            }
            let fields = self.binding.fields.iter().enumerate();
            let record: Map<_, _> =
                fields.map(|(slot, field)| (field.source.name.clone(), text(slot).into())).collect();
            // A short row may have a hashed column's value in another's place.
            let is_shown = !hashes || batch.padded.binary_search(&batch.lines[row]).is_err();
            found.push((batch.lines[row], why, is_shown.then(|| Value::from(record))));
        }
        for Malformed { line, reason, hint, fields, .. } in &batch.malformed {
            // With its fields out of place, nobody can tell which of them must never be stored.
            let is_shown = !self.plan.hides_values() && !doubtful.contains(line);
            let reason = if doubtful.contains(line) || (hashes && reason.contains(['"', '`', '\''])) {
                WITHHELD
            } else {
                reason
            }
            .into();
            found.push((*line, BadRow { reason, hint: (*hint).into() }, is_shown.then(|| Value::from(fields.clone()))));
        }
        if self.plan.settings.on_bad_row == Some(OnBadRow::Quarantine) {
            let keep = |(line, why, record): &(i64, BadRow, Option<Value>)| {
                Reject::new(self.input, *line, &why.reason, record.as_ref().map(Value::to_string))
            };
            rejected.rows = found.iter().map(keep).collect();
        }
        if self.table.settings.is_keyless() {
            let totals =
                batch.malformed.iter().filter(|row| row.key == KeyOfRow::Absent).map(|row| row.line).collect_vec();
            rejected.unkeyed = found.iter().map(|(line, ..)| *line).filter(|line| !totals.contains(line)).min();
        } else if self.plan.settings.on_bad_row == Some(OnBadRow::Quarantine) {
            let garbled = (0..rows.len()).filter(is_garbled).map(|row| batch.lines[rows[row]]).min();
            let (keys, _) = readable_keys(pairs)?;
            let has_erased =
                |row: &&Malformed| hashes || doubtful.contains(&row.line) || !self.table.left_out.erased.is_empty();
            let (guarded, plain): (Vec<_>, Vec<_>) = batch.malformed.iter().partition(has_erased);
            let ((possible, unkeyed), (guarded, also_unkeyed)) =
                (self.possible_keys(&plain)?, self.possible_keys(&guarded)?);
            // Of the fields that may be the key of such a row, one that is no stored key may be an erased value.
            let stored = self.are_stored(&guarded)?.into_iter().positions(|is_stored| is_stored).collect_vec();
            rejected.unkeyed = garbled.into_iter().chain(unkeyed).chain(also_unkeyed).min();
            rejected.keys = vec![keys, possible, guarded.iter().map(|column| pick(column, &stored)).try_collect()?];
        }
        rejected.first = found.into_iter().map(|(line, why, _)| (line, why)).min_by_key(|(line, _)| *line);
        Ok(rejected)
    }

    /// The keys that malformed rows may have had, and the line of the first that has none which can be read. A stray
    /// delimiter shifts the fields after it, and it may stand before, within, between or after the key's columns.
    pub(super) fn possible_keys(&self, malformed: &[&Malformed]) -> Result<(Vec<ArrayRef>, Option<i64>)> {
        let positions = self.binding.positions(self.binding.key.iter().copied());
        let delimiter = self.input.delimiter().map(String::from);
        let (mut candidates, mut lines): (Vec<Vec<Option<String>>>, _) = (Vec::new(), Vec::new());
        for Malformed { line, fields, .. } in malformed.iter().filter(|row| row.key == KeyOfRow::InFields) {
            let surplus = fields.len().saturating_sub(self.input.columns.len());
            // Nothing stands before the first field, so it never shifts.
            for (&from, shift) in positions.iter().cartesian_product(0..=surplus) {
                let field = |&position: &usize| fields.get(position + if position >= from.max(1) { shift } else { 0 });
                candidates.push(positions.iter().map(|position| field(position)?.clone()).collect());
                let (Some(delimiter), 1..=MOST_DELIMITERS_IN_A_KEY) = (&delimiter, shift) else { continue };
                let joined = fields[from..=from + shift]
                    .iter()
                    .map(|field| field.as_deref().unwrap_or_default())
                    .join(delimiter);
                let part =
                    |position: &usize| if *position == from { Some(joined.clone()) } else { field(position)?.clone() };
                candidates.push(positions.iter().map(part).collect());
            }
            lines.resize(candidates.len(), *line);
        }
        let columns = self.binding.columns(self.table, &self.binding.key);
        let pairs = columns.iter().zip(&self.binding.key).enumerate().map(|(part, (column, slot))| {
            let texts: ArrayRef = Arc::new(candidates.iter().map(|key| key[part].as_deref()).collect::<StringArray>());
            let conversion = Conversion {
                from: None,
                ..self.typing.conversion(*slot, &self.binding.fields[*slot], column.column_type)
            };
            let converted = conversion.apply(&texts, &vec![0; texts.len()])?;
            Ok((texts, converted.array))
        });
        let (keys, is_readable) = readable_keys(pairs.collect::<Result<_>>()?)?;
        let keyed: HashSet<_> =
            lines.iter().zip(is_readable.values()).filter(|(_, is)| *is).map(|(line, _)| line).collect();
        let unkeyed = malformed.iter().find(|row| row.key != KeyOfRow::Absent && !keyed.contains(&row.line));
        Ok((keys, unkeyed.map(|row| row.line)))
    }
}

/// Takes each key column before and after its conversion, and leaves out the keys that did not survive it. Also
/// returns which did.
fn readable_keys(columns: Vec<(ArrayRef, ArrayRef)>) -> Result<(Vec<ArrayRef>, BooleanArray)> {
    let rows = columns.first().map_or(0, |(before, _)| before.len());
    let readable = BooleanArray::from_iter((0..rows).map(|row| {
        columns.iter().all(|(before, after)| before.is_null(row) == after.is_null(row))
            && columns.iter().any(|(_, after)| after.is_valid(row))
    }));
    let keys = columns.iter().map(|(_, after)| filter(after, &readable).or_fail("selecting rows")).try_collect()?;
    Ok((keys, readable))
}
