//! A fresh source database of each kind: SQLite, and one on each server in `ANNALS_TEST_SERVERS`.

use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::process::{Child, Command, Stdio};

use itertools::Itertools;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ColumnIndex, Connection, Decode, MySqlConnection, PgConnection, Row, SqliteConnection};
use tokio::runtime::{Builder, Runtime};

use crate::project::{Project, in_repository, left_out};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Sqlite,
    Postgres,
    MariaDb,
    MySql,
}

/// A project whose source is a new, empty database.
pub(crate) struct Source {
    project: Project,
    pub(crate) kind: Kind,
    pub(crate) name: String,
    pub(crate) url: String,
    /// annals reads it through its ODBC driver.
    pub(crate) by_odbc: bool,
}

impl Deref for Source {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Source {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        std::iter::once_with(Self::sqlite).chain(Self::on_servers())
    }

    /// Each by its own client, and again through ODBC. Debian has no driver for MySQL.
    pub(crate) fn by_every_client() -> impl Iterator<Item = Self> {
        Self::all().chain(Self::by_odbc())
    }

    pub(crate) fn servers_by_every_client() -> impl Iterator<Item = Self> {
        Self::by_every_client().filter(|source| source.kind != Kind::Sqlite)
    }

    /// The drivers are installed along with the servers.
    pub(crate) fn by_odbc() -> impl Iterator<Item = Self> {
        if !cfg!(feature = "odbc") {
            left_out("ODBC, which `make` builds in if pkg-config finds unixODBC");
        }
        let sources = Self::all().filter(|source| source.kind != Kind::MySql);
        sources
            .take(if cfg!(feature = "odbc") && !shared_servers().is_empty() { 3 } else { 0 })
            .map(|source| Self { by_odbc: true, ..source })
    }

    /// The url that annals is given.
    pub(crate) fn address(&self) -> String {
        let url = url::Url::parse(&self.url).unwrap();
        let server =
            || format!("Server=127.0.0.1;Port={};Database={};Uid={}", url.port().unwrap(), self.name, url.username());
        match self.kind {
            _ if !self.by_odbc => self.url.clone(),
            Kind::Sqlite => format!("odbc:Driver=SQLite3;Database={}", url.path()),
            Kind::Postgres => format!("odbc:Driver={{PostgreSQL Unicode}};{}", server()),
            _ => format!("odbc:Driver={{MariaDB Unicode}};{}", server()),
        }
    }

    pub(crate) fn sqlite() -> Self {
        let project = Project::new();
        project.write("source.db", "");
        Self {
            url: format!("sqlite://{}", project.path("source.db").display()),
            project,
            kind: Kind::Sqlite,
            name: "main".into(),
            by_odbc: false,
        }
    }

    pub(crate) fn on_servers() -> impl Iterator<Item = Self> {
        Self::on(&shared_servers())
    }

    /// One for each version of Postgres.
    pub(crate) fn on_postgres() -> impl Iterator<Item = Self> {
        Self::on(&shared_servers().split_whitespace().filter(|server| server.starts_with("postgres")).join(" "))
    }

    /// One each for MariaDB and MySQL.
    pub(crate) fn on_mysql() -> impl Iterator<Item = Self> {
        Self::on(&shared_servers().split_whitespace().filter(|server| !server.starts_with("postgres")).join(" "))
    }

    pub(crate) fn on(servers: &str) -> impl Iterator<Item = Self> + use<> {
        let servers: Vec<String> = servers.split_whitespace().map(Into::into).collect();
        servers.into_iter().map(|server| {
            let kind = [("postgres", Kind::Postgres), ("mariadb", Kind::MariaDb), ("mysql", Kind::MySql)];
            let (_, kind) = kind.into_iter().find(|(scheme, _)| server.starts_with(scheme)).unwrap();
            let name = format!("test_{:x}", fastrand::u64(..));
            Session::open(&server, kind).execute(&format!("CREATE DATABASE {name}"));
            eprintln!("on {server}/{name}");
            Self { project: Project::new(), kind, url: format!("{server}/{name}"), name, by_odbc: false }
        })
    }

