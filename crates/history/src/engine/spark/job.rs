//! One table's relations while a run works on them, and the queries that Spark runs over them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use annals_core::error::{Error, OrFail, Result};
use annals_core::sql;
use arrow::array::RecordBatch;
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use serde_json::Value;
use tempfile::TempDir;

use super::Spark;
use super::driver::{Answer, Request, Source, Target};
use super::file_set::{Columns, FileSet, type_named};
use crate::table::relation::Relation;
use crate::warehouse::Warehouse;

const WRITING: &str = "cannot write in Spark's storage";

pub struct SparkEngine<'a> {
    pub(super) warehouse: &'a Warehouse,
    pub(super) cluster: &'a Spark,
    relations: RefCell<BTreeMap<Relation, FileSet>>,
    /// The input, which only Spark reads.
    inputs: RefCell<BTreeMap<String, Source>>,
    work: TempDir,
    folders_made: Cell<u32>,
}

impl<'a> SparkEngine<'a> {
    pub(super) fn new(
        warehouse: &'a Warehouse,
        cluster: &'a Spark,
        home: &Path,
        relations: BTreeMap<Relation, FileSet>,
    ) -> Result<Self> {
        let work = fs::create_dir_all(home).and_then(|()| tempfile::Builder::new().prefix("work-").tempdir_in(home));
        let work = work.or_fail(format_args!("cannot write in {}", home.display()))?;
        let (relations, inputs) = (relations.into(), RefCell::default());
        Ok(Self { warehouse, cluster, relations, inputs, work, folders_made: 0.into() })
    }

    pub(super) fn files_of(&self, relation: Relation) -> Result<FileSet> {
        let found = self.relations.borrow().get(&relation).cloned();
        found.ok_or_else(|| Error::failed(format!("Spark has no table {relation}")))
    }

    pub(super) fn set(&self, relation: Relation, files: FileSet) {
        self.relations.borrow_mut().insert(relation, files);
    }

    pub(super) fn set_input(&self, name: &str, source: Source) {
        self.inputs.borrow_mut().insert(name.into(), source);
    }

    /// A path in the run's folder at which nothing is yet.
    pub(super) fn fresh_path(&self) -> PathBuf {
        self.work.path().join(self.folders_made.replace(self.folders_made.get() + 1).to_string())
    }

    /// The driver defines a relation anew only if its files have changed.
    fn ask(&self, sql: &str, into: Option<Target>) -> Result<Answer> {
        let mut sources = self.inputs.borrow().clone();
        sources.extend(
            self.relations
                .borrow()
                .iter()
                .filter(|(_, files)| !files.columns.is_empty())
                .map(|(relation, files)| (relation.to_string(), files.for_spark())),
        );
        let _span = tracing::debug_span!("spark", sql = format!("{:.100}", sql.split_whitespace().join(" "))).entered();
        self.cluster.ask(self.work.path(), &Request { sources, sql: sql.into(), into })
    }

    /// The rows of a query that has few.
    pub fn collect(&self, sql: &str) -> Result<Vec<Vec<Value>>> {
        Ok(self.ask(sql, None)?.rows)
    }

    /// Returns the folder of the files, and their columns. `columns` are the query's own if there are none.
    pub(super) fn write(
        &self,
        sql: &str,
        columns: Vec<(String, String)>,
        by_month: bool,
    ) -> Result<(PathBuf, Columns)> {
        let path = self.fresh_path();
        let written = self.ask(sql, Some(Target { path: path.clone(), columns, by_month }))?.columns;
        let typed = written.into_iter().map(|(name, kind)| Ok((name, type_named(&kind)?)));
        Ok((path, typed.collect::<Result<_>>()?))
    }

    /// Adds a query's rows to the relation's, by the columns' names.
    pub(super) fn extend(&self, relation: &mut FileSet, sql: &str) -> Result<()> {
        let (folder, _) = self.write(sql, relation.spark_columns(), relation.by_month)?;
        relation.adopt(&folder)
    }

    /// The same for a query that DuckDB runs, and that has just the relation's columns.
    pub(super) fn extend_from_duckdb(&self, relation: &mut FileSet, sql: &str) -> Result<()> {
        let folder = self.fresh_path();
        let (month, layout) = match relation.by_month {
            true => (
                ", strftime(make_timestamp(epoch_us(valid_to)), '%Y-%m') AS _annals_month",
                "PARTITION_BY (_annals_month)",
            ),
            false => ("", "FILE_SIZE_BYTES '256MB'"),
        };
        fs::create_dir(&folder).or_fail(WRITING)?;
        self.warehouse.execute(&format!(
            "COPY (SELECT *{month} FROM ({sql})) TO {} (FORMAT parquet, {layout})",
            sql::path(&folder)?
        ))?;
        relation.adopt(&folder)
    }

    /// The batches' columns go by position.
    pub(super) fn write_batches(
        &self,
        name: Relation,
        batches: impl IntoIterator<Item = Result<RecordBatch>>,
    ) -> Result<()> {
        let (mut relation, folder) = (self.files_of(name)?, self.fresh_path());
        let fields = relation.columns.iter().map(|(name, kind)| arrow::datatypes::Field::new(name, kind.arrow(), true));
        let schema = std::sync::Arc::new(arrow::datatypes::Schema::new(fields.collect_vec()));
        let file = fs::create_dir(&folder).and_then(|()| File::create(folder.join("rows.parquet"))).or_fail(WRITING)?;
        let mut writer = ArrowWriter::try_new(file, schema.clone(), None).or_fail(WRITING)?;
        for batch in batches {
            writer
                .write(&RecordBatch::try_new(schema.clone(), batch?.columns().into()).or_fail(WRITING)?)
                .or_fail(WRITING)?;
        }
        writer.close().or_fail(WRITING)?;
        relation.adopt(&folder).map(|()| self.set(name, relation))
    }

    /// A query for DuckDB of all a temporary relation's rows.
    pub fn rows_of(&self, name: &'static str) -> Result<String> {
        self.files_of(Relation::Temporary(name))?.for_duckdb()
    }

    /// Gives the temporary table `name` a `rowid`. Returns an expression that numbers its rows from 0 with no gap, which
    /// a window would do in one task, and their count.
    pub fn numbering(&self, name: &'static str) -> Result<(String, u64)> {
        let name = Relation::Temporary(name);
        let relation = FileSet { has_rowid: true, ..self.files_of(name)? };
        let before = relation.files.iter().scan(0, |rows, file| Some(std::mem::replace(rows, *rows + file.rows)));
        let number = format!(
            "get(array(0, {}), CAST(shiftright(rowid, 32) AS INT)) + rowid % 4294967296",
            before.chain([0]).join(", ")
        );
        let rows = relation.rows();
        self.set(name, relation);
        Ok((number, rows))
    }
}
