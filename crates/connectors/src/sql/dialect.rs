//! The SQL that differs from one database to the next, whichever client sends it.

use annals_core::config::Capture;
use annals_core::error::Result;
use annals_core::fs::Access;
use annals_core::source::identity::{Incarnation, Storage};
use annals_core::sql;
use annals_core::value::ColumnType;
use annals_core::value::time::Time;
use chrono::NaiveDateTime;
use chrono_tz::Tz;
use itertools::Itertools;

use super::change_log::ChangeLog;
use super::server::Server;
use super::watermark::Activity;
use super::{Database, DbColumn, TextRow, window};
use crate::listed::Listed;

pub trait Dialect: Sync {
    /// How its statements are parsed.
    fn grammar(&self) -> &'static dyn sqlparser::dialect::Dialect;

    fn ident(&self, name: &str) -> String {
        sql::ident(name)
    }

    fn literal(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    fn qualified(&self, schema: &str, name: &str) -> String {
        [schema, name].iter().filter(|part| !part.is_empty()).map(|part| self.ident(part)).join(".")
    }

    /// Whether the other schemas of a server are other databases.
    fn schemas_are_databases(&self) -> bool {
        false
    }

    /// Sets up a new session. Returns why its views are not consistent, if they are not.
    fn prepare(&self, _: &mut dyn Database, _: &Server, _: Access) -> Result<Option<SnapshotFlaw>> {
        Ok(None)
    }

    /// The statements that set up each transaction, where a setting must not outlast one.
    fn transaction_settings(&self, _: &Server) -> String {
        String::new()
    }

    fn snapshot_transaction(&self) -> SnapshotTransaction;

    /// Whether a table of `from` was emptied or replaced after the view began, so that the view lacks its rows.
    fn snapshot_is_stale(&self, _: &mut dyn Database, _from: &str) -> Result<bool> {
        Ok(false)
    }

    /// Keeps these tables from being emptied or replaced until the view ends, if this user may. It blocks no writer.
    /// It must come first in the view.
    fn pin(&self, _: &mut dyn Database, _tables: &[&Listed]) -> Result<()> {
        Ok(())
    }

    /// An address is given only where the url's is not the one to go by.
    fn incarnation(&self, _: &mut dyn Database) -> Result<Incarnation> {
        Ok(Incarnation::default())
    }

    /// `table` is `None` for a query.
    fn storage(&self, _: &mut dyn Database, _table: Option<&Listed>, _from: &str) -> Result<Storage> {
        Ok(Storage::default())
    }

    /// Why a table can change without a trace in its change log, or in the database's own log, if it can.
    fn blind_spot(&self, _: &mut dyn Database, _: &Listed, _: Capture) -> Result<Option<String>> {
        Ok(None)
    }

    /// A query for the tables whose writes change this one's rows: each one's schema and name, whether an update does
    /// so beside a delete, and whether an insert does.
    fn cascades_sql(&self, _: &Listed) -> Option<String> {
        None
    }

    /// The rows of `cascades_sql`. `None` if this user cannot see them.
    fn cascades(&self, database: &mut dyn Database, table: &Listed) -> Result<Option<Vec<TextRow>>> {
        self.cascades_sql(table).map_or(Ok(vec![]), |sql| database.texts(&sql)).map(Some)
    }

    /// The text columns that are checked to hold JSON.
    fn json_texts(&self, _: &mut dyn Database, _: &Listed, _: &[DbColumn]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn clock(&self, database: &mut dyn Database) -> Result<Time>;

    /// The clock, and then the transactions that may yet commit a row timestamped before it.
    fn activity(&self, database: &mut dyn Database) -> Result<Activity>;

    /// The zone in which the server's other sessions timestamp rows.
    fn zone(&self, _: &mut dyn Database) -> Result<Zone> {
        Ok(Zone::Guessed(None))
    }

    /// A query for each table and view: its schema, its name, whether the name alone finds it, whether it is a view.
    /// `None` leaves the catalog to the driver.
    fn tables_sql(&self) -> Option<&'static str>;

    /// A query for the columns of a table's unique keys that cannot be NULL: the key's name and the column's, the
    /// primary key first. The third value says whether it is that one.
    fn keys_sql(&self, table: &Listed) -> Option<String>;

    /// Fills in each column's `declared`, and mends the types that an ODBC driver reports badly.
    fn retype(&self, _: &mut dyn Database, _table: Option<&Listed>, _from: &str, _: &mut [DbColumn]) -> Result<()> {
        Ok(())
    }

    /// A time as a literal for a column of that type. It is in UTC if the type has a zone.
    fn moment(&self, at: NaiveDateTime, column_type: ColumnType) -> String {
        if column_type == ColumnType::Date { format!("'{}'", at.date()) } else { format!("'{at}'") }
    }

    /// A condition that holds for every timestamp from `since` on, and may hold for earlier ones. With `undated`, it
    /// also holds for NULL and for whatever is not a time.
    fn modified_since(&self, column: &DbColumn, since: Time, undated: bool) -> String {
        window::modified_since(self, column, since, undated)
    }

    /// A query for a number that no later work will draw, or any below it.
    fn highest_sql(&self, column: &DbColumn, from: &str) -> String {
        format!("SELECT max({}) FROM {from}", self.ident(&column.source.name))
    }

    /// A number as a literal for a sequence column.
    fn ordinal(&self, number: i128, _: &DbColumn) -> String {
        number.to_string()
    }

    /// Whether `(a, b) IN (...)` is understood.
    fn has_row_values(&self) -> bool {
        true
    }

    /// A value in its canonical format, as a literal for the column.
    fn value_literal(&self, column: &DbColumn, text: &str) -> String {
        match text.parse::<i128>() {
            Ok(number) if column.source.column_type.is_exact_number() => number.to_string(),
            _ => self.literal(text),
        }
    }

    /// The expression that gives a key column's value as text for `bound_literal`. `None` if slices cannot go by it.
    fn bound_of(&self, column: &DbColumn) -> Option<String> {
        column.is_plain().then(|| column.read.clone())
    }

    fn bound_literal(&self, column: &DbColumn, text: &str) -> String {
        self.value_literal(column, text)
    }

    /// What follows ORDER BY to give one row, after passing over some.
    fn one_row_after(&self, rows: u64) -> String {
        format!("OFFSET {rows} ROWS FETCH NEXT 1 ROWS ONLY")
    }

    /// The start of a statement that makes a table which no replica needs.
    fn create_local_table(&self) -> &'static str {
        "CREATE TABLE"
    }

    /// The statement that drops a table, if it exists.
    fn drop_table(&self, qualified: &str) -> String {
        format!("DROP TABLE IF EXISTS {qualified}")
    }

    /// A condition that holds where the columns have one of these sets of values, each in its canonical format.
    fn has_key(&self, columns: &[&DbColumn], keys: &[Vec<String>]) -> String {
        let value = |(column, text): (&&DbColumn, &String)| self.value_literal(column, text);
        let names = columns.iter().map(|column| self.ident(&column.source.name)).collect_vec();
        let keys = keys.iter().map(|key| columns.iter().zip(key).map(value));
        match &names[..] {
            [name] => format!("{name} IN ({})", keys.flatten().join(", ")),
            _ if self.has_row_values() => {
                format!(
                    "({}) IN ({})",
                    names.join(", "),
                    keys.map(|mut key| format!("({})", key.join(", "))).join(", ")
                )
            }
            _ => {
                sql::any(keys.map(|key| sql::all(names.iter().zip(key).map(|(name, part)| format!("{name} = {part}")))))
            }
        }
    }

    /// Text that changes whenever one of a row's values does. `None` where `flag` capture is not offered.
    fn image(&self, _: &[&DbColumn]) -> Option<String> {
        None
    }

    /// What makes a SELECT lock its rows, and pass over those that a writer holds.
    fn lock_clause(&self) -> &'static str {
        "FOR UPDATE SKIP LOCKED"
    }

