//! The Spark engine: a table's relations are Parquet files, on which a cluster runs the queries. docs/scaling.md
//! describes it.

mod driver;
pub(crate) mod export;
mod file_set;
mod generation;
mod job;
mod operations;
mod public;
pub(crate) mod storage;

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use annals_core::config::SparkConfig;
use annals_core::error::{Error, Result};

use self::driver::{Answer, Driver, Request};
use crate::table::Table;

pub(crate) use job::SparkEngine;

/// The way to the cluster. Nothing is submitted until a query needs it.
#[derive(Default)]
pub(crate) struct Spark {
    config: SparkConfig,
    warehouse: PathBuf,
    driver: RefCell<Option<Driver>>,
}

impl Spark {
    /// `warehouse` is that file's path.
    pub(crate) fn new(config: SparkConfig, warehouse: &Path) -> Self {
        Self { config, warehouse: warehouse.into(), driver: None.into() }
    }

    /// `work` is a run's folder in its table's.
    fn ask(&self, work: &Path, request: &Request) -> Result<Answer> {
        let submit = || Driver::submit(&self.config, &work.with_file_name("spark.log"));
        let mut driver = self.driver.take().map_or_else(submit, Ok)?;
        // After a failure, the next run gets an application of its own.
        let answer = driver.ask(request)?;
        self.driver.replace(Some(driver));
        Ok(answer)
    }
}

pub(crate) fn require_storable(table: &Table) -> Result<()> {
    let Some(column) = table.columns.iter().find(|column| !column.column_type.fits_spark()) else { return Ok(()) };
    let name = &column.name;
    Err(Error::usage(format!("the column {name} is {}, and Spark has no such type", column.column_type))
        .with_hint(format!("store it as another, such as with types = {{ {name:?} = \"text\" }} (--types)")))
}
