//! The keys that must not be stored. Only a salted digest of each is kept.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use annals_core::error::{OrFail, Result};
use annals_core::sql::Literal;
use annals_core::value::to_text;
use arrow::array::{Array, ArrayRef, StringArray};
use itertools::Itertools;
use regex::Regex;
use sha2::{Digest, Sha256};

use crate::table::Table;
use crate::warehouse::Warehouse;
use crate::warehouse::append::batch_of;

/// A date, with the time of day unless that is midnight.
static MOMENT: LazyLock<Result<Regex, regex::Error>> =
    LazyLock::new(|| Regex::new(r"(?-u)^(\d+-\d\d-\d\d)(?: 00:00:00|( [\d:.]+))?(?:\+00)?$"));

/// Those of one table.
#[derive(Clone, Default)]
pub struct Forgotten {
    salt: String,
    /// Those of its present key.
    pub digests: HashSet<String>,
    /// Those of other columns, by their names: a key that it had before, or the values of a row that has no key.
    pub by_columns: BTreeMap<Vec<String>, HashSet<String>>,
}

impl Forgotten {
    /// This asks nothing of the warehouse for a table that has never forgotten a key.
    pub fn of(warehouse: &Warehouse, table: &Table) -> Result<Self> {
        if !table.forgets {
            return Ok(Self::default());
        }
        let columns = if warehouse.format < 2 { "NULL::VARCHAR" } else { "key_columns" };
        let sql = format!("SELECT {columns}, digest FROM _annals.forgotten WHERE table_id = {}", table.id);
        let rows: Vec<(Option<String>, String)> = warehouse.rows(&sql, |row| row.try_into())?;
        let mut all =
            Self { salt: warehouse.one("SELECT salt FROM _annals.format", |row| row.get(0))?, ..Self::default() };
        for (columns, digests) in rows.into_iter().into_group_map() {
            let columns =
                columns.map(|json| serde_json::from_str::<Vec<String>>(&json)).transpose().or_fail("reading a key")?;
            all.of_columns(table, columns.as_deref().unwrap_or(&table.settings.key)).extend(digests);
        }
        Ok(all)
    }

    /// The digests of these columns.
    pub fn of_columns(&mut self, table: &Table, columns: &[String]) -> &mut HashSet<String> {
        if columns == table.settings.key {
            &mut self.digests
        } else {
            self.by_columns.entry(columns.into()).or_default()
        }
    }

    /// Lets in again what was forgotten under other columns than the key's. Returns whether it had been.
    pub fn lift_under_other_columns(&mut self, values: &[String]) -> bool {
        let digest = self.digest(values);
        !self.digests.contains(&digest) && self.by_columns.values_mut().any(|digests| digests.remove(&digest))
    }

    /// Each list of columns that has digests, with those as if it were the key.
    pub fn each_key<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = (&'a [String], Self)> {
        let all = [(&table.settings.key, &self.digests)].into_iter().chain(&self.by_columns);
        all.filter(|(_, digests)| !digests.is_empty()).map(|(columns, digests)| {
            (&columns[..], Self { salt: self.salt.clone(), digests: digests.clone(), ..Self::default() })
        })
    }

    pub fn save(&self, warehouse: &Warehouse, table: &Table) -> Result<()> {
        warehouse.execute(&format!("DELETE FROM _annals.forgotten WHERE table_id = {}", table.id))?;
        let named =
            self.by_columns.iter().map(|(columns, digests)| (Some(serde_json::json!(columns).to_string()), digests));
        for (columns, digests) in named.chain([(None, &self.digests)]) {
            warehouse.create_temporary("digests", "(digest VARCHAR)")?;
            warehouse.append("digests", [batch_of(vec![Arc::new(StringArray::from_iter_values(digests))])])?;
            warehouse.execute(&format!(
                "INSERT INTO _annals.forgotten SELECT {}, digest, {} FROM digests",
                table.id,
                columns.sql()
            ))?;
        }
        Ok(())
    }

    /// Comes before the table loses its key, so that the keys which were forgotten stay out.
    pub(crate) fn keep_past_key(warehouse: &Warehouse, table: &Table) -> Result<()> {
        warehouse.execute(&format!(
            "UPDATE _annals.forgotten SET key_columns = {} WHERE table_id = {} AND key_columns IS NULL",
            serde_json::json!(table.settings.key).to_string().sql(),
            table.id
        ))
    }

    pub fn is_empty(&self) -> bool {
        self.digests.is_empty() && self.by_columns.is_empty()
    }