    fn triggers(&self) -> Option<&'static dyn Triggers> {
        None
    }

    /// The statements that make the table of `statements` capture, and keep it filled. `schemas` are those that the
    /// configured tables name.
    fn statement_log(&self, _name: &str, _schemas: &[&str]) -> Option<Vec<String>> {
        None
    }

    /// The statements as a script for the database's own client.
    fn script(&self, statements: &[String]) -> String {
        format!("BEGIN;\n{}COMMIT;\n", statements.iter().map(|statement| format!("{statement};\n")).join(""))
    }
}

/// How a read-only view is started, in which every later read sees the same data.
pub struct SnapshotTransaction {
    /// The client opens and ends transactions, since BEGIN means something else.
    pub(crate) by_client: bool,
    pub(crate) statements: &'static [&'static str],
    /// The statements that start a transaction which writes.
    pub(crate) writing: &'static [&'static str],
}

/// Why a session's views are not consistent.
#[derive(Clone, Copy)]
pub struct SnapshotFlaw {
    /// With the way out.
    pub why: &'static str,
    /// Even one statement may miss a row, or see it twice.
    pub tears_reads: bool,
}

/// What is known of a server's time zone.
pub enum Zone {
    Named(Tz),
    /// What suggests that it is not UTC, if anything does.
    Guessed(Option<String>),
}

/// What `trigger` capture installs.
pub trait Triggers: Sync {
    /// The time now, in microseconds since 1970.
    fn now_micros(&self) -> &'static str;

    /// The statements that make the log's table and triggers.
    fn creation(&self, log: &ChangeLog) -> Vec<String>;

    /// The statements that drop them, if they exist.
    fn removal(&self, log: &ChangeLog) -> Vec<String>;

    /// The statements that replace the triggers with the present ones, and keep the entries.
    fn renewal(&self, _: &ChangeLog) -> Vec<String> {
        Vec::new()
    }

    /// A query for whether all of the log's triggers exist and fire. It may go on with whether they need `renewal`,
    /// and with a value that changes whenever one is turned off or made anew.
    fn is_fed_sql(&self, log: &ChangeLog) -> String;
}
