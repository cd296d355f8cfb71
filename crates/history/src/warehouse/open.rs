//! Opening the file: creating it whole, waiting for other processes, and checking its format.

use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use annals_core::error::{Cause, Error, ErrorKind, OrFail, Result};
use annals_core::fs::Access;
use annals_core::fs::scratch::{self, Scratch};
use annals_core::sql;
use duckdb::{Config, Connection, Row};

use super::damage::RESTORE;
use super::feed::{self, Feed};
use super::json_value::{self, JsonValue};
use super::migrations::FORMAT_VERSION;
use super::rollback_journal::{self, RollbackJournal};
use super::semi_join::{self, SemiJoinFilter};
use super::spread::{self, Spread};
use super::{Warehouse, memory, optimizers, replacing};

const BOOKKEEPING: &str = include_str!("../../../../schemas/warehouse.sql");
/// DuckDB 1.4 cannot open a file in a later version's default format.
pub(crate) const STORAGE: &str = "STORAGE_VERSION 'v1.4.0'";

/// How soon a busy file is tried again.
pub(super) const RETRY: Duration = Duration::from_millis(50);

/// What is left unset goes by the machine.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub threads: Option<NonZeroUsize>,
    pub memory: Option<u64>,
}

/// File locks belong to a process, so they do not keep its own threads apart.
pub(super) struct Claim(PathBuf);

static CLAIMED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
static RELEASED: Condvar = Condvar::new();

impl Claim {
    fn wait_for(path: &Path, wait: Duration) -> Result<Self> {
        let file = path.canonicalize().or_fail(format_args!("cannot open {}", path.display()))?;
        let claimed = CLAIMED.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = RELEASED.wait_timeout_while(claimed, wait, |claimed| claimed.contains(&file));
        let (mut claimed, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if claimed.contains(&file) {
            return Err(busy(path, "another call in this process"));
        }
        claimed.push(file.clone());
        Ok(Self(file))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        CLAIMED.lock().unwrap_or_else(PoisonError::into_inner).retain(|file| *file != self.0);
        RELEASED.notify_all();
    }
}

impl Warehouse {
    pub fn open(path: &Path, access: Access, wait: Duration, limits: Limits) -> Result<Self> {
        if !path.exists() {
            if access == Access::Read {
                return Err(Error::usage(format!("there is no warehouse at {}", path.display()))
                    .with_hint("`annals load` or `annals run` creates one, and --warehouse names another"));
            }
            create(path).map_err(|error| error.about(format!("cannot create {}", path.display())))?;
        }
        let (started, claim) = (Instant::now(), Claim::wait_for(path, wait)?);
        let mut warehouse = Self::connect(limits, access)?;
        loop {
            if !rollback_journal::recover(&claim.0)? && started.elapsed() < wait {
                thread::sleep(RETRY);
                continue;
            }
            let before = identity(path);
            let attached = warehouse.attach(&claim.0, if access == Access::Read { "READ_ONLY" } else { STORAGE });
            // A purge or a restore has put another file there meanwhile.
            if identity(path) != before {
                warehouse = Self::connect(limits, access)?;
                continue;
            }
            let Err(message) = attached.map_err(|error| error.to_string()) else { break };
            let Some((_, holder)) = message.split_once("Conflicting lock is held") else {
                return Err(unopenable(path, &message));
            };
            if started.elapsed() >= wait {
                return Err(busy(path, holder));
            }
            thread::sleep(RETRY);
        }
        if access == Access::Write {
            replacing::remove_spills(&claim.0);
            warehouse.journal = Some(RollbackJournal::of(&claim.0)?);
        }
        (warehouse.path, warehouse.claim) = (claim.0.clone(), Some(claim));
        warehouse.check_format(path, access)?;
        Ok(warehouse)
    }

