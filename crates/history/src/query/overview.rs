//! The facts that `annals report` shows.

use std::collections::HashMap;

use annals_core::error::Result;
use annals_core::sql::Literal;
use annals_core::value::ColumnType;
use annals_core::value::time::Time;
use itertools::Itertools;

use super::status::{Configured, standing};
use crate::catalog::ledger;
use crate::table::{Column, Role, Table};
use crate::warehouse::{Warehouse, time_at};

/// The charts, the counts by column and the recent changes all go by so many of a table's last runs.
const RUNS: usize = 60;
const MOST_LISTED: usize = 20;
const MOST_COLUMNS: usize = 10;

pub struct Overview {
    pub name: String,
    pub strategy: Option<String>,
    pub rows: Option<u64>,
    pub versions: Option<u64>,
    pub as_of: Option<Time>,
    pub loaded_at: Option<Time>,
    pub last_status: String,
    /// The runs that were refused or failed.
    pub stopped: Vec<Notice>,
    pub activity: Activity,
}

#[derive(Default)]
pub struct Activity {
    /// Oldest first. All else is newest first.
    pub runs: Vec<Counts>,
    pub busiest_columns: Vec<(String, u64)>,
    pub schema_changes: Vec<Notice>,
    pub rejects: Vec<Reject>,
    pub reject_count: u64,
    pub changes: Vec<Change>,
    /// The late loads and undos that have changed the past.
    pub restatements: Vec<Correction>,
    /// The runs in which verification has found what the capture mode missed.
    pub repairs: Vec<Correction>,
}

pub struct Correction {
    pub run: i64,
    pub loaded_at: Time,
    /// What the run was, or how many rows it verified.
    pub what: String,
    /// The earliest time that it has changed.
    pub reaches_back_to: Option<Time>,
    /// The keys whose past it has changed, or the rows that it has repaired.
    pub count: u64,
}

pub struct Counts {
    pub run: i64,
    pub as_of: Time,
    /// Inserted, updated and deleted.
    pub keys: [u64; 3],
}

pub struct Notice {
    pub at: Time,
    pub what: String,
}

pub struct Reject {
    pub input: String,
    pub line: Option<i64>,
    pub reason: String,
    pub record: Option<String>,
}

pub struct Change {
    pub at: Time,
    /// `new`, `changed` or `deleted`.
    pub kind: String,
    pub key: String,
    /// Each column that differs, with its value before and after.
    pub values: Vec<(String, Option<String>, Option<String>)>,
}

pub fn overview(warehouse: &Warehouse, configured: &[Configured]) -> Result<Vec<Overview>> {
    let sql = format!(
        "SELECT \"table\", strategy, rows, versions, epoch_us(as_of), epoch_us(loaded_at), last_status FROM ({})",
        standing(warehouse, configured)?
    );
    let mut tables = warehouse.rows(&sql, |row| {
        Ok(Overview {
            name: row.get(0)?,
            strategy: row.get(1)?,
            rows: row.get(2)?,
            versions: row.get(3)?,
            as_of: time_at(row, 4)?,
            loaded_at: time_at(row, 5)?,
            last_status: row.get(6)?,
            stopped: vec![],
            activity: Activity::default(),
        })
    })?;
    for overview in &mut tables {
        let stopped = format!(
            "SELECT epoch_us(finished_at), concat('Run ', run, ', ', status, ': ', error) FROM _annals.runs
             WHERE lower(table_name) = lower({}) AND error IS NOT NULL ORDER BY run DESC LIMIT 5",
            overview.name.sql()
        );
        overview.stopped = events(warehouse, &stopped)?;
        if let Some(table) = Table::find(warehouse, &overview.name)? {
            overview.activity = activity(warehouse, &table)?;
        }
    }
    Ok(tables)
}

fn events(warehouse: &Warehouse, sql: &str) -> Result<Vec<Notice>> {
    warehouse.rows(sql, |row| Ok(Notice { at: time_at(row, 0)?.unwrap_or_default(), what: row.get(1)? }))
}