    pub(crate) fn is_mysql(&self) -> bool {
        matches!(self.kind, Kind::MariaDb | Kind::MySql)
    }

    pub(crate) fn is_postgres_18(&self) -> bool {
        self.kind == Kind::Postgres && self.select("SHOW server_version_num").as_str() >= "18"
    }

    /// Writes the config. `tables` may start with more settings of the source.
    pub(crate) fn configure(&self, tables: &str) -> &Self {
        self.configure_at(&self.address(), tables)
    }

    pub(crate) fn configure_at(&self, url: &str, tables: &str) -> &Self {
        self.write("annals.toml", format!("[sources.db]\nurl = '{url}'\ntimezone = 'UTC'\n{tables}\n"));
        self
    }

    /// Replaces some text in the config.
    #[track_caller]
    pub(crate) fn reconfigure(&self, old: &str, new: &str) -> &Self {
        let config = std::fs::read_to_string(self.path("annals.toml")).unwrap();
        assert!(config.contains(old), "{old} in {config}");
        self.write("annals.toml", config.replace(old, new));
        self
    }

    /// Makes a user that is named as the database, runs `grants` with that name for `USER`, and returns the user's url.
    pub(crate) fn user(&self, grants: &str) -> String {
        let user = &self.name;
        let password = if self.is_mysql() { "IDENTIFIED BY" } else { "PASSWORD" };
        self.execute(&format!("CREATE USER {user} {password} 'pass'; {}", grants.replace("USER", user)));
        let mut url = url::Url::parse(&self.url).unwrap();
        url.set_username(user).and(url.set_password(Some("pass"))).unwrap();
        url.into()
    }

    /// The table's current rows are the source's. The columns start with the key.
    #[track_caller]
    pub(crate) fn assert_mirrors(&self, table: &str, columns: &str) {
        let rows = |suffix| format!("SELECT {columns} FROM {table}{suffix} ORDER BY 1");
        assert_eq!(self.query(&rows("_current")), self.select(&rows("")), "{table} of {}", self.url);
    }

    pub(crate) fn session(&self) -> Session {
        Session::open(&self.url, self.kind)
    }

    pub(crate) fn execute(&self, statements: &str) -> &Self {
        self.session().execute(statements);
        self
    }

    /// A query's rows as CSV, in the form of `Project::query`.
    pub(crate) fn select(&self, query: &str) -> String {
        self.session().select(query)
    }
}

/// Runs a test on all the sources at once, for one that spends its time waiting.
pub(crate) fn on_each(sources: impl Iterator<Item = Source>, test: impl Fn(&Source) + Sync) {
    let sources: Vec<_> = sources.collect();
    std::thread::scope(|scope| sources.iter().for_each(|source| drop(scope.spawn(|| test(source)))));
}

pub(crate) fn shared_servers() -> String {
    let servers = std::env::var("ANNALS_TEST_SERVERS").unwrap_or_default();
    if servers.is_empty() {
        left_out("Postgres and MariaDB, which `make test-all` starts");
    }
    servers
}

/// Servers like the shared ones, for a test that would disturb the others.
pub(crate) struct OwnServers(Child, String);

