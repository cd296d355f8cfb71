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
        "0::BIGINT AS verified, 0::BIGINT AS repaired, NULL::VARCHAR AS source, NULL::VARCHAR AS shard"
    } else {
        "verified, repaired, source, shard"
    };
    let sql = format!(
        "SELECT run, table_name AS \"table\", kind, status, input, as_of, started_at,
                read, inserted, updated, deleted, unchanged, rejected, error, {later}, finished_at
         FROM _annals.runs WHERE {of_table} ORDER BY run"
    );
    Ok(Rows::new(warehouse, sql))
}

/// A table that has a section.
pub struct Configured {
    pub name: String,
    /// Empty unless it has a `source_column`.
    pub shards: Vec<String>,
}

/// Where a table, or a shard of it, stands in its log or topic.
#[derive(Default)]
pub struct LogStanding {
    pub table: String,
    pub shard: Option<String>,
    pub position: String,
    /// When nothing was last left to read.
    pub complete_at: Time,
    /// What is left now.
    pub lag: Lag,
}

impl LogStanding {
    fn row(&self) -> String {
        let Self { table, shard, position, complete_at, lag: Lag { bytes, messages, retained } } = self;
        let lag = if bytes.or(*messages) == Some(0) { 0 } else { (time::now() - complete_at).num_seconds().max(0) };
        let figures = [bytes, messages, retained].map(|figure| figure.map(u64::cast_signed).sql());
        let position = shard.as_ref().map_or_else(|| position.clone(), |shard| format!("{shard}: {position}"));
        format!(", ({}, {}, {lag}, {})", table.sql(), position.sql(), figures.join(", "))
    }
}

