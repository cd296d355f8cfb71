//! Databases as sources. Each vendor has a folder that implements `Database`, and this one is written against that.

pub(crate) mod ahead;
mod audit;
pub(crate) mod capture;
pub mod catalog;
pub(crate) mod change_log;
pub mod connection;
mod continuity;
pub(crate) mod database_url;
pub(crate) mod decode;
pub mod dialect;
mod disputes;
mod flags;
pub(crate) mod history_log;
pub(crate) mod link;
pub(crate) mod log;
mod named;
mod pool;
mod read_ahead;
mod receipt;
pub mod server;
pub mod setup;
mod slice;
mod table_read;
pub(crate) mod watermark;
pub(crate) mod window;

use annals_core::config::Plan;
use annals_core::error::{Cause, Error, Result};
use annals_core::input::{Parts, SourceColumn};
use annals_core::source::identity::Incarnation;
use annals_core::time;
use annals_core::value::time::Time;
use annals_core::value::{ColumnType, ValueFormat};
use chrono::TimeDelta;
use itertools::Itertools;

use self::dialect::{Dialect, Zone};
use self::server::Server;
use crate::listed::Listed;

pub use table_read::TableRead;

/// Writers queue behind a statement that waits to lock their table, so none waits longer than this.
pub(crate) const LOCK_WAIT_SECONDS: u32 = 3;

/// The filter of a `Select` that has none.
pub(crate) const EVERY_ROW: &str = "1 = 1";

/// A connection to a database.
pub trait Database: Send {
    fn dialect(&self) -> &'static dyn Dialect;

    /// Runs statements, and returns every value as text.
    fn texts(&mut self, sql: &str) -> Result<Vec<TextRow>>;

    /// Starts a read-only view in which every later read sees the same data.
    fn begin(&mut self) -> Result<()> {
        self.open_with(self.dialect().snapshot_transaction().statements)
    }

    /// Starts a transaction that writes, unless it is the client that would.
    fn begin_writing(&mut self) -> Result<()> {
        self.open_with(self.dialect().snapshot_transaction().writing)
    }

    /// Runs the statements that start a transaction, and gives it its settings.
    fn open_with(&mut self, statements: &[&str]) -> Result<()> {
        let settings = self.transaction_settings().to_owned();
        let all = statements.iter().copied().chain((!settings.is_empty()).then_some(&*settings));
        all.into_iter().try_for_each(|statement| self.texts(statement).map(drop))
    }

    /// `Dialect::transaction_settings`, as they are for this connection.
    fn transaction_settings(&self) -> &str {
        ""
    }

    fn end(&mut self) -> Result<()> {
        self.texts("ROLLBACK").map(drop)
    }

    /// Why a view is not consistent, and the way out.
    fn snapshot_flaw(&self) -> Option<dialect::SnapshotFlaw> {
        None
    }

    /// The rows of `Dialect::tables_sql`.
    fn tables(&mut self) -> Result<Vec<TextRow>> {
        self.dialect().tables_sql().map_or(Ok(vec![]), |sql| self.texts(sql))
    }

    /// The rows of `Dialect::keys_sql`.
    fn keys(&mut self, table: &Listed) -> Result<Vec<TextRow>> {
        self.dialect().keys_sql(table).map_or(Ok(vec![]), |sql| self.texts(&sql))
    }

    /// How a FROM clause names the table or query, and its columns.
    fn describe(&mut self, relation: Relation, plan: &Plan) -> Result<(String, Vec<DbColumn>)>;

    fn select(&mut self, select: Select) -> Result<Parts<'_>>;

    /// In one round trip, reads the clock, opens a view of a table, and asks all that a run asks before the rows. Returns
    /// false, with no view open, if the table is not small or the client cannot.
    fn open_ahead(&mut self, _table: &Listed) -> Result<bool> {
        Ok(false)
    }

    /// What is known of such a view.
    fn ahead(&mut self) -> Option<&mut ahead::Ahead> {
        None
    }

