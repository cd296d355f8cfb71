//! The calls into the ODBC driver manager. Each value is fetched by itself and whole, so no buffer can cut it short.

use std::time::{Duration, Instant};

use annals_core::error::{Error, Result};
use annals_core::input::SourceColumn;
use annals_core::value::{ColumnType, float_text};
use itertools::Itertools;
use odbc_api::handles::StatementImpl;
use odbc_api::{Connection, ConnectionOptions, Cursor, CursorImpl, CursorRow, DataType, Nullable, ResultSetMetadata};

use crate::sql::server::Server;
use crate::sql::{Cells, link};

/// ODBC's code for a GUID.
const GUID: i16 = -11;

pub(super) struct Driver {
    /// `None` only while it is dropped.
    connection: Option<Connection<'static>>,
    faults: Faults,
    narrow: bool,
}

/// What a failure is explained by. Unlike a connection, threads can share it.
struct Faults {
    passwords: Vec<String>,
    patience: Duration,
}

pub(super) struct ResultSet<'a> {
    faults: &'a Faults,
    /// `None` for a statement without a result.
    cursor: Option<CursorImpl<StatementImpl<'a>>>,
    /// `None` if text is narrow.
    wide: Option<Vec<u16>>,
}

impl Faults {
    fn of(&self, error: &odbc_api::Error) -> Error {
        let (cause, state) = match error {
            odbc_api::Error::Diagnostics { record, .. } => (record.to_string(), record.state.as_str()),
            other => (other.to_string(), ""),
        };
        let cause = self.passwords.iter().fold(cause, |cause, password| cause.replace(password, "***"));
        link::fault_of(
            cause.split_once("Message: ").map_or(&*cause, |(_, own)| own).split_whitespace().join(" "),
            state,
        )
    }

    fn ask<T>(&self, question: impl FnOnce() -> Result<T, odbc_api::Error>) -> Result<T> {
        let asked = Instant::now();
        question().map_err(|error| match asked.elapsed() < self.patience {
            true => self.of(&error).about("the source failed"),
            false => link::timed_out(self.patience),
        })
    }
}

impl Driver {
    pub(super) fn connect(string: &str, server: &Server) -> Result<Self> {
        let faults = Faults { passwords: passwords(string), patience: server.statement_timeout };
        let seconds = server.connect_timeout.as_secs_f64().ceil() as u32;
        let options = ConnectionOptions { login_timeout_sec: Some(seconds), ..ConnectionOptions::default() };
        // MariaDB's driver 3.1 reads past the length that it is given, and takes what follows for more of the last value.
        let ended = format!("{};\0", string.trim_end_matches(';'));
        let string = &ended[..ended.len() - 1];
        let connected = odbc_api::environment().and_then(|all| all.connect_with_connection_string(string, options));
        let connection = connected.map_err(|error| {
            faults.of(&error).about(format!("cannot connect to source {:?}", server.name)).with_hint(
                "check the connection string in its url, and that the database is there. `odbcinst -q -d` lists the drivers",
            )
        })?;
        Ok(Self { connection: Some(connection), faults, narrow: false })
    }

    fn ask<'a, T>(&'a self, question: impl FnOnce(&'a Connection<'static>) -> Result<T, odbc_api::Error>) -> Result<T> {
        let connection = self.connection.as_ref().ok_or_else(|| Error::failed("the connection is closed"))?;
        self.faults.ask(|| question(connection))
    }

    /// The database's name for itself, and the mark in which it takes a name.
    pub(super) fn product(&self) -> Result<(String, Option<char>)> {
        self.ask(|connection| Ok((connection.database_management_system_name()?, connection.identifier_quote_char()?)))
    }

    /// Takes text as the session sends it, which must be in UTF-8. Otherwise the driver converts it to UTF-16.
    pub(super) fn read_narrow(&mut self) {
        self.narrow = true;
    }

    pub(super) fn open_transaction(&self) -> Result<()> {
        self.ask(|connection| connection.set_autocommit(false))
    }

    pub(super) fn roll_back(&self) -> Result<()> {
        self.ask(|connection| connection.rollback().and_then(|()| connection.set_autocommit(true)))
    }

    fn rows<'a>(&'a self, cursor: Option<CursorImpl<StatementImpl<'a>>>) -> ResultSet<'a> {
        ResultSet { faults: &self.faults, cursor, wide: (!self.narrow).then(Vec::new) }
    }

    pub(super) fn execute(&self, sql: &str) -> Result<ResultSet<'_>> {
        let seconds = self.faults.patience.as_secs_f64().ceil() as usize;
        self.ask(|connection| connection.execute(sql, (), Some(seconds))).map(|cursor| self.rows(cursor))
    }

    /// The result of SQLTables.
    pub(super) fn tables(&self) -> Result<ResultSet<'_>> {
        let listed = self.ask(|connection| {
            let catalog = connection.current_catalog().unwrap_or_default();
            connection.preallocate()?.into_tables_cursor(&catalog, "%", "%", "TABLE,VIEW")
        });
        listed.map(|cursor| self.rows(Some(cursor)))
    }

    /// The result of SQLPrimaryKeys.
    pub(super) fn primary_key(&self, schema: &str, name: &str) -> Result<ResultSet<'_>> {
        let schema = Some(schema).filter(|schema| !schema.is_empty());
        let listed = self.ask(|connection| connection.preallocate()?.into_primary_keys_cursor(None, schema, name));
        listed.map(|cursor| self.rows(Some(cursor)))
    }
}

