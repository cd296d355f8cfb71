//! The command line. The doc comments are its help.

use std::path::PathBuf;

use annals::text::{parse_duration, parse_time};
use annals::{CaptureAction, ChangeMode, Result, Strategy, Tool};
use chrono::{DateTime, TimeDelta, Utc};
use clap::{ArgAction, ArgGroup, Args, Parser, Subcommand, ValueEnum};

use crate::table_flags::{ImportFlags, ReadingFlags, StoringFlags, pair};

/// Keeps the history of changing tables in DuckDB.
#[derive(Parser)]
#[command(
    name = "annals",
    version,
    after_help = "Start with `annals demo`.\n\nExit codes: 0 done, 1 failed, 2 wrong usage or config, 3 data refused, 4 warehouse busy."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) global: Global,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct Global {
    /// The project's settings [default: annals.toml]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// The DuckDB file that holds the history [default: the config's, else warehouse.duckdb]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) warehouse: Option<PathBuf>,
    /// How long to wait for a busy warehouse
    #[arg(long, global = true, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    pub(crate) wait: std::time::Duration,
    /// The format of results
    #[arg(long, global = true, value_name = "FORMAT", default_value = "table")]
    pub(crate) output: Output,
    /// In CSV, put ' before text that a spreadsheet would run as a formula. false gives the exact text
    #[arg(long, global = true, value_name = "BOOLEAN", action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "true", default_missing_value = "true")]
    pub(crate) escape_formulas: bool,
    /// Log each run and its steps on stderr. Twice also logs each statement
    #[arg(long, short, global = true, action = ArgAction::Count)]
    pub(crate) verbose: u8,
    /// The format of the log. With json, warnings and errors are in it too
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    pub(crate) log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Output {
    Table,
    Csv,
    Json,
    Jsonl,
    Arrow,
    /// Only for `status`
    Prometheus,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Build a small shop, change it over several nights, and show its history
    Demo {
        /// A new or empty folder, in which the project stays
        #[arg(default_value = "annals-demo")]
        dir: PathBuf,
    },
    /// Write annals.toml from a database's catalogue, or add the tables that it lacks
    Init {
        /// postgres://user@host/db, mysql://user@host/db or sqlite://file.db. In single quotes, ${NAME} stays in the file
        #[arg(required_unless_present = "update")]
        url: Option<String>,
        /// Add the tables that the config lacks, from each of its databases, and keep the rest of it as it is
        #[arg(long)]
        update: bool,
        /// Only the tables in these schemas
        #[arg(long, value_name = "SCHEMAS", value_delimiter = ',')]
        schema: Vec<String>,
        /// Only the tables whose names match, as in 'sales_*'
        #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
        tables: Vec<String>,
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
        /// With --follow, how often the other tables are read and the Parquet copy and the lakes are refreshed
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
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        as_of: Option<DateTime<Utc>>,
        /// As the warehouse had it at this load time
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        known_at: Option<DateTime<Utc>>,
        /// Only the rows that meet this condition, in DuckDB's SQL
        #[arg(long = "where", value_name = "CONDITION", allow_hyphen_values = true)]
        condition: Option<String>,
        #[command(flatten)]
        saving: Saving,
    },
    /// Print one key's versions, with what changed in each and the run that loaded it
    History {
        /// The table
        table: String,
        /// One value for each column of the key
        #[arg(required = true, allow_negative_numbers = true)]
        key: Vec<String>,
        /// As the warehouse had it at this load time
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        known_at: Option<DateTime<Utc>>,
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
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        from: Option<DateTime<Utc>>,
        /// The changes up to and at this time
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        to: Option<DateTime<Utc>>,
        /// Print what late loads and undos have changed since this load time, in the past that was known then
        #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with_all = ["run", "from", "to", "mode"])]
        restated_since: Option<DateTime<Utc>>,
        /// With --restated-since, the later load time [default: now]
        #[arg(long, value_name = "TIME", value_parser = parse_time, requires = "restated_since")]
        known_at: Option<DateTime<Utc>>,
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
        /// Exit 3 if a table was last loaded longer ago than this, such as 26h, or its last run was refused or failed
        #[arg(long, value_name = "AGE", value_parser = parse_duration)]
        max_age: Option<TimeDelta>,
    },
    /// Print the quarantined rows, and whether a later run has resolved each
    Rejects {
        /// Only this table's
        table: Option<String>,
        /// Only those that are not resolved
        #[arg(long)]
        unresolved: bool,
        #[command(flatten)]
        saving: Saving,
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
        /// Also read each polled or logged table whole, and report the changes that an ordinary run would miss and the tables that the config lacks
        #[arg(long)]
        source: bool,
    },
    /// Catch every sink up, and write every table as Parquet, which can be read while a run holds the warehouse
    Publish {
        /// A folder, or a URL in a bucket [default: the config's, else the folder last published to, else published unless there is a lake]
        dir: Option<PathBuf>,
        /// Take over a Delta or an Iceberg table that another warehouse, or another copy of this one, has written last
        #[arg(long)]
        replace: bool,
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
    /// Change a table's name, key, strategy or columns, and keep all the history that the new shape can hold
    Alter(Alter),
    /// Erase a table for good, from the sinks too
    Drop {
        /// The table
        table: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Drop old versions for good
    Prune {
        /// The tables [default: all under new-row and history-table]
        tables: Vec<String>,
        /// Drop the versions that had ended by this time
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        before: DateTime<Utc>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Write a compacted copy of the warehouse, and verify it
    Backup {
        /// A new file, local or in a bucket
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
    /// Set up what trigger, flag, log and statements capture need in the source
    Capture {
        /// What to do
        action: CaptureAction,
        /// The tables [default: each whose capture is trigger, flag, log or statements]
        tables: Vec<String>,
    },
}

#[derive(Args)]
pub(crate) struct Load {
    /// The table in the warehouse. The first load creates it
    pub(crate) table: String,
    /// Files or folders, local or in a bucket. Those of one time are one snapshot, unless --delta or a format of change events. - is stdin
    #[arg(required = true, value_name = "FILE")]
    pub(crate) files: Vec<PathBuf>,
    /// The files' time [default: the date in each one's path, else now]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub(crate) as_of: Option<DateTime<Utc>>,
    #[command(flatten)]
    pub(crate) guards: GuardFlags,
    #[command(flatten)]
    pub(crate) reading: ReadingFlags,
    #[command(flatten)]
    pub(crate) storing: StoringFlags,
}

#[derive(Args)]
#[command(group = ArgGroup::new("keys").required(true).args(["key", "condition", "keys_from"]))]
#[command(override_usage = "annals forget [OPTIONS] <TABLE> <KEY...|--where <CONDITION>|--keys-from <FILE>>")]
pub(crate) struct Forget {
    /// The table
    pub(crate) table: String,
    /// One value for each column of the key
    #[arg(allow_negative_numbers = true)]
    pub(crate) key: Vec<String>,
    /// Each key of which any version meets this condition, in DuckDB's SQL. is_current tells the present version
    #[arg(long = "where", value_name = "CONDITION", allow_hyphen_values = true)]
    pub(crate) condition: Option<String>,
    /// Each key in this file: one a line, or rows under a header that names the key. - is stdin
    #[arg(long, value_name = "FILE")]
    pub(crate) keys_from: Option<PathBuf>,
    /// Let forgotten keys be loaded again
    #[arg(long, conflicts_with = "condition")]
    pub(crate) lift: bool,
    #[command(flatten)]
    pub(crate) consent: Consent,
}

#[derive(Args)]
#[command(group = ArgGroup::new("changes").required(true).multiple(true))]
pub(crate) struct Alter {
    /// The table
    pub(crate) table: String,
    /// Give the table another name
    #[arg(long, value_name = "NAME", group = "changes")]
    pub(crate) rename_to: Option<String>,
    /// Give it another key. It is refused if two rows have had the same one at one time
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',', group = "changes")]
    pub(crate) key: Vec<String>,
    /// The value of a column of the new key in the versions that lack one. Repeat it for more
    #[arg(long, value_name = "COLUMN=VALUE", value_parser = assignment, requires = "key")]
    pub(crate) fill: Vec<(String, String)>,
    /// Make it a table without a key
    #[arg(long, group = "changes", conflicts_with = "key")]
    pub(crate) keyless: bool,
    /// Give it another strategy. Only overwrite loses history
    #[arg(long, group = "changes")]
    pub(crate) strategy: Option<Strategy>,
    /// Give a column another name. Inputs may have either. Repeat it for more
    #[arg(long, value_name = "OLD=NEW", value_parser = pair, group = "changes")]
    pub(crate) rename_column: Vec<(String, String)>,
    /// Erase a column for good, and keep it from being loaded again. Repeat it for more
    #[arg(long, value_name = "COLUMN", group = "changes")]
    pub(crate) drop_column: Vec<String>,
    /// Let a dropped column be loaded again
    #[arg(long, requires = "drop_column", conflicts_with_all = ["rename_to", "key", "keyless", "strategy", "rename_column"])]
    pub(crate) lift: bool,
    #[command(flatten)]
    pub(crate) consent: Consent,
}

#[derive(Args)]
pub(crate) struct Import {
    /// The table in the warehouse
    pub(crate) table: String,
    /// A DuckDB database or a Parquet file
    #[arg(long, value_name = "FILE")]
    pub(crate) from: PathBuf,
    /// The table in that database [default: the one of the same name, or the only one in the layout]
    #[arg(long, value_name = "NAME")]
    pub(crate) from_table: Option<String>,
    /// The tool that wrote it
    #[arg(long)]
    pub(crate) layout: Option<Tool>,
    /// The column at which a version starts [default: the layout's]
    #[arg(long, value_name = "COLUMN")]
    pub(crate) valid_from: Option<String>,
    /// The column at which a version ends [default: the layout's]
    #[arg(long, value_name = "COLUMN")]
    pub(crate) valid_to: Option<String>,
    /// End each version where the next starts, and keep what cannot be placed in _annals.rejects
    #[arg(long)]
    pub(crate) repair: bool,
    /// Report what would change, and write nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    #[command(flatten)]
    pub(crate) flags: ImportFlags,
}

#[derive(Args)]
pub(crate) struct Saving {
    /// Write the result to a .csv, .json, .jsonl, .parquet, .arrow or .xlsx file
    #[arg(long, value_name = "FILE")]
    pub(crate) to_file: Option<PathBuf>,
}

#[derive(Args, Clone, Copy)]
pub(crate) struct Consent {
    /// Report what would change, and write nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    pub(crate) yes: bool,
}

#[derive(Args)]
pub(crate) struct GuardFlags {
    /// Report what would change, and write nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Let a file restate a time that is loaded already
    #[arg(long)]
    pub(crate) replace: bool,
    /// Accept an input that is empty, or ends most keys
    #[arg(long)]
    pub(crate) allow_mass_delete: bool,
    /// Load a file that seems to be cut off or damaged
    #[arg(long)]
    pub(crate) as_is: bool,
}

/// A value may have a `=` of its own.
fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("join the two with =")
}

fn seconds(text: &str) -> Result<std::time::Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("give a number of seconds, 0 or more")
}
