//! Reading an input on Spark, up to the same `incoming`. Spark converts the rows and drops those that history holds.
//!
//! Only samples and bad rows come to annals, where the same code as ever settles the types and says what is wrong.

mod bad_rows;
mod survey;
mod typed;

use annals_core::error::Result;
use annals_core::source::run::Observing;
use annals_core::sql;
use annals_core::value::normalize;
use annals_core::value::time::Time;
use arrow::array::ArrayRef;
use itertools::Itertools;

use super::Comparison;
use super::binding::Binding;
use super::reading::InputRead;
use super::stage::{self, Scan};
use super::typing::Typing;
use crate::dialect::{SPARK, spark_values};
use crate::engine::spark::export::Export;
use crate::engine::spark::{SparkEngine, require_storable};
use crate::table::relation::Relation;
use crate::table::{Column, Role, Table};
use crate::warehouse::Warehouse;

impl Comparison<'_> {
    pub(super) fn read_on_spark(
        &self,
        spark: &SparkEngine,
        table: &mut Table,
        export: &Export,
        binding: &Binding,
        typing: &mut Typing,
    ) -> Result<InputRead> {
        self.progress.reading(&typing.input.label, None);
        let rows = export.lay_out(spark, &binding.all_positions())?;
        let (typed, survey) = loop {
            require_storable(table)?;
            let typed = self.typed(&rows, table, binding, typing);
            let survey = survey::take(spark, &typed, table, binding, typing)?;
            if !typing.settle(self.engine, table, binding, &survey.scan.shown)? {
                break (typed, survey);
            }
        };
        let mut reading = InputRead { scan: survey.scan, digest: Some(survey.digest), ..InputRead::default() };
        if survey.bad > 0 {
            let differ = self.differ(table, binding, typing, None);
            reading.scan.rejected = bad_rows::judge(self.warehouse, spark, &differ, &typed, survey.bad)?;
            if reading.scan.rejected.rows.is_empty() {
                return Ok(reading);
            }
        }
        self.find_changes(spark, table, binding, &self.good(&typed, table, binding), &mut reading)?;
        Ok(reading)
    }

    /// The rows that are not bad, in the table's columns.
    fn good(&self, typed: &str, table: &Table, binding: &Binding) -> String {
        let value = |(index, column): (usize, &Column)| {
            let slot = binding.fields.iter().position(|field| field.column == Some(index));
            let value = slot.map_or_else(|| spark_values::null(column.column_type), |slot| format!("v{slot}"));
            format!("{value} AS {}", column.stored())
        };
        let values = table.columns.iter().enumerate().map(value).join(", ");
        format!("(SELECT {values}, observed_at, gone, line FROM {typed} WHERE NOT is_bad)")
    }

    /// Makes `incoming`.
    fn find_changes(
        &self,
        spark: &SparkEngine,
        table: &Table,
        binding: &Binding,
        good: &str,
        reading: &mut InputRead,
    ) -> Result<()> {
        let (key, scope) = (table.key(), binding.columns(table, &binding.scope));
        if !scope.is_empty() {
            self.engine.create_as("scope", &|_| {
                format!("SELECT DISTINCT {} FROM {good}", scope.iter().map(|column| column.stored()).join(", "))
            })?;
            reading.scan.scopes = fetch(self.warehouse, spark, "scope", &scope)?;
        }
        let mut is_not_spared = "true".to_owned();
        let live = format!("(SELECT * FROM {good} WHERE NOT gone)");
        if self.observing.is_snapshot() && reading.scan.rejected.count > 0 {
            stage::stage_columns(
                self.engine,
                Relation::Temporary("spared"),
                &key,
                std::mem::take(&mut reading.scan.rejected.keys),
            )?;
            self.engine.create_as("spared", &|_| {
                format!("SELECT DISTINCT * FROM spared q ANTI JOIN {live} i ON {}", table.same_key("q", "i"))
            })?;
            reading.spared = fetch(self.warehouse, spark, "spared", &key)?;
            is_not_spared = format!("NOT EXISTS (SELECT 1 FROM spared q WHERE {})", table.same_key("q", "f"));
        }
        match self.observing {
            Observing::Snapshot(at) if !self.history.is_empty() => {
                self.compare_snapshot(table, &live, at, &scope, reading)?
            }
            Observing::Snapshot(_) => self.engine.create_as("found", &|_| format!("SELECT * FROM {live}")).map(drop)?,
            _ => self.engine.create_as("found", &|_| format!("SELECT * FROM {good}")).map(drop)?,
        }
        let (seq, rows) = spark.numbering("found")?;
        reading.scan.staged = rows;
        let own = "CAST(NULL AS BIGINT) AS fingerprint, observed_at, gone, line";
        self.engine
            .create_as("incoming", &|_| {
                format!("SELECT {}, {own}, {seq} AS seq FROM found f WHERE {is_not_spared}", table.all("f"))
            })
            .map(drop)
    }

    /// Makes `found`: the rows that differ from history or share their key, and the keys that the snapshot lacks.
    fn compare_snapshot(
        &self,
        table: &Table,
        rows: &str,
        at: Time,
        scope: &[&Column],
        reading: &mut InputRead,
    ) -> Result<()> {
        let (held, at) = (table.segments_in(SPARK, Some(at)), SPARK.time(at));
        let held = format!("(SELECT * FROM {held} WHERE observed_at <= {at} AND {at} < valid_to)");
        let same_scope =
            sql::all(scope.iter().map(|column| format!("{} IS NOT DISTINCT FROM {}", column.of("s"), column.of("o"))));
        let in_scope =
            if scope.is_empty() { "true".into() } else { format!("EXISTS (SELECT 1 FROM scope s WHERE {same_scope})") };
        let value = |column: &Column| match column.role {
            Role::Key => format!("if(i.line IS NULL, {}, {}) AS {}", column.of("o"), column.of("i"), column.stored()),
            _ => column.of("i"),
        };
        self.engine.create_as("found", &|_| format!("SELECT {values}, {at} AS observed_at, i.line IS NULL AS gone, i.line
                 FROM (SELECT *, count(*) OVER (PARTITION BY {keys}) AS copies FROM {rows} i) i FULL JOIN {held} o ON {same_key}
                 WHERE if(i.line IS NULL, {in_scope}, o.observed_at IS NULL OR i.copies > 1 OR {differs})",
                values = table.columns.iter().map(value).format(", "),
                keys = table.keys("i"),
                same_key = table.same_key("i", "o"),
                differs = table.differs("i", "o", |_| true)
            ),
        )?;
        let sql = format!("SELECT (SELECT count(line) FROM found), (SELECT count(*) FROM {held} o WHERE {in_scope})");
        let (differing, covered): (u64, u64) = self.engine.one(&|_| sql.clone(), |row| row.try_into())?;
        let Scan { live, matched, .. } = &mut reading.scan;
        (*matched, reading.covered) = (*live - differing, covered);
        Ok(())
    }
}

/// The batches of a small temporary table of stored columns.
fn fetch(
    warehouse: &Warehouse,
    spark: &SparkEngine,
    name: &'static str,
    columns: &[&Column],
) -> Result<Vec<Vec<ArrayRef>>> {
    let mut batches = Vec::new();
    warehouse.stream(&spark.rows_of(name)?, |batch| {
        let arrays = batch.columns().iter().zip(columns).map(|(array, column)| normalize(array, column.column_type));
        arrays.try_collect().map(|arrays| batches.push(arrays))
    })?;
    Ok(batches)
}
