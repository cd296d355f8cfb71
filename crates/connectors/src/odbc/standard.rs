//! A database of which annals knows nothing. It is sent standard SQL, and its driver is asked for the catalog.

use annals_core::error::Result;
use annals_core::time;
use annals_core::value::ColumnType;
use annals_core::value::time::Time;
use chrono::NaiveDateTime;

use crate::listed::Listed;
use crate::sql::dialect::{Dialect, SnapshotTransaction};
use crate::sql::watermark::Activity;
use crate::sql::{Database, DbColumn};

const BLIND: &str = "annals cannot see this database's clock or its open transactions, so each run looks at every row \
                     for late commits";

pub(super) struct Standard {
    pub(super) quote: &'static str,
}

impl Dialect for Standard {
    fn grammar(&self) -> &'static dyn sqlparser::dialect::Dialect {
        &sqlparser::dialect::GenericDialect {}
    }

    fn ident(&self, name: &str) -> String {
        format!("{0}{1}{0}", self.quote, name.replace(self.quote, &self.quote.repeat(2)))
    }

    fn snapshot_transaction(&self) -> SnapshotTransaction {
        SnapshotTransaction { by_client: true, statements: &[], writing: &[] }
    }

    fn clock(&self, _: &mut dyn Database) -> Result<Time> {
        Ok(time::now())
    }

    fn activity(&self, _: &mut dyn Database) -> Result<Activity> {
        Ok(Activity { clock: time::now(), ..Activity::default() }.unseen(BLIND))
    }

    fn tables_sql(&self) -> Option<&'static str> {
        None
    }

    fn keys_sql(&self, _: &Listed) -> Option<String> {
        None
    }

    /// The driver turns these into its database's own format.
    fn moment(&self, at: NaiveDateTime, column_type: ColumnType) -> String {
        if column_type == ColumnType::Date { format!("{{d '{}'}}", at.date()) } else { format!("{{ts '{at}'}}") }
    }

    /// Databases agree on no way to pass over rows.
    fn bound_of(&self, _: &DbColumn) -> Option<String> {
        None
    }

    fn has_row_values(&self) -> bool {
        false
    }
}
