//! `flag` capture: the source marks the rows that it writes, and annals clears each mark once the row is stored.

use annals_core::error::{Error, Result};
use annals_core::value::ColumnType;
use itertools::Itertools;

use super::table_read::TableRead;
use super::{Database, DbColumn, TextRow};

const ROWS_A_STATEMENT: usize = 500;
/// Each mark in a text column, and what clears it.
pub(crate) const WORDS: [(&str, &str); 5] = [("1", "0"), ("y", "N"), ("yes", "no"), ("t", "f"), ("true", "false")];

/// The rows that were marked in a run's view.
pub struct Marks {
    from: String,
    marked: String,
    assignments: String,
    /// The key's columns that can narrow a statement to its rows.
    key: Vec<DbColumn>,
    /// The select list of `rows`: an image of the whole row, then `key`.
    list: String,
    image: String,
    rows: Vec<TextRow>,
}

impl TableRead<'_> {
    pub fn marks(&mut self, name: &str) -> Result<Marks> {
        self.base_table()?;
        let column = self.column("flag", name)?;
        let flag = self.database.ident(&column.source.name);
        let (marked, cleared) = match column.source.column_type {
            ColumnType::Text => (
                format!("lower(trim({flag})) IN ({})", WORDS.map(|(mark, _)| format!("'{mark}'")).join(", ")),
                format!(
                    "CASE lower(trim({flag})) {} END",
                    WORDS.map(|(mark, clear)| format!("WHEN '{mark}' THEN '{clear}'")).join(" ")
                ),
            ),
            ColumnType::Boolean => (format!("{flag} <> false"), "false".into()),
            _ => (format!("{flag} <> 0"), "0".into()),
        };
        let timestamps = self
            .columns
            .iter()
            .filter(|column| column.is_auto_updated)
            .map(|column| self.database.ident(&column.source.name));
        let assignments = timestamps
            .map(|timestamp| format!("{timestamp} = {timestamp}"))
            .chain([format!("{flag} = {cleared}")])
            .join(", ");
        let key = self.key()?.into_iter().filter(|column| column.is_plain()).cloned().collect_vec();
        let image = self.database.dialect().image(&self.kept()).ok_or_else(|| {
            Error::usage("flag capture is not offered for this database").with_hint("use timestamp or sequence capture")
        })?;
        let list = [&image].into_iter().chain(key.iter().map(|column| &column.read)).join(", ");
        let rows = self.database.texts(&format!("SELECT {list} FROM {} WHERE {marked}", self.from))?;
        Ok(Marks { from: self.from.clone(), marked, assignments, key, list, image, rows })
    }
}

impl Marks {
    pub fn condition(&self) -> String {
        self.marked.clone()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// A row that has changed since, or that a writer holds, keeps its mark for the next run.
    pub fn clear(&self, writer: &mut dyn Database) -> Result<()> {
        let Self { from, assignments, list, .. } = self;
        let lock = writer.dialect().lock_clause();
        for rows in self.rows.chunks(ROWS_A_STATEMENT) {
            let free = format!("SELECT {list} FROM {from} WHERE {} {}", self.still(writer, rows), lock);
            writer.begin_writing()?;
            let locked = writer.texts(&free)?;
            if !locked.is_empty() {
                writer.texts(&format!("UPDATE {from} SET {assignments} WHERE {}", self.still(writer, &locked)))?;
            }
            writer.texts("COMMIT")?;
        }
        Ok(())
    }

    /// A condition for those of the rows that are still as they were read.
    fn still(&self, database: &dyn Database, rows: &[TextRow]) -> String {
        let images = rows.iter().map(|row| database.literal(row.text(0))).join(", ");
        let keys: Option<Vec<Vec<String>>> = rows.iter().map(|row| row.0[1..].iter().cloned().collect()).collect();
        let narrowed = keys
            .filter(|_| !self.key.is_empty())
            .map(|keys| database.dialect().has_key(&self.key.iter().collect_vec(), &keys));
        format!("{} AND {} AND {} IN ({images})", narrowed.as_deref().unwrap_or("1 = 1"), self.marked, self.image)
    }
}
