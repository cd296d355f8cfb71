//! The binlog of a live MySQL or MariaDB server, by file and offset.

use std::collections::HashMap;

use annals_core::change::Change;
use annals_core::config::Plan;
use annals_core::error::{Error, Result};
use annals_core::fs::Access;
use annals_core::input::log_position::LogPosition;
use annals_core::value::time::Time;
use futures_util::TryStreamExt;
use itertools::Itertools;
use mysql_async::Opts;

use super::annotations::Annotations;
use super::binlog::{Decoder, Prepared, Wanted, file_number};
use super::cascades::Parent;
use super::definition::{self, Cascade};
use super::{MySql, incarnation, replica};
use crate::listed::Listed;
use crate::sql::log::{Horizon, Log, SETTLING, Taker, Watched, lost};
use crate::sql::server::Server;
use crate::sql::{Database, LOCK_WAIT_SECONDS, Relation, TextRow, catalog};

/// What each setting must be, if the server has it.
const SETTINGS: [(&str, &str); 4] = [
    ("binlog_format", "ROW"),
    ("binlog_row_image", "FULL"),
    ("binlog_row_metadata", "FULL"),
    ("binlog_row_value_options", ""),
];
/// Where a binlog file's first event is.
const FIRST_EVENT: u64 = 4;

pub(crate) struct Binlog {
    viewer: MySql,
    /// MySQL ties a view to a place only under a lock, which takes a connection of its own.
    locker: Option<MySql>,
    replica: Opts,
    status_sql: &'static str,
    /// The files' name before their number.
    stem: String,
    name: String,
    prepared: Prepared,
    audit: bool,
    /// The changes that it applies as a replica go into its own binlog.
    logs_replayed: bool,
    /// By schema and name, what `watch` has found of each table.
    reach: HashMap<(String, String), Reach>,
}

/// What can change a table beside its own row events, and what of them this user may see.
#[derive(Default)]
struct Reach {
    cascades: Vec<Cascade>,
    /// The schemas in which a statement that does not name it may write it, by a view, a trigger or a function.
    schemas: Vec<String>,
    hides_columns: bool,
}

impl Binlog {
    pub(crate) fn connect(url: &str, server: &Server) -> Result<Self> {
        let mut viewer = MySql::connect(url, server, Access::Read)?;
        let variables = viewer.texts(
            "SHOW GLOBAL VARIABLES WHERE variable_name LIKE 'binlog\\_%' OR variable_name IN ('log_bin', 'version', 'server_id', 'server_uuid', 'log_slave_updates', 'log_replica_updates')",
        )?;
        let variables: HashMap<_, _> = variables.iter().map(|row| (row.text(0), row.text(1))).collect();
        check_settings(&variables)?;
        let logs_replayed =
            ["log_slave_updates", "log_replica_updates"].iter().any(|name| variables.get(name) == Some(&"ON"));
        if !logs_replayed && incarnation::replicates(&mut viewer)? {
            return Err(Error::failed("the server is a replica, and keeps what it replays out of its binlog")
                .with_hint("put log_slave_updates under [mysqld] in its config and restart it, or point the url at the primary"));
        }
        let version = variables.get("version").copied().unwrap_or_default();
        let (mariadb, mut numbers) =
            (version.contains("MariaDB"), version.split('.').map(|part| part.parse().unwrap_or(0)));
        let renamed = !mariadb && (numbers.next(), numbers.next()) >= (Some(8), Some(2));
        let encrypted =
            !(&mut viewer as &mut dyn Database).one("SHOW SESSION STATUS LIKE 'Ssl_cipher'")?.text(1).is_empty();
        let mut binlog = Self {
            viewer,
            locker: (!mariadb).then(|| MySql::connect(url, server, Access::Read)).transpose()?,
            replica: replica::options(url, server, encrypted)?,
            status_sql: if renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" },
            stem: String::new(),
            name: String::new(),
            prepared: Prepared::default(),
            audit: server.audit,
            logs_replayed,
            reach: HashMap::new(),
        };
        binlog.stem = binlog.status()?.text(0).rsplit_once('.').unwrap_or_default().0.into();
        let id = variables.get("server_uuid").or(variables.get("server_id")).unwrap_or(&"");
        binlog.name = format!("{} of server {id}", binlog.stem);
        Ok(binlog)
    }

