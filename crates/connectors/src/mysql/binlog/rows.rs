//! The events that hold rows.

use annals_core::change::{Cell, Change, Row};
use annals_core::error::Result;

use super::table_map::{Fate, TableMap};
use crate::mysql::values::bytes::{Bytes, inflate};

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Insert,
    Update,
    Delete,
    /// An update that gives only the edits to a JSON value.
    Patch,
}

#[derive(Clone, Copy)]
pub(super) struct RowImages {
    verb: Verb,
    has_extra_header: bool,
    compressed: bool,
}

enum Fault {
    Damaged,
    Unreadable(usize),
}

impl RowImages {
    pub(super) fn of_kind(kind: u8) -> Option<Self> {
        let (first, has_extra_header, compressed) = match kind {
            23..=25 => (23, false, false),
            30..=32 => (30, true, false),
            39 => (36, true, false),
            166..=168 => (166, false, true),
            169..=171 => (169, true, true),
            _ => return None,
        };
        let verb = [Verb::Insert, Verb::Update, Verb::Delete, Verb::Patch][usize::from(kind - first)];
        Some(Self { verb, has_extra_header, compressed })
    }

    pub(super) fn decode(self, data: &[u8], map: &TableMap) -> Vec<Change> {
        if self.verb == Verb::Patch {
            return vec![Change::NeedsSnapshot { why: "a JSON value was logged in part".into(), wrote_rows: true }];
        }
        self.changes(Bytes(data), map).unwrap_or_else(|| vec![damaged()])
    }

    fn changes(self, mut input: Bytes, map: &TableMap) -> Option<Vec<Change>> {
        input.take(8)?;
        if self.has_extra_header {
            input.little(2).and_then(|length| input.take((length as usize).checked_sub(2)?))?;
        }
        let width = input.packed().filter(|width| *width == map.fields.len())?;
        let first = input.take(width.div_ceil(8))?;
        let second = if self.verb == Verb::Update { input.take(width.div_ceil(8))? } else { first };
        let inflated = if self.compressed { Some(inflate(input.0)?) } else { None };
        let (mut input, mut changes) = (Bytes(inflated.as_deref().unwrap_or(input.0)), Vec::new());
        // Of an old row, only the key matters, and what the new one leaves out.
        let all = vec![true; width];
        let is_needed = |at: usize| match self.verb {
            Verb::Insert => true,
            verb => map.fates[at].1 == Fate::Key || (verb == Verb::Update && !bit(second, at)),
        };
        let needed: Vec<_> = (0..width).map(is_needed).collect();
        while let left @ 1.. = input.0.len() {
            let (shape, one) = (map.shape.clone(), row(&mut input, first, &needed, map));
            let change = match self.verb {
                Verb::Insert
                    if !(0..width)
                        .all(|at| bit(first, at) || matches!(map.fates[at].1, Fate::Ignored | Fate::Hidden)) =>
                {
                    let why = "an insert was logged without all its columns".into();
                    return Some(vec![Change::NeedsSnapshot { why, wrote_rows: true }]);
                }
                Verb::Insert => one.map(|row| Change::Insert(shape, row)),
                Verb::Delete => one.map(|row| Change::Delete(shape, row)),
                _ => row(&mut input, second, &all, map).and_then(|after| Ok(Change::Update(shape, Some(one?), after))),
            };
            changes.push(match change {
                Err(Fault::Unreadable(at)) if map.can_be_read_whole && map.fields[at].charset.is_known() => {
                    let why =
                        format!("the column {} has a character that only the server can convert", map.fates[at].0);
                    Change::NeedsSnapshot { why, wrote_rows: true }
                }
                Err(Fault::Unreadable(at)) => Change::bad(
                    format!("a value of the column {} cannot be decoded", map.fates[at].0),
                    "convert the column to utf8mb4, or leave it out with ignore",
                ),
                other => other.ok().filter(|_| input.0.len() < left)?,
            });
        }
        Some(changes)
    }
}

fn damaged() -> Change {
    Change::bad("a row event does not fit the table as the binlog describes it", "run `annals run --full`")
}

fn bit(bits: &[u8], at: usize) -> bool {
    bits[at / 8] >> (at % 8) & 1 == 1
}

/// `present` has a bit for each column, set if the event gives it.
fn row(input: &mut Bytes, present: &[u8], needed: &[bool], map: &TableMap) -> Result<Row, Fault> {
    let given = (0..map.fields.len()).filter(|at| bit(present, *at)).count();
    let nulls = input.take(given.div_ceil(8)).ok_or(Fault::Damaged)?;
    let (mut row, mut given, mut unreadable) =
        (Row::with_capacity(needed.iter().map(|needed| if *needed { 16 } else { 4 }).sum()), 0, None);
    for (at, (field, (_, fate))) in map.fields.iter().zip(&map.fates).enumerate() {
        let is_given = bit(present, at);
        let bytes = if is_given && !bit(nulls, given) { Some(field.take(input).ok_or(Fault::Damaged)?) } else { None };
        given += usize::from(is_given);
        match (fate, bytes) {
            (Fate::Hidden, _) => {}
            (Fate::Ignored, _) => row.push(Cell::Null),
            _ if !is_given || !needed[at] => row.push(Cell::Absent),
            (_, Some(bytes)) => unreadable = field.spell(bytes, &mut row).map_or(Some(at), |()| unreadable),
            (_, None) => row.push(Cell::Null),
        }
    }
    unreadable.map_or(Ok(row), |at| Err(Fault::Unreadable(at)))
}