    /// The SHA-256 of a JSON array of the salt and the key's parts. Each part is its canonical text, which is empty for
    /// NULL, so the digest stays the same when a column of the key widens.
    pub fn digest(&self, key: &[impl AsRef<str>]) -> String {
        let mut json = format!("[\"{}\"", self.salt);
        for part in key.iter().map(AsRef::as_ref) {
            json += ",\"";
            escape(&MOMENT.as_ref().map_or(part.into(), |moment| moment.replace(part, "$1$2")), &mut json);
            json += "\"";
        }
        hex::encode(Sha256::digest(json + "]"))
    }

    pub fn has(&self, key: &[impl AsRef<str>]) -> bool {
        self.digests.contains(&self.digest(key))
    }

    /// For each row of the key's columns, whether it is a forgotten key.
    pub fn among(&self, key: &[ArrayRef]) -> Result<Vec<bool>> {
        self.among_those(&self.digests, key)
    }

    /// The same for the digests of other columns.
    pub(crate) fn among_those(&self, digests: &HashSet<String>, key: &[ArrayRef]) -> Result<Vec<bool>> {
        let texts: Vec<StringArray> = key.iter().map(|column| to_text(column)).try_collect()?;
        let parts = |row| texts.iter().map(|part| if part.is_valid(row) { part.value(row) } else { "" }).collect_vec();
        Ok((0..key[0].len()).map(|row| digests.contains(&self.digest(&parts(row)))).collect())
    }
}

/// As DuckDB writes JSON, by which format 1 took its digests. serde_json has its hex digits in lower case.
fn escape(text: &str, json: &mut String) {
    for c in text.chars() {
        match "\"\\\u{8}\u{c}\n\r\t".find(c) {
            Some(at) => json.extend(['\\', b"\"\\bfnrt"[at].into()]),
            None if c < ' ' => _ = write!(json, "\\u{:04X}", u32::from(c)),
            None => json.push(c),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::{Column, Role};
    use crate::warehouse::Limits;
    use annals_core::value::{ColumnType, normalize};

    #[test]
    fn a_digest_is_the_one_that_format_1_took_in_sql() {
        let (engine, forgotten) = (Warehouse::bare(Limits::default()).unwrap(), |digest| Forgotten {
            salt: "salt".into(),
            digests: HashSet::from([digest]),
            by_columns: BTreeMap::new(),
        });
        let keys = [
            ("BIGINT", "-17"),
            ("BIGINT", "NULL"),
            ("UBIGINT", "18446744073709551615"),
            ("DECIMAL(9,3)", "-0.50"),
            ("DOUBLE", "1e21"),
            ("FLOAT", "2"),
            ("BOOLEAN", "true"),
            ("DATE", "'2024-01-31'"),
            ("DATE", "'0044-03-15 (BC)'"),
            ("TIME", "'18:30:00.25'"),
            ("TIMESTAMP", "'2024-01-31'"),
            ("TIMESTAMP_NS", "'2024-01-31 18:30:00.000000001'"),
            ("TIMESTAMPTZ", "'2024-01-31 18:30:00+01'"),
            ("UUID", "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'"),
            ("BLOB", r"'\xAB\x00'"),
            ("JSON", r#"'{"a": 1}'"#),
            (
                "VARCHAR",
                r#"'å"\/😀' || chr(0) || chr(8) || chr(9) || chr(10) || chr(12) || chr(13) || chr(31) || chr(127)"#,
            ),
        ];
        for (name, value) in keys {
            let column_type: ColumnType = name.parse().unwrap();
            let column =
                Column { id: 1, name: name.into(), column_type, role: Role::Key, in_scope: false, filled_at: None };
            let (row, text) = (format!("(SELECT CAST({value} AS {name}) AS c1) v"), column.text_of("v"));
            let sql = format!(
                r"SELECT sha256(CAST(json_array('salt', regexp_replace(coalesce({text}, ''),
                                                '^(\d+-\d\d-\d\d)(?: 00:00:00|( [\d:.]+))?(?:\+00)?$', '\1\2')) AS VARCHAR)) FROM {row}"
            );
            let (forgotten, mut found) = (forgotten(engine.one(&sql, |row| row.get(0)).unwrap()), vec![]);
            let look = |rows: arrow::array::RecordBatch| {
                forgotten.among(&[normalize(rows.column(0), column_type)?]).map(|among| found = among)
            };
            engine.stream(&format!("FROM {row}"), look).unwrap();
            assert_eq!(found, [true], "{name} {value}");
        }
    }
}