/// odbc-api panics if a connection that is lost cannot be closed.
impl Drop for Driver {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take() else { return };
        let _ = connection.rollback();
        let mut handle = connection.into_handle();
        if handle.disconnect().is_err() {
            std::mem::forget(handle);
        }
    }
}

/// The same holds for a cursor. Freeing its statement closes it too.
impl Drop for ResultSet<'_> {
    fn drop(&mut self) {
        self.cursor.take().map(CursorImpl::into_stmt);
    }
}

impl ResultSet<'_> {
    pub(super) fn width(&mut self) -> Result<usize> {
        self.faults.ask(|| self.cursor.as_mut().map_or(Ok(0), |cursor| cursor.num_result_cols().map(|n| n as usize)))
    }

    /// A column of a type that annals does not know has the type `Unknown`.
    pub(super) fn columns(&mut self) -> Result<Vec<SourceColumn>> {
        let (width, Some(cursor)) = (self.width()? as u16, &mut self.cursor) else { return Ok(vec![]) };
        let column = |number| {
            let reported = cursor.col_data_type(number)?;
            let (column_type, untyped) = stored_type(reported, || cursor.column_is_unsigned(number).unwrap_or(false));
            Ok(SourceColumn { name: cursor.col_name(number)?, column_type, untyped })
        };
        self.faults.ask(|| (1..=width).map(column).collect())
    }

    /// The next row's values, as a log writes those of the types.
    pub(super) fn next(&mut self, types: &[ColumnType]) -> Result<Option<Cells>> {
        let Self { faults, cursor: Some(cursor), wide } = self else { return Ok(None) };
        faults.ask(|| {
            let Some(mut row) = cursor.next_row()? else { return Ok(None) };
            (1..).zip(types).map(|(number, to)| value(&mut row, number, *to, wide)).try_collect().map(Some)
        })
    }
}

fn value(
    row: &mut CursorRow,
    number: u16,
    to: ColumnType,
    wide: &mut Option<Vec<u16>>,
) -> Result<Option<Vec<u8>>, odbc_api::Error> {
    let mut bytes = Vec::new();
    Ok(match (to, wide) {
        (ColumnType::Blob, _) => row.get_binary(number, &mut bytes)?.then_some(bytes),
        // As text, a driver may round it.
        (ColumnType::Float | ColumnType::Double, _) => {
            let mut double = Nullable::<f64>::null();
            row.get_data(number, &mut double)?;
            double.into_opt().map(|double| float_text(double).into())
        }
        (_, None) => row.get_text(number, &mut bytes)?.then_some(bytes),
        (_, Some(wide)) => {
            // odbc-api clears the whole buffer for each value, so one long value must not size it for the rest.
            wide.clear();
            wide.shrink_to(256);
            // Half of a surrogate pair becomes a byte that is not UTF-8, which makes its row a bad one.
            row.get_wide_text(number, wide)?.then(|| match String::from_utf16(wide) {
                Ok(text) if to == ColumnType::Uuid => text.to_lowercase().into(),
                text => text.map_or(vec![0xff], String::into_bytes),
            })
        }
    })
}

/// Also returns whether the type is only a suggestion.
fn stored_type(reported: DataType, is_unsigned: impl FnOnce() -> bool) -> (ColumnType, bool) {
    use {ColumnType as Stored, DataType::*};
    let integer = |bits| (Stored::Integer { bits, signed: !is_unsigned() }, false);
    match reported {
        Bit => (Stored::Boolean, false),
        TinyInt => integer(8),
        SmallInt => integer(16),
        Integer => integer(32),
        BigInt => integer(64),
        Real => (Stored::Float, false),
        Float { .. } | Double => (Stored::Double, false),
        // Drivers make up the digits of a number that declares none, and a value must not be rounded to them.
        Numeric { precision, scale } | Decimal { precision, scale } => {
            (format!("decimal({precision},{scale})").parse().unwrap_or(Stored::BIGINT), true)
        }
        Date => (Stored::Date, false),
        // A seventh digit of the second is kept wherever a value has one.
        Time { precision } => (Stored::Time, precision > 6),
        Timestamp { precision } => (Stored::Timestamp, precision > 6),
        Binary { .. } | Varbinary { .. } | LongVarbinary { .. } => (Stored::Blob, false),
        Other { data_type, .. } if data_type.0 == GUID => (Stored::Uuid, false),
        Other { .. } | Unknown => (Stored::Unknown, false),
        _ => (Stored::Text, false),
    }
}

/// A driver's message may quote the connection string.
fn passwords(string: &str) -> Vec<String> {
    let pattern = regex::Regex::new(r"(?i)(?:pwd|password|secret|token)\s*=\s*(?:\{((?:[^}]|\}\})+)\}|([^;]+))");
    let found = pattern.iter().flat_map(|pattern| pattern.captures_iter(string));
    found.filter_map(|found| found.get(1).or(found.get(2))).map(|password| password.as_str().into()).collect()
}
