//! `statements` capture: a table in the source that lists the statements which were run there.

use annals_core::change::event::text_digest;
use annals_core::config::{Plan, Settings};
use annals_core::error::{Error, Result};
use annals_core::input::Input;
use annals_core::time;
use annals_core::value::{ValueFormat, to_text};
use arrow::array::Array;
use itertools::Itertools;

use super::dialect::Dialect;
use super::server::Server;
use super::table_read::TableRead;
use super::{Database, catalog};
use crate::listed::Listed;
use crate::statements::{Effect, Logged};

const ID: &str = "fino_id";
const COLUMNS: [&str; 4] = [ID, "sql_fulltext", "exec_time", "command_type"];

pub(crate) struct HistoryLog(Plan);

/// Which of its rows are numbered above a bound.
#[derive(PartialEq)]
pub struct Extent {
    bound: Option<i128>,
    count: String,
    last: String,
}

impl HistoryLog {
    /// `plan` is that of any of the source's tables.
    pub(crate) fn of(server: &Server, tables: &[Listed], plan: &Plan) -> Result<Self> {
        catalog::find(tables, &server.statement_log).map_err(|error| {
            error
                .with_hint("`annals capture sql` prints the statements that make it. statement_log names another table")
        })?;
        let (from, timezone) = (Some(server.statement_log.clone()), plan.settings.timezone.clone());
        Plan::new("statement log", Settings { from, timezone, key: vec![ID.into()], ..Settings::default() }).map(Self)
    }

    pub(crate) fn begin<'a>(&'a self, database: &'a mut dyn Database, tables: &[Listed]) -> Result<TableRead<'a>> {
        TableRead::begin(database, tables, &self.0)
    }
}

impl TableRead<'_> {
    /// 0 for an empty log.
    pub fn last_statement(&mut self) -> Result<i128> {
        self.highest(ID).map(Option::unwrap_or_default)
    }

    fn above(&self, bound: Option<i128>) -> Result<String> {
        bound.map_or(Ok("1 = 1".into()), |bound| self.numbered_above(ID, bound))
    }

    /// A digest of the entry of that number, if there is one.
    pub fn entry(&mut self, number: i128) -> Result<Option<u64>> {
        let [id, text, at, _] = COLUMNS.map(|name| self.column("statements capture", name));
        let (id, text, at) = (self.database.ident(&id?.source.name), &text?.read, &at?.read);
        let found = self.database.texts(&format!("SELECT {text}, {at} FROM {} WHERE {id} = {number}", self.from))?;
        Ok(found.first().map(|row| text_digest(&format!("{} {}", row.text(0), row.text(1)))))
    }

    pub fn extent(&mut self, bound: Option<i128>) -> Result<Extent> {
        let (id, above) =
            (self.database.ident(&self.column("statements capture", ID)?.source.name), self.above(bound)?);
        let found = self.database.one(&format!("SELECT count(*), max({id}) FROM {} WHERE {above}", self.from))?;
        Ok(Extent { bound, count: found.text(0).into(), last: found.text(1).into() })
    }

    pub fn statements(&mut self, Extent { bound, .. }: &Extent) -> Result<Vec<Logged>> {
        let log_position = |name| {
            let name = &self.column("statements capture", name)?.source.name;
            Ok(self.columns.iter().position(|column| column.source.name == *name).unwrap_or_default())
        };
        let places: Vec<usize> = COLUMNS.into_iter().map(log_position).collect::<Result<_>>()?;
        let (wanted, grammar, zone) =
            (places.iter().copied().sorted().collect_vec(), self.database.dialect().grammar(), self.plan.zone);
        self.restrict(Some(self.above(*bound)?));
        let mut found = Vec::new();
        for batch in self.read(&wanted)?.flatten_ok() {
            let batch = batch??;
            if let Some(row) = batch.malformed.first() {
                return Err(Error::failed(format!("the statement log cannot be read: {}", row.reason))
                    .with_hint("mend or delete that row"));
            }
            let texts: Vec<_> = places
                .iter()
                .map(|log_position| to_text(&batch.columns[wanted.partition_point(|other| other < log_position)]))
                .try_collect()?;
            for row in 0..batch.lines.len() {
                let [id, text, at, command] =
                    [0, 1, 2, 3].map(|at| texts[at].is_valid(row).then(|| texts[at].value(row)));
                let at = at.and_then(|at| time::of_timestamp(at.trim(), &ValueFormat::default(), zone, true));
                found.push(Logged {
                    id: id.and_then(|id| id.parse().ok()),
                    log_position: None,
                    at: at.filter(|at| time::is_storable(*at)).map(time::from_micros),
                    command: command.map(Into::into),
                    effect: Effect::of(text.unwrap_or_default(), grammar),
                    text: text.unwrap_or_default().into(),
                });
            }
        }
        Ok(found)
    }
}

/// The script that makes the log in a database without a plan cache that annals knows.
pub(crate) fn bare_script(dialect: &dyn Dialect, name: &str) -> String {
    let Collector { log, .. } = Collector::new(name, |part| dialect.ident(part));
    format!(
        "-- Fill it with each statement that writes, under a fino_id that only goes up.\n\
         CREATE TABLE {log} (fino_id BIGINT PRIMARY KEY, sql_fulltext TEXT, exec_time TIMESTAMP, command_type VARCHAR(20));\n"
    )
}

/// What copies a plan cache into the log. Its names are quoted for SQL.
pub(crate) struct Collector {
    pub(crate) log: String,
    /// Each cached statement's count of executions at the last look.
    pub(crate) seen: String,
    pub(crate) procedure: String,
}

impl Collector {
    pub(crate) fn new(name: &str, ident: impl Fn(&str) -> String) -> Self {
        let [log, seen, procedure] =
            ["", "_seen", "_fill"].map(|suffix| format!("{name}{suffix}").splitn(2, '.').map(&ident).join("."));
        Self { log, seen, procedure }
    }

    /// `cache` is a subquery with `statement_id`, `executions`, and the log's columns but the first. A statement is
    /// logged each time that its count has moved. `own` is the log's name, as a literal in upper case.
    pub(crate) fn steps(&self, cache: &str, own: &str) -> [String; 4] {
        let Self { log, seen, .. } = self;
        let same = format!("c.statement_id = {seen}.statement_id AND c.executions = {seen}.executions");
        [
            format!(
                "INSERT INTO {seen} (statement_id, executions, fresh) SELECT DISTINCT statement_id, executions, 1 FROM {cache} c\n  \
                 WHERE NOT EXISTS (SELECT 1 FROM {seen} WHERE {same})"
            ),
            format!(
                "INSERT INTO {log} (sql_fulltext, exec_time, command_type) SELECT sql_fulltext, exec_time, command_type FROM {cache} c\n  \
                 WHERE statement_id IN (SELECT statement_id FROM {seen} WHERE fresh = 1)\n    \
                 AND UPPER(sql_fulltext) NOT LIKE CONCAT(CONCAT('%', {own}), '%') ORDER BY exec_time"
            ),
            format!("DELETE FROM {seen} WHERE NOT EXISTS (SELECT 1 FROM {cache} c WHERE {same})"),
            format!("UPDATE {seen} SET fresh = 0 WHERE fresh = 1"),
        ]
    }
}
