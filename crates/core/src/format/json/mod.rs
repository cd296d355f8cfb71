//! JSON and JSON Lines: each object is a row, and each name that any has is a column.

mod envelope;
mod objects;
mod value;

use indexmap::{IndexMap, IndexSet};
use serde_json::value::RawValue;

use self::objects::{Arrangement, Objects, members};
use self::value::Quoted;
use crate::config::{Plan, heading};
use crate::error::Result;
use crate::file::Plain;
use crate::file::cells::{Cell, CellColumns, Kinds};
use crate::input::{
    BATCH_BYTES, BATCH_ROWS, Batch, Description, FileDescription, Input, KeyOfRow, MOST_COLUMNS, Malformed, Parts,
    SourceColumn, deferred, too_wide,
};
use crate::value::ColumnType;

pub(crate) struct Json {
    file: Plain,
    plan: Plan,
    arrangement: Arrangement,
    /// By name in lower case, without outer spaces.
    positions: IndexSet<String>,
    /// By position.
    quoted: Vec<Quoted>,
    description: Description,
}

fn folded(name: &str) -> String {
    heading(name).to_lowercase()
}

/// Whether it is a string or a number that the `null` setting lists.
fn is_listed_null(raw: &RawValue, plan: &Plan) -> bool {
    let text = || serde_json::from_str::<String>(raw.get()).unwrap_or_else(|_| raw.get().into());
    !plan.dialect.nulls.is_empty() && plan.dialect.is_null(&text())
}

/// The type that a column suggests, and how its strings are read. A value's text must not depend on the other rows, so
/// a column that the table has goes by the type that it has there.
fn reading(kinds: Kinds, known: Option<ColumnType>) -> (ColumnType, Quoted) {
    match known.filter(|known| *known != ColumnType::Unknown).unwrap_or(kinds.suggested()) {
        ColumnType::Json => (ColumnType::Json, if kinds.nested { Quoted::All } else { Quoted::UnlessJson }),
        _ if kinds.nested && kinds.text => (ColumnType::Text, Quoted::None),
        _ => (kinds.suggested(), Quoted::None),
    }
}

impl Json {
    /// Reads the whole file, since the last row may add a column. Under `by_lines`, a damaged line is just a bad row.
    pub(super) fn open(file: Plain, plan: &Plan, by_lines: bool) -> Result<Self> {
        let wrapped = if by_lines && plan.settings.rows.is_none() { None } else { envelope::find(&file, plan)? };
        let unwrapped = if by_lines { Arrangement::Lines } else { Arrangement::Outermost };
        let arrangement = wrapped.map_or(unwrapped, Arrangement::Wrapped);
        let mut columns = IndexMap::<String, (String, Kinds)>::new();
        let mut objects = Objects::open(&file, plan.encoding, &arrangement)?;
        while let Some((_, text)) = objects.next_object()? {
            for (name, raw) in members(&text).unwrap_or_default() {
                let (_, kinds) = columns.entry(folded(&name)).or_insert_with(|| (heading(&name), Kinds::default()));
                match raw.get().as_bytes() {
                    [b'{' | b'[', ..] => kinds.nested = true,
                    _ if is_listed_null(raw, plan) => {}
                    [b'"', ..] => kinds.add_text(&raw.get()[1..raw.get().len() - 1]),
                    other => kinds.typed |= other != b"null",
                }
            }
            if columns.len() > MOST_COLUMNS {
                return Err(too_wide(&file.label));
            }
        }
        drop(objects);
        if columns.is_empty() {
            columns.extend(plan.settings.key.iter().map(|name| (folded(name), (name.clone(), Kinds::default()))));
        }
        let column = |(name, kinds): &(String, Kinds)| {
            let (column_type, quoted) = reading(*kinds, plan.known_type(name));
            (SourceColumn { name: name.clone(), column_type, untyped: true }, quoted)
        };
        let (described, quoted) = columns.values().map(column).unzip();
        let description = Description {
            label: file.label.clone(),
            columns: described,
            has_lines: true,
            weight: file.size(),
            file: Some(FileDescription::default()),
            ..Description::default()
        };
        let positions = columns.into_keys().collect();
        Ok(Self { file, plan: plan.clone(), arrangement, positions, quoted, description })
    }

    /// The row's values by position.
    fn row(&self, line: i64, text: &str) -> Result<Vec<Option<Cell>>, Malformed> {
        let malformed = |reason, fields, key| Malformed { line, reason, hint: "correct the row", fields, key };
        let members = members(text).map_err(|why| {
            malformed(format!("it is not a JSON object: {why}"), vec![Some(text.into())], KeyOfRow::Unreadable)
        })?;
        let (mut row, mut fault, mut key) = (vec![None; self.positions.len()], None, KeyOfRow::InFields);
        for (name, raw) in members.iter().filter(|(_, raw)| !is_listed_null(raw, &self.plan)) {
            let Some(position) = self.positions.get_index_of(&folded(name)) else { continue };
            match value::cell(raw, self.quoted[position]) {
                Ok(cell) if row[position].is_some() && cell != row[position] => {
                    fault = Some(format!("it has {name:?} twice"));
                    key = if self.plan.is_key(name) { KeyOfRow::Unreadable } else { key };
                }
                Ok(cell) => row[position] = cell,
                Err(why) => fault = Some(format!("{name:?} {why}")),
            }
        }
        match fault {
            Some(reason) => Err(malformed(reason, row.into_iter().map(|cell| Some(cell?.text)).collect(), key)),
            None => Ok(row),
        }
    }

    fn batch(&self, objects: &[(i64, String)], wanted: &[usize]) -> Batch {
        let mut batch = Batch { weight: objects.iter().map(|(_, text)| text.len() as u64).sum(), ..Batch::default() };
        let mut columns = CellColumns::new(wanted);
        for (line, text) in objects {
            match self.row(*line, text) {
                Err(malformed) => batch.malformed.push(malformed),
                Ok(row) if row.iter().all(Option::is_none) => {}
                Ok(row) => {
                    columns.push(&row);
                    batch.lines.push(*line);
                }
            }
        }
        columns.finish(batch)
    }
}

impl Input for Json {
    fn description(&self) -> &Description {
        &self.description
    }

    fn read(&mut self, wanted: &[usize]) -> Result<Parts<'_>> {
        let (json, wanted) = (&*self, wanted.to_vec());
        let mut objects = Objects::open(&json.file, json.plan.encoding, &json.arrangement)?;
        let mut next_part = move || {
            let (mut chunk, mut bytes) = (Vec::new(), 0);
            while chunk.len() < BATCH_ROWS
                && bytes < BATCH_BYTES
                && let Some(object) = objects.next_object()?
            {
                bytes += object.1.len();
                chunk.push(object);
            }
            let wanted = wanted.clone();
            Ok((!chunk.is_empty()).then(|| deferred(move || Ok(json.batch(&chunk, &wanted)))))
        };
        Ok(Box::new(std::iter::from_fn(move || next_part().transpose())))
    }
}
