//! Postgres as a sink: a table for each of a table's views, with `T_current` and `T_as_of` over them.
//!
//! All that belongs to one table changes in one transaction, which also stores how far it has come.

mod catalog;
mod encode;
mod layout;
mod rows;
mod session;
mod table;
mod views;

use std::time::Duration;

use annals_core::config::expand;
use annals_core::error::{Error, Result};
use annals_core::retry::with_retries;
use annals_core::sink::{Feed, Sink, WarehouseState};
use sqlx::postgres::PgConnectOptions;

use self::layout::LONGEST_NAME;
use self::session::Session;
use self::table::TableCopy;
use super::connect_options;
use crate::delivery::Delivery;
use crate::section::{RETRIES, SinkSection};
use crate::sql::database_url::{has_stray_at_sign, malformed_url_of};

const DEFAULT_SCHEMA: &str = "public";
/// Long enough to index a large table.
const TIMEOUT: &str = "1h";

/// Not `Debug`, because of the password.
pub(crate) struct PostgresSink {
    options: PgConnectOptions,
    schema: String,
    timeout: Duration,
    delivery: Delivery,
    /// Outside any transaction.
    idle: Option<Session>,
}

impl PostgresSink {
    /// Nothing is connected to yet.
    pub(crate) fn new(section: &SinkSection, delivery: Delivery) -> Result<Self> {
        let SinkSection { name, url, settings, .. } = *section;
        let options = if has_stray_at_sign(url) { None } else { connect_options(url) };
        let options = options.ok_or_else(|| malformed_url_of("sink", name))?;
        let schema = expand(settings.schema.as_deref().unwrap_or(DEFAULT_SCHEMA))?;
        if !(1..=LONGEST_NAME).contains(&schema.len()) {
            return Err(Error::usage(format!("{schema:?} cannot be the name of a schema"))
                .with_hint(format!("use 1 to {LONGEST_NAME} bytes")));
        }
        Ok(Self { options, schema, timeout: section.timeout(TIMEOUT)?, delivery, idle: None })
    }

    fn connect(&mut self) -> Result<Session> {
        self.idle.take().map_or_else(|| Session::open(&self.options, &self.schema, self.timeout), Ok)
    }

    /// After a failure the connection is dropped, which rolls its transaction back.
    fn in_transaction(&mut self, work: impl Fn(&mut Session) -> Result<()>) -> Result<()> {
        with_retries(RETRIES, || {
            let mut session = self.connect()?;
            session.transaction(&work)?;
            self.idle = Some(session);
            Ok(())
        })
    }
}

impl Sink for PostgresSink {
    /// One table's failure does not keep the others back, unless the server cannot be reached.
    fn deliver(&mut self, feed: &dyn Feed) -> Result<()> {
        let (warehouse, delivery, mut outcome) = (feed.warehouse()?.id, self.delivery, Ok(()));
        for table in &feed.tables()? {
            match with_retries(RETRIES, || self.connect()) {
                Ok(session) => self.idle = Some(session),
                Err(error) => return outcome.and(Err(error)),
            }
            let followed = self.in_transaction(|session| TableCopy { session, table, warehouse, delivery }.follow());
            outcome = outcome.and(followed.map_err(|error| error.about(&table.name)));
        }
        outcome
    }

    fn remove(&mut self, views: &[String], warehouse: &WarehouseState) -> Result<()> {
        self.in_transaction(|session| table::remove(session, views, warehouse.id))
    }
}
