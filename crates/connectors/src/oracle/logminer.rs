//! Oracle's redo log, as LogMiner gives its committed transactions.
//!
//! A place is two SCNs: every commit before the first is stored, and no later commit began before the second.

use std::time::{Duration, Instant};

use annals_core::change::Change;
use annals_core::config::{Plan, Start};
use annals_core::error::{Error, Result};
use annals_core::input::log_position::LogPosition;
use annals_core::value::ColumnType;
use annals_core::value::time::Time;
use itertools::Itertools;

use super::redo::{self, Record, RedoDecoder, Transaction};
use super::{CLOCKS, Oracle, block, folded, is_denied};
use crate::listed::Listed;
use crate::odbc::Odbc;
use crate::sql::dialect::Dialect;
use crate::sql::log::{Commit, Horizon, Log, Taker, Watched, lost};
use crate::sql::{Database, DbColumn, Relation, TextRow, catalog, is_kept, local_time};

const INSTALL: &str = "`annals capture sql` prints the statements that turn it on";
const GRANTS: &str =
    "run GRANT LOGMINING, SELECT_CATALOG_ROLE, EXECUTE_CATALOG_ROLE TO <user>, and grant it FLASHBACK on each table";
/// DICT_FROM_ONLINE_CATALOG, COMMITTED_DATA_ONLY and NO_ROWID_IN_STMT.
const OPTIONS: u32 = 16 + 2 + 2048;
/// The SCN moves even when nothing is written, and each look at the redo log is a session of its own.
const PAUSE: Duration = Duration::from_secs(1);
/// The log writer flushes at least every three seconds.
const FLUSH: Duration = Duration::from_secs(4);
/// The redo log has these in pieces, or not at all.
const UNMINED: [&str; 7] = ["CLOB", "NCLOB", "BLOB", "LONG", "BFILE", "XMLTYPE", "JSON"];

pub(crate) struct LogMiner {
    viewer: Odbc,
    miner: Odbc,
    name: String,
    /// In a pluggable database, LogMiner finds the files itself and takes none.
    is_pluggable: bool,
    logs_all_columns: bool,
    last_head: Option<(Instant, LogPosition)>,
}

pub(crate) fn installation(tables: &[(&str, &str)]) -> Vec<String> {
    let each = tables.iter().map(|(schema, name)| {
        format!(
            "ALTER TABLE {} ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS",
            Oracle.qualified(&folded(schema), &folded(name))
        )
    });
    ["ALTER DATABASE ADD SUPPLEMENTAL LOG DATA".into()].into_iter().chain(each).collect()
}

fn scn(text: &str) -> Result<u64> {
    text.parse().map_err(|_| Error::failed("the source did not tell its SCN"))
}

fn explained(error: Error) -> Error {
    let has = |codes: &[&str]| codes.iter().any(|code| error.to_string().contains(code));
    match () {
        _ if is_denied(&error) || has(&["PLS-00201"]) => error.with_hint(GRANTS),
        _ if has(&["ORA-65040"]) => {
            error.with_hint("a pluggable database can be mined from Oracle 19c on, with a recent release update")
        }
        // A file cannot be opened: it is locked, or was deleted behind the catalog's back.
        _ if has(&["ORA-01284"]) => lost(error.to_string()).transient(),
        // The log was switched after its files were listed. `gap` finds the files that are really gone.
        _ if has(&["ORA-01291", "ORA-01292", "ORA-00310", "ORA-00334", "ORA-01289"]) => error.transient(),
        _ => error,
    }
}

