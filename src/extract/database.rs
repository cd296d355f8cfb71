//! Reading one table of any database: everything, or the window since the last run.

use chrono_tz::Tz;
use itertools::Itertools;

use super::sqlite::Sqlite;
use super::{Description, Input, Missed, Parts, SourceColumn};
use crate::config::{Location, Plan};
use crate::error::{Error, Result};
use crate::sql;
use crate::time::Time;

/// What differs from one database to the next.
pub(crate) trait Database {
    /// Reads the clock, then starts a read-only view in which every later read sees the same data.
    fn begin(&mut self) -> Result<Time>;

    /// Ends the view, so that the source can move on.
    fn end(&mut self);

    /// The table, view or query of the plan: how a FROM clause names it, and what it holds.
    fn describe(&mut self, plan: &Plan) -> Result<(String, Description)>;

    fn select(&mut self, select: Select) -> Result<Parts<'_>>;

    /// A condition that holds for every stamp from `since` on. It may hold for earlier ones, and is NULL for a
    /// value that is not a time.
    fn stamped_since(&self, column: &SourceColumn, since: Time, zone: Tz) -> String;

    /// A condition that holds where the columns have one of these sets of values, each in its canonical spelling.
    fn has_key(&self, columns: &[&SourceColumn], keys: &[Vec<String>]) -> String;
}

pub(crate) struct Select {
    pub(crate) from: String,
    /// With each one's position in the description.
    pub(crate) columns: Vec<(usize, SourceColumn)>,
    /// A condition to return as one more column.
    pub(crate) flag: Option<String>,
    pub(crate) filter: Option<String>,
}

pub(crate) fn connect(location: &Location) -> Result<Box<dyn Database>> {
    match location {
        Location::Sqlite(path) => Ok(Box::new(Sqlite::connect(path)?)),
        Location::Folder(path) => Err(Error::usage(format!("{} is a folder, not a database", path.display()))),
    }
}

/// One table in one consistent view.
pub(crate) struct TableRead<'a> {
    database: &'a mut dyn Database,
    from: String,
    description: Description,
    /// The source's clock, read before any data: the run's `current_load`.
    pub(crate) clock: Time,
    window: Option<String>,
    missed: Option<String>,
}

impl<'a> TableRead<'a> {
    pub(crate) fn begin(database: &'a mut dyn Database, plan: &Plan) -> Result<Self> {
        let clock = database.begin()?;
        let (from, description) = database.describe(plan).inspect_err(|_| database.end())?;
        Ok(Self { database, from, description, clock, window: None, missed: None })
    }

    /// Narrows the read to rows stamped from `since` on, and rows with no stamp.
    ///
    /// There is no upper end: a row stamped at or after `current_load` is in this view, so it exists now. Leaving
    /// it out would hide its changes for as long as a wrong clock keeps its stamp in the future.
    pub(crate) fn restrict(&mut self, since: Time, plan: &Plan) {
        let stamps = plan.settings.updated.iter().chain(&plan.settings.created);
        let column =
            |name| self.description.columns.iter().find(|column| plan.means(name, plan.stored_name(&column.name)));
        let conditions = stamps.filter_map(|name| column(name)).enumerate().map(|(rank, column)| {
            let recent = self.database.stamped_since(column, since, plan.zone);
            if rank == 0 { format!("{recent} OR ({recent}) IS NULL") } else { recent }
        });
        self.window = Some(sql::any(conditions));
    }

    fn select(&mut self, wanted: &[usize], flag: Option<String>, filter: Option<String>) -> Result<Parts<'_>> {
        let columns = wanted.iter().map(|position| (*position, self.description.columns[*position].clone())).collect();
        self.database.select(Select { from: self.from.clone(), columns, flag, filter })
    }
}

impl Drop for TableRead<'_> {
    fn drop(&mut self) {
        self.database.end();
    }
}

impl Input for TableRead<'_> {
    fn description(&self) -> &Description {
        &self.description
    }

    fn read(&mut self, wanted: &[usize]) -> Result<Parts<'_>> {
        let filter = self.window.as_ref().map(|window| [window].into_iter().chain(&self.missed).join(" OR "));
        self.select(wanted, None, filter)
    }

    fn scan_keys(&mut self, wanted: &[usize]) -> Result<Option<Parts<'_>>> {
        self.window.clone().map(|window| self.select(wanted, Some(window), None)).transpose()
    }

    fn also_read(&mut self, missed: Missed) {
        match missed {
            Missed::Keys { columns, keys } => {
                let columns: Vec<_> = columns.iter().map(|position| &self.description.columns[*position]).collect();
                self.missed = Some(self.database.has_key(&columns, &keys));
            }
            Missed::Everything => self.window = None,
        }
    }
}
