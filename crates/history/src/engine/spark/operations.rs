//! The engine's operations on files that never change. An insert adds files, and a delete or an alteration writes anew
//! the files that it touches.

use annals_core::config::EngineKind;
use annals_core::error::{Error, Result};
use annals_core::sql::Literal;
use annals_core::value::ColumnType;
use arrow::array::RecordBatch;
use itertools::Itertools;
use serde_json::Value;

use super::file_set::FileSet;
use super::job::SparkEngine;
use crate::dialect::SPARK;
use crate::engine::{Alteration, Engine, Sql};
use crate::table::Table;
use crate::table::relation::Relation;
use crate::warehouse::Warehouse;

const DOOMED: Relation = Relation::Temporary("doomed");

impl Engine for SparkEngine<'_> {
    fn kind(&self) -> EngineKind {
        EngineKind::Spark
    }

    fn warehouse(&self) -> &Warehouse {
        self.warehouse
    }

    fn create(&self, relation: Relation, columns: &[(String, ColumnType)]) -> Result<()> {
        // Stored files keep their numbers apart from all earlier ones.
        let before =
            if matches!(relation, Relation::Temporary(_)) { FileSet::default() } else { self.files_of(relation)? };
        let columns = columns
            .iter()
            .map(|(name, column_type)| Ok((name.clone(), as_stored(*column_type)?)))
            .collect::<Result<_>>()?;
        self.set(relation, FileSet { columns, files: vec![], ..before });
        Ok(())
    }

    fn create_as(&self, name: &'static str, query: Sql) -> Result<Relation> {
        self.set(Relation::Temporary(name), self.written(&query(SPARK))?);
        Ok(Relation::Temporary(name))
    }

    fn create_from_warehouse(&self, name: &'static str, query: &str) -> Result<Relation> {
        let described = self.warehouse.describe(&format!("({query})"))?.into_iter();
        let columns = described.map(|(name, column_type)| Ok((name, column_type.parse()?))).collect::<Result<_>>()?;
        let mut files = FileSet { columns, ..FileSet::default() };
        self.extend_from_duckdb(&mut files, query)?;
        self.set(Relation::Temporary(name), files);
        Ok(Relation::Temporary(name))
    }

    fn append(&self, relation: Relation, batches: &mut dyn Iterator<Item = Result<RecordBatch>>) -> Result<()> {
        self.write_batches(relation, batches)
    }

    fn insert(&self, relation: Relation, query: Sql) -> Result<()> {
        let mut files = self.files_of(relation)?;
        self.extend(&mut files, &query(SPARK)).map(|()| self.set(relation, files))
    }

    fn delete(&self, relation: Relation, condition: Sql) -> Result<()> {
        let all = self.files_of(relation)?;
        if all.files.is_empty() {
            return Ok(());
        }
        // Even a temporary table goes by `rowid`, since Spark joins for NOT IN with every pair of rows.
        self.set(relation, FileSet { has_rowid: true, ..all.clone() });
        let doomed = self.written(&format!("SELECT rowid AS row_id FROM {relation} d WHERE {}", condition(SPARK)))?;
        let (count, mut kept) = (doomed.rows(), all.clone());
        self.set(DOOMED, doomed);
        if count == all.rows() {
            kept.files.clear();
        } else if count > 0 {
            let touched = match &all.files[..] {
                [only] => vec![only.number],
                _ => {
                    let numbers = self.collect(&format!("SELECT DISTINCT shiftright(row_id, 32) FROM {DOOMED}"))?;
                    numbers.iter().filter_map(|row| row[0].as_u64()).collect()
                }
            };
            kept = all.only(|file| !touched.contains(&file.number));
            self.set(relation, FileSet { has_rowid: true, ..all.only(|file| touched.contains(&file.number)) });
            self.extend(&mut kept, &format!("SELECT * FROM {relation} s ANTI JOIN {DOOMED} d ON s.rowid = d.row_id"))?;
        }
        if kept.rows() + count != all.rows() {
            return Err(Error::failed(format!(
                "Spark kept {} of {} rows, and was to drop {count}",
                kept.rows(),
                all.rows()
            ))
            .with_hint("nothing was changed. Check that every executor sees the storage at the same path"));
        }
        self.set(relation, kept);
        Ok(())
    }

    fn truncate(&self, relation: Relation) -> Result<()> {
        self.files_of(relation).map(|all| self.set(relation, all.only(|_| false)))
    }

    fn alter(&self, relation: Relation, alteration: Alteration) -> Result<()> {
        let before = self.files_of(relation)?;
        let mut after = before.only(|_| false);
        let mut values = before.columns.iter().map(|(name, _)| name.clone()).collect_vec();
        match alteration {
            Alteration::Add(column, column_type) => after.columns.push((column.into(), as_stored(column_type)?)),
            Alteration::Drop(column) => after.columns.retain(|(name, _)| name != column),
            Alteration::Retype(column, to, converted) => {
                for at in before.columns.iter().positions(|(name, _)| name == column) {
                    (after.columns[at].1, values[at]) = (as_stored(to)?, format!("{} AS {column}", converted(SPARK)));
                }
            }
        }
        if !before.files.is_empty() {
            self.extend(&mut after, &format!("SELECT {} FROM {relation}", values.join(", ")))?;
        }
        self.set(relation, after);
        Ok(())
    }

    fn answer(&self, query: Sql) -> Result<String> {
        let literal = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Literal::sql);
        let rows = self.collect(&query(SPARK))?;
        let rows = rows.iter().map(|row| format!("({})", row.iter().map(literal).join(", "))).join(", ");
        Ok(if rows.is_empty() { "SELECT 1 WHERE false".into() } else { format!("VALUES {rows}") })
    }

    /// Each becomes a view of its files. Those of the table's storage stand until `seal` makes them anew.
    fn expose(&self, relations: &[Relation], work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let mut drops = String::new();
        for (relation, files) in
            relations.iter().filter_map(|relation| Some((*relation, self.files_of(*relation).ok()?)))
        {
            if let Relation::Temporary(name) = relation {
                self.warehouse.execute(&format!("CREATE TEMP VIEW {name} AS {}", files.for_duckdb()?))?;
                drops += &format!("DROP VIEW temp.{name}; ");
            } else {
                self.warehouse.execute(&files.stored_view(relation)?)?;
            }
        }
        work()?;
        if drops.is_empty() { Ok(()) } else { self.warehouse.execute(&drops) }
    }

    fn seal(&self, table: &mut Table) -> Result<()> {
        self.cluster.seal(self, table)
    }
}

impl SparkEngine<'_> {
    /// A query's rows, as new files.
    pub(super) fn written(&self, sql: &str) -> Result<FileSet> {
        let (folder, columns) = self.write(sql, vec![], false)?;
        let mut files = FileSet { columns, ..FileSet::default() };
        files.adopt(&folder).map(|()| files)
    }
}

/// The type that DuckDB would store a column in, which is the one that a generation's manifest names.
fn as_stored(column_type: ColumnType) -> Result<ColumnType> {
    column_type.sql().parse()
}
