//! The runs, and where each table stands.

use annals_core::config::{Strategy, same_name};
use annals_core::error::{Error, Result};
use annals_core::source::Lag;
use annals_core::source::checkpoint::{EVENTS, LOG};
use annals_core::sql::{self, Literal};
use annals_core::time;
use annals_core::value::time::Time;
use chrono::TimeDelta;
use itertools::Itertools;

use super::rows::Rows;
use crate::catalog::ledger::OBSERVES;
use crate::table::Table;
use crate::warehouse::{Warehouse, time_at};

pub fn runs(warehouse: Warehouse, table: Option<&str>) -> Result<Rows> {
    let of_table = format!("lower(table_name) = lower(coalesce({}, table_name))", table.map(str::trim).sql());
    // A table whose first run was refused has runs and no entry.
    if let Some(name) = table
        && warehouse.count(&format!("SELECT count(*) FROM _annals.runs WHERE {of_table}"))? == 0
    {
        Table::named(&warehouse, name)?;
    }
    let later = if warehouse.format < 2 {
        "0::BIGINT AS verified, 0::BIGINT AS repaired, NULL::VARCHAR AS source"
    } else {
        "verified, repaired, source"
    };
    let sql = format!(
        "SELECT run, table_name AS \"table\", kind, status, input, as_of, started_at,
                read, inserted, updated, deleted, unchanged, rejected, error, {later}
         FROM _annals.runs WHERE {of_table} ORDER BY run"
    );
    Ok(Rows::new(warehouse, sql))
}

/// Where a table stands in its log or topic.
#[derive(Default)]
pub struct LogStanding {
    pub table: String,
    pub position: String,
    /// When nothing was last left to read.
    pub complete_at: Time,
    /// What is left now.
    pub lag: Lag,
}

impl LogStanding {
    fn row(&self) -> String {
        let Self { table, position, complete_at, lag: Lag { bytes, messages, retained } } = self;
        let lag = if bytes.or(*messages) == Some(0) { 0 } else { (time::now() - complete_at).num_seconds().max(0) };
        let figures = [bytes, messages, retained].map(|figure| figure.map(u64::cast_signed).sql());
        format!(", ({}, {}, {lag}, {})", table.sql(), position.sql(), figures.join(", "))
    }
}

/// One row for each of the tables, and an error if one was last loaded over `max_age` ago, or never.
pub fn status(
    warehouse: Warehouse,
    configured: &[&String],
    names: &[String],
    backlogs: &[LogStanding],
    max_age: Option<TimeDelta>,
) -> Result<(Rows, Option<Error>)> {
    let is_named = sql::any(names.iter().map(|name| format!("lower(\"table\") = lower({})", name.trim().sql())));
    let sql = format!(
        "SELECT s.*, b.* EXCLUDE (name) FROM ({}) s
         LEFT JOIN (VALUES ('', '', 0::BIGINT, 0::BIGINT, 0::BIGINT, 0::BIGINT){}) b(name, position, lag_seconds, lag_bytes, lag_messages, retained_wal_bytes)
                ON lower(b.name) = lower(s.\"table\")
         WHERE {} ORDER BY lower(s.\"table\")",
        standing(&warehouse, configured)?,
        backlogs.iter().map(LogStanding::row).format(""),
        if names.is_empty() { "true" } else { &is_named }
    );
    let loads: Vec<(String, Option<Time>)> = warehouse
        .rows(&format!("SELECT \"table\", epoch_us(loaded_at) FROM ({sql})"), |row| {
            Ok((row.get(0)?, time_at(row, 1)?))
        })?;
    if let Some(unknown) = names.iter().find(|name| !loads.iter().any(|(table, _)| same_name(table, name))) {
        Table::named(&warehouse, unknown)?;
    }
    let stale = loads.iter().filter(|(_, at)| max_age.is_some_and(|age| at.is_none_or(|at| time::now() - at > age)));
    let cause = stale.map(|(table, at)| match at {
        Some(at) => format!("{table} was last loaded at {}", time::display(*at)),
        None => format!("{table} has never been loaded"),
    });
    let error = Some(cause.format("; ").to_string()).filter(|cause| !cause.is_empty()).map(|cause| {
        Error::refused(format!("older than --max-age: {cause}"))
            .with_hint("`annals runs` shows what was refused or failed")
    });
    Ok((Rows::new(warehouse, sql), error))
}

/// A query with one row for each table that is stored, configured or was tried.
pub(super) fn standing(warehouse: &Warehouse, configured: &[&String]) -> Result<String> {
    let mut sizes = vec!["SELECT CAST(NULL AS BIGINT) AS table_id, 0 AS rows, 0 AS versions".to_owned()];
    for table in Table::every(warehouse)? {
        let keeps_past = table.strategy() != Strategy::Overwrite;
        sizes.push(format!(
            "SELECT {}, count(*), count(*) + (SELECT count(*) FROM {} WHERE {keeps_past} AND NOT superseded) FROM {}",
            table.id,
            table.closed(),
            table.open()
        ));
    }
    Ok(format!(
        "WITH names AS (
             SELECT lower(table_name) AS folded, min(table_name) AS name
             FROM (SELECT table_name FROM _annals.runs UNION SELECT unnest(CAST([{configured}] AS VARCHAR[]))) GROUP BY folded
         ), latest AS (
             SELECT lower(table_name) AS folded, max(run) AS last_run, arg_max(status, run) AS last_status,
                    max(finished_at) FILTER (status = 'loaded' AND {OBSERVES}) AS loaded_at
             FROM _annals.runs GROUP BY folded
         )
         SELECT coalesce(t.table_name, n.name) AS \"table\", t.strategy, s.rows, s.versions, t.newest AS as_of,
                greatest(l.loaded_at, if(p.origin LIKE '{LOG}%' OR p.origin = '{EVENTS}', p.current_load, NULL)) AS loaded_at, l.last_run, coalesce(l.last_status, 'never run') AS last_status, p.last_load, p.current_load, p.held_by
         FROM names n
         LEFT JOIN _annals.tables t ON lower(t.table_name) = n.folded
         LEFT JOIN ({sizes}) s ON s.table_id = t.table_id
         LEFT JOIN latest l ON l.folded = n.folded
         LEFT JOIN _annals.positions p ON lower(p.table_name) = n.folded
         ORDER BY n.folded",
        configured = configured.iter().map(|name| name.trim().sql()).format(", "),
        sizes = sizes.join(" UNION ALL ")
))
}