fn activity(warehouse: &Warehouse, table: &Table) -> Result<Activity> {
    let runs = format!(
        "FROM (SELECT run, epoch_us(as_of), inserted, updated, deleted FROM _annals.runs WHERE {} ORDER BY 2 DESC, 1 DESC LIMIT {RUNS}) ORDER BY 2, 1",
        ledger::in_force(&table.name)
    );
    let pairs = pairs(table, &format!("SELECT run FROM ({runs})"));
    let rejects = format!("FROM ({}) WHERE NOT resolved", super::rejects::of_table(warehouse, table)?);

    let listed = format!("SELECT input, line, reason, record {rejects} ORDER BY run DESC, line LIMIT {MOST_LISTED}");
    Ok(Activity {
        runs: warehouse.rows(&runs, |row| {
            Ok(Counts {
                run: row.get(0)?,
                as_of: time_at(row, 1)?.unwrap_or_default(),
                keys: [row.get(2)?, row.get(3)?, row.get(4)?],
            })
        })?,
        busiest_columns: busiest_columns(warehouse, table, &pairs)?,
        schema_changes: schema_changes(warehouse, table)?,
        rejects: warehouse.rows(&listed, |row| {
            Ok(Reject { input: row.get(0)?, line: row.get(1)?, reason: row.get(2)?, record: row.get(3)? })
        })?,
        reject_count: warehouse.count(&format!("SELECT count(*) {rejects}"))?,
        changes: recent_changes(warehouse, table, &pairs)?,
        restatements: restatements(warehouse, table)?,
        repairs: repairs(warehouse, table)?,
    })
}

/// `sql` gives the fields of each.
fn corrections(warehouse: &Warehouse, sql: &str) -> Result<Vec<Correction>> {
    if warehouse.format < 2 {
        return Ok(vec![]);
    }
    warehouse.rows(&format!("{sql} ORDER BY 1 DESC LIMIT {MOST_LISTED}"), |row| {
        let (loaded_at, reaches_back_to) = (time_at(row, 1)?.unwrap_or_default(), time_at(row, 3)?);
        Ok(Correction { run: row.get(0)?, loaded_at, what: row.get(2)?, reaches_back_to, count: row.get(4)? })
    })
}

/// A run has changed the past where it has displaced a segment, or has placed one before the end of the runs before it.
fn restatements(warehouse: &Warehouse, table: &Table) -> Result<Vec<Correction>> {
    let (keys, segments) = (table.keys("s"), table.segments(None));
    let displaced = table.displaced_segments(table).map(|rows| {
        format!("UNION ALL SELECT displaced_by, {keys}, NULL FROM {rows} s UNION ALL SELECT run, {keys}, observed_at FROM {rows} s JOIN late USING (run) WHERE observed_at <= reach")
    });
    corrections(warehouse, &format!(
        "WITH own AS (SELECT *, max(as_of) FILTER ({observes}) OVER (PARTITION BY shard ORDER BY run ROWS UNBOUNDED PRECEDING EXCLUDE CURRENT ROW) AS reach
                      FROM _annals.runs WHERE table_name = {name} AND status IN ('loaded', 'undone')),
         late AS (SELECT run, reach FROM own WHERE kind IN ('snapshot', 'delta', 'log'))
         SELECT run, epoch_us(any_value(finished_at)),
                any_value(CASE kind WHEN 'undo' THEN 'Undo of ' WHEN 'alter' THEN 'Change of ' ELSE 'Load of ' END || input || if(status = 'undone', ', since undone', '')),
                epoch_us(coalesce(min(observed_at), any_value(as_of))), count(DISTINCT ({keys}))
         FROM own JOIN (SELECT run, {keys}, observed_at FROM {segments} s JOIN late USING (run) WHERE observed_at <= reach {displaced}) s USING (run)
         GROUP BY run",
        observes = ledger::OBSERVES,
        name = table.name.sql(),
        displaced = displaced.unwrap_or_default()
    ))
}

fn repairs(warehouse: &Warehouse, table: &Table) -> Result<Vec<Correction>> {
    let (columns, in_force) = (
        "run, epoch_us(finished_at), format('{:,} compared', verified), NULL::BIGINT, repaired",
        ledger::in_force(&table.name),
    );
    corrections(warehouse, &format!("SELECT {columns} FROM _annals.runs WHERE {in_force} AND repaired > 0"))
}

/// The changes that some runs made, from a FROM clause on: `p` is the row before and `v` the row after.
fn pairs(table: &Table, runs: &str) -> String {
    format!(
        "FROM (FROM {segments} s WHERE run IN ({runs})) v
         FULL JOIN (FROM {closed} WHERE end_run IN ({runs})) p ON {same_key} AND p.valid_to = v.observed_at
         WHERE (v.run IS NULL OR p.run IS NULL OR {matters}) AND coalesce(coalesce(v.observed_at, p.valid_to) > {horizon}, true)",
        segments = table.segments(None),
        closed = table.closed(),
        same_key = table.same_key("v", "p"),
        matters = table.differs("v", "p", Role::is_reported),
        horizon = table.pruned_to.sql()
    )
}

