//! A warehouse that is open for writing, with the engines that its tables can be on.

use std::ops::Deref;
use std::path::Path;

use annals_core::config::{EngineKind, SparkConfig};
use annals_core::error::Result;

use crate::engine::Engine;
use crate::engine::spark::storage::Home;
use crate::engine::spark::{Spark, SparkEngine};
use crate::feed::change_table;
use crate::table::Table;
use crate::warehouse::Warehouse;

pub struct Store {
    pub warehouse: Warehouse,
    spark: Spark,
}

impl Deref for Store {
    type Target = Warehouse;

    fn deref(&self) -> &Warehouse {
        &self.warehouse
    }
}

impl Store {
    /// `path` is the warehouse's, as the user gives it.
    pub fn new(warehouse: Warehouse, spark: SparkConfig, path: &Path) -> Self {
        Self { warehouse, spark: Spark::new(spark, path) }
    }

    /// Lets `work` change a table on an engine, within the open transaction.
    pub fn on_engine<T>(
        &self,
        kind: EngineKind,
        table: &Table,
        work: impl FnOnce(&dyn Engine, Option<&SparkEngine>) -> Result<T>,
    ) -> Result<T> {
        match kind {
            EngineKind::Spark => self.spark.open(self, table).and_then(|spark| work(&spark, Some(&spark))),
            #[cfg(test)]
            EngineKind::Duckdb => work(&crate::engine::checked::Checked(self), None),
            #[cfg(not(test))]
            EngineKind::Duckdb => work(&self.warehouse, None),
        }
    }

    /// The same on the engine that has the table, for a job that reads no input.
    pub fn on_engine_of<T>(&self, table: &Table, work: impl FnOnce(&dyn Engine) -> Result<T>) -> Result<T> {
        self.on_engine(table.engine(), table, |engine, _| work(engine))
    }

    /// Moves a table to an engine. It is within a run's transaction, so that a run that fails moves nothing.
    pub fn switch_engine(&self, table: &mut Table, to: EngineKind) -> Result<()> {
        let before = table.clone();
        match (table.engine(), to) {
            (EngineKind::Duckdb, EngineKind::Spark) => {
                change_table::remove(self, table)?;
                self.spark.take_over(self, table)?;
            }
            (EngineKind::Spark, EngineKind::Duckdb) => self.spark.hand_back(self, table)?,
            (EngineKind::Spark, EngineKind::Spark) => self.spark.follow(self, table)?,
            (EngineKind::Duckdb, EngineKind::Duckdb) => {}
        }
        if *table == before { Ok(()) } else { table.save(self, Some(&before)) }
    }

    /// Tidies the table's folder, if it is on Spark. The transaction, if there is one, must not have changed the table.
    pub fn tidy_spark_files(&self, name: &str) -> Result<()> {
        Table::find_on_spark(self, name)?.map_or(Ok(()), |table| Home::of(self, &self.spark, &table)?.tidy())
    }

    /// After the commit that has moved the table to DuckDB, or for a table that is being dropped.
    pub fn remove_spark_files(&self, table: &Table) -> Result<()> {
        Home::of(self, &self.spark, table)?.remove()
    }
}
