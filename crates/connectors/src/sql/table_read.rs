//! Reading one table of any database in one view: everything, or what is new since the last run.

use std::collections::HashSet;

use super::ahead;
use annals_core::config::{Plan, Timestamps};
use annals_core::error::{Error, OrFail, Result, did_you_mean};
use annals_core::input::{Batch, Description, Events, Input, Missed, Parts, adjusted, deferred};
use annals_core::source::catalog::StoredTable;
use annals_core::source::identity::Storage;
use annals_core::sql;
use annals_core::value::time::Time;
use annals_core::value::{ColumnType, DecimalMark};
use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use itertools::Itertools;

use super::change_log::{self, ChangeLog};
use super::{Database, DbColumn, EVERY_ROW, Relation, Select, catalog};
use crate::listed::Listed;

/// How often a view is begun again because the table was emptied or replaced just then.
const MOST_SNAPSHOT_TRIES: usize = 10;

pub struct TableRead<'a> {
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
    /// `tables` is the source's catalog. The view lasts until `end`, or as long as the connection.
    pub fn begin(database: &'a mut dyn Database, tables: &[Listed], plan: &'a Plan) -> Result<Self> {
        let table = listed(tables, plan)?;
        for view in 1..=MOST_SNAPSHOT_TRIES {
            database.begin()?;
            if view > 1 {
                database.dialect().pin(database, table.as_slice())?;
            }
            if let Some((from, columns)) = describe(database, table, plan)? {
                return Self::of(database, table, plan, from, columns);
            }
            database.end()?;
        }
        Err(stale_snapshot())
    }

    /// The same in a view that is open already.
    pub fn in_snapshot(database: &'a mut dyn Database, table: &Listed, plan: &'a Plan) -> Result<Self> {
        let (from, columns) = describe(database, Some(table), plan)?.ok_or_else(stale_snapshot)?;
        Self::of(database, Some(table), plan, from, columns)
    }

    fn of(
        database: &'a mut dyn Database,
        table: Option<&Listed>,
        plan: &'a Plan,
        from: String,
        columns: Vec<DbColumn>,
    ) -> Result<Self> {
        let (name, table) = (plan.settings.name_in_source(&plan.table), table.cloned());
        let key =
            table.as_ref().filter(|_| plan.settings.key.is_empty()).map(|table| catalog::best_key(database, table));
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
    pub fn end(self) -> Result<Vec<String>> {
        self.database.end()?;
        Ok(self.remarks())
    }

    pub fn remarks(self) -> Vec<String> {
        self.database.remarks().into_iter().map(|remark| format!("{}: {remark}", self.description.label)).collect()
    }

    pub fn plan(&self) -> &Plan {
        self.plan
    }

    /// `None` for a query.
    pub fn schema(&self) -> Option<&str> {
        self.table.as_ref().map(|table| table.schema.as_str())
    }

    pub fn storage(&mut self) -> Result<Storage> {
        let storage = self.database.dialect().storage(self.database, self.table.as_ref(), &self.from)?;
        Ok(Storage { is_transactional: storage.is_transactional && self.database.snapshot_flaw().is_none(), ..storage })
    }

    /// For `Plan::json_texts`.
    pub fn json_texts(&mut self) -> Result<Vec<String>> {
        let Some(table) = &self.table else { return Ok(vec![]) };
        self.database.dialect().json_texts(self.database, table, &self.columns)
    }

    /// Ends the view early, so that each later statement sees all that was committed before it.
    pub fn leave_snapshot(&mut self) -> Result<()> {
        self.database.end()
    }

    /// The column that a setting names.
    pub fn column(&self, setting: &str, name: &str) -> Result<&DbColumn> {
        let names = || self.columns.iter().map(|column| column.source.name.as_str());
        self.columns.iter().find(|column| self.plan.means(name, self.plan.stored_name(&column.source.name))).ok_or_else(
            || {
                Error::usage(format!("{setting} names the column {name:?}, and {} has none", self.description.label))
                    .with_hint(format!("{}Its columns are: {}", did_you_mean(name, names()), names().join(", ")))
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
    pub fn kept(&self) -> Vec<&DbColumn> {
        let is_key = |column: &DbColumn| self.description.primary_key.contains(&column.source.name);
        self.columns.iter().filter(|column| is_key(column) || crate::sql::is_kept(self.plan, column)).collect()
    }

    /// Warnings about the types that annals does not know. Each is given when its column is first met.
    pub fn unknown_types(&self, stored: Option<&StoredTable>) -> Vec<String> {
        let is_new = |name: &String| stored.is_none_or(|table| !table.source_columns.contains(name));
        let unknown = self.kept().into_iter().filter(|column| column.unknown && is_new(&column.source.name));
        unknown
            .map(|column| {
                format!("column {} has the type {}, which is stored as its text", column.source.name, column.declared)
            })
            .collect()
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

    /// A condition for the rows timestamped from `since` on, and those with no timestamp.
    ///
    /// There is no upper end: a row timestamped at or after `current_load` is in this view, so it exists now. Leaving
    /// it out would hide its changes for as long as a wrong clock keeps its timestamp in the future.
    pub fn modified_since(&self, timestamps: &Timestamps, since: Time) -> Result<String> {
        let named = timestamps.columns().into_iter();
        let columns: Vec<_> = named.map(|(setting, name)| self.column(setting, name)).try_collect()?;
        Ok(sql::any(
            columns
                .iter()
                .enumerate()
                .map(|(index, column)| self.database.dialect().modified_since(column, since, index == 0)),
        ))
    }

    /// A condition for the rows numbered above `bound`, and those with no number.
    pub fn numbered_above(&self, name: &str, bound: i128) -> Result<String> {
        let column = self.column("sequence", name)?;
        let (sequence, bound) =
            (self.database.ident(&column.source.name), self.database.dialect().ordinal(bound, column));
        Ok(format!("({sequence} > {bound} OR {sequence} IS NULL)"))
    }

    pub fn highest(&mut self, name: &str) -> Result<Option<i128>> {
        let column = self.column("sequence", name)?;
        let (sql, column) = (self.database.dialect().highest_sql(column, &self.from), column.source.name.clone());
        let highest = self.database.one(&sql)?;
        Some(highest.text(0)).filter(|text| !text.is_empty()).map(str::parse).transpose().map_err(|_| {
            Error::usage(format!("the sequence {column} holds {:?}, which is not a whole number", highest.text(0)))
                .with_hint("name a column that counts up, or use timestamp capture")
        })
    }

    /// `None` lifts the restriction.
    pub fn restrict(&mut self, window: Option<String>) {
        (self.window, self.missed, self.gone, self.log) = (window, vec![], vec![], None);
    }

    /// Whether every row is read.
    pub fn is_whole(&self) -> bool {
        self.window.is_none()
    }

    pub fn end_keys(&mut self, keys: Vec<Vec<String>>) {
        self.gone = keys;
    }

    pub fn follow(&mut self, log: Option<ChangeLog>) {
        self.log = log;
    }

    /// In a view that was opened ahead, reads and holds what a run with this window will select. Unless it `needs_all`,
    /// that is only the window's rows.
    pub(super) fn hold(&mut self, window: Option<String>, needs_all: bool) -> Result<()> {
        let kept: HashSet<_> = self.kept().into_iter().map(|column| &column.source.name).collect();
        let positions = self.columns.iter().positions(|column| kept.contains(&column.source.name));
        let (columns, is_whole) =
            (self.wanted(&positions.collect_vec(), window.as_deref().map(flag)), needs_all || window.is_none());
        let filter = window.as_deref().filter(|_| !is_whole).unwrap_or(EVERY_ROW);
        let select =
            Select { from: self.from.clone(), columns, filter: format!("{filter} LIMIT {}", ahead::MOST_ROWS) };
        let outside = window.as_deref().filter(|_| is_whole).map(|window| (sql::all([outside(window)]), Some(0)));
        let filters = window.iter().map(|window| (window.clone(), Some(1))).chain(outside).collect();
        let rows = ahead::Rows::of(select.clone(), self.database.select(select)?, filters, is_whole)?;
        self.database.ahead().into_iter().zip([rows]).for_each(|(ahead, rows)| ahead.hold(rows));
        Ok(())
    }

    fn select(&mut self, select: Select) -> Result<Parts<'_>> {
        match self.database.ahead().and_then(|ahead| ahead.select(&select)) {
            Some(held) => Ok(held),
            None => self.database.select(select),
        }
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
        let filter = self
            .window
            .as_ref()
            .map_or(EVERY_ROW.into(), |window| [window].into_iter().chain(&self.missed).join(" OR "));
        let Some(log) = &self.log else {
            let gone = (!self.gone.is_empty()).then(|| self.deletions(wanted)).map(|batch| Ok(deferred(|| batch)));
            let rows = self.select(Select { from: self.from.clone(), columns: self.wanted(wanted, []), filter })?;
            return Ok(Box::new(rows.chain(gone)));
        };
        let names = wanted.iter().map(|position| self.database.ident(&self.columns[*position].source.name)).join(", ");
        let (from, columns) = (
            log.beside_rows(&names, &filter),
            self.wanted(wanted, change_log::ENTRY.map(|name| self.database.ident(name))),
        );
        Ok(adjusted(self.database.select(Select { from, columns, filter: EVERY_ROW.into() })?, |batch| {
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
        let columns = self.wanted(wanted, [flag(&read)]);
        Ok(Some(adjusted(
            self.select(Select { from: self.from.clone(), columns, filter: EVERY_ROW.into() })?,
            |batch| {
                let flags = cast(&integers(batch)?, &ColumnType::Boolean.arrow()).or_fail("reading the keys")?;
                batch.columns.push(flags);
                Ok(())
            },
        )))
    }

    fn declared_key(&mut self) -> Result<Vec<String>> {
        let key = self.table.as_ref().map(|table| catalog::best_key(self.database, table)).transpose()?;
        Ok(key.flatten().map(|key| key.columns).unwrap_or_default())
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

/// An expression: 1 for a row that meets the condition, and 0 for any other.
fn flag(condition: &str) -> String {
    format!("CASE WHEN {condition} THEN 1 ELSE 0 END")
}

/// A condition for the rows that do not meet another, or for which it is NULL.
pub(super) fn outside(condition: &str) -> String {
    format!("CASE WHEN {condition} THEN 0 ELSE 1 END = 1")
}

/// `None` for a query.
fn listed<'a>(tables: &'a [Listed], plan: &Plan) -> Result<Option<&'a Listed>> {
    let name = plan.settings.name_in_source(&plan.table);
    plan.settings.query.is_none().then(|| catalog::find(tables, name)).transpose()
}

/// As `Database::describe`. `None` if the view is stale.
fn describe(
    database: &mut dyn Database,
    table: Option<&Listed>,
    plan: &Plan,
) -> Result<Option<(String, Vec<DbColumn>)>> {
    let relation = table.map_or(Relation::Query(plan.settings.query.as_deref().unwrap_or_default()), Relation::Table);
    let (from, columns) = database.describe(relation, plan)?;
    Ok((!database.dialect().snapshot_is_stale(database, &from)?).then_some((from, columns)))
}

fn stale_snapshot() -> Error {
    Error::failed("it was truncated or rewritten just as it was to be read").transient().with_hint("run again")
}

/// Takes the last column, which is a computed one, off the batch.
fn integers(batch: &mut Batch) -> Result<Int64Array> {
    let last: ArrayRef = batch.columns.pop().ok_or_else(|| Error::failed("the source left out a column"))?;
    Ok(cast(&last as &dyn Array, &DataType::Int64).or_fail("reading a number")?.as_primitive::<Int64Type>().clone())
}
