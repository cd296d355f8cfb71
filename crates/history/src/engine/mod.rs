//! What carries out the history logic on a table's relations: DuckDB, or Spark.

#[cfg(test)]
pub(crate) mod checked;
mod duckdb;
pub(crate) mod spark;

use annals_core::config::EngineKind;
use annals_core::error::{Error, Result};
use annals_core::value::ColumnType;
use arrow::array::RecordBatch;

use crate::dialect::Dialect;
use crate::table::Table;
use crate::table::relation::Relation;
use crate::warehouse::Warehouse;

/// A query, or a condition, as each engine writes it.
pub type Sql<'a> = &'a dyn Fn(Dialect) -> String;

/// A change to one of a relation's columns, which is named as in storage.
#[derive(Clone, Copy)]
pub enum Alteration<'a> {
    Add(&'a str, ColumnType),
    Drop(&'a str),
    /// With the expression for its new values.
    Retype(&'a str, ColumnType, Sql<'a>),
}

/// Typed operations on the relations of one table, within the warehouse's transaction.
///
/// An engine has no history logic. Each operation sees the effect of those before it. Nothing is kept unless `seal`
/// follows and the transaction commits.
pub trait Engine {
    fn kind(&self) -> EngineKind;

    /// The warehouse, which has the catalog whichever engine has the rows.
    fn warehouse(&self) -> &Warehouse;

    /// Makes an empty relation, in the place of any of its name.
    fn create(&self, relation: Relation, columns: &[(String, ColumnType)]) -> Result<()>;

    /// Makes a temporary relation of a query's rows, and returns it.
    fn create_as(&self, name: &'static str, query: Sql) -> Result<Relation>;

    /// The same for a query in DuckDB's own SQL, which may read the catalog.
    fn create_from_warehouse(&self, name: &'static str, query: &str) -> Result<Relation>;

    /// Adds batches to a temporary relation, by the positions of their columns.
    fn append(&self, relation: Relation, batches: &mut dyn Iterator<Item = Result<RecordBatch>>) -> Result<()>;

    /// Adds a query's rows, by the names of their columns. Any other column is NULL.
    fn insert(&self, relation: Relation, query: Sql) -> Result<()>;

    /// Deletes the rows that meet a condition, in which the relation is called `d`. The others may get new `rowid`s.
    fn delete(&self, relation: Relation, condition: Sql) -> Result<()>;

    /// Deletes the rows whose `rowid` a query gives as `row_id`, which are few among many.
    fn delete_rows(&self, relation: Relation, query: Sql) -> Result<()> {
        self.delete(relation, &|dialect| format!("rowid IN ({})", query(dialect)))
    }

    fn truncate(&self, relation: Relation) -> Result<()>;

    fn alter(&self, relation: Relation, alteration: Alteration) -> Result<()>;

    /// For a query that has few rows, one in DuckDB's SQL that gives them.
    fn answer(&self, query: Sql) -> Result<String>;

    /// Lets the warehouse's own statements read those of the relations that exist, as they are now, during `work`.
    fn expose(&self, relations: &[Relation], work: &mut dyn FnMut() -> Result<()>) -> Result<()>;

    /// Ends the work on the table. The caller saves the table's entry.
    fn seal(&self, table: &mut Table) -> Result<()>;
}

impl dyn Engine + '_ {
    pub fn is_spark(&self) -> bool {
        self.kind() == EngineKind::Spark
    }

    /// The row of a query that always has one, such as an aggregate.
    pub fn one<T>(&self, query: Sql, read: impl FnOnce(&::duckdb::Row) -> ::duckdb::Result<T>) -> Result<T> {
        self.warehouse().one(&self.answer(query)?, read)
    }

    pub fn first<T>(&self, query: Sql, read: impl FnMut(&::duckdb::Row) -> ::duckdb::Result<T>) -> Result<Option<T>> {
        self.warehouse().first(&self.answer(query)?, read)
    }

    pub fn count(&self, query: Sql) -> Result<u64> {
        self.one(query, |row| row.get(0))
    }

    /// Whether a query has any row.
    pub fn exists(&self, query: Sql) -> Result<bool> {
        Ok(self.first(&|dialect| format!("{} LIMIT 1", query(dialect)), |_| Ok(()))?.is_some())
    }

    /// `expose`, with the result of `work`.
    pub fn exposing<T>(&self, relations: &[Relation], mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let mut done = None;
        self.expose(relations, &mut || work().map(|result| done = Some(result)))?;
        done.ok_or_else(|| Error::failed("the engine has left a step out"))
    }
}