/// One row for each of the tables. No names means all. A table with shards has the figures of the one that is most behind.
pub fn status(
    warehouse: Warehouse,
    configured: &[Configured],
    names: &[String],
    backlogs: &[LogStanding],
) -> Result<Rows> {
    let sql = format!(
        "SELECT s.*, b.* EXCLUDE (name) FROM ({}) s
         LEFT JOIN (
             SELECT name, string_agg(position, '; ' ORDER BY position) AS position, max(COLUMNS('^lag_|^retained_'))
             FROM (VALUES ('', '', 0::BIGINT, 0::BIGINT, 0::BIGINT, 0::BIGINT){}) b(name, position, lag_seconds, lag_bytes, lag_messages, retained_wal_bytes)
             GROUP BY name
         ) b ON lower(b.name) = lower(s.\"table\")
         WHERE {} ORDER BY lower(s.\"table\")",
        standing(&warehouse, configured)?,
        backlogs.iter().map(LogStanding::row).format(""),
        is_named("s.\"table\"", names)
    );
    if !names.is_empty() {
        let listed: Vec<String> = warehouse.rows(&format!("SELECT \"table\" FROM ({sql})"), |row| row.get(0))?;
        if let Some(unknown) = names.iter().find(|name| !listed.iter().any(|table| same_name(table, name))) {
            Table::named(&warehouse, unknown)?;
        }
    }
    Ok(Rows::new(warehouse, sql))
}

/// An error if a table or a shard was last loaded over `max_age` ago, or never, or if its last run did not load.
///
/// `configured` is `None` without a config. With one, a table that `run` has read last and that has no section is no
/// longer loaded, and counts only if it is named.
pub fn alarm(
    warehouse: &Warehouse,
    configured: Option<&[Configured]>,
    names: &[String],
    max_age: TimeDelta,
) -> Result<Option<Error>> {
    let sql = format!(
        "SELECT concat(name, ' (' || shard || ')'), epoch_us(loaded_at), stopped FROM ({}) WHERE {} AND {} ORDER BY folded, shard",
        freshness(warehouse, configured.unwrap_or_default()),
        is_named("name", names),
        if configured.is_some() && names.is_empty() { "(is_configured OR NOT is_of_run)" } else { "true" }
    );
    let loads: Vec<(String, Option<Time>, Option<String>)> =
        warehouse.rows(&sql, |row| Ok((row.get(0)?, time_at(row, 1)?, row.get(2)?)))?;
    let (mut old, mut stopped) = (Vec::new(), Vec::new());
    for (table, at, status) in loads {
        match at {
            Some(at) if time::now() - at > max_age => {
                old.push(format!("{table} was last loaded at {}", time::display(at)))
            }
            Some(_) => {}
            None => old.push(format!("{table} has never been loaded")),
        }
        let ended = |status: String| {
            format!("the last run of {table} {}{status}", if status == "failed" { "has " } else { "was " })
        };
        stopped.extend(status.map(ended));
    }
    let old = (!old.is_empty()).then(|| format!("older than --max-age: {}", old.join("; ")));
    let cause = old.into_iter().chain(stopped).join("; ");
    Ok((!cause.is_empty()).then(|| Error::refused(cause).with_hint("`annals runs` shows what was refused or failed")))
}

fn is_named(column: &str, names: &[String]) -> String {
    let each = names.iter().map(|name| format!("lower({column}) = lower({})", name.trim().sql()));
    if names.is_empty() { "true".into() } else { sql::any(each) }
}

/// A query with one row for each table that is stored, configured or was tried, or for each of its shards. `stopped` is
/// the status of its last attempt to load, unless that has loaded.
fn freshness(warehouse: &Warehouse, configured: &[Configured]) -> String {
    let (shard, source) = if warehouse.format < 2 { ("NULL::VARCHAR", "NULL::VARCHAR") } else { ("shard", "source") };
    let sections = configured.iter().flat_map(|Configured { name, shards }| {
        let shards = shards.iter().map(Some).pad_using(1, |_| None);
        shards.map(|shard| format!(", ({}, {})", name.trim().sql(), shard.sql()))
    });
    format!(
        "WITH ledger AS (
             SELECT lower(table_name) AS folded, table_name, run, status, finished_at, {shard} AS shard, {OBSERVES} AS observes,
                    {source} IS NOT NULL OR (file_name IS NULL AND status = 'loaded') AS is_of_run
             FROM _annals.runs WHERE status <> 'dropped' AND kind <> 'drop'
         ), sections AS (
             SELECT lower(name) AS folded, * FROM (VALUES (NULL::VARCHAR, NULL::VARCHAR){sections}) s(name, shard) WHERE name IS NOT NULL
         ), readings AS (
             SELECT *, true AS is_configured FROM sections
             UNION ALL
             SELECT folded, min(table_name), unnest(coalesce(list(DISTINCT shard) FILTER (shard IS NOT NULL), [NULL])), false
             FROM ledger ANTI JOIN sections USING (folded) GROUP BY folded
         ), latest AS (
             SELECT r.folded, name, r.shard, is_configured, max(run) AS last_run, arg_max(status, run) AS last_status,
                    max(finished_at) FILTER (status = 'loaded' AND observes) AS last_loaded,
                    arg_max(status, run) FILTER (observes) AS attempt, max(finished_at) FILTER (observes) AS attempted_at,
                    coalesce(arg_max(is_of_run, run) FILTER (observes), false) AS is_of_run
             FROM readings r LEFT JOIN ledger l ON l.folded = r.folded AND coalesce(l.shard = r.shard, r.shard IS NULL OR NOT observes)
             GROUP BY r.folded, name, r.shard, is_configured
         )
         SELECT l.*, p.last_load, p.current_load, p.held_by,
                greatest(last_loaded, if(p.origin LIKE '{LOG}%' OR p.origin = '{EVENTS}', p.current_load, NULL)) AS loaded_at,
                if(attempt IN ('refused', 'failed') AND coalesce(attempted_at >= loaded_at, true), attempt, NULL) AS stopped
         FROM latest l LEFT JOIN (SELECT *, {shard} AS own FROM _annals.positions) p
              ON lower(p.table_name) = l.folded AND p.own IS NOT DISTINCT FROM l.shard",
        sections = sections.format("")
    )
}

/// A query with one row for each table that is stored, configured or was tried.
pub(super) fn standing(warehouse: &Warehouse, configured: &[Configured]) -> Result<String> {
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
        "SELECT coalesce(t.table_name, f.name) AS \"table\", t.strategy, s.rows, s.versions, t.newest AS as_of, f.* EXCLUDE (folded, name)
         FROM (
             SELECT folded, min(name) AS name, if(count(loaded_at) = count(*), min(loaded_at), NULL) AS loaded_at, max(last_run) AS last_run,
                    coalesce(max(stopped) FILTER (shard IS NOT NULL), arg_max(last_status, last_run), 'never run') AS last_status,
                    min(last_load) AS last_load, min(current_load) AS current_load, arg_min(held_by, last_load) AS held_by
             FROM ({freshness}) GROUP BY folded
         ) f
         LEFT JOIN _annals.tables t ON lower(t.table_name) = f.folded
         LEFT JOIN ({sizes}) s ON s.table_id = t.table_id
         ORDER BY f.folded",
        freshness = freshness(warehouse, configured),
        sizes = sizes.join(" UNION ALL ")
    ))
}
