//! The record of every run.

use crate::table::presentation::FirstLoad;
use annals_core::error::Result;
use annals_core::report::{RunReport, Status};
use annals_core::source::run::{Digest, FileMark, RunKind};
use annals_core::sql::Literal;
use annals_core::time;
use annals_core::value::time::Time;

use super::file_traits::FileTraits;
use crate::table::Table;
use crate::warehouse::write_buffer::CatalogRow;
use crate::warehouse::{Warehouse, time_at};

/// A condition on `_annals.runs`: the run read an input.
pub const OBSERVES: &str = "kind IN ('snapshot', 'delta', 'poll', 'log')";

/// The same: it may have erased something that a copy still has.
pub const ERASES: &str = "kind IN ('forget', 'prune', 'alter', 'drop')";

/// What the ledger keeps of a run beside its report.
pub struct RunRecord {
    pub kind: RunKind,
    pub started_at: Time,
    pub scoped: bool,
    pub file: Option<FileMark>,
    /// Those of the table's earlier files, until the run has read its own.
    pub traits: Option<FileTraits>,
    /// It is a further batch of a run that is recorded already.
    pub continues: bool,
}

impl RunRecord {
    pub fn new(kind: RunKind) -> Self {
        Self { kind, started_at: time::now(), scoped: false, file: None, traits: None, continues: false }
    }
}

pub struct Recorded {
    pub run: i64,
    pub table: String,
    pub kind: RunKind,
    pub status: String,
    pub input: String,
    pub as_of: Option<Time>,
    pub scoped: bool,
    pub file: Option<FileMark>,
    pub pruned: bool,
}

pub fn next_run(warehouse: &Warehouse) -> Result<i64> {
    let ask = || warehouse.one("SELECT coalesce(max(run), 0) FROM _annals.runs", |row| row.get(0));
    let last = warehouse.last_run.get().map_or_else(ask, Ok)?;
    warehouse.last_run.set(Some(last));
    Ok(last + 1)
}

pub fn record(warehouse: &Warehouse, entry: &RunRecord, report: &RunReport) -> Result<()> {
    let RunReport { run, read, inserted, updated, deleted, unchanged, rejected, verified, repaired, .. } = report;
    if entry.continues && report.error.is_none() {
        return warehouse.execute(&format!(
            "UPDATE _annals.runs SET as_of = {}, finished_at = {}, read = read + {read}, inserted = inserted + {inserted},
                 updated = updated + {updated}, deleted = deleted + {deleted}, unchanged = unchanged + {unchanged},
                 rejected = rejected + {rejected}
             WHERE run = {run}",
            report.as_of.sql(),
            time::now().sql()
        ));
    }
    let file = entry.file.as_ref();
    let values = format!(
        "{run}, {table}, '{kind}', '{status}', {input}, {as_of}, {started}, {finished}, {read}, {inserted}, {updated},
         {deleted}, {unchanged}, {rejected}, NULL, {error}, {scoped}, {name}, {stat}, {digest}, false, {source},
         {verified}, {repaired}, {traits}, {shard}",
        table = report.table.sql(),
        kind = entry.kind.name(),
        status = if report.error.is_some() { report.status } else { Status::Loaded },
        input = report.input.sql(),
        as_of = report.as_of.sql(),
        started = entry.started_at.sql(),
        finished = time::now().sql(),
        error = report.error.as_ref().map(ToString::to_string).sql(),
        scoped = entry.scoped,
        source = report.source.sql(),
        shard = report.shard.sql(),
        traits = entry.traits.as_ref().map(|traits| serde_json::json!(traits).to_string()).sql(),
        name = file.map(|file| &file.name).sql(),
        stat = file.map(|file| &file.stat).sql(),
        digest = file.map(|file| &*file.digest).sql(),
    );
    warehouse.buffer_row(CatalogRow { table: "runs", replaces: None, values })?;
    warehouse.last_run.set(Some(*run));
    Ok(())
}

