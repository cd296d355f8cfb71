//! Reading one table of any database in one view: everything, or what is new since the last run.

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use chrono_tz::Tz;
use itertools::Itertools;

use super::catalogue::{self, Listed};
use super::change_log::{self, ChangeLog};
use super::{Database, DbColumn, Relation, Select};
use crate::config::Plan;
use crate::error::{Error, OrFail, Result, nearest};
use crate::extract::{Batch, Description, Events, Input, Missed, Parts, adjusted, deferred};
use crate::sql;
use crate::time::Time;
use crate::value::{ColumnType, DecimalMark};

pub(crate) struct TableRead<'a> {
    pub(super) database: &'a mut dyn Database,
    pub(super) plan: &'a Plan,
    /// `None` for a query.
    pub(super) table: Option<Listed>,
    pub(super) from: String,
    pub(super) columns: Vec<DbColumn>,
    description: Description,
    /// `None` reads everything.
    window: Option<String>,
    /// Conditions for rows that are read beside the window's.
    missed: Vec<String>,
    /// A change log whose entries are read beside the table's rows.
    log: Option<ChangeLog>,
    /// Keys that are known to be deleted, which are given beside the rows.
    pub(super) gone: Vec<Vec<String>>,
}

impl<'a> TableRead<'a> {
    /// `tables` is the source's catalogue. The view lasts until `end`, or as long as the connection.
    pub(crate) fn begin(database: &'a mut dyn Database, tables: &[Listed], plan: &'a Plan) -> Result<Self> {
        database.begin()?;
        Self::in_view(database, tables, plan)
    }

    /// The same in a view that is open already.
    pub(crate) fn in_view(database: &'a mut dyn Database, tables: &[Listed], plan: &'a Plan) -> Result<Self> {
        let name = plan.settings.name_in_source(&plan.table);
        let table = plan.settings.query.is_none().then(|| catalogue::find(tables, name).cloned()).transpose()?;
        let relation =
            table.as_ref().map_or(Relation::Query(plan.settings.query.as_deref().unwrap_or_default()), Relation::Table);
        let (from, columns) = database.describe(relation, plan)?;
        let key =
            table.as_ref().filter(|_| plan.settings.key.is_empty()).map(|table| catalogue::best_key(database, table));
        let description = Description {
            label: if table.is_some() { name } else { "the query" }.into(),
            columns: columns.iter().map(|column| column.source.clone()).collect(),
            primary_key: key
                .transpose()?
                .flatten()
                .filter(|key| key.primary)
                .map(|key| key.columns)
                .unwrap_or_default(),
            decimal: DecimalMark::Point,
            ..Description::default()
        };
        Ok(Self {
            database,
            plan,
            table,
            from,
            columns,
            description,
            window: None,
            missed: vec![],
            log: None,
            gone: vec![],
        })
    }

    /// Lets the source move on. Returns warnings about the values that were read.
    pub(crate) fn end(self) -> Result<Vec<String>> {
        self.database.end()?;
        Ok(self.remarks())
    }

    pub(crate) fn remarks(self) -> Vec<String> {
        self.database.remarks().into_iter().map(|remark| format!("{}: {remark}", self.description.label)).collect()
    }

    pub(crate) fn plan(&self) -> &Plan {
        self.plan
    }

    /// The column that a setting names.
    pub(crate) fn column(&self, setting: &str, name: &str) -> Result<&DbColumn> {
        let names = || self.columns.iter().map(|column| column.source.name.as_str());
        self.columns.iter().find(|column| self.plan.means(name, self.plan.stored_name(&column.source.name))).ok_or_else(
            || {
                Error::usage(format!("{setting} names the column {name:?}, and {} has none", self.description.label))
                    .with_hint(format!(
                        "did you mean {:?}? Its columns are: {}",
                        nearest(name, names()).unwrap_or_default(),
                        names().join(", ")
                    ))
            },
        )
    }

    pub(super) fn key(&self) -> Result<Vec<&DbColumn>> {
        let given = &self.plan.settings.key;
        let key = if given.is_empty() { &self.description.primary_key } else { given };
        if key.is_empty() {
            return Err(Error::usage(format!("no key is set, and {} declares none", self.description.label))
                .with_hint("set key = [...]"));
        }
        key.iter().map(|name| self.column("the key", name)).collect()
    }

    /// The columns that are not ignored.
    pub(crate) fn kept(&self) -> Vec<&DbColumn> {
        self.columns.iter().filter(|column| super::is_kept(self.plan, column)).collect()
    }

    /// For the modes that write to the source, or go by a table's name.
    pub(super) fn base_table(&self) -> Result<&Listed> {
        self.table.as_ref().filter(|table| !table.is_view).ok_or_else(|| {
            Error::usage(format!(
                "{} capture needs a table, not a view or a query",
                self.plan.settings.capture.unwrap_or_default()
            ))
            .with_hint("use snapshot, timestamp or sequence capture for it")
        })
    }

