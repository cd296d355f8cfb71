//! SQL Server's change tables, which its capture job fills some seconds after each commit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use annals_core::change::{Cell, Shape};
use annals_core::config::Plan;
use annals_core::error::{Error, Result};
use annals_core::input::log_position::{LogPosition, Lsn};
use annals_core::value::ColumnType;
use annals_core::value::time::Time;
use chrono::TimeDelta;
use itertools::Itertools;

use super::change_table::Pairing;
use super::{CLOCKS, SqlServer};
use crate::listed::Listed;
use crate::odbc::{Odbc, fetched};
use crate::sql::dialect::Dialect;
use crate::sql::log::{Commit, Horizon, Log, SETTLING, Taker, Watched};
use crate::sql::{Database, DbColumn, Relation, TextRow, catalog, is_kept, local_time};

const INSTALL: &str = "`annals capture sql` prints the statements that turn it on";
const GRANT: &str = "run GRANT VIEW SERVER STATE TO <login>. From 2022 on, VIEW SERVER PERFORMANCE STATE is enough";
const COMMITS_A_ROUND: usize = 1000;
/// The job scans every 5 s.
const SCAN: Duration = Duration::from_secs(6);
/// With nothing to capture, it still leaves an entry every 5 minutes.
const LONGEST_SILENCE: TimeDelta = TimeDelta::minutes(15);

pub(crate) struct Cdc {
    viewer: Odbc,
    reader: Odbc,
    name: String,
    /// The horizon has a view, so what the job has yet to capture would be passed over.
    viewed: bool,
}

pub(crate) fn installation(tables: &[(&str, &str)]) -> Vec<String> {
    let each = tables.iter().map(|(schema, name)| {
        let [schema, name] = [if schema.is_empty() { "dbo" } else { schema }, name].map(|part| SqlServer.literal(part));
        format!("EXEC sys.sp_cdc_enable_table @source_schema = {schema}, @source_name = {name}, @role_name = NULL")
    });
    let once = [
        "EXEC sys.sp_executesql N'ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON'",
        "EXEC sys.sp_cdc_enable_db",
    ];
    once.map(String::from).into_iter().chain(each).collect()
}

fn lsn(text: &str) -> Result<Lsn> {
    Lsn::parse(text).ok_or_else(|| Error::failed("the source did not tell where its log ends").with_hint(GRANT))
}

fn as_text(lsn: &str) -> String {
    format!("CONVERT(varchar(20), {lsn}, 2)")
}

fn literal(log_position: LogPosition) -> String {
    if let LogPosition::Change(lsn) = log_position { lsn.to_string() } else { Lsn::default().to_string() }
}

/// A table's newest capture instance.
struct Instance {
    name: String,
    id: String,
    /// The cleanup job has dropped what was before this.
    first: Option<LogPosition>,
}

impl Cdc {
    pub(crate) fn connect(mut viewer: Odbc, reader: Odbc) -> Result<Self> {
        let database: &mut dyn Database = &mut viewer;
        let facts = database
            .one("SELECT is_cdc_enabled, name, service_broker_guid FROM sys.databases WHERE name = DB_NAME()")?;
        if !facts.is_true(0) {
            return Err(Error::failed("change data capture is off in the database").with_hint(INSTALL));
        }
        if let Some(flaw) = database.snapshot_flaw() {
            return Err(Error::failed(flaw.why));
        }
        Ok(Self { name: format!("{} {}", facts.text(1), facts.text(2)), viewer, reader, viewed: false })
    }

    fn ask(&mut self, sql: &str) -> Result<TextRow> {
        (&mut self.reader as &mut dyn Database).one(sql)
    }

    fn instance(&mut self, table: &Listed) -> Result<Instance> {
        let found = self.reader.texts(&format!(
            "SELECT capture_instance, object_id, {} FROM cdc.change_tables WHERE source_object_id = {} ORDER BY create_date",
            as_text("start_lsn"),
            SqlServer.object_id(&SqlServer.qualified(&table.schema, &table.name))
        ))?;
        let newest =
            found.last().ok_or_else(|| Error::failed("change data capture is off for it").with_hint(INSTALL))?;
        let first = Lsn::parse(newest.text(2)).map(LogPosition::Change);
        Ok(Instance { name: newest.text(0).into(), id: newest.text(1).into(), first })
    }

    fn columns(&mut self, table: &Listed, plan: &Plan) -> Result<Vec<DbColumn>> {
        let (_, columns) = self.reader.describe(Relation::Table(table), plan)?;
        Ok(columns.into_iter().filter(|column| is_kept(plan, column)).collect())
    }