/// Adds verification's counts to a run that is recorded.
pub fn add_verified(warehouse: &Warehouse, report: &RunReport) -> Result<()> {
    let RunReport { run, verified, repaired, .. } = report;
    warehouse.execute(&format!(
        "UPDATE _annals.runs SET verified = verified + {verified}, repaired = repaired + {repaired} WHERE run = {run}"
    ))
}

/// The same for the run of the open transaction, whose `report` is whole. If the run has stored nothing so far, this
/// takes no statement, so that it can still share a commit.
pub fn set_verified(warehouse: &Warehouse, entry: &RunRecord, report: &RunReport) -> Result<()> {
    if warehouse.unbuffer_row("runs") { record(warehouse, entry, report) } else { add_verified(warehouse, report) }
}

/// Notes that a run's file has the same content under another stat, so that it need not be read again.
pub fn set_stat(warehouse: &Warehouse, run: i64, name: &str, stat: &str) -> Result<()> {
    let is_own = format!("run = {run} AND file_name = {}", name.sql());
    warehouse.execute(&format!("UPDATE _annals.runs SET file_stat = {} WHERE {is_own}", stat.sql()))
}

pub fn shard_of(warehouse: &Warehouse, run: i64) -> Result<Option<String>> {
    warehouse.one(&format!("SELECT shard FROM _annals.runs WHERE run = {run}"), |row| row.get(0))
}

pub fn mark_undone(warehouse: &Warehouse, run: i64, by: i64) -> Result<()> {
    warehouse.execute(&format!("UPDATE _annals.runs SET status = 'undone', undone_by = {by} WHERE run = {run}"))
}

pub fn find(warehouse: &Warehouse, run: i64) -> Result<Option<Recorded>> {
    Ok(select(warehouse, &format!("run = {run}"))?.pop())
}

/// The report of the undo that has withdrawn a run, if one has.
pub fn undo_of(warehouse: &Warehouse, run: i64) -> Result<Option<RunReport>> {
    let sql = format!(
        "SELECT run, table_name, input, epoch_us(as_of), inserted, updated, deleted FROM _annals.runs
         WHERE run = (SELECT undone_by FROM _annals.runs WHERE run = {run})"
    );
    warehouse.first(&sql, |row| {
        let (run, table, input, as_of) = (row.get(0)?, row.get(1)?, row.get(2)?, time_at(row, 3)?);
        let (inserted, updated, deleted) = (row.get(4)?, row.get(5)?, row.get(6)?);
        Ok(RunReport { run, table, input, as_of, inserted, updated, deleted, ..RunReport::default() })
    })
}

/// Erases the messages of the table's refused and failed runs. They quote values, and do not always say whose. So it
/// does for the tables that have never loaded, which nothing could be erased from.
pub fn erase_errors(warehouse: &Warehouse, table: &str, by: i64) -> Result<()> {
    warehouse.execute(&format!(
        "UPDATE _annals.runs SET error = 'erased by run {by}'
         WHERE error IS NOT NULL AND lower(table_name) NOT IN (SELECT lower(table_name) FROM _annals.tables WHERE table_name <> {})",
        table.sql()
    ))
}

/// How many of the table's runs in force have changed it.
pub fn changing_runs(warehouse: &Warehouse, table: &Table) -> Result<u64> {
    let changed = format!("{} AND inserted + updated + deleted > 0", in_force(&table.name));
    warehouse.count(&format!("SELECT count(*) FROM _annals.runs WHERE {changed}"))
}

/// The time of the latest observation of the table, or of one shard.
pub fn newest(warehouse: &Warehouse, table: &Table, shard: Option<&str>) -> Result<Option<Time>> {
    let (in_force, of_shard) = (in_force(&table.name), of_shard(warehouse, shard));
    warehouse.one(&format!("SELECT epoch_us(max(as_of)) FROM _annals.runs WHERE {in_force} AND {of_shard}"), |row| {
        time_at(row, 0)
    })
}

