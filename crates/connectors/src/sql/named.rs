//! Confines a table's read to the keys that logged statements name.

use std::collections::HashSet;

use annals_core::change::cells;
use annals_core::error::Result;
use annals_core::input::{Batch, Events};
use annals_core::value::ColumnType;
use itertools::Itertools;

use super::DbColumn;
use super::table_read::TableRead;
use crate::listed::Listed;
use crate::statements::{KeyLiteral, Logged, Reach, Verb};

/// Beyond this many keys, reading the whole table is simpler than asking for each.
const MOST_KEYS: usize = 10_000;
/// Oracle's limit on a list.
const KEYS_A_LIST: usize = 1000;

/// What the statements leave to be read of a table.
pub struct Named {
    pub condition: String,
    /// Only a scan of all keys can tell which were deleted.
    pub needs_scan: bool,
    /// The keys that were deleted, and are not back.
    pub gone: Vec<Vec<String>>,
}

/// A literal in its canonical format, if the source is sure to compare it as annals will.
fn formatted(literal: &KeyLiteral, column: &DbColumn) -> Option<String> {
    match column.source.column_type {
        number if number.is_exact_number() => literal.text.parse::<i64>().ok().map(|number| number.to_string()),
        ColumnType::Text if literal.is_string => Some(literal.text.clone()),
        ColumnType::Uuid => uuid::Uuid::try_parse(&literal.text).ok().map(|uuid| uuid.to_string()),
        _ => None,
    }
}

impl TableRead<'_> {
    /// `None` if any row may have changed.
    pub fn named_by(&mut self, statements: &[Logged], tables: &[Listed]) -> Result<Option<Named>> {
        if self.is_written_indirectly(statements, tables)? {
            return Ok(None);
        }
        let (table, key) = (self.base_table()?, self.key()?.into_iter().cloned().collect_vec());
        let names = self.columns.iter().map(|column| column.source.name.as_str()).collect_vec();
        let positions =
            key.iter().filter_map(|part| names.iter().position(|name| *name == part.source.name)).collect_vec();
        let (mut written, mut deleted) = (Vec::new(), Vec::new());
        for reach in statements.iter().flat_map(|statement| statement.reach(table, &names, &positions)) {
            let Reach::Keys { keys, deleted: is_delete } = reach else { return Ok(None) };
            for literals in keys {
                let Some(parts) =
                    literals.iter().zip(&key).map(|(literal, column)| formatted(literal, column)).collect()
                else {
                    return Ok(None);
                };
                if is_delete { &mut deleted } else { &mut written }.push(parts);
            }
        }
        let (all, key) = (written.iter().chain(&deleted).unique().cloned().collect_vec(), key.iter().collect_vec());
        if all.len() > MOST_KEYS {
            return Ok(None);
        }
        let dialect = self.database.dialect();
        let among = |keys: &[Vec<String>]| {
            let lists = keys.chunks(KEYS_A_LIST).map(|keys| dialect.has_key(&key, keys));
            annals_core::sql::any(["1 = 0".into()].into_iter().chain(lists))
        };
        let mut named = Named { condition: among(&all), needs_scan: false, gone: vec![] };
        // By its collation, the source may have deleted a text key that is written otherwise.
        named.needs_scan = !deleted.is_empty() && !key.iter().all(|column| column.source.column_type.is_exact_number());
        if !deleted.is_empty() && !named.needs_scan {
            let list = key.iter().map(|column| &column.read).join(", ");
            let left = self.database.texts(&format!("SELECT {list} FROM {} WHERE {}", self.from, among(&deleted)))?;
            let numbers = |row: &crate::sql::TextRow| {
                (0..key.len()).map(|at| Some(row.text(at).parse::<i64>().ok()?.to_string())).collect()
            };
            match left.iter().map(numbers).collect::<Option<HashSet<Vec<String>>>>() {
                Some(left) => named.gone = deleted.into_iter().unique().filter(|key| !left.contains(key)).collect(),
                None => named.needs_scan = true,
            }
        }
        Ok(Some(named))
    }

    /// Whether a statement may have written it through a view, a cascade or a partition.
    fn is_written_indirectly(&mut self, statements: &[Logged], tables: &[Listed]) -> Result<bool> {
        let writes =
            statements.iter().flat_map(Logged::writes).unique_by(|write| (&write.name, write.verb())).collect_vec();
        if writes.iter().any(|write| tables.iter().any(|table| table.is_view && write.name.may_mean(table))) {
            return Ok(true);
        }
        let (mut reaching, mut next) = (vec![self.base_table()?.clone()], 0);
        while let Some(table) = reaching.get(next).filter(|_| !statements.is_empty()) {
            let Some(parents) = self.database.dialect().cascades(self.database, table)? else { return Ok(true) };
            for row in parents {
                let parent = Listed { schema: row.text(0).into(), name: row.text(1).into(), ..reaching[0].clone() };
                let spreads = |verb| match verb {
                    Verb::Insert => row.is_true(3),
                    Verb::Update => row.is_true(2),
                    Verb::Delete | Verb::Any => true,
                };
                if writes.iter().any(|write| write.name.may_mean(&parent) && spreads(write.verb()))
                    || statements.iter().any(|statement| statement.may_write_unclearly(&parent))
                {
                    return Ok(true);
                }
                if !reaching.iter().any(|known| (&known.schema, &known.name) == (&parent.schema, &parent.name)) {
                    reaching.push(parent);
                }
            }
            next += 1;
        }
        Ok(false)
    }

    /// The keys that are gone, as rows of the `wanted` columns.
    pub(super) fn deletions(&self, wanted: &[usize]) -> Result<Batch> {
        let (key, rows) = (self.key()?, self.gone.len());
        let column = |position: &usize| {
            let source = &self.columns[*position].source;
            let part = key.iter().position(|column| column.source.name == source.name);
            cells::array(source, &self.gone.iter().map(|key| Some(key[part?].as_bytes())).collect_vec())
        };
        let events = Some(Events { at: vec![None; rows], gone: vec![true; rows] });
        Ok(Batch {
            columns: wanted.iter().map(column).try_collect()?,
            lines: vec![0; rows],
            events,
            ..Batch::default()
        })
    }
}