    fn privileged(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        self.viewer
            .texts(sql)
            .map_err(|error| if error.to_string().contains("denied") { error.with_hint(replica::GRANT) } else { error })
    }

    fn status(&mut self) -> Result<TextRow> {
        self.privileged(self.status_sql)?.pop().ok_or_else(|| Error::failed("the server has no binlog"))
    }

    /// Each one's number and size.
    fn files(&mut self) -> Result<Vec<(u32, u64)>> {
        let files = self.privileged("SHOW BINARY LOGS")?;
        Ok(files.iter().filter_map(|row| file_number(row.text(0)).zip(row.text(1).parse().ok())).collect())
    }

    /// Opens the view, and returns the place at which it stands.
    fn snapshot_transaction(&mut self, tables: &[&Watched]) -> Result<LogPosition> {
        let Some(mut locker) = self.locker.take() else {
            self.viewer.begin()?;
            let status = self.viewer.texts("SHOW SESSION STATUS LIKE 'binlog_snapshot_%'")?;
            let value = |name| status.iter().find(|row| row.text(0).ends_with(name)).map_or("", |row| row.text(1));
            return log_position(value("file"), value("position"));
        };
        let names = tables.iter().map(|Watched { table, .. }| self.database().qualified(&table.schema, &table.name));
        let lock =
            format!("SET lock_wait_timeout = {LOCK_WAIT_SECONDS}; LOCK TABLES {} READ", names.unique().join(" READ, "));
        locker.texts(&lock).map_err(|error| match error.to_string().contains("denied") {
            true => error.with_hint(
                "run GRANT LOCK TABLES ON <database>.* TO <user>: a snapshot locks its tables for an instant",
            ),
            false => error
                .transient()
                .with_hint("a snapshot waits for the open transactions that have written its tables; let them end"),
        })?;
        let head = self.viewer.begin().and_then(|()| self.head());
        locker.texts("UNLOCK TABLES")?;
        self.locker = Some(locker);
        head
    }
}

fn check_settings(variables: &HashMap<&str, &str>) -> Result<()> {
    if variables.get("log_bin") != Some(&"ON") {
        return Err(Error::failed("the server keeps no binlog").with_hint(
            "put log_bin, binlog_format = ROW and binlog_row_metadata = FULL under [mysqld] in its config, and restart it",
        ));
    }
    if !variables.contains_key("binlog_row_metadata") {
        return Err(
            Error::failed("log capture needs MySQL 8.0 or MariaDB 10.5, or later").with_hint("use trigger capture")
        );
    }
    let wrong =
        SETTINGS.iter().filter(|(name, wanted)| variables.get(name).is_some_and(|value| value != wanted)).collect_vec();
    if wrong.is_empty() {
        return Ok(());
    }
    let found = wrong.iter().map(|(name, _)| format!("{name} = {}", variables[name])).join(" and ");
    let fixes = wrong.iter().map(|(name, wanted)| format!("SET GLOBAL {name} = '{wanted}'")).join("; ");
    Err(Error::failed(format!("the server has {found}, so its binlog lacks whole rows"))
        .with_hint(format!("run {fixes}, put the same in its config, and have its writers reconnect")))
}

fn log_position(file: &str, offset: &str) -> Result<LogPosition> {
    let found = file_number(file).zip(offset.parse().ok());
    found
        .map(|(file, offset)| LogPosition::Binlog(file, offset))
        .ok_or_else(|| Error::failed("the source did not tell where its binlog ends"))
}

