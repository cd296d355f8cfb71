//! Carries out the history logic's statements on files that never change.
//!
//! An INSERT adds files, and a DELETE or an ALTER writes anew the files that it touches. DuckDB runs what also names
//! the warehouse's own bookkeeping, and reads the files for it.

use annals_core::error::{Error, Result};
use annals_core::sql::Literal;
use itertools::Itertools;
use serde_json::Value;

use super::dialect::{Word, split, words};
use super::job::Job;
use super::relation::{Columns, Relation};
use crate::warehouse::Warehouse;

impl Job {
    pub fn execute(&self, warehouse: &Warehouse, sql: &str) -> Result<()> {
        for statement in split(&words(sql)?, ";").filter(|statement| !statement.is_empty()) {
            let rest = |from: usize| statement[from..].join(" ");
            match statement.iter().map(String::as_str).collect_vec()[..] {
                ["CREATE", "OR", "REPLACE", "TABLE", name, ..] if self.knows(name) => {
                    let columns = definitions(&statement[5..])?;
                    self.set(name, Relation { columns, files: vec![], ..self.relation(name)? });
                }
                ["INSERT", "INTO", name, "BY", "NAME", ..] if self.knows(name) => self.insert(name, &rest(5))?,
                ["INSERT", "INTO", name, ..] if self.knows(name) => {
                    let names = self.relation(name)?.columns.into_iter().map(|(name, _)| name).join(", ");
                    self.insert(name, &format!("SELECT * FROM ({}) AS added({names})", rest(3)))?;
                }
                ["DELETE", "FROM", name] if self.knows(name) => self.set(name, self.relation(name)?.only(|_| false)),
                ["DELETE", "FROM", name, "WHERE", ..] if self.knows(name) => self.delete(name, "d", &rest(4))?,
                ["DELETE", "FROM", name, alias, "WHERE", ..] if self.knows(name) => {
                    self.delete(name, alias, &rest(5))?
                }
                ["ALTER", "TABLE", name, ..] if self.knows(name) => self.alter(name, &statement[3..])?,
                ["UPDATE" | "DELETE", ..] if statement[..3].iter().any(|name| self.knows(name)) => {
                    return Err(unknown(statement));
                }
                _ => warehouse.execute_here(&self.for_duckdb(statement)?)?,
            }
        }
        Ok(())
    }

    /// `definition` is `(columns)` or `AS query`.
    pub fn scratch(&self, warehouse: &Warehouse, name: &str, definition: &str) -> Result<()> {
        let (definition, mut relation) = (words(definition)?, Relation::default());
        match definition.split_first() {
            Some((first, query)) if first == "AS" && self.is_for_spark(query) => {
                let (folder, columns) = self.write(&query.join(" "), vec![], false)?;
                relation.columns = columns;
                relation.adopt(&folder)?;
            }
            Some((first, query)) if first == "AS" => {
                let query = self.for_duckdb(query)?;
                let described = warehouse.describe(&format!("({query})"))?.into_iter();
                relation.columns = described.map(|(name, kind)| Ok((name, kind.parse()?))).collect::<Result<_>>()?;
                self.extend_from_duckdb(warehouse, &mut relation, &query)?;
            }
            _ => relation.columns = definitions(&definition)?,
        }
        self.set(name, relation);
        Ok(())
    }

