//! Any database that has an ODBC driver. What differs between them is in their dialects.

#[cfg_attr(not(feature = "odbc"), path = "absent.rs")]
mod driver;
mod standard;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use itertools::Itertools;

use self::driver::{Driver, Rows};
use self::standard::Standard;
use super::catalogue::Listed;
use super::decode;
use super::dialect::{Dialect, ViewFlaw};
use super::mysql::MySqlSql;
use super::oracle::{Oracle, logminer};
use super::postgres::PostgresSql;
use super::sqlite::SqliteSql;
use super::sqlserver::{SqlServer, cdc};
use super::{Database, DbColumn, Relation, Select, TextRow, enclosed};
use crate::config::{Address, OdbcDialect, Plan, Server};
use crate::error::{Error, Result};
use crate::extract::log::{Log, cells};
use crate::extract::{BATCH_BYTES, BATCH_ROWS, Batch, Parts, SourceColumn, deferred};
use crate::value::ColumnType;
use crate::warehouse::Access;

pub(super) const QUERY_ALIAS: &str = "queried";

/// One row's values: the bytes of a binary one, and the text of any other.
pub(super) type Cells = Vec<Option<Vec<u8>>>;

pub(super) struct Odbc {
    driver: Driver,
    vendor: OdbcDialect,
    dialect: &'static dyn Dialect,
    view_flaw: Option<ViewFlaw>,
    settings: String,
    /// What follows each table's name until the view ends.
    pub(super) as_of: String,
    /// The columns in which a date that does not exist was read as NULL.
    zero_dates: Mutex<BTreeSet<String>>,
}

impl Odbc {
    pub(super) fn connect(server: &Server, access: Access) -> Result<Self> {
        let Address::Odbc(string, given) = &server.address else { return Err(server.malformed()) };
        let mut driver = Driver::connect(string, server)?;
        let (product, quote) = driver.product()?;
        let is = |name: &str| product.to_lowercase().contains(name);
        let vendor = given.unwrap_or(match () {
            _ if is("microsoft sql server") => OdbcDialect::Sqlserver,
            _ if is("oracle") => OdbcDialect::Oracle,
            _ => OdbcDialect::Generic,
        });
        let dialect: &dyn Dialect = match vendor {
            OdbcDialect::Sqlserver => &SqlServer,
            OdbcDialect::Oracle => &Oracle,
            OdbcDialect::Generic if is("postgres") => &PostgresSql,
            OdbcDialect::Generic if is("mysql") || is("mariadb") => &MySqlSql,
            OdbcDialect::Generic if is("sqlite") => &SqliteSql,
            _ if quote == Some('`') => &Standard { quote: "`" },
            _ => &Standard { quote: "\"" },
        };
        if is("mysql") || is("mariadb") {
            // MariaDB's driver miscounts some characters, such as Ú, as it converts them, and cuts the text short.
            driver.execute("SET character_set_client = utf8mb4, character_set_connection = utf8mb4, character_set_results = utf8mb4")?;
            driver.read_narrow();
        }
        let (settings, (as_of, zero_dates)) = (dialect.transaction_settings(server), Default::default());
        let mut odbc = Self { driver, vendor, dialect, view_flaw: None, settings, as_of, zero_dates };
        odbc.view_flaw = dialect.prepare(&mut odbc, server, access)?;
        Ok(odbc)
    }

    /// Hands over each row, with values of these types, for as long as `take` returns true.
    pub(super) fn each(
        &self,
        sql: &str,
        types: &[ColumnType],
        mut take: impl FnMut(Cells) -> Result<bool>,
    ) -> Result<()> {
        let mut rows = self.driver.execute(sql)?;
        while let Some(row) = rows.next(types)?
            && take(row)?
        {}
        Ok(())
    }
}

/// The type in which a column's values are fetched.
pub(super) fn fetched(column: &SourceColumn) -> ColumnType {
    if column.loose { ColumnType::Text } else { column.column_type }
}

fn all_texts(mut rows: Rows) -> Result<Vec<TextRow>> {
    let types = vec![ColumnType::Text; rows.width()?];
    std::iter::from_fn(|| rows.next(&types).transpose()).map_ok(TextRow::of_cells).collect()
}