    /// A condition for the rows stamped from `since` on, and those with no stamp. `zones` are those it may be in.
    ///
    /// There is no upper end: a row stamped at or after `current_load` is in this view, so it exists now. Leaving
    /// it out would hide its changes for as long as a wrong clock keeps its stamp in the future.
    pub(crate) fn stamped_since(&self, since: Time, zones: &[Tz]) -> Result<String> {
        let stamps = [("updated", &self.plan.settings.updated), ("created", &self.plan.settings.created)];
        let columns: Vec<_> =
            stamps.iter().filter_map(|(setting, name)| Some(self.column(setting, name.as_ref()?))).try_collect()?;
        Ok(sql::any(
            columns
                .iter()
                .enumerate()
                .map(|(rank, column)| self.database.dialect().stamped_since(column, since, zones, rank == 0)),
        ))
    }

    /// A condition for the rows numbered above `bound`, and those with no number.
    pub(crate) fn numbered_above(&self, name: &str, bound: i128) -> Result<String> {
        let column = self.column("sequence", name)?;
        let (sequence, bound) =
            (self.database.ident(&column.source.name), self.database.dialect().ordinal(bound, column));
        Ok(format!("({sequence} > {bound} OR {sequence} IS NULL)"))
    }

    pub(crate) fn highest(&mut self, name: &str) -> Result<Option<i128>> {
        let column = self.column("sequence", name)?;
        let (sql, column) = (self.database.dialect().highest_sql(column, &self.from), column.source.name.clone());
        let highest = self.database.one(&sql)?;
        Some(highest.text(0)).filter(|text| !text.is_empty()).map(str::parse).transpose().map_err(|_| {
            Error::usage(format!("the sequence {column} holds {:?}, which is not a whole number", highest.text(0)))
                .with_hint("name a column that counts up, or use timestamp capture")
        })
    }

    /// `None` lifts the restriction.
    pub(crate) fn restrict(&mut self, window: Option<String>) {
        (self.window, self.missed, self.gone) = (window, vec![], vec![]);
    }

    pub(crate) fn end_keys(&mut self, keys: Vec<Vec<String>>) {
        self.gone = keys;
    }

    pub(crate) fn follow(&mut self, log: Option<ChangeLog>) {
        self.log = log;
    }

    fn wanted(&self, positions: &[usize], computed: impl IntoIterator<Item = String>) -> Vec<(usize, DbColumn)> {
        let own = positions.iter().map(|position| (*position, self.columns[*position].clone()));
        own.chain((self.columns.len()..).zip(computed.into_iter().map(DbColumn::computed))).collect()
    }
}

impl Input for TableRead<'_> {
    fn description(&self) -> &Description {
        &self.description
    }

    fn read(&mut self, wanted: &[usize]) -> Result<Parts<'_>> {
        let filter =
            self.window.as_ref().map_or("1 = 1".into(), |window| [window].into_iter().chain(&self.missed).join(" OR "));
        let Some(log) = &self.log else {
            let gone = (!self.gone.is_empty()).then(|| self.deletions(wanted)).map(|batch| Ok(deferred(|| batch)));
            let rows =
                self.database.select(Select { from: self.from.clone(), columns: self.wanted(wanted, []), filter })?;
            return Ok(Box::new(rows.chain(gone)));
        };
        let names = wanted.iter().map(|position| self.database.ident(&self.columns[*position].source.name)).join(", ");
        let (from, columns) = (
            log.beside_rows(&names, &filter),
            self.wanted(wanted, change_log::ENTRY.map(|name| self.database.ident(name))),
        );
        Ok(adjusted(self.database.select(Select { from, columns, filter: "1 = 1".into() })?, |batch| {
            let (at, gone, ids) = (integers(batch)?, integers(batch)?, integers(batch)?);
            batch.lines.iter_mut().zip(&ids).for_each(|(line, id)| *line = id.unwrap_or(*line));
            batch.events =
                Some(Events { at: at.iter().collect(), gone: gone.iter().map(|gone| gone == Some(1)).collect() });
            Ok(())
        }))
    }

    fn scan_keys(&mut self, wanted: &[usize]) -> Result<Option<Parts<'_>>> {
        let Some(window) = &self.window else { return Ok(None) };
        let read = self.log.as_ref().map_or_else(|| window.clone(), ChangeLog::has_entry);
        let columns = self.wanted(wanted, [format!("CASE WHEN {read} THEN 1 ELSE 0 END")]);
        Ok(Some(adjusted(
            self.database.select(Select { from: self.from.clone(), columns, filter: "1 = 1".into() })?,
            |batch| {
                let flags = cast(&integers(batch)?, &ColumnType::Boolean.arrow()).or_fail("reading the keys")?;
                batch.columns.push(flags);
                Ok(())
            },
        )))
    }

    fn also_read(&mut self, missed: Missed) {
        match missed {
            Missed::Keys { columns, keys } => {
                let columns = columns.iter().map(|position| &self.columns[*position]).collect_vec();
                self.missed.push(self.database.dialect().has_key(&columns, &keys));
            }
            Missed::Everything => self.window = None,
        }
    }
}

/// Takes the last column, which is a computed one, off the batch.
fn integers(batch: &mut Batch) -> Result<Int64Array> {
    let last: ArrayRef = batch.columns.pop().ok_or_else(|| Error::failed("the source left out a column"))?;
    Ok(cast(&last as &dyn Array, &DataType::Int64).or_fail("reading a number")?.as_primitive::<Int64Type>().clone())
}
