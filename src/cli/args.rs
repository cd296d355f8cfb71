//! The command line. The doc comments are its help.

use std::path::PathBuf;

use annals_connectors::sql::setup::CaptureAction;
use annals_core::config::{ChangeMode, duration};
use annals_core::error::Result;
use annals_core::time;
use annals_core::value::time::Time;
use annals_history::import::Tool;
use chrono::TimeDelta;
use clap::{ArgAction, ArgGroup, Args, Parser, Subcommand, ValueEnum};

use super::table_flags::{ImportFlags, ReadingFlags, StoringFlags};

/// Keeps the history of changing tables in DuckDB.
#[derive(Parser)]
#[command(
    name = "annals",
    version,
    after_help = "Start with `annals demo`.\n\nExit codes: 0 done, 1 failed, 2 wrong usage or config, 3 data refused, 4 warehouse busy."
)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub(super) command: Command,
    #[command(flatten)]
    pub(super) global: Global,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub(super) struct Global {
    /// The project's settings [default: annals.toml]
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// The DuckDB file that holds the history [default: the config's, else warehouse.duckdb]
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) warehouse: Option<PathBuf>,
    /// How long to wait for a busy warehouse
    #[arg(long, global = true, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    pub(super) wait: std::time::Duration,
    /// The format of results
    #[arg(long, global = true, value_name = "FORMAT", default_value = "table")]
    pub(super) output: Output,
    /// In CSV, put ' before text that a spreadsheet would run as a formula. false gives the exact text
    #[arg(long, global = true, value_name = "BOOLEAN", action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "true", default_missing_value = "true")]
    pub(super) escape_formulas: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Output {
    Table,
    Csv,
    Json,
    Jsonl,
    Arrow,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Build a small shop, change it over several nights, and show its history
    Demo {
        /// A new or empty folder, in which the project stays
        #[arg(default_value = "annals-demo")]
        dir: PathBuf,
    },
    /// Write annals.toml from a database's catalogue
    Init {
        /// postgres://user@host/db, mysql://user@host/db or sqlite://file.db. In single quotes, ${NAME} stays in the file
        url: String,
    },
    /// Read the configured tables from their sources: the nightly job
    Run {
        /// The tables to read [default: all]
        tables: Vec<String>,
        /// Read every row of a polled or logged table, which repairs drift, and a topic from its start
        #[arg(long)]
        full: bool,
        /// Keep running until SIGTERM or Ctrl-C, and store each log's and topic's changes as they come
        #[arg(long, conflicts_with = "dry_run")]
        follow: bool,
        /// With --follow, how often the other tables are read and the Parquet copy is refreshed
        #[arg(long, value_name = "TIME", default_value = "10s", requires = "follow", value_parser = humantime::parse_duration)]
        every: std::time::Duration,
        /// Take another database for a table's source, though most rows differ
        #[arg(long)]
        accept_source: bool,
        #[command(flatten)]
        guards: GuardFlags,
    },
    /// Load files into a table's history
    Load(Box<Load>),
    /// Withdraw one run
    Undo {
        /// The run's number, as `annals runs` lists it
        run: i64,
        #[command(flatten)]
        consent: Consent,
    },
    /// Compare two files, without a warehouse
    Diff {
        /// The earlier file, or folder of parts
        old: PathBuf,
        /// The later one
        new: PathBuf,
        #[command(flatten)]
        reading: Box<ReadingFlags>,
        #[command(flatten)]
        saving: Saving,
    },
    /// Print a table as it is, or as it was
    Show {
        /// The table
        table: String,
        /// A time, such as 2024-01-31 or "2024-01-31 18:30". Without a zone it is UTC
        #[arg(long, value_name = "TIME", value_parser = time::parse)]
        as_of: Option<Time>,
        /// Only the rows that meet this condition, in DuckDB's SQL
        #[arg(long = "where", value_name = "CONDITION", allow_hyphen_values = true)]
        condition: Option<String>,
        #[command(flatten)]
        saving: Saving,
    },
    /// Print one key's versions, with what changed in each
    History {
        /// The table
        table: String,
        /// One value for each column of the key
        #[arg(required = true, allow_negative_numbers = true)]
        key: Vec<String>,
        #[command(flatten)]
        saving: Saving,
    },
    /// Print rows flagged new, changed or deleted
    Changes {
        /// The table
        table: String,
        /// The changes of this run [default: the table's last]
        #[arg(long, value_name = "N", conflicts_with_all = ["from", "to"])]
        run: Option<i64>,
        /// The changes after this time
        #[arg(long, value_name = "TIME", value_parser = time::parse)]
        from: Option<Time>,
        /// The changes up to and at this time
        #[arg(long, value_name = "TIME", value_parser = time::parse)]
        to: Option<Time>,
        /// Print a changelog, in time order
        #[arg(long)]
        mode: Option<ChangeMode>,
        #[command(flatten)]
        saving: Saving,
    },
    /// Run a read-only query over the warehouse
    Sql {
        /// A query in DuckDB's SQL
        query: String,
        #[command(flatten)]
        saving: Saving,
    },
    /// Print each table's size, freshness and position
    Status {
        /// The tables to list [default: all]
        tables: Vec<String>,
        /// Exit 3 if a table was last loaded longer ago than this, such as 26h
        #[arg(long, value_name = "AGE", value_parser = |text: &str| duration("--max-age", text).map_err(|_| "write it as 90m, 26h or 7d"))]
        max_age: Option<TimeDelta>,
    },
    /// Print the ledger of runs
    Runs {
        /// Only this table's
        table: Option<String>,
    },
    /// Read every block, and verify that every history is sound; exit 1 for damage, and 3 for an unsound one
    Check {
        /// The tables to verify [default: all]
        tables: Vec<String>,
        /// Also read each polled or logged table whole, and report the changes that an ordinary run would miss
        #[arg(long)]
        source: bool,
    },
    /// Write every table as Parquet, which can be read while a run holds the warehouse
    Publish {
        /// [default: the config's, else the folder last published to, else published]
        dir: Option<PathBuf>,
    },
    /// Write one HTML page on every table's freshness and changes
    Report {
        /// The page
        #[arg(default_value = "report.html")]
        file: PathBuf,
    },
    /// Adopt the history that dbt, dlt, SQLMesh or your own SQL has kept
    Import(Box<Import>),
    /// Erase keys for good, and keep them from being loaded again
    Forget(Forget),
    /// Erase a column for good, and keep it from being loaded again
    Alter {
        /// The table
        table: String,
        /// The column. It may be given more than once
        #[arg(long, value_name = "COLUMN", required = true)]
        drop_column: Vec<String>,
        /// Let a dropped column be loaded again
        #[arg(long)]
        lift: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Drop old versions for good
    Prune {
        /// The tables [default: all under new-row and history-table]
        tables: Vec<String>,
        /// Drop the versions that had ended by this time
        #[arg(long, value_name = "TIME", value_parser = time::parse)]
        before: Time,
        #[command(flatten)]
        consent: Consent,
    },
    /// Write a compacted copy of the warehouse, and verify it
    Backup {
        /// A new file
        file: PathBuf,
    },
    /// Verify a backup, and put it in the warehouse's place
    Restore {
        /// A file from `annals backup`
        file: PathBuf,
        #[command(flatten)]
        consent: Consent,
    },
    /// Print a script that completes commands and flags in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man {
        /// Write a page for every command into this folder instead
        dir: Option<PathBuf>,
    },
    /// Set up what trigger, log and statements capture need in the source
    Capture {
        /// What to do
        action: CaptureAction,
        /// The tables [default: all under one of those]
        tables: Vec<String>,
    },
}