    /// A warehouse that is gone when it is dropped.
    pub fn in_memory(limits: Limits) -> Result<Self> {
        let warehouse = Self::bare(limits)?;
        warehouse.execute(&format!("ATTACH ':memory:' AS warehouse; USE warehouse; {BOOKKEEPING}"))?;
        Ok(warehouse)
    }

    /// DuckDB with no warehouse in it, for reading other tools' files.
    pub fn bare(limits: Limits) -> Result<Self> {
        // Where TMPDIR cannot be written, what fits in memory still works.
        let mut engine = Self::connect(limits, Access::Write)?;
        engine.spill = Scratch::temporary().ok();
        let name = format!("{}-{}", scratch::CONTENT, uuid::Uuid::new_v4());
        let spill = engine.spill.as_ref().map(|folder| sql::path(&folder.path().join(name))).transpose()?;
        engine.execute(&format!("SET temp_directory = {}", spill.as_deref().unwrap_or("''"))).map(|()| engine)
    }

    fn connect(limits: Limits, access: Access) -> Result<Self> {
        let threads = limits.threads.or_else(|| thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        let config = Config::default()
            .with("autoinstall_known_extensions", "false")
            .and_then(|config| config.with("autoload_known_extensions", "false"))
            // A commit past this size goes straight to the file, where it would otherwise be written twice.
            .and_then(|config| config.with("checkpoint_threshold", "2MB"))
            // With the default of five, a first load takes a third more memory, and longer.
            .and_then(|config| config.with("write_buffer_row_group_count", "1"))
            .and_then(|config| config.with("threads", threads.to_string()));
        let connection = config.and_then(Connection::open_in_memory_with_flags).or_fail("cannot start DuckDB")?;
        let (semi_join, spread) = (SemiJoinFilter::default(), Spread::default());
        connection
            .register_table_function::<Feed>(feed::FUNCTION)
            .and_then(|()| {
                connection.register_scalar_function_with_state::<SemiJoinFilter>(semi_join::FUNCTION, &semi_join)
            })
            .and_then(|()| connection.register_scalar_function_with_state::<Spread>(spread::FUNCTION, &spread))
            .and_then(|()| connection.register_scalar_function::<JsonValue>(json_value::FUNCTION))
            .or_fail("cannot start DuckDB")?;
        let mut warehouse = Self::over(connection, threads);
        (warehouse.semi_join, warehouse.spread) = (semi_join, spread);
        // DuckDB's own limit is 80% of the memory that the machine or the container has.
        let usual = || warehouse.count("SELECT parse_formatted_bytes(current_setting('memory_limit'))");
        warehouse.memory_limit = limits.memory.map_or_else(usual, Ok)?;
        warehouse.duckdb_memory = memory::duckdb_share(warehouse.memory_limit, access);
        warehouse.execute(&format!(
            "SET memory_limit = '{}B'; SET TimeZone = 'UTC'; SET Calendar = 'gregorian'",
            warehouse.duckdb_memory
        ))?;
        // With the default of 10 MiB, reading 5 million text keys takes half as long again.
        warehouse.execute("SET streaming_buffer_size = '128KB'")?;
        warehouse.execute(&format!("SET disabled_optimizers = '{}'", optimizers::UNSAFE))?;
        Ok(warehouse)
    }

    pub(super) fn over(connection: Connection, threads: usize) -> Self {
        Self {
            connection,
            format: FORMAT_VERSION,
            id: String::new(),
            path: PathBuf::new(),
            threads,
            memory_limit: 0,
            duckdb_memory: 0,
            lent: 0.into(),
            is_alone: false.into(),
            last_run: None.into(),
            write_buffer: Default::default(),
            semi_join: SemiJoinFilter::default(),
            spread: Spread::default(),
            upkeep: Default::default(),
            has_short_segments: false.into(),
            temporary_tables: Default::default(),
            uncommitted_folders: Default::default(),
            is_purge_due: false.into(),
            spill: None,
            journal: None,
            claim: None,
        }
    }

    /// Attached under a fixed name, because a catalog named after the file could hide a schema.
    fn attach(&self, path: &Path, option: &str) -> Result<()> {
        let (file, spill) = (sql::path(path)?, sql::path(&path.with_added_extension("tmp"))?);
        let attach =
            format!("ATTACH {file} AS warehouse (TYPE duckdb, {option}); USE warehouse; SET temp_directory = {spill}");
        self.connection.execute_batch(&attach).map_err(|error| Error::failed(error.to_string()))
    }

    fn check_format(&mut self, path: &Path, access: Access) -> Result<()> {
        match self.read_format() {
            Err(error) if error.cause() == Cause::DamagedWarehouse => Err(error),
            // A DuckDB file of the user's own can take history beside its tables.
            Err(_) if access == Access::Write => {
                self.transaction(|| self.execute(BOOKKEEPING)).and_then(|()| self.read_format())
            }
            Err(_) => Err(Error::usage(format!("{} holds no history yet", path.display()))
                .with_hint("`annals load` or `annals run` starts it")),
            Ok(()) if self.format > FORMAT_VERSION => Err(Error::failed(format!(
                "{} is in format {}, and this annals knows formats up to {FORMAT_VERSION}",
                path.display(),
                self.format
            ))
            .with_hint("upgrade annals. The file was not changed.")),
            Ok(()) => Ok(()),
        }
    }

    pub(super) fn read_format(&mut self) -> Result<()> {
        let read = |row: &Row| Ok((row.get("version")?, row.get("id")?, row.get("purge_due").unwrap_or(false).into()));
        (self.format, self.id, self.is_purge_due) = self.one("FROM _annals.format", read)?;
        Ok(())
    }
}

/// What tells the file at a path from one that has taken its place.
pub(super) fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|found| (found.dev(), found.ino()))
}

