//! The Spark engine. It has no history logic: while a table is open here, the warehouse hands it the statements of
//! `compare` and `load`, and it carries them out on the table's Parquet files. docs/scaling.md describes it.

mod dialect;
mod driver;
pub mod export;
mod generation;
mod job;
mod public;
mod relation;
mod statements;
pub mod storage;
pub(crate) mod values;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use annals_core::config::SparkConfig;
use annals_core::error::{Error, Result};

use self::driver::{Answer, Driver, Request};
use crate::table::Table;

pub use job::Job;

/// The way to the cluster. Nothing is submitted until a query needs it.
#[derive(Default)]
pub struct Spark {
    config: SparkConfig,
    warehouse: PathBuf,
    driver: RefCell<Option<Driver>>,
}

impl Spark {
    /// `warehouse` is that file's path.
    pub fn new(config: SparkConfig, warehouse: &Path) -> Self {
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

/// What a warehouse's transaction has on Spark.
#[derive(Default)]
pub struct SparkTransaction {
    pub spark: Rc<Spark>,
    /// The table that is open.
    job: RefCell<Option<Rc<Job>>>,
    /// Generations that no commit names yet.
    pending: RefCell<Vec<PathBuf>>,
}

impl SparkTransaction {
    pub fn job(&self) -> Option<Rc<Job>> {
        self.job.borrow().clone()
    }

    /// Comes before the commit, since one that seems to fail may yet have reached the disk.
    pub fn keep(&self) {
        self.pending.take();
    }

    pub fn discard(&self) {
        self.job.take();
        for generation in self.pending.take() {
            // The table's next run removes what is left.
            let _ = std::fs::remove_dir_all(generation);
        }
    }
}

pub fn require_storable(table: &Table) -> Result<()> {
    let Some(column) = table.columns.iter().find(|column| !column.column_type.fits_spark()) else { return Ok(()) };
    let name = &column.name;
    Err(Error::usage(format!("the column {name} is {}, and Spark has no such type", column.column_type))
        .with_hint(format!("store it as another, such as with types = {{ {name:?} = \"text\" }} (--types)")))
}
