//! The questions that read history. While a run holds the warehouse, they are answered from its published copy.

use annals_history::query::restated::restated;
use std::path::Path;
use std::time::Duration;

use annals_connectors::published::known;
use annals_connectors::storage::transfer;
use annals_core::config::ChangeMode;
use annals_core::error::{ErrorKind, Result};
use annals_core::fs::{Access, atomic};
use annals_core::time;
use annals_history::published;
use annals_history::query::changes::{self, Period};
use annals_history::query::{Rows, overview, rejects, versions};
use annals_history::table::Table;
use annals_history::warehouse::Warehouse;
use chrono::{DateTime, Utc};

use crate::project::Annals;

/// What [`Annals::known_at`] gives.
pub struct KnownAt<'a> {
    annals: &'a Annals,
    at: DateTime<Utc>,
}

impl KnownAt<'_> {
    /// What [`Annals::show`] gave then, in the table's present shape.
    pub fn show(&self, table: &str, as_of: Option<DateTime<Utc>>, condition: Option<&str>) -> Result<Rows> {
        versions::show(self.annals.readable()?, table, as_of, Some(self.at), condition)
    }

    /// The same for [`Annals::history`].
    pub fn history(&self, table: &str, key: &[String]) -> Result<Rows> {
        let warehouse = self.annals.readable()?;
        let key = self.annals.stored_key(&Table::named(&warehouse, table)?, key)?;
        versions::history(warehouse, table, &key, Some(self.at))
    }

    /// Where its history differs from that of an earlier load time, in the past which that one had.
    pub fn restated_since(&self, table: &str, earlier: DateTime<Utc>) -> Result<Rows> {
        restated(self.annals.readable()?, table, earlier, self.at)
    }
}

impl Annals {
    /// A table as it is, or as it was at a time. `condition` is in DuckDB's SQL.
    pub fn show(&self, table: &str, as_of: Option<DateTime<Utc>>, condition: Option<&str>) -> Result<Rows> {
        self.ask(None, |warehouse| versions::show(warehouse, table, as_of, None, condition))
    }

    /// One key's versions, with what changed in each. `key` has a value for each of its columns, as `show` writes it.
    pub fn history(&self, table: &str, key: &[String]) -> Result<Rows> {
        self.ask(None, |warehouse| {
            let key = self.stored_key(&Table::named(&warehouse, table)?, key)?;
            versions::history(warehouse, table, &key, None)
        })
    }

    /// The rows that were added, changed or deleted. With a `mode`, they are a changelog in time order.
    pub fn changes(&self, table: &str, period: Period, mode: Option<ChangeMode>) -> Result<Rows> {
        self.ask(Some(table), |warehouse| changes::changes(warehouse, table, period, mode))
    }

    /// A read-only query in DuckDB's SQL.
    pub fn sql(&self, query: &str) -> Result<Rows> {
        // What was displaced is not published.
        if query.to_lowercase().contains("_known_at") {
            return Ok(Rows::of_sql(self.readable()?, query));
        }
        self.ask(None, |warehouse| Ok(Rows::of_sql(warehouse, query)))
    }

    /// The warehouse as it was at a load time, before any later run added to it or changed its past.
    pub fn known_at(&self, at: DateTime<Utc>) -> KnownAt<'_> {
        KnownAt { annals: self, at }
    }

    /// The ledger, or one table's part of it.
    pub fn runs(&self, table: Option<&str>) -> Result<Rows> {
        annals_history::query::status::runs(self.readable()?, table)
    }

    /// The quarantined rows of one table or of all, and whether a later run has resolved each.
    pub fn rejects(&self, table: Option<&str>, only_unresolved: bool) -> Result<Rows> {
        rejects::rejects(self.readable()?, table, only_unresolved)
    }

    /// Writes one HTML page on every table's freshness and changes.
    pub fn report(&self, page: &Path) -> Result<()> {
        let tables = overview::overview(&self.readable()?, &self.sections()?)?;
        transfer::write_to(page, |page| crate::report::write(page, &self.path, &tables))
    }

    fn ask(&self, changes_of: Option<&str>, question: impl FnOnce(Warehouse) -> Result<Rows>) -> Result<Rows> {
        let (warehouse, warning) = self.readable_at_once(changes_of)?;
        Ok(question(warehouse)?.with_warnings(warning))
    }

    /// The warehouse or, while it is busy, its published copy with a warning that says so. The copy lacks the values
    /// that were replaced in place, so it may not serve for the `changes_of` a table.
    fn readable_at_once(&self, changes_of: Option<&str>) -> Result<(Warehouse, Option<String>)> {
        let busy = match Warehouse::open(&self.path, Access::Read, Duration::ZERO, self.limits) {
            Err(error) if error.kind() == ErrorKind::Busy => error,
            opened => return Ok((opened?, None)),
        };
        let folders = known::folders(&self.path).unwrap_or_default();
        let found = folders.iter().find_map(|folder| Some((folder, published::copy::open(folder, self.limits).ok()?)));
        let Some((folder, (mut copy, at))) = found else { return Ok((self.readable()?, None)) };
        if let Some(name) = changes_of
            && Table::find(&copy, name)?.is_some_and(|table| table.has_replaced_values())
        {
            return Ok((self.readable()?, None));
        }
        copy.path = atomic::resolved(&self.path);
        let warning = format!("{busy}, so this is the published copy of {} in {}", time::display(at), folder.display());
        Ok((copy, Some(warning)))
    }
}