#[derive(Args)]
pub(super) struct Load {
    /// The table in the warehouse. The first load creates it
    pub(super) table: String,
    /// Files or folders. Those of one time are one snapshot, unless --delta or a format of change events. - is stdin
    #[arg(required = true, value_name = "FILE")]
    pub(super) files: Vec<PathBuf>,
    /// The files' time [default: the date in each one's path, else now]
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    pub(super) as_of: Option<Time>,
    #[command(flatten)]
    pub(super) guards: GuardFlags,
    #[command(flatten)]
    pub(super) reading: ReadingFlags,
    #[command(flatten)]
    pub(super) storing: StoringFlags,
}

#[derive(Args)]
#[command(group = ArgGroup::new("keys").required(true).args(["key", "condition", "keys_from"]))]
#[command(override_usage = "annals forget [OPTIONS] <TABLE> <KEY...|--where <CONDITION>|--keys-from <FILE>>")]
pub(super) struct Forget {
    /// The table
    pub(super) table: String,
    /// One value for each column of the key
    #[arg(allow_negative_numbers = true)]
    pub(super) key: Vec<String>,
    /// Each key of which any version meets this condition, in DuckDB's SQL. is_current tells the present version
    #[arg(long = "where", value_name = "CONDITION", allow_hyphen_values = true)]
    pub(super) condition: Option<String>,
    /// Each key in this file: one a line, or rows under a header that names the key. - is stdin
    #[arg(long, value_name = "FILE")]
    pub(super) keys_from: Option<PathBuf>,
    /// Let forgotten keys be loaded again
    #[arg(long, conflicts_with = "condition")]
    pub(super) lift: bool,
    #[command(flatten)]
    pub(super) consent: Consent,
}