    /// A query that gives in DuckDB what `sql` does.
    pub fn answered(&self, sql: &str) -> Result<String> {
        let query = words(sql)?;
        if !self.is_for_spark(&query) {
            return self.for_duckdb(&query);
        }
        let literal = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Literal::sql);
        let rows = self.collect(sql)?.iter().map(|row| format!("({})", row.iter().map(literal).join(", "))).join(", ");
        Ok(if rows.is_empty() { "SELECT 1 WHERE false".into() } else { format!("VALUES {rows}") })
    }

    /// The query, with each table that is on Spark read from its files.
    pub fn in_duckdb(&self, sql: &str) -> Result<String> {
        let mut statement = words(sql)?;
        // A query of a table's segments names their `rowid`, which files lack.
        for at in self.named_at(&statement).filter(|at| statement[*at].starts_with("_annals.")).collect_vec() {
            statement[at] = format!("(SELECT *, NULL AS rowid FROM ({}))", self.rows_of(&statement[at])?);
        }
        self.for_duckdb(&statement)
    }

    /// A query for DuckDB of all a temporary table's rows.
    pub fn rows_of(&self, name: &str) -> Result<String> {
        self.relation(name)?.for_duckdb()
    }

    fn is_for_spark(&self, query: &[Word]) -> bool {
        let is_bookkeeping = |word: &Word| word.starts_with("_annals.") && !self.knows(word);
        self.named_at(query).next().is_some() && !query.iter().any(is_bookkeeping)
    }

    fn for_duckdb(&self, statement: &[Word]) -> Result<String> {
        let mut words = statement.to_vec();
        for at in self.named_at(statement) {
            words[at] = format!("({})", self.rows_of(&statement[at])?);
        }
        Ok(words.join(" "))
    }

    fn insert(&self, name: &str, query: &str) -> Result<()> {
        let mut relation = self.relation(name)?;
        self.extend(&mut relation, query).map(|()| self.set(name, relation))
    }

    fn delete(&self, name: &str, alias: &str, condition: &str) -> Result<()> {
        let all = self.relation(name)?;
        if all.files.is_empty() {
            return Ok(());
        }
        // Even a temporary table goes by `rowid`, since Spark joins for NOT IN with every pair of rows.
        self.set(name, Relation { has_rowid: true, ..all.clone() });
        let (folder, columns) =
            self.write(&format!("SELECT rowid AS row_id FROM {name} {alias} WHERE {condition}"), vec![], false)?;
        let mut doomed = Relation { columns, ..Relation::default() };
        doomed.adopt(&folder)?;
        let (count, mut kept) = (doomed.rows(), all.clone());
        self.set("doomed", doomed);
        if count == all.rows() {
            kept.files.clear();
        } else if count > 0 {
            let touched = match &all.files[..] {
                [only] => vec![only.number],
                _ => self
                    .collect("SELECT DISTINCT shiftright(row_id, 32) FROM doomed")?
                    .iter()
                    .filter_map(|row| row[0].as_u64())
                    .collect(),
            };
            kept = all.only(|file| !touched.contains(&file.number));
            self.set(name, Relation { has_rowid: true, ..all.only(|file| touched.contains(&file.number)) });
            self.extend(&mut kept, &format!("SELECT * FROM {name} s ANTI JOIN doomed ON s.rowid = doomed.row_id"))?;
        }
        if kept.rows() + count != all.rows() {
            return Err(Error::failed(format!(
                "Spark kept {} of {} rows, and was to drop {count}",
                kept.rows(),
                all.rows()
            ))
            .with_hint("nothing was changed. Check that every executor sees the storage at the same path"));
        }
        self.set(name, kept);
        Ok(())
    }

    fn alter(&self, name: &str, change: &[Word]) -> Result<()> {
        let before = self.relation(name)?;
        let mut after = before.only(|_| false);
        let mut values = before.columns.iter().map(|(name, _)| name.clone()).collect_vec();
        let at = values.iter().position(|column| Some(column) == change.get(1));
        match (change[0].as_str(), at, change.iter().position(|word| word == "USING")) {
            ("ADD", None, _) => after.columns.push((change[1].clone(), change[2..].concat().parse()?)),
            ("DROP", Some(at), _) => drop(after.columns.remove(at)),
            ("ALTER", Some(at), Some(using)) => {
                after.columns[at].1 = change[3..using].concat().parse()?;
                values[at] = format!("{} AS {}", change[using + 1..].join(" "), change[1]);
            }
            _ => return Err(unknown(change)),
        }
        if !before.files.is_empty() {
            self.extend(&mut after, &format!("SELECT {} FROM {name}", values.join(", ")))?;
        }
        self.set(name, after);
        Ok(())
    }
}

/// Of `(name type, ...)`.
fn definitions(bracketed: &[Word]) -> Result<Columns> {
    let [_, inside @ .., _] = bracketed else { return Err(unknown(bracketed)) };
    split(inside, ",").map(|column| Ok((column[0].clone(), column[1..].concat().parse()?))).collect()
}

fn unknown(statement: &[Word]) -> Error {
    Error::failed(format!("the Spark engine cannot carry out {:.80}", statement.join(" ")))
}