    /// Says how many more connections `select` may open, to read a large table in parts.
    fn allow_helpers(&mut self, _count: usize) {}

    /// Warnings about the values read since the last call.
    fn remarks(&mut self) -> Vec<String> {
        Vec::new()
    }

    fn ident(&self, name: &str) -> String {
        self.dialect().ident(name)
    }

    fn literal(&self, text: &str) -> String {
        self.dialect().literal(text)
    }

    fn qualified(&self, schema: &str, name: &str) -> String {
        self.dialect().qualified(schema, name)
    }
}

pub enum Relation<'a> {
    Table(&'a Listed),
    Query(&'a str),
}

#[derive(Clone, Debug)]
pub struct DbColumn {
    pub source: SourceColumn,
    /// The type as the database names it.
    pub declared: String,
    /// The expression that gives its values in the form that is decoded.
    pub read: String,
    /// The server timestamps it on every UPDATE that does not set it.
    pub is_auto_updated: bool,
    /// annals does not know its type, and reads it as text.
    pub unknown: bool,
    /// On MySQL, whose declared type leaves the character set out.
    pub(crate) collation: String,
}

impl DbColumn {
    pub(crate) fn new(name: &str, column_type: ColumnType, declared: &str, read: String) -> Self {
        let source = SourceColumn { name: name.into(), column_type, untyped: false };
        Self {
            source,
            declared: declared.into(),
            read,
            is_auto_updated: false,
            unknown: false,
            collation: String::new(),
        }
    }

    fn computed(integer: String) -> Self {
        Self::new("", ColumnType::BIGINT, "", integer)
    }

    /// Gives it the type and the expression, with `{}` for its name, that a table lists for its declared type.
    pub(crate) fn retype_by(&mut self, types: &Types) {
        let words = self.declared.split(['(', ')']).step_by(2).join("").to_lowercase();
        if let Some((_, column_type, read)) = types.iter().find(|(names, ..)| names.split(", ").contains(words.trim()))
        {
            self.read = read.replace("{}", &self.read);
            self.source.untyped &= self.source.column_type.same_family(*column_type);
            (self.source.column_type, self.unknown) = (*column_type, false);
        }
    }

    /// Whether its values can be written back into a statement and mean the same.
    fn is_plain(&self) -> bool {
        matches!(self.source.column_type, ColumnType::Integer { .. } | ColumnType::Text | ColumnType::Uuid)
    }
}

/// Declared types' names, their stored type, and the expression that reads them.
pub(crate) type Types = [(&'static str, ColumnType, &'static str)];

#[derive(Clone)]
pub struct Select {
    pub from: String,
    /// With each one's position in the description.
    pub columns: Vec<(usize, DbColumn)>,
    pub filter: String,
}

impl Select {
    pub(crate) fn sql(&self) -> String {
        let list = self.columns.iter().map(|(_, column)| &column.read).join(", ");
        format!("SELECT {list} FROM {} WHERE {}", self.from, self.filter)
    }
}

#[derive(Clone)]
pub struct TextRow(pub(crate) Vec<Option<String>>);

impl TextRow {
    pub(crate) fn of_cells(cells: Cells) -> Self {
        Self(cells.into_iter().map(|cell| Some(String::from_utf8_lossy(&cell?).into())).collect())
    }

    /// NULL is empty.
    pub(crate) fn text(&self, at: usize) -> &str {
        self.0.get(at).and_then(Option::as_deref).unwrap_or_default()
    }

    pub(crate) fn is_true(&self, at: usize) -> bool {
        matches!(self.text(at), "t" | "1")
    }

    /// From microseconds since 1970, or a timestamp in UTC.
    pub(crate) fn time(&self, at: usize) -> Option<Time> {
        self.text(at).parse().ok().map(time::from_micros).or_else(|| time::parse(self.text(at)).ok())
    }
}

impl dyn Database + '_ {
    pub(crate) fn one(&mut self, sql: &str) -> Result<TextRow> {
        Ok(self.texts(sql)?.pop().unwrap_or(TextRow(vec![])))
    }

    /// Tells the server of a view's end, if that has been put off.
    pub(crate) fn settle(&mut self) -> Result<()> {
        self.ahead().and_then(ahead::Ahead::take_owed_end).map_or(Ok(()), |end| self.texts(end).map(drop))
    }

    /// Runs statements as one transaction, where the database takes them in one and its client need not open it.
    pub fn apply(&mut self, statements: &[String]) -> Result<()> {
        self.begin_writing()?;
        let commit = (!self.dialect().snapshot_transaction().by_client).then_some("COMMIT");
        statements.iter().map(String::as_str).chain(commit).try_for_each(|statement| self.texts(statement).map(drop))
    }

    /// The same as `one`, for a question that this user or this version may not be allowed. In Postgres, the error
    /// would end an open view.
    pub(crate) fn one_if_allowed(&mut self, sql: &str) -> Result<TextRow> {
        self.one(sql)
            .or_else(|error| if error.cause() == Cause::StatementRejected { Ok(TextRow(vec![])) } else { Err(error) })
    }

    pub fn incarnation(&mut self, server: &Server) -> Result<Incarnation> {
        let mut incarnation = self.dialect().incarnation(self)?;
        if incarnation.identity.address.is_empty() {
            incarnation.identity.address = server.label();
        }
        Ok(incarnation)
    }

    pub fn clock(&mut self) -> Result<Time> {
        self.dialect().clock(self)
    }

    /// The time that a query gives.
    pub(crate) fn time_of(&mut self, sql: &str) -> Result<Time> {
        self.one(sql)?.time(0).ok_or_else(|| Error::failed("the source did not tell its time"))
    }

    /// How far the server's clock is ahead of UTC. The query gives the time in UTC, and then by that clock.
    pub(crate) fn offset_by(&mut self, sql: &str) -> Result<TimeDelta> {
        let now = self.one(sql)?;
        let ahead = now.time(1).zip(now.time(0)).map(|(local, utc)| local - utc).unwrap_or_default();
        Ok(TimeDelta::minutes((ahead.as_seconds_f64() / 60.0).round() as i64))
    }

    /// For `Watched::clock_offset`.
    pub(crate) fn unnamed_offset(&mut self, sql: &str, plan: &Plan) -> Result<Option<i64>> {
        plan.settings.timezone.is_none().then(|| Ok(self.offset_by(sql)?.num_minutes())).transpose()
    }
}