impl OwnServers {
    pub(crate) fn start() -> Option<Self> {
        if shared_servers().is_empty() {
            return None;
        }
        let mut command = Command::new(in_repository("scripts/with-servers.sh"));
        command.args(["sh", "-c", "echo $ANNALS_TEST_SERVERS; cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut servers = Self(command.spawn().unwrap(), String::new());
        assert_ne!(BufReader::new(servers.0.stdout.as_mut().unwrap()).read_line(&mut servers.1).unwrap(), 0);
        Some(servers)
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = Source> {
        Source::on(&self.1)
    }
}

impl Drop for OwnServers {
    /// Waiting closes the script's stdin, which ends it.
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

enum Client {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
    MySql(MySqlConnection),
}

/// One connection, in UTC. It takes SQL in SQLite's spelling, with `NOW` and `SERIAL` for what they suggest.
pub(crate) struct Session {
    client: Option<Client>,
    runtime: Runtime,
}

impl Session {
    pub(crate) fn open(url: &str, kind: Kind) -> Self {
        Self::try_open(url, kind).unwrap()
    }

    pub(crate) fn try_open(url: &str, kind: Kind) -> sqlx::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let client = match kind {
            Kind::Sqlite => Client::Sqlite(runtime.block_on(SqliteConnection::connect(url))?),
            Kind::Postgres => {
                // PgBouncer refuses that parameter.
                let options = url.parse::<PgConnectOptions>()?.extra_float_digits(None);
                Client::Postgres(runtime.block_on(PgConnection::connect_with(&options))?)
            }
            _ => Client::MySql(runtime.block_on(MySqlConnection::connect(url))?),
        };
        Ok(Self { client: Some(client), runtime })
    }

    #[track_caller]
    pub(crate) fn execute(&mut self, statements: &str) {
        self.select(statements);
    }

    #[track_caller]
    pub(crate) fn select(&mut self, sql: &str) -> String {
        self.attempt(sql)
            .unwrap_or_else(|error| panic!("{error} in {sql:.300}"))
            .iter()
            .map(|row| row.join(","))
            .collect::<Vec<_>>()
            .join("\n")
    }

    #[track_caller]
    pub(crate) fn execute_as_it_is(&mut self, statements: &str) {
        self.send(statements.into()).unwrap();
    }

    /// NULL is empty text.
    pub(crate) fn attempt(&mut self, sql: &str) -> sqlx::Result<Vec<Vec<String>>> {
        let no_pragma = ("PRAGMA journal_mode = WAL;", "");
        let words: &[_] = match self.client.as_ref().unwrap() {
            Client::Sqlite(_) => &[
                (" NOW", " (strftime('%Y-%m-%d %H:%M:%f'))"),
                ("SERIAL PRIMARY KEY", "INTEGER PRIMARY KEY AUTOINCREMENT"),
            ],
            Client::Postgres(_) => &[no_pragma, (" NOW", " now()"), ("COLLATE NOCASE", "COLLATE \"und-x-icu\"")],
            Client::MySql(_) => &[
                no_pragma,
                (" NOW", " now(6)"),
                (" TIMESTAMP ", " DATETIME(6) "),
                (" TIMESTAMP)", " DATETIME(6))"),
                (" TIMESTAMP,", " DATETIME(6),"),
                ("TEXT COLLATE NOCASE", "VARCHAR(20)"),
            ],
        };
        self.send(words.iter().fold(sql.to_owned(), |sql, (from, to)| sql.replace(from, to)))
    }

    fn send(&mut self, sql: String) -> sqlx::Result<Vec<Vec<String>>> {
        let sql = sqlx::raw_sql(AssertSqlSafe(sql));
        match self.client.as_mut().unwrap() {
            Client::Sqlite(client) => self.runtime.block_on(sql.fetch_all(client)).map(texts),
            Client::Postgres(client) => self.runtime.block_on(sql.fetch_all(client)).map(texts),
            Client::MySql(client) => self.runtime.block_on(sql.fetch_all(client)).map(texts),
        }
    }
}

impl Drop for Session {
    /// SQLite would otherwise close later, on a thread of its own.
    fn drop(&mut self) {
        if let Some(Client::Sqlite(client)) = self.client.take() {
            self.runtime.block_on(client.close()).unwrap();
        }
    }
}

fn texts<R: Row>(rows: Vec<R>) -> Vec<Vec<String>>
where
    usize: ColumnIndex<R>,
    for<'r> Option<String>: Decode<'r, R::Database>,
{
    let text = |row: &R, at| row.try_get_unchecked::<Option<String>, _>(at).unwrap().unwrap_or_default();
    rows.iter().map(|row| (0..row.len()).map(|at| text(row, at)).collect()).collect()
}