    /// The place before which the job has captured everything, and how long ago it last said so.
    fn captured(&mut self) -> Result<(LogPosition, TimeDelta)> {
        let last = self.ask(&format!(
            "SELECT {}, (SELECT tran_end_time FROM cdc.lsn_time_mapping WHERE start_lsn = sys.fn_cdc_get_max_lsn()), SYSDATETIME()",
            as_text("sys.fn_cdc_get_max_lsn()")
        ))?;
        let silence = last.time(2).zip(last.time(1)).map(|(now, then)| now - then).unwrap_or_default();
        Ok((LogPosition::Change(Lsn::parse(last.text(0)).unwrap_or_default().next()), silence))
    }

    /// Adds a table's changes to the commits that they belong to.
    fn gather(
        &mut self,
        index: usize,
        watched: &Watched,
        columns: &[DbColumn],
        commits: &mut BTreeMap<Lsn, Commit>,
    ) -> Result<()> {
        let Some((first, last)) = commits.keys().next().copied().zip(commits.keys().next_back().copied()) else {
            return Ok(());
        };
        let Instance { name, .. } = self.instance(&watched.table)?;
        let sql = format!(
            "SELECT {}, [__$operation], {} FROM {} WHERE [__$start_lsn] BETWEEN {first} AND {last}
             ORDER BY [__$start_lsn], [__$command_id], [__$seqval], [__$operation]",
            as_text("[__$start_lsn]"),
            columns.iter().map(|column| &column.read).join(", "),
            SqlServer.qualified("cdc", &format!("{name}_CT"))
        );
        let types =
            [ColumnType::Text; 2].into_iter().chain(columns.iter().map(|column| fetched(&column.source))).collect_vec();
        let columns = columns.iter().map(|column| column.source.clone()).collect();
        let mut pairing = Pairing::new(Arc::new(Shape { columns, primary_key: watched.plan.settings.key.clone() }));
        self.reader.each(&sql, &types, |mut cells| {
            let row = cells.split_off(2).iter().map(|cell| cell.as_deref().map_or(Cell::Null, Cell::Value)).collect();
            let head = TextRow::of_cells(cells);
            let commit = commits.get_mut(&lsn(head.text(0))?).ok_or_else(cleaned)?;
            commit.changes.extend(pairing.change(head.text(1), row).map(|change| (index, change)));
            Ok(true)
        })
    }
}

fn cleaned() -> Error {
    Error::failed("the cleanup job has dropped changes while they were read").transient()
}