pub(crate) fn is_kept(plan: &Plan, column: &DbColumn) -> bool {
    !plan.ignores(&column.source.name)
}

/// A time by the server's clock: in the source's zone if that is set, else at the server's present offset.
pub(crate) fn local_time(text: &str, plan: &Plan, offset: TimeDelta) -> Option<Time> {
    let micros = time::of_timestamp(text.trim(), &ValueFormat::default(), plan.zone, false)?;
    Some(time::from_micros(micros) - if plan.settings.timezone.is_some() { TimeDelta::zero() } else { offset })
}

/// A server's present offset names no zone, since it may be another in summer.
pub(crate) fn zone_at(offset: TimeDelta) -> Zone {
    let minutes = offset.num_minutes();
    let (sign, hours) = (if minutes < 0 { '-' } else { '+' }, minutes.abs() / 60);
    Zone::Guessed((minutes != 0).then(|| format!("UTC{sign}{hours:02}:{:02}", minutes.abs() % 60)))
}

/// A query without the semicolon that people end it with, set apart so that a comment on its last line ends there.
pub(crate) fn enclosed(query: &str) -> String {
    format!("(\n{}\n)", query.trim().trim_end_matches(';'))
}

/// One row's values: the bytes of a binary one, and the text of any other.
pub type Cells = Vec<Option<Vec<u8>>>;

/// What a user's query is called in a FROM clause.
pub const QUERY_ALIAS: &str = "queried";