pub fn first_load(warehouse: &Warehouse, table: &Table) -> Result<FirstLoad> {
    let shard = if warehouse.format < 2 { "''" } else { "coalesce(shard, '')" };
    let sql = format!(
        "SELECT run, {shard} AS own, epoch_us(if(kind = 'poll', as_of, NULL)) FROM _annals.runs WHERE {}
         QUALIFY as_of = min(as_of) OVER (PARTITION BY own) ORDER BY run",
        in_force(&table.name)
    );
    let mut first = FirstLoad::default();
    for (run, shard, polled_at) in warehouse.rows(&sql, |row| Ok((row.get(0)?, row.get(1)?, time_at(row, 2)?)))? {
        first.runs.push(run);
        first.shards.insert(shard);
        first.polled_at = first.polled_at.max(polled_at);
    }
    Ok(first)
}

/// Keeps how far a run had come, before it takes a further batch.
pub(crate) fn end_batch(warehouse: &Warehouse, table: &Table, run: i64) -> Result<()> {
    let Some(newest) = table.newest else { return Ok(()) };
    warehouse.execute(&format!(
        "INSERT INTO _annals.batches SELECT {}, run, finished_at, {} FROM _annals.runs WHERE run = {run}",
        table.id,
        newest.sql()
    ))
}

/// The runs that loaded a file into the table, undone ones too.
pub fn files(warehouse: &Warehouse, table: &str, shard: Option<&str>) -> Result<Vec<Recorded>> {
    let of_table = format!("lower(table_name) = lower({}) AND {}", table.sql(), of_shard(warehouse, shard));
    select(warehouse, &format!("{of_table} AND status IN ('loaded', 'undone') AND file_name IS NOT NULL"))
}

/// The table's newest run in force that meets `condition`.
pub fn last(warehouse: &Warehouse, table: &Table, condition: &str) -> Result<Option<Recorded>> {
    let newest = format!("SELECT max(run) FROM _annals.runs WHERE {} AND {condition}", in_force(&table.name));
    Ok(select(warehouse, &format!("run = ({newest})"))?.pop())
}

/// A condition on `_annals.runs`: the runs whose observations make up the table's history.
pub fn in_force(table: &str) -> String {
    format!("table_name = {} AND status = 'loaded' AND {OBSERVES}", table.sql())
}

/// A condition on `_annals.runs`: the run read that shard, or rows of every shard.
pub fn of_shard(warehouse: &Warehouse, shard: Option<&str>) -> String {
    match shard {
        Some(shard) if warehouse.format > 1 => format!("coalesce(shard = {}, true)", shard.sql()),
        _ => "true".into(),
    }
}

fn select(warehouse: &Warehouse, condition: &str) -> Result<Vec<Recorded>> {
    let sql = format!(
        "SELECT run, table_name, kind, status, input, epoch_us(as_of), scoped, file_name, file_stat, file_digest, pruned
         FROM _annals.runs WHERE {condition} ORDER BY run"
    );
    warehouse.rows(&sql, |row| {
        let kind: String = row.get(2)?;
        let file = match row.get::<_, Option<String>>(7)? {
            Some(name) => {
                let digest: String = row.get(9)?;
                Some(FileMark { name, stat: row.get(8)?, digest: Digest::new(Box::new(|| digest)) })
            }
            None => None,
        };
        Ok(Recorded {
            run: row.get(0)?,
            table: row.get(1)?,
            kind: RunKind::ALL.into_iter().find(|known| known.name() == kind).unwrap_or(RunKind::Undo),
            status: row.get(3)?,
            input: row.get(4)?,
            as_of: time_at(row, 5)?,
            scoped: row.get(6)?,
            file,
            pruned: row.get(10)?,
        })
    })
}