impl Log for Cdc {
    fn database(&mut self) -> &mut dyn Database {
        &mut self.viewer
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn head(&mut self) -> Result<LogPosition> {
        let end = self.ask("SELECT log_end_lsn FROM sys.dm_db_log_stats(DB_ID())");
        let end = end.map_err(|error| if error.is_outage() { error } else { error.with_hint(GRANT) })?;
        Ok(LogPosition::Change(lsn(end.text(0))?.next()))
    }

    fn watch(&mut self, table: &Listed, plan: &Plan) -> Result<Watched> {
        let (Instance { name, id, first }, columns) = (self.instance(table)?, self.columns(table, plan)?);
        let captured = self.reader.texts(&format!(
            "SELECT column_name FROM cdc.captured_columns WHERE object_id = {} AND is_computed = 0",
            SqlServer.literal(&id)
        ))?;
        if let Some(column) = columns.iter().find(|column| captured.iter().all(|row| row.text(0) != column.source.name))
        {
            return Err(Error::usage(format!("the capture instance {name} has no values of the column {}", column.source.name))
                .with_hint("list a computed column under ignore. For a new one, make a new instance with sys.sp_cdc_enable_table, and use `annals run --full`"));
        }
        let (plan, blind_spot) = catalog::keyed(&mut self.reader, table, plan)?;
        let definition =
            format!("{id} {:?}", columns.iter().map(|column| (&column.source.name, &column.declared)).collect_vec());
        let (from, all) = self.reader.describe(Relation::Table(table), &plan)?;
        let names = all.into_iter().map(|column| column.source.name).collect();
        let storage_version = SqlServer.storage(&mut self.reader, Some(table), &from)?.version;
        let clock_offset = (&mut self.reader as &mut dyn Database).unnamed_offset(CLOCKS, &plan)?;
        Ok(Watched {
            definition,
            has_unenforced_key: blind_spot.is_some(),
            blind_spot,
            storage_version,
            first,
            clock_offset,
            ..Watched::new(table, plan, names)
        })
    }

    /// Each table has a beginning of its own, which `watch` tells.
    fn gap(&mut self, log_position: LogPosition, _reached: Time) -> Result<Option<Error>> {
        Ok((self.head()? < log_position)
            .then(|| crate::sql::log::lost("the database's log ends before this table's position")))
    }

    /// The view starts while no writer has the tables, so it has just the commits before the log's end.
    fn horizon(&mut self, viewed: &[&Watched]) -> Result<Horizon> {
        self.viewed = !viewed.is_empty();
        let names =
            viewed.iter().map(|Watched { table, .. }| SqlServer.qualified(&table.schema, &table.name)).collect_vec();
        if let Some(any) = names.first() {
            self.reader.texts("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")?;
            self.reader.texts("SET LOCK_TIMEOUT 3000")?;
            self.reader.begin()?;
            for name in &names {
                self.reader.texts(&format!("SELECT TOP 1 1 FROM {name} WITH (TABLOCK, HOLDLOCK)")).map_err(
                    |error| {
                        error.transient().with_hint(
                            "a snapshot waits for the open transactions that have written its tables; let them end",
                        )
                    },
                )?;
            }
            self.viewer.begin()?;
            self.viewer.texts(&format!("SELECT TOP 1 1 FROM {any}"))?;
        }
        let (end, clock) = (self.head()?, SqlServer.clock(&mut self.reader)?);
        if self.viewed {
            self.reader.end()?;
        }
        Ok(Horizon { clock, end, kept_from: None, visible: None })
    }

    fn horizon_without_lock(&mut self, viewed: &[&Watched]) -> Result<(Horizon, Option<LogPosition>)> {
        let settled = self.head()?;
        std::thread::sleep(SETTLING);
        self.viewer.begin()?;
        for Watched { table, .. } in viewed.iter().take(1) {
            self.viewer.texts(&format!("SELECT TOP 1 1 FROM {}", SqlServer.qualified(&table.schema, &table.name)))?;
        }
        let horizon = self.horizon(&[])?;
        self.viewed = true;
        Ok((horizon, Some(settled)))
    }

    fn read(
        &mut self,
        from: LogPosition,
        horizon: &Horizon,
        tables: &[Watched],
        take: &mut Taker,
    ) -> Result<LogPosition> {
        let (began, (mut captured, silence)) = (Instant::now(), self.captured()?);
        while self.viewed && captured < horizon.end && began.elapsed() < SCAN {
            std::thread::sleep(SCAN / 30);
            captured = self.captured()?.0;
        }
        if captured <= from && silence > LONGEST_SILENCE && !self.viewed {
            return Err(Error::failed(format!("the capture job has not run for {} minutes", silence.num_minutes()))
                .with_hint("start SQL Server Agent, and the job with sys.sp_cdc_start_job. Nothing is lost"));
        }
        let (end, offset) =
            (captured.min(horizon.end).max(from), (&mut self.reader as &mut dyn Database).offset_by(CLOCKS)?);
        let columns: Vec<_> =
            tables.iter().map(|Watched { table, plan, .. }| self.columns(table, plan)).try_collect()?;
        let mut log_position = from;
        loop {
            let listed = self.reader.texts(&format!(
                "SELECT TOP {COMMITS_A_ROUND} {}, tran_end_time FROM cdc.lsn_time_mapping
                 WHERE start_lsn >= {} AND start_lsn < {} ORDER BY start_lsn",
                as_text("start_lsn"),
                literal(log_position),
                literal(end)
            ))?;
            let commit = |row: &TextRow| {
                let at = tables
                    .first()
                    .and_then(|first| local_time(row.text(1), &first.plan, offset))
                    .unwrap_or(horizon.clock);
                lsn(row.text(0)).map(|lsn| {
                    (
                        lsn,
                        Commit {
                            id: 0,
                            start: LogPosition::Change(lsn),
                            end: LogPosition::Change(lsn.next()),
                            at,
                            changes: Default::default(),
                        },
                    )
                })
            };
            let mut commits: BTreeMap<_, _> = listed.iter().map(commit).try_collect()?;
            for (index, (watched, columns)) in tables.iter().zip(&columns).enumerate() {
                self.gather(index, watched, columns, &mut commits)?;
                let first = self.instance(&watched.table)?.first;
                if first != watched.first && first > Some(log_position) {
                    return Err(cleaned());
                }
            }
            for commit in commits.into_values() {
                log_position = commit.end;
                if !take(commit)? {
                    return Ok(log_position);
                }
            }
            if listed.len() < COMMITS_A_ROUND {
                return Ok(end);
            }
        }
    }

    fn backlog(&mut self, _: LogPosition) -> Result<(Option<u64>, Option<u64>)> {
        Ok((None, None))
    }
}
