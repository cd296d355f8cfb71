//! A database server that is one test's own: it can be restarted, restored from a copy of its disk, replicated, and
//! have its clock moved.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use crate::database::{Kind, Session, Source, shared_servers};
use crate::logs::eventually;
use crate::project::{Outcome, left_out};

const POSTGRES_OPTIONS: &str = "-h 127.0.0.1 -k . -F -c wal_level=logical -c shared_buffers=16MB -c min_wal_size=2MB";
const MYSQL_OPTIONS: &str = "--bind-address=127.0.0.1 --socket=socket --character-set-server=utf8mb4 --log-bin=binlog \
    --binlog-format=ROW --innodb-flush-log-at-trx-commit=0 --innodb-log-file-size=4M --innodb-buffer-pool-size=16M";
/// The linker expands `$LIB` itself.
pub(crate) const FAKETIME: &str = "/usr/$LIB/faketime/libfaketimeMT.so.1";

pub(crate) struct Server {
    /// It comes first, so that it ends before its folder is removed.
    process: Option<Process>,
    folder: TempDir,
    program: PathBuf,
    pub(crate) kind: Kind,
    pub(crate) port: u16,
    /// Further options, which hold from the next start on.
    pub(crate) options: String,
    /// The zone of its machine.
    pub(crate) zone: &'static str,
}

impl Server {
    /// Postgres or MariaDB, not yet started. `None` unless the tests have servers.
    pub(crate) fn new(kind: Kind) -> Option<Self> {
        if shared_servers().is_empty() {
            return None;
        }
        let versions = || glob::glob("/usr/lib/postgresql/*/bin/postgres").unwrap().map(Result::unwrap);
        let mut server = match kind {
            Kind::Postgres => Self::empty(kind, versions().last().unwrap_or("postgres".into())),
            _ => Self::empty(kind, "mariadbd".into()),
        };
        if kind == Kind::Postgres {
            let options = "--no-sync --auth=trust --username=postgres --encoding=UTF8 --locale=C --wal-segsize=1 data";
            server.complete(server.program.with_file_name("initdb"), options);
        } else {
            let options = "--auth-root-authentication-method=normal --skip-test-db --innodb-log-file-size=4M";
            server.complete("mariadb-install-db", &format!("--no-defaults {} {options}", server.datadir()));
            server.options = "--binlog-row-metadata=FULL".into();
        }
        Some(server)
    }

    pub(crate) fn started(kind: Kind, options: &str) -> Option<Self> {
        let mut server = Self::new(kind)?;
        server.options += &format!(" {options}");
        server.start();
        Some(server)
    }

    pub(crate) fn mysql_5_7() -> Option<Self> {
        Self::mysql_from("MYSQLD_5_7", "")
    }

    /// It has no GTIDs, and logs each statement's rows as one event.
    pub(crate) fn mysql() -> Option<Self> {
        let options = "--mysqlx=OFF --sync-binlog=0 --binlog-row-metadata=FULL --binlog-row-event-max-size=1048576";
        Self::mysql_from("MYSQLD", options)
    }

    /// `variable` names its program.
    fn mysql_from(variable: &str, options: &str) -> Option<Self> {
        let Some(program) = std::env::var_os(variable) else {
            left_out(&format!("a version of MySQL, since {variable} is not set"));
            return None;
        };
        let mut server = Self { options: options.into(), ..Self::empty(Kind::MySql, program.into()) };
        server.complete(&server.program, &format!("--no-defaults --initialize-insecure {}", server.datadir()));
        server.start();
        Some(server)
    }

    fn empty(kind: Kind, program: PathBuf) -> Self {
        Self {
            process: None,
            folder: open_folder(),
            program,
            kind,
            port: free_port(),
            options: String::new(),
            zone: "UTC",
        }
    }