impl Log for Binlog {
    fn database(&mut self) -> &mut dyn Database {
        &mut self.viewer
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn head(&mut self) -> Result<LogPosition> {
        let status = self.status()?;
        log_position(status.text(0), status.text(1))
    }

    /// The statements that redefine a table are in the binlog. So `definition` has only what is not: the columns that
    /// this user may read, and how far a replica has replayed that does not log it.
    fn watch(&mut self, table: &Listed, plan: &Plan) -> Result<Watched> {
        let status = self.status()?;
        let lists = |at| status.text(at).split(',').any(|schema| schema == table.schema);
        if lists(3) || !(status.text(2).is_empty() || lists(2)) {
            return Err(Error::failed(format!("the server keeps the database {} out of its binlog", table.schema))
                .with_hint("change binlog_do_db or binlog_ignore_db in its config, and restart it"));
        }
        let database = self.database();
        let (schema, name) = (database.literal(&table.schema), database.literal(&table.name));
        let kind = format!(
            "SELECT table_type FROM information_schema.tables WHERE table_schema = {schema} AND table_name = {name}"
        );
        if database.one(&kind)?.text(0) == "SYSTEM VERSIONED" {
            return Err(Error::usage(
                "it is system-versioned, and the binlog mixes its old rows with its present ones",
            )
            .with_hint("use snapshot or timestamp capture"));
        }
        let (mut plan, unenforced) = catalog::keyed(database, table, plan)?;
        let (from, columns) = database.describe(Relation::Table(table), &plan)?;
        plan.json_texts = database.dialect().json_texts(database, table, &columns)?;
        let cascades = definition::cascades_into(database, &table.schema, &table.name)?;
        let unseen = "this user cannot see its or its parents' foreign keys, whose cascades are not in the binlog";
        let has_unenforced_key = unenforced.is_some();
        let blind_spot = unenforced.or(cascades.is_none().then(|| unseen.into()));
        let views = database.texts(&format!(
            "SELECT DISTINCT table_schema FROM information_schema.views
             WHERE table_schema NOT IN ('mysql', 'sys') AND (view_definition = '' OR INSTR(view_definition, {schema}))"
        ))?;
        let schemas = views.iter().map(|row| row.text(0).into()).chain([table.schema.clone()]).collect();
        let hides_columns =
            database.one_if_allowed(&format!("SELECT count(*) FROM (SELECT * FROM {from} LIMIT 0) none"))?.0.is_empty();
        let mut definition = columns.iter().filter(|_| hides_columns).map(|column| &column.source.name).join(",");
        if !self.logs_replayed {
            definition += self.database().one_if_allowed("SELECT @@gtid_slave_pos")?.text(0);
        }
        let reach = Reach { cascades: cascades.unwrap_or_default(), schemas, hides_columns };
        self.reach.insert((table.schema.clone(), table.name.clone()), reach);
        Ok(Watched {
            definition,
            blind_spot,
            has_unenforced_key,
            ..Watched::new(table, plan, columns.into_iter().map(|column| column.source.name).collect())
        })
    }

    fn gap(&mut self, log_position: LogPosition, reached: Time) -> Result<Option<Error>> {
        let LogPosition::Binlog(number, offset) = log_position else { return Ok(None) };
        let file = format!("{}.{number:06}", self.stem);
        if !self.files()?.iter().any(|(listed, size)| *listed == number && *size >= offset) {
            return Ok(Some(lost(format!(
                "the server no longer has {file} at {offset}: its binlog was purged or reset"
            ))));
        }
        let made = self.viewer.link.wait_with(replica::fault, async {
            let mut events = replica::dump(self.replica.clone(), &file, FIRST_EVENT).await?;
            // The first names the file, and the second is the file's own first.
            events.try_next().await?;
            Ok(events.try_next().await?.map_or(0, |event| event.header().timestamp()))
        })?;
        Ok((i64::from(made) > reached.timestamp())
            .then(|| lost(format!("{file} is not the one that was read: the binlog was reset"))))
    }

    fn horizon(&mut self, viewed: &[&Watched]) -> Result<Horizon> {
        let end = if viewed.is_empty() { self.head() } else { self.snapshot_transaction(viewed) }?;
        Ok(Horizon { clock: self.database().clock()?, end, kept_from: None, visible: None })
    }

    /// MariaDB's view knows its own place.
    fn horizon_without_lock(&mut self, viewed: &[&Watched]) -> Result<(Horizon, Option<LogPosition>)> {
        if self.locker.is_none() {
            return Ok((self.horizon(viewed)?, None));
        }
        let settled = self.head()?;
        std::thread::sleep(SETTLING);
        self.viewer.begin()?;
        Ok((self.horizon(&[])?, Some(settled)))
    }

    fn read(
        &mut self,
        from: LogPosition,
        horizon: &Horizon,
        tables: &[Watched],
        take: &mut Taker,
    ) -> Result<LogPosition> {
        let LogPosition::Binlog(number, offset) = from else { return Ok(from) };
        let (mut wanted, mut parents, unknown) = (Vec::new(), Vec::new(), Reach::default());
        for (index, Watched { table, plan, .. }) in tables.iter().enumerate() {
            let columns = self.viewer.describe(Relation::Table(table), plan)?.1;
            let reach = self.reach.get(&(table.schema.clone(), table.name.clone())).unwrap_or(&unknown);
            wanted.push(Wanted {
                declared: columns.into_iter().map(|column| (column.source.name, column.declared)).collect(),
                only_declared: reach.hides_columns,
                written_from: &reach.schemas,
                can_be_read_whole: true,
                ..Wanted::new(Some(&table.schema), &table.name, plan)
            });
            for cascade in &reach.cascades {
                parents.push(Parent::new(index, cascade)?);
            }
        }
        wanted.extend(parents.iter().map(Parent::wanted));
        let (MySql { link, connection, .. }, file) = (&mut self.viewer, format!("{}.{number:06}", self.stem));
        let mut annotations = Annotations::default();
        // A request has 32 bits for the offset, and one large transaction can take a file past that.
        let first = if u32::try_from(offset).is_ok() { offset } else { FIRST_EVENT };
        let mut events = link.wait_with(replica::fault, replica::dump(self.replica.clone(), &file, first))?;
        let mut decoder = Decoder::new(&wanted, number, first, &mut self.prepared).skipping_to(from);
        while decoder.settled() < horizon.end {
            let ended =
                || Error::failed(format!("the server's binlog stream ended before {}", horizon.end)).transient();
            let event = link.wait_with(replica::fault, events.try_next())?.ok_or_else(ended)?;
            let Some(mut commit) = decoder.decode(&event)? else { continue };
            if !parents.is_empty() {
                commit.changes =
                    commit.changes.rewrite(|_, (index, change)| match index.checked_sub(tables.len()) {
                        None => Some((index, change)),
                        Some(parent) => parents[parent].needs_snapshot(&change),
                    })?;
            }
            if self.audit {
                for change in std::mem::take(&mut commit.changes).into_items() {
                    let (index, mut change) = change?;
                    if let Change::Statement(log_position, text @ None) = &mut change {
                        *text = annotations.at(*log_position, &self.stem, link, connection)?.map(Into::into);
                    }
                    commit.changes.push((index, change));
                }
            }
            if !take(commit)? {
                break;
            }
        }
        Ok(decoder.settled())
    }

    fn backlog(&mut self, log_position: LogPosition) -> Result<(Option<u64>, Option<u64>)> {
        let LogPosition::Binlog(number, offset) = log_position else { return Ok((None, None)) };
        let later = self.files()?.into_iter().skip_while(|(listed, _)| *listed != number);
        Ok((later.map(|(_, size)| size).sum::<u64>().checked_sub(offset), None))
    }
}