#[derive(Args)]
pub(super) struct Import {
    /// The table in the warehouse
    pub(super) table: String,
    /// A DuckDB database or a Parquet file
    #[arg(long, value_name = "FILE")]
    pub(super) from: PathBuf,
    /// The table in that database [default: the one of the same name, or the only one in the layout]
    #[arg(long, value_name = "NAME")]
    pub(super) from_table: Option<String>,
    /// The tool that wrote it
    #[arg(long)]
    pub(super) layout: Option<Tool>,
    /// The column at which a version starts [default: the layout's]
    #[arg(long, value_name = "COLUMN")]
    pub(super) valid_from: Option<String>,
    /// The column at which a version ends [default: the layout's]
    #[arg(long, value_name = "COLUMN")]
    pub(super) valid_to: Option<String>,
    /// End each version where the next starts, and keep what cannot be placed in _annals.rejects
    #[arg(long)]
    pub(super) repair: bool,
    /// Report what would change, and write nothing
    #[arg(long)]
    pub(super) dry_run: bool,
    #[command(flatten)]
    pub(super) flags: ImportFlags,
}

#[derive(Args)]
pub(super) struct Saving {
    /// Write the result to a .csv, .json, .jsonl, .parquet, .arrow or .xlsx file
    #[arg(long, value_name = "FILE")]
    pub(super) to_file: Option<PathBuf>,
}

#[derive(Args, Clone, Copy)]
pub(super) struct Consent {
    /// Report what would change, and write nothing
    #[arg(long)]
    pub(super) dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    pub(super) yes: bool,
}

#[derive(Args)]
pub(super) struct GuardFlags {
    /// Report what would change, and write nothing
    #[arg(long)]
    pub(super) dry_run: bool,
    /// Let a file restate a time that is loaded already
    #[arg(long)]
    pub(super) replace: bool,
    /// Accept an input that is empty, or ends most keys
    #[arg(long)]
    pub(super) allow_mass_delete: bool,
    /// Load a file that seems to be cut off or damaged
    #[arg(long)]
    pub(super) as_is: bool,
}

fn seconds(text: &str) -> Result<std::time::Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("give a number of seconds, 0 or more")
}
