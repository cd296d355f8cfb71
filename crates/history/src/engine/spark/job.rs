//! One table's relations while a run works on them, and the queries that Spark runs over them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use annals_core::error::{Error, OrFail, Result};
use annals_core::sql;
use arrow::array::RecordBatch;
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use serde_json::Value;
use tempfile::TempDir;

use super::Spark;
use super::dialect::{Word, render, type_named, words};
use super::driver::{Request, Source, Target};
use super::relation::{Columns, Relation};
use crate::warehouse::Warehouse;

const WRITING: &str = "cannot write in Spark's storage";

pub struct Job {
    spark: Rc<Spark>,
    /// By the name that statements give each.
    relations: RefCell<BTreeMap<String, Relation>>,
    /// The input, which only Spark reads.
    inputs: RefCell<BTreeMap<String, Source>>,
    work: TempDir,
    folders_made: Cell<u32>,
}

impl Job {
    pub(super) fn new(spark: Rc<Spark>, home: &Path, relations: BTreeMap<String, Relation>) -> Result<Self> {
        let work = fs::create_dir_all(home).and_then(|()| tempfile::Builder::new().prefix("work-").tempdir_in(home));
        let work = work.or_fail(format_args!("cannot write in {}", home.display()))?;
        Ok(Self { spark, relations: relations.into(), inputs: Default::default(), work, folders_made: 0.into() })
    }

    pub(super) fn relation(&self, name: &str) -> Result<Relation> {
        self.relations.borrow().get(name).cloned().ok_or_else(|| Error::failed(format!("Spark has no table {name}")))
    }

    pub(super) fn knows(&self, name: &str) -> bool {
        self.relations.borrow().contains_key(name) || self.inputs.borrow().contains_key(name)
    }

    pub(super) fn set(&self, name: &str, relation: Relation) {
        self.relations.borrow_mut().insert(name.into(), relation);
    }

    pub(super) fn set_input(&self, name: &str, source: Source) {
        self.inputs.borrow_mut().insert(name.into(), source);
    }

    /// A path in the run's folder at which nothing is yet.
    pub(super) fn fresh_path(&self) -> PathBuf {
        self.work.path().join(self.folders_made.replace(self.folders_made.get() + 1).to_string())
    }

    /// The places in a query at which it names a relation.
    pub(super) fn named_at<'a>(&'a self, query: &'a [Word]) -> impl Iterator<Item = usize> + 'a {
        let is_named = |at: &usize| ["FROM", "JOIN"].contains(&query[at - 1].as_str()) && self.knows(&query[*at]);
        (1..query.len()).filter(is_named)
    }

    fn ask(&self, query: &[Word], into: Option<Target>) -> Result<crate::engine::spark::driver::Answer> {
        let source = |name: &Word| {
            let input = self.inputs.borrow().get(name).cloned();
            let source = input.map_or_else(|| self.relation(name).map(|relation| relation.for_spark()), Ok)?;
            Ok((render(std::slice::from_ref(name)), source))
        };
        let sources = self.named_at(query).map(|at| &query[at]).unique().map(source).collect::<Result<_>>()?;
        self.spark.ask(self.work.path(), &Request { sources, sql: render(query), into })
    }

    /// The rows of a query that has few.
    pub fn collect(&self, sql: &str) -> Result<Vec<Vec<Value>>> {
        Ok(self.ask(&words(sql)?, None)?.rows)
    }

    /// Returns the folder of the files, and their columns. `columns` are the query's own if there are none.
    pub(super) fn write(
        &self,
        sql: &str,
        columns: Vec<(String, String)>,
        by_month: bool,
    ) -> Result<(PathBuf, Columns)> {
        let path = self.fresh_path();
        let written = self.ask(&words(sql)?, Some(Target { path: path.clone(), columns, by_month }))?.columns;
        let typed = written.into_iter().map(|(name, kind)| Ok((name, type_named(&kind)?)));
        Ok((path, typed.collect::<Result<_>>()?))
    }

    /// Adds a query's rows to the relation's, by the columns' names.
    pub(super) fn extend(&self, relation: &mut Relation, sql: &str) -> Result<()> {
        let (folder, _) = self.write(sql, relation.spark_columns(), relation.by_month)?;
        relation.adopt(&folder)
    }

    /// The same for a query that DuckDB runs, and that has just the relation's columns.
    pub(super) fn extend_from_duckdb(&self, warehouse: &Warehouse, relation: &mut Relation, sql: &str) -> Result<()> {
        let folder = self.fresh_path();
        let (month, layout) = match relation.by_month {
            true => (
                ", strftime(make_timestamp(epoch_us(valid_to)), '%Y-%m') AS _annals_month",
                "PARTITION_BY (_annals_month)",
            ),
            false => ("", "FILE_SIZE_BYTES '256MB'"),
        };
        fs::create_dir(&folder).or_fail(WRITING)?;
        warehouse.execute_here(&format!(
            "COPY (SELECT *{month} FROM ({sql})) TO {} (FORMAT parquet, {layout})",
            sql::path(&folder)?
        ))?;
        relation.adopt(&folder)
    }

    /// The batches' columns go by position.
    pub fn append(&self, name: &str, batches: impl IntoIterator<Item = Result<RecordBatch>>) -> Result<()> {
        let (mut relation, folder) = (self.relation(name)?, self.fresh_path());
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

    /// Gives the temporary table `name` a `rowid`. Returns an expression that numbers its rows from 0 with no gap, which
    /// a window would do in one task, and their count.
    pub fn numbering(&self, name: &str) -> Result<(String, u64)> {
        let relation = Relation { has_rowid: true, ..self.relation(name)? };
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
