//! For tests: DuckDB's engine, which also writes each statement for Spark, and checks what it can of that without a
//! cluster.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Mutex;

use annals_core::config::EngineKind;
use annals_core::error::Result;
use annals_core::value::ColumnType;
use arrow::array::RecordBatch;
use itertools::Itertools;
use regex::Regex;
use sqlparser::ast::{Expr, visit_expressions};
use sqlparser::dialect::SparkSqlDialect;
use sqlparser::parser::Parser;

use super::{Alteration, Engine, Sql};
use crate::dialect::SPARK;
use crate::table::Table;
use crate::table::relation::Relation;
use crate::warehouse::Warehouse;

/// The functions that the history logic may call on Spark.
const SPARK_FUNCTIONS: &str = "bool_or coalesce count first_value from_utc_timestamp greatest hex if lag last_value lead least lower map max \
    max_by min min_by rank regexp_replace replace row_number timestamp_micros to_json to_utc_timestamp try_cast try_validate_utf8 unix_micros";

/// The names of the temporary relations that have been made.
pub(crate) static MADE: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());

pub(crate) struct Checked<'a>(pub(crate) &'a Warehouse);

fn check(query: String) {
    // sqlparser lacks these forms of Spark's, which DuckDB has too.
    let known = query.replace("ANTI JOIN", "LEFT ANTI JOIN").replace("TIMESTAMP_LTZ", "TIMESTAMP");
    let parsed = Parser::parse_sql(&SparkSqlDialect {}, &known).unwrap_or_else(|error| panic!("{error} in {query}"));
    let _ = visit_expressions(&parsed, |expression| {
        if let Expr::Function(function) = expression {
            assert!(SPARK_FUNCTIONS.split(' ').contains(&*function.name.to_string()), "{} in {query}", function.name);
        }
        ControlFlow::<()>::Continue(())
    });
    for word in ["TIMESTAMPTZ", "VARCHAR", "MATERIALIZED", "IGNORE NULLS", "UBIGINT", "EXCLUDE", "BY NAME", "(FROM "] {
        assert!(!query.contains(word), "{word} in {query}");
    }
}

impl Engine for Checked<'_> {
    fn kind(&self) -> EngineKind {
        EngineKind::Duckdb
    }

    fn warehouse(&self) -> &Warehouse {
        self.0
    }

    fn create(&self, relation: Relation, columns: &[(String, ColumnType)]) -> Result<()> {
        self.0.create(relation, columns)
    }

    fn create_as(&self, name: &'static str, query: Sql) -> Result<Relation> {
        // The semi-join filter is left out on Spark.
        check(
            Regex::new(r"_annals_\w+\((CAST|hash|coalesce)\([^()]*\)\)")
                .unwrap()
                .replace_all(&query(SPARK), "true")
                .into(),
        );
        MADE.lock().unwrap().insert(name);
        self.0.create_as(name, query)
    }

    fn create_from_warehouse(&self, name: &'static str, query: &str) -> Result<Relation> {
        self.0.create_from_warehouse(name, query)
    }

    fn append(&self, relation: Relation, batches: &mut dyn Iterator<Item = Result<RecordBatch>>) -> Result<()> {
        Engine::append(self.0, relation, batches)
    }

    fn insert(&self, relation: Relation, query: Sql) -> Result<()> {
        check(query(SPARK));
        self.0.insert(relation, query)
    }

    fn delete(&self, relation: Relation, condition: Sql) -> Result<()> {
        check(format!("SELECT rowid FROM {relation} d WHERE {}", condition(SPARK)));
        self.0.delete(relation, condition)
    }

    fn truncate(&self, relation: Relation) -> Result<()> {
        self.0.truncate(relation)
    }

    fn alter(&self, relation: Relation, alteration: Alteration) -> Result<()> {
        if let Alteration::Retype(.., values) = alteration {
            check(format!("SELECT {} FROM {relation}", values(SPARK)));
        }
        self.0.alter(relation, alteration)
    }

    fn answer(&self, query: Sql) -> Result<String> {
        check(query(SPARK));
        self.0.answer(query)
    }

    fn expose(&self, relations: &[Relation], work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.0.expose(relations, work)
    }

    fn seal(&self, table: &mut Table) -> Result<()> {
        self.0.seal(table)
    }
}