impl LogMiner {
    pub(crate) fn connect(viewer: Odbc, miner: Odbc) -> Result<Self> {
        let mut this =
            Self { viewer, miner, name: String::new(), is_pluggable: false, logs_all_columns: false, last_head: None };
        let facts = this.ask(
            "SELECT log_mode, supplemental_log_data_min, supplemental_log_data_all, SYS_CONTEXT('USERENV', 'CON_ID'),
                    name || ' ' || TO_CHAR(dbid) || ' ' || TO_CHAR(resetlogs_change#)
             FROM v$database",
        )?;
        if facts.text(0) != "ARCHIVELOG" {
            return Err(Error::failed("the database does not archive its redo log")
                .with_hint("mount it, and run ALTER DATABASE ARCHIVELOG"));
        }
        if facts.text(1) == "NO" {
            return Err(Error::failed("supplemental logging is off in the database").with_hint(INSTALL));
        }
        let (is_pluggable, logs_all_columns) = (!["0", "1"].contains(&facts.text(3)), facts.text(2) == "YES");
        Ok(Self { name: facts.text(4).into(), is_pluggable, logs_all_columns, ..this })
    }

    fn ask(&mut self, sql: &str) -> Result<TextRow> {
        (&mut self.miner as &mut dyn Database).one(sql).map_err(explained)
    }

    fn current(&mut self) -> Result<u64> {
        scn(self.ask("SELECT TO_CHAR(current_scn) FROM v$database")?.text(0))
    }

    /// The SCN up to which every open thread's redo is on disk. It waits a while for that to reach `wanted`.
    fn flushed(&mut self, wanted: u64) -> Result<u64> {
        let began = Instant::now();
        loop {
            let flushed =
                scn(self.ask("SELECT TO_CHAR(min(last_redo_change#)) FROM v$thread WHERE status = 'OPEN'")?.text(0))?;
            if flushed >= wanted || began.elapsed() > FLUSH {
                return Ok(flushed);
            }
            std::thread::sleep(FLUSH / 20);
        }
    }

    fn columns(&mut self, table: &Listed, plan: &Plan) -> Result<Vec<DbColumn>> {
        let (_, columns) = self.miner.describe(Relation::Table(table), plan)?;
        Ok(columns.into_iter().filter(|column| is_kept(plan, column)).collect())
    }

    /// The files that have redo from an SCN on, each with its thread, its sequence number and its first SCN.
    fn files(&mut self, from: u64) -> Result<Vec<TextRow>> {
        let files = self.miner.texts(&format!(
            "SELECT min(name), thread#, sequence#, TO_CHAR(first_change#) FROM (
                 SELECT name, thread#, sequence#, first_change# FROM v$archived_log
                 WHERE next_change# > {from} AND status = 'A' AND standby_dest = 'NO'
                   AND resetlogs_change# = (SELECT resetlogs_change# FROM v$database)
                 UNION ALL
                 SELECT f.member, l.thread#, l.sequence#, l.first_change# FROM v$log l JOIN v$logfile f ON f.group# = l.group#
                 WHERE l.archived = 'NO' AND l.status <> 'UNUSED') files
             GROUP BY thread#, sequence#, first_change# ORDER BY thread#, sequence#"
        ));
        files.map_err(explained)
    }

    fn mine(&mut self, from: u64, until: u64) -> Result<()> {
        let files = self.files(from)?;
        if let Some(gap) = gap(&files, from) {
            return Err(gap);
        }
        for (index, file) in files.iter().enumerate().filter(|_| !self.is_pluggable) {
            // 1 starts a new list, and 3 adds to it.
            let (name, option) = (Oracle.literal(file.text(0)), if index == 0 { 1 } else { 3 });
            self.miner.texts(&block(&format!("SYS.DBMS_LOGMNR.ADD_LOGFILE({name}, {option})"))).map_err(explained)?;
        }
        self.ask(&block(&format!(
            "SYS.DBMS_LOGMNR.START_LOGMNR(startScn => {from}, endScn => {until}, options => {OPTIONS})"
        )))
        .map(drop)
    }

    fn snapshot_transaction(&mut self, scn: u64) -> Result<()> {
        self.viewer.as_of = format!(" AS OF SCN {scn}");
        self.viewer.begin()
    }
}

fn gap(files: &[TextRow], from: u64) -> Option<Error> {
    let number = |row: &TextRow, at| row.text(at).parse::<u64>().unwrap_or_default();
    let begins = files.iter().any(|file| number(file, 3) <= from);
    let goes_on = |(a, b): (&TextRow, &TextRow)| a.text(1) != b.text(1) || number(a, 2) + 1 == number(b, 2);
    (!begins || !files.iter().tuple_windows().all(goes_on))
        .then(|| lost(format!("an archived redo log from SCN {from} on has been deleted")))
}