impl Database for Odbc {
    fn dialect(&self) -> &'static dyn Dialect {
        self.dialect
    }

    fn texts(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        all_texts(self.driver.execute(sql)?)
    }

    fn begin(&mut self) -> Result<()> {
        let view = self.dialect.view();
        if view.by_client {
            self.driver.open_transaction()?;
        }
        self.open_with(view.statements)
    }

    fn transaction_settings(&self) -> &str {
        &self.settings
    }

    fn end(&mut self) -> Result<()> {
        self.as_of.clear();
        if self.dialect.view().by_client { self.driver.roll_back() } else { self.texts("ROLLBACK").map(drop) }
    }

    fn view_flaw(&self) -> Option<ViewFlaw> {
        self.view_flaw
    }

    fn tables(&mut self) -> Result<Vec<TextRow>> {
        if let Some(sql) = self.dialect.tables_sql() {
            return self.texts(sql);
        }
        let listed = all_texts(self.driver.tables()?)?;
        let names = listed.iter().counts_by(|row| row.text(2));
        let entry = |row: &TextRow| {
            let [is_unique, is_view] =
                [names[row.text(2)] == 1, row.text(3) == "VIEW"].map(|is| if is { "1" } else { "0" });
            TextRow([row.text(1), row.text(2), is_unique, is_view].map(|text| Some(text.into())).into())
        };
        Ok(listed.iter().map(entry).collect())
    }

    fn keys(&mut self, table: &Listed) -> Result<Vec<TextRow>> {
        if let Some(sql) = self.dialect.keys_sql(table) {
            return self.texts(&sql);
        }
        let parts = all_texts(self.driver.primary_key(&table.schema, &table.name)?)?;
        Ok(parts.iter().map(|part| TextRow(vec![None, Some(part.text(3).into()), Some("1".into())])).collect())
    }

    fn describe(&mut self, relation: Relation, _: &Plan) -> Result<(String, Vec<DbColumn>)> {
        let (table, from) = match relation {
            Relation::Table(table) => (Some(table), self.qualified(&table.schema, &table.name) + &self.as_of),
            Relation::Query(query) => (None, format!("{} {QUERY_ALIAS}", enclosed(query))),
        };
        let reported = self.driver.execute(&format!("SELECT * FROM {from} WHERE 1 = 0"))?.columns()?;
        let column = |mut source: SourceColumn| {
            let (read, unknown) = (self.ident(&source.name), source.column_type == ColumnType::Unknown);
            source.column_type = if unknown { ColumnType::Text } else { source.column_type };
            DbColumn { unknown, source, ..DbColumn::new("", ColumnType::Unknown, "", read) }
        };
        let mut columns = reported.into_iter().map(column).collect_vec();
        self.dialect.retype(self, (table, &from), &mut columns)?;
        Ok((from, columns))
    }

    fn select(&mut self, select: Select) -> Result<Parts<'_>> {
        let types = select.columns.iter().map(|(_, column)| fetched(&column.source)).collect_vec();
        let (mut source, zero_dates) = (self.driver.execute(&select.sql())?, &self.zero_dates);
        let (select, mut first_line) = (Arc::new(select), 1);
        let mut next_part = move || {
            let (mut rows, mut bytes) = (Vec::new(), 0);
            while rows.len() < BATCH_ROWS
                && bytes < BATCH_BYTES
                && let Some(row) = source.next(&types)?
            {
                bytes += row.iter().flatten().map(Vec::len).sum::<usize>();
                rows.push(row);
            }
            let (select, line) = (select.clone(), first_line);
            first_line += rows.len() as i64;
            Ok((!rows.is_empty()).then(|| deferred(move || batch(&select, line, &rows, zero_dates))))
        };
        Ok(Box::new(std::iter::from_fn(move || next_part().transpose())))
    }

    fn remarks(&mut self) -> Vec<String> {
        let columns = std::mem::take(self.zero_dates.get_mut().unwrap_or_else(PoisonError::into_inner));
        columns.iter().map(|name| crate::extract::zero_dates(name)).collect()
    }
}

fn batch(select: &Select, first_line: i64, rows: &[Cells], zero_dates: &Mutex<BTreeSet<String>>) -> Result<Batch> {
    let mut columns =
        (0..select.columns.len()).map(|at| rows.iter().map(|row| row[at].as_deref()).collect_vec()).collect_vec();
    decode::drop_zero_dates(select, &mut columns, cells::is_no_date, zero_dates);
    decode::batch(select, first_line, &columns, |raw| raw.parsed())
}

/// The dialect that the config names, which needs no connection.
pub(crate) fn dialect_of(server: &Server) -> Option<&'static dyn Dialect> {
    match server.address {
        Address::Odbc(_, Some(OdbcDialect::Sqlserver)) => Some(&SqlServer),
        Address::Odbc(_, Some(OdbcDialect::Oracle)) => Some(&Oracle),
        _ => None,
    }
}

fn has_no_log() -> Error {
    Error::usage("over ODBC, log capture is for SQL Server and Oracle")
        .with_hint("use a postgres:// or mysql:// url, or another capture mode")
}

pub(super) fn connect_to_log(server: &Server) -> Result<Box<dyn Log>> {
    let viewer = Odbc::connect(server, Access::Read)?;
    match viewer.vendor {
        OdbcDialect::Sqlserver => Ok(Box::new(cdc::Cdc::connect(viewer, Odbc::connect(server, Access::Read)?)?)),
        OdbcDialect::Oracle => Ok(Box::new(logminer::LogMiner::connect(viewer, Odbc::connect(server, Access::Read)?)?)),
        _ => Err(has_no_log()),
    }
}

/// The script with which an administrator has the server log these tables, each a schema and a name.
pub(crate) fn log_installation(server: &Server, tables: &[&str]) -> Result<String> {
    let Address::Odbc(_, given) = server.address else { return Err(has_no_log()) };
    let tables = tables.iter().map(|from| from.split_once('.').unwrap_or(("", from))).collect_vec();
    match given.map_or_else(|| Odbc::connect(server, Access::Read).map(|odbc| odbc.vendor), Ok)? {
        OdbcDialect::Sqlserver => Ok(SqlServer.script(&cdc::installation(&tables))),
        OdbcDialect::Oracle => Ok(Oracle.script(&logminer::installation(&tables))),
        _ => Err(has_no_log()),
    }
}