fn unopenable(path: &Path, message: &str) -> Error {
    let error = Error::failed(format!("cannot open {}: {message}", path.display()));
    if !path.is_file() || message.contains("Cannot open file") {
        return error.with_hint("--warehouse names a DuckDB file that this user may open");
    }
    if rollback_journal::path_beside(&annals_core::fs::atomic::resolved(path)).exists() {
        return error
            .with_hint("a command was killed while it wrote. Any command by a user who may write the file mends that");
    }
    let cause = match path.with_added_extension("wal") {
        log if log.exists() => {
            format!("if it is damaged, or was copied there beside the log {} of another", log.display())
        }
        _ => "if it is the warehouse, it is damaged".into(),
    };
    error.with_hint(format!("{cause}: {RESTORE}. --warehouse names another file")).with_cause(Cause::DamagedWarehouse)
}

/// Built under another name and moved into place, so that neither a crash nor a second process meets half a file.
fn create(path: &Path) -> Result<()> {
    let scratch = Scratch::beside(path)?;
    let fresh = scratch.file();
    let warehouse = Warehouse::connect(Limits { threads: NonZeroUsize::new(1), memory: None }, Access::Write)?;
    warehouse.attach(&fresh, STORAGE)?;
    warehouse.execute(&format!("BEGIN; {BOOKKEEPING} COMMIT; CHECKPOINT warehouse"))?;
    drop(warehouse);
    annals_core::failpoint::at("created");
    let fresh = tempfile::TempPath::try_from_path(fresh).or_fail("moving it into place")?;
    match fresh.persist_noclobber(path) {
        Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost).or_fail("moving it into place"),
        _ => Ok(()),
    }
}

pub(super) fn busy(path: &Path, holder: &str) -> Error {
    let holder = holder.split_inclusive(')').next().unwrap_or(holder).trim().trim_start_matches("in ");
    Error::new(ErrorKind::Busy, format!("{} is held by {holder}", path.display()))
        .with_hint("close that process, or wait longer with --wait SECONDS")
}