fn compared(table: &Table) -> Vec<&Column> {
    table.columns.iter().filter(|column| column.role != Role::Key && column.role.is_reported()).collect()
}

fn busiest_columns(warehouse: &Warehouse, table: &Table, pairs: &str) -> Result<Vec<(String, u64)>> {
    let columns = compared(table);
    let counts: String =
        columns.iter().map(|column| format!("count(CASE WHEN {} THEN 1 END), ", column.differs("v", "p"))).collect();
    let counts: Vec<u64> = warehouse
        .one(&format!("SELECT {counts} count(*) {pairs} AND v.run IS NOT NULL AND p.run IS NOT NULL"), |row| {
            (0..columns.len()).map(|at| row.get(at)).collect()
        })?;
    let changed = columns.iter().map(|column| column.name.clone()).zip(counts).filter(|(_, count)| *count > 0);
    Ok(changed.sorted_by_key(|(_, count)| std::cmp::Reverse(*count)).take(MOST_COLUMNS).collect())
}

fn recent_changes(warehouse: &Warehouse, table: &Table, pairs: &str) -> Result<Vec<Change>> {
    let columns = compared(table);
    let values: String =
        columns.iter().map(|column| format!(", {}, {}", column.text_of("p"), column.text_of("v"))).collect();
    let sql = format!(
        "SELECT epoch_us(coalesce(v.observed_at, p.valid_to)), if(p.run IS NULL, 'new', if(v.run IS NULL, 'deleted', 'changed')),
                if(v.run IS NULL, {old_key}, {new_key}){values}
         {pairs} ORDER BY 1 DESC, 2, {order} LIMIT {MOST_LISTED}",
        old_key = table.key_text("p"),
        new_key = table.key_text("v"),
        order = table.key().iter().map(|column| format!("coalesce({}, {})", column.of("v"), column.of("p"))).join(", ")
    );
    warehouse.rows(&sql, |row| {
        let value =
            |(at, column): (usize, &&Column)| Ok((column.name.clone(), row.get(3 + 2 * at)?, row.get(4 + 2 * at)?));
        let values = columns
            .iter()
            .enumerate()
            .map(value)
            .filter_ok(|(_, before, after)| before != after)
            .collect::<duckdb::Result<_>>()?;
        Ok(Change { at: time_at(row, 0)?.unwrap_or_default(), kind: row.get(1)?, key: row.get(2)?, values })
    })
}

fn schema_changes(warehouse: &Warehouse, table: &Table) -> Result<Vec<Notice>> {
    let mut changes = events(
        warehouse,
        &format!(
            "WITH own AS (FROM _annals.columns WHERE table_name = {})
             SELECT epoch_us(collected_from), column_name || ' was added' FROM own WHERE collected_from > (SELECT min(collected_from) FROM own)
             UNION ALL SELECT epoch_us(collected_to), column_name || ' was dropped' FROM own WHERE collected_to IS NOT NULL
             ORDER BY ALL",
            table.name.sql()
        ),
    )?;
    let needs = format!(
        "SELECT column_id, type, epoch_us(min(as_of)) FROM _annals.run_columns JOIN _annals.runs USING (run)
         WHERE table_id = {} AND status = 'loaded' GROUP BY ALL ORDER BY 3, 1",
        table.id
    );
    let mut so_far = HashMap::<i64, ColumnType>::new();
    for (id, needed, at) in
        warehouse.rows(&needs, |row| Ok((row.get(0)?, row.get::<_, String>(1)?, time_at(row, 2)?)))?
    {
        let before = so_far.get(&id).copied().unwrap_or_default();
        let after = before.join(needed.parse()?);
        so_far.insert(id, after);
        let widened =
            table.columns.iter().find(|column| column.id == id && before != after && before != ColumnType::Unknown);
        changes.extend(widened.map(|column| Notice {
            at: at.unwrap_or_default(),
            what: format!("{} widened from {before} to {after}", column.name),
        }));
    }
    changes.sort_by_key(|change| std::cmp::Reverse(change.at));
    Ok(changes)
}