    fn datadir(&self) -> String {
        format!("--datadir={}", self.path("data").display())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn complete(&self, program: impl AsRef<Path>, options: &str) {
        Outcome::of(&mut unprivileged(self.folder.path(), program.as_ref(), options)).expect(0, "");
    }

    pub(crate) fn url(&self) -> String {
        match self.kind {
            Kind::Postgres => format!("postgres://postgres@127.0.0.1:{}", self.port),
            Kind::MariaDb => format!("mariadb://root@127.0.0.1:{}", self.port),
            _ => format!("mysql://root@127.0.0.1:{}", self.port),
        }
    }

    /// A new database on it.
    pub(crate) fn source(&self) -> Source {
        Source::on(&self.url()).next().unwrap()
    }

    pub(crate) fn session(&self) -> Session {
        Session::open(&self.url(), self.kind)
    }

    pub(crate) fn start(&mut self) {
        let Self { port, options, .. } = &self;
        let options = match self.kind {
            Kind::Postgres => format!("-D data -p {port} {POSTGRES_OPTIONS} {options}"),
            _ => format!("--no-defaults {} --port={port} --server-id={port} {MYSQL_OPTIONS} {options}", self.datadir()),
        };
        // libfaketime makes a semaphore that only its user can open, so it is loaded after the change of user.
        let preload = if self.path("clock").exists() { format!("LD_PRELOAD={FAKETIME}") } else { String::new() };
        let line = format!("{preload} {} {options}", self.program.display());
        let mut command = unprivileged(self.folder.path(), "env".as_ref(), &line);
        command.env("TZ", self.zone).env("FAKETIME_TIMESTAMP_FILE", self.path("clock"));
        command.envs(["FAKETIME_NO_CACHE", "DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"].map(|name| (name, "1")));
        // Postgres waits for its clients after a SIGTERM.
        let stop = if self.kind == Kind::Postgres { Signal::INT } else { Signal::TERM };
        self.process = Some(Process::serving(command, &self.path("log"), stop, (&self.url(), self.kind)));
    }

    pub(crate) fn stop(&mut self) {
        self.process = None;
    }

    /// Sets its clock so many seconds from the true time. The first call must come before its start.
    pub(crate) fn shift_clock(&self, seconds: i64) {
        fs::write(self.path("next clock"), format!("{seconds:+}\n")).unwrap();
        fs::rename(self.path("next clock"), self.path("clock")).unwrap();
    }

    /// Keeps a copy of its disk.
    pub(crate) fn back_up(&mut self) {
        self.while_stopped(|server| copy_folder(&server.path("data"), &server.path("backup")));
    }

    pub(crate) fn restore(&mut self) {
        self.while_stopped(|server| copy_folder(&server.path("backup"), &server.path("data")));
    }

    fn while_stopped(&mut self, work: impl FnOnce(&Self)) {
        self.stop();
        work(self);
        self.start();
    }

    /// A standby or a replica of it, which starts from a copy of its disk.
    pub(crate) fn replica(&mut self, options: &str) -> Self {
        let mut replica = Self::empty(self.kind, self.program.clone());
        replica.options = format!("{} {options}", self.options);
        self.while_stopped(|server| copy_folder(&server.path("data"), &replica.path("data")));
        if self.kind == Kind::Postgres {
            fs::write(replica.path("data/standby.signal"), "").unwrap();
            replica.options += &format!(" -c primary_conninfo={}", self.url());
            replica.start();
            return replica;
        }
        replica.start();
        replica.session().execute(&format!(
            "SET GLOBAL gtid_slave_pos = '{}';
             CHANGE MASTER TO master_host = '127.0.0.1', master_port = {}, master_user = 'root', master_use_gtid = slave_pos;
             START SLAVE",
            self.session().select("SELECT @@gtid_binlog_pos"),
            self.port
        ));
        replica
    }

    /// Waits until this replica has all that the primary has written.
    pub(crate) fn catch_up_with(&self, primary: &Self) {
        let has_all = match self.kind {
            Kind::Postgres => format!(
                "SELECT (pg_last_wal_replay_lsn() >= '{}')::int",
                primary.session().select("SELECT pg_current_wal_lsn()")
            ),
            _ => format!("SELECT master_gtid_wait('{}', 1) = 0", primary.session().select("SELECT @@gtid_binlog_pos")),
        };
        eventually("the replica has caught up", || self.session().select(&has_all) == "1");
    }
}

/// PgBouncer in transaction mode, with one connection to a source's database, so that all its clients share that.
pub(crate) struct Pooler {
    _process: Process,
    _folder: TempDir,
    pub(crate) url: String,
}

impl Pooler {
    pub(crate) fn before(source: &Source) -> Self {
        let (folder, port) = (open_folder(), free_port());
        let config = format!(
            "[databases]\n* = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n",
            url::Url::parse(&source.url).unwrap().port().unwrap()
        );
        fs::write(folder.path().join("pgbouncer.ini"), config).unwrap();
        let command = unprivileged(folder.path(), "pgbouncer".as_ref(), "pgbouncer.ini");
        let url = format!("postgres://postgres@127.0.0.1:{port}/{}", source.name);
        let process = Process::serving(command, &folder.path().join("log"), Signal::KILL, (&url, Kind::Postgres));
        Self { _process: process, _folder: folder, url }
    }
}

/// A process that is sent a signal when it is dropped.
struct Process(Child, Signal);

impl Process {
    /// Returns once the url takes a connection.
    fn serving(mut command: Command, log: &Path, stop: Signal, (url, kind): (&str, Kind)) -> Self {
        let file = File::create(log).unwrap();
        let mut process = Self(command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(), stop);
        eventually("the server has started", || {
            assert!(process.0.try_wait().unwrap().is_none(), "{}", fs::read_to_string(log).unwrap());
            Session::try_open(url, kind).is_ok()
        });
        process
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.0.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&self.0), self.1).unwrap();
            self.0.wait().unwrap();
        }
    }
}

/// The servers refuse to run as root.
fn unprivileged(folder: &Path, program: &Path, options: &str) -> Command {
    let mut command = Command::new("setpriv");
    if geteuid().is_root() {
        command.args(["--reuid=nobody", "--regid=nogroup", "--clear-groups"]);
    }
    command.arg("--pdeathsig=KILL").arg(program).args(options.split_whitespace()).current_dir(folder);
    command.env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin");
    command
}

fn open_folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    folder
}

/// It is below those of the shared servers and of outgoing connections, so that it stays free across a restart.
fn free_port() -> u16 {
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    std::iter::repeat_with(|| fastrand::u16(10_000..20_000)).find(is_free).unwrap()
}

fn copy_folder(from: &Path, to: &Path) {
    if to.exists() {
        fs::remove_dir_all(to).unwrap();
    }
    Outcome::of(Command::new("cp").arg("-a").args([from, to])).expect(0, "");
}