impl Log for LogMiner {
    fn database(&mut self) -> &mut dyn Database {
        &mut self.viewer
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn head(&mut self) -> Result<LogPosition> {
        if let Some((_, head)) = self.last_head.filter(|(at, _)| at.elapsed() < PAUSE) {
            return Ok(head);
        }
        Ok(LogPosition::Scn(self.current()? + 1, 0))
    }

    fn watch(&mut self, table: &Listed, plan: &Plan) -> Result<Watched> {
        let own = format!("owner = {} AND table_name = {}", Oracle.literal(&table.schema), Oracle.literal(&table.name));
        let groups = self.ask(&format!(
            "SELECT count(*) FROM all_log_groups WHERE {own} AND log_group_type = 'ALL COLUMN LOGGING'"
        ))?;
        if groups.text(0) == "0" && !self.logs_all_columns {
            return Err(Error::failed("the redo log does not have its whole rows").with_hint(INSTALL));
        }
        let (columns, computed) = (
            self.columns(table, plan)?,
            self.miner
                .texts(&format!("SELECT column_name FROM all_tab_cols WHERE {own} AND virtual_column = 'YES'"))?,
        );
        let is_unmined = |column: &&DbColumn| {
            UNMINED.iter().any(|name| column.declared.starts_with(name))
                || computed.iter().any(|row| row.text(0) == column.source.name)
        };
        if let Some(column) = columns.iter().find(is_unmined) {
            return Err(Error::usage(format!(
                "the redo log does not have whole values of the column {}",
                column.source.name
            ))
            .with_hint("list it under ignore, or use another capture mode"));
        }
        let (plan, blind_spot) = catalog::keyed(&mut self.miner, table, plan)?;
        let definition =
            format!("{:?}", columns.iter().map(|column| (&column.source.name, &column.declared)).collect_vec());
        let (_, all) = self.miner.describe(Relation::Table(table), &plan)?;
        let names = all.into_iter().map(|column| column.source.name).collect();
        let clock_offset = (&mut self.miner as &mut dyn Database).unnamed_offset(CLOCKS, &plan)?;
        Ok(Watched {
            definition,
            has_unenforced_key: blind_spot.is_some(),
            blind_spot,
            clock_offset,
            ..Watched::new(table, plan, names)
        })
    }

    fn gap(&mut self, log_position: LogPosition, _reached: Time) -> Result<Option<Error>> {
        let LogPosition::Scn(_, begun) = log_position else { return Ok(None) };
        Ok(gap(&self.files(begun)?, begun))
    }

    /// A transaction that commits after the end was open between the two looks at the SCN, or began after the first.
    fn horizon(&mut self, viewed: &[&Watched]) -> Result<Horizon> {
        let before = self.current()?;
        let oldest = self.ask("SELECT TO_CHAR(min(start_scn)) FROM gv$transaction WHERE start_scn > 0")?;
        let (last, begun) = (self.current()?, scn(oldest.text(0)).map_or(before, |oldest| oldest.min(before)));
        if !viewed.is_empty() {
            self.snapshot_transaction(last)?;
        }
        let end = LogPosition::Scn(last + 1, begun);
        self.last_head = Some((Instant::now(), end));
        Ok(Horizon { clock: Oracle.clock(&mut self.miner)?, end, kept_from: None, visible: None })
    }

    /// Nothing tells which transactions were open then, so all the redo that is kept is read once.
    fn horizon_at(&mut self, start: &Start) -> Result<Horizon> {
        let offset = (&mut self.miner as &mut dyn Database).offset_by(CLOCKS)?;
        let wanted = match start {
            Start::Time(time) => format!("TIMESTAMP_TO_SCN(TIMESTAMP '{}')", (*time + offset).naive_utc()),
            Start::Scn(scn) => scn.to_string(),
            _ => return Err(crate::sql::log::no_such_start()),
        };
        let too_old = |error: Error| {
            error.with_hint("set start to a later time or SCN: the table must still be readable as of then")
        };
        let found = self
            .ask(&format!("SELECT TO_CHAR({wanted}), TO_CHAR(SCN_TO_TIMESTAMP({wanted})) FROM dual"))
            .map_err(too_old)?;
        let (last, files) = (scn(found.text(0))?, self.files(0)?);
        let kept = files.iter().filter_map(|file| scn(file.text(3)).ok());
        let begun = kept.filter(|first| *first <= last).min_by_key(|first| (gap_from(&files, *first), *first));
        let begun =
            begun.ok_or_else(|| too_old(Error::failed(format!("the redo log of SCN {last} has been deleted"))))?;
        self.snapshot_transaction(last)?;
        let clock = found.time(1).ok_or_else(|| Error::failed("the source did not tell the time of its SCN"))? - offset;
        Ok(Horizon { clock, end: LogPosition::Scn(last + 1, begun), kept_from: None, visible: None })
    }

    fn read(
        &mut self,
        from: LogPosition,
        horizon: &Horizon,
        tables: &[Watched],
        take: &mut Taker,
    ) -> Result<LogPosition> {
        let (LogPosition::Scn(first, begun), LogPosition::Scn(end, _)) = (from, horizon.end) else { return Ok(from) };
        // LogMiner says nothing of redo that is still in memory. A commit in there may have begun before the horizon's
        // oldest open transaction, so the start of mining moves on only if all is on disk.
        let end = end.min(self.flushed(end - 1)? + 1);
        let reached = if end == horizon.end.number() { horizon.end } else { LogPosition::Scn(end, begun).max(from) };
        if end <= first {
            return Ok(reached);
        }
        let (offset, mut rows) = ((&mut self.miner as &mut dyn Database).offset_by(CLOCKS)?, Vec::new());
        for Watched { table, plan, .. } in tables {
            let columns = self.columns(table, plan)?.into_iter().map(|column| column.source).collect();
            rows.push(RedoDecoder::new(plan, columns));
        }
        self.mine(begun, end - 1)?;
        let is_watched = tables.iter().map(|Watched { table, .. }| {
            format!("(seg_owner = {} AND table_name = {})", Oracle.literal(&table.schema), Oracle.literal(&table.name))
        });
        // DDL commits itself, and may have no COMMIT_SCN.
        let committed = format!("COALESCE(commit_scn, CASE operation_code WHEN {} THEN scn END)", redo::DDL);
        let sql = format!(
            "SELECT TO_CHAR({committed}), TO_CHAR(COALESCE(commit_timestamp, timestamp)), RAWTOHEX(xid), seg_owner, table_name,
                    operation_code, row_id, rollback, csf, status, sql_redo
             FROM v$logmnr_contents
             WHERE operation_code = {} OR ({committed} >= {first} AND {committed} < {end} AND operation_code IN ({}) AND ({}))",
            redo::MISSING_SCN,
            redo::MINED.iter().join(", "),
            is_watched.format(" OR ")
        );
        // Rows come a transaction at a time, in commit order. Those that share an SCN make one commit.
        let (mut commit, mut open, mut stopped_at) = (None::<Commit>, (String::new(), Transaction::default()), None);
        let mut settle = |commit: &mut Option<Commit>, done: Transaction| {
            let Some(commit) = commit else { return Ok(()) };
            for (index, (Watched { table, .. }, rows)) in tables.iter().zip(&mut rows).enumerate() {
                let add = |_: &Record, change| commit.changes.push((index, doubted(change)));
                done.each_change((&table.schema, &table.name), rows, add)?;
            }
            Ok::<_, Error>(())
        };
        let outcome = self.miner.each(&sql, &[ColumnType::Text; 11], |cells| {
            let row = TextRow::of_cells(cells);
            let record = Record::new([3, 4, 5, 6, 7, 8, 9, 10].map(|at| row.text(at)));
            if record.operation == redo::MISSING_SCN {
                return Err(lost(format!("LogMiner lacks a part of the redo log from SCN {begun} on")));
            }
            let scn = scn(row.text(0))?;
            if open.0 != row.text(2) || commit.as_ref().is_some_and(|commit| commit.start.number() != scn) {
                settle(&mut commit, std::mem::replace(&mut open, (row.text(2).into(), Transaction::default())).1)?;
            }
            if let Some(whole) = commit.take_if(|commit| commit.start.number() != scn) {
                stopped_at = Some(whole.end);
                if !take(whole)? {
                    return Ok(false);
                }
                stopped_at = None;
            }
            let at = || {
                tables.first().and_then(|first| local_time(row.text(1), &first.plan, offset)).unwrap_or(horizon.clock)
            };
            let (start, end) = (LogPosition::Scn(scn, u64::MAX), LogPosition::Scn(scn + 1, begun));
            commit.get_or_insert_with(|| Commit { id: 0, start, end, at: at(), changes: Default::default() });
            open.1.add(record)?;
            Ok(true)
        });
        outcome.map_err(explained)?;
        self.ask(&block("SYS.DBMS_LOGMNR.END_LOGMNR()"))?;
        settle(&mut commit, open.1)?;
        commit.map(take).transpose()?;
        Ok(stopped_at.unwrap_or(reached))
    }

    fn backlog(&mut self, _: LogPosition) -> Result<(Option<u64>, Option<u64>)> {
        Ok((None, None))
    }
}

/// Whether a file is missing after the one that starts at an SCN.
fn gap_from(files: &[TextRow], first: u64) -> bool {
    let later = files.iter().filter(|file| scn(file.text(3)).is_ok_and(|own| own >= first)).cloned().collect_vec();
    gap(&later, first).is_some()
}

/// With the table at hand, what cannot be read from the log is found by reading that.
fn doubted(change: Change) -> Change {
    match change {
        Change::Bad { reason, .. } => Change::NeedsSnapshot { why: reason, wrote_rows: true },
        other => other,
    }
}
