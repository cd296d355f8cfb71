//! Any database that has an ODBC driver. What differs between them is in their dialects.

#[cfg_attr(not(feature = "odbc"), path = "absent.rs")]
mod driver;
mod standard;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use annals_core::change::cells;
use annals_core::config::Plan;
use annals_core::error::Result;
use annals_core::fs::Access;
use annals_core::input::{BATCH_BYTES, BATCH_ROWS, Batch, Parts, SourceColumn, deferred};
use annals_core::value::ColumnType;
use itertools::Itertools;

use self::driver::{Driver, ResultSet};
use self::standard::Standard;
use crate::listed::Listed;
use crate::sql::dialect::{Dialect, SnapshotFlaw};
use crate::sql::server::Server;
use crate::sql::{Cells, Database, DbColumn, QUERY_ALIAS, Relation, Select, TextRow, decode, enclosed};

pub(crate) struct Odbc {
    driver: Driver,

    dialect: &'static dyn Dialect,
    snapshot_flaw: Option<SnapshotFlaw>,
    settings: String,
    /// What follows each table's name until the view ends.
    pub(super) as_of: String,
    /// The columns in which a date that does not exist was read as NULL.
    zero_dates: Mutex<BTreeSet<String>>,
}

impl Odbc {
    /// `choose` is given the product's name in lower case, and returns its dialect. `None` stands for standard SQL.
    pub(crate) fn connect(
        string: &str,
        server: &Server,
        access: Access,
        choose: impl FnOnce(&str) -> Option<&'static dyn Dialect>,
    ) -> Result<Self> {
        let mut driver = Driver::connect(string, server)?;
        let (product, quote) = driver.product()?;
        let product = product.to_lowercase();
        let is = |name: &str| product.contains(name);
        let standard = if quote == Some('`') { &Standard { quote: "`" } } else { &Standard { quote: "\"" } };
        let dialect = choose(&product).unwrap_or(standard);
        if is("mysql") || is("mariadb") {
            // MariaDB's driver miscounts some characters, such as Ú, as it converts them, and cuts the text short.
            driver.execute("SET character_set_client = utf8mb4, character_set_connection = utf8mb4, character_set_results = utf8mb4")?;
            driver.read_narrow();
        }
        let (settings, (as_of, zero_dates)) = (dialect.transaction_settings(server), Default::default());
        let mut odbc = Self { driver, dialect, snapshot_flaw: None, settings, as_of, zero_dates };
        odbc.snapshot_flaw = dialect.prepare(&mut odbc, server, access)?;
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
pub(crate) fn fetched(column: &SourceColumn) -> ColumnType {
    if column.untyped { ColumnType::Text } else { column.column_type }
}

fn all_texts(mut rows: ResultSet) -> Result<Vec<TextRow>> {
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
        let view = self.dialect.snapshot_transaction();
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
        if self.dialect.snapshot_transaction().by_client {
            self.driver.roll_back()
        } else {
            self.texts("ROLLBACK").map(drop)
        }
    }

    fn snapshot_flaw(&self) -> Option<SnapshotFlaw> {
        self.snapshot_flaw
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
        self.dialect.retype(self, table, &from, &mut columns)?;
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
        columns.iter().map(|name| annals_core::input::zero_dates(name)).collect()
    }
}

fn batch(select: &Select, first_line: i64, rows: &[Cells], zero_dates: &Mutex<BTreeSet<String>>) -> Result<Batch> {
    let mut columns =
        (0..select.columns.len()).map(|at| rows.iter().map(|row| row[at].as_deref()).collect_vec()).collect_vec();
    decode::drop_zero_dates(select, &mut columns, cells::is_no_date, zero_dates);
    decode::batch(select, first_line, &columns, |raw| raw.parsed())
}
