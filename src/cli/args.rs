//! The command line. The doc comments are its help.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

use super::table_flags::{ReadingFlags, StoringFlags};
use crate::run::capture::Action;
use crate::time::{self, Time};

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
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Output {
    Table,
    Csv,
    Json,
    Jsonl,
}

#[derive(Subcommand)]
pub(super) enum Command {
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
        /// Read every row of a polled table, which repairs drift
        #[arg(long)]
        full: bool,
        #[command(flatten)]
        guards: GuardFlags,
    },
    /// Load files into a table's history
    Load(Box<Load>),
    /// Withdraw one run
    Undo {
        /// The run's number, as `annals runs` lists it
        run: i64,
        /// Report what would change, and write nothing
        #[arg(long)]
        dry_run: bool,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// Compare two files, without a warehouse
    Diff {
        /// The earlier file
        old: PathBuf,
        /// The later file
        new: PathBuf,
        #[command(flatten)]
        reading: Box<ReadingFlags>,
    },
    /// Print a table as it is, or as it was
    Show {
        /// The table
        table: String,
        /// A time, such as 2024-01-31 or "2024-01-31 18:30". Without a zone it is UTC
        #[arg(long, value_name = "TIME", value_parser = time::parse)]
        as_of: Option<Time>,
    },
    /// Print one key's versions, with what changed in each
    History {
        /// The table
        table: String,
        /// One value for each column of the key
        #[arg(required = true, allow_negative_numbers = true)]
        key: Vec<String>,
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
    },
    /// Run a read-only query over the warehouse
    Sql {
        /// A query in DuckDB's SQL
        query: String,
    },
    /// Print each table's size, freshness and position
    Status,
    /// Print the ledger of runs
    Runs {
        /// Only this table's
        table: Option<String>,
    },
    /// Verify that every history is sound; exit 3 if one is not
    Check {
        /// The tables to verify [default: all]
        tables: Vec<String>,
        /// Also read each polled table whole, and report the changes that an ordinary run would miss
        #[arg(long)]
        source: bool,
    },
    /// Set up what trigger capture needs in the source
    Capture {
        /// What to do
        action: Action,
        /// The tables [default: all under trigger capture]
        tables: Vec<String>,
    },
}

#[derive(Args)]
pub(super) struct Load {
    /// The table in the warehouse. The first load creates it
    pub(super) table: String,
    /// Each is a whole snapshot, unless --delta
    #[arg(required = true, value_name = "FILE")]
    pub(super) files: Vec<PathBuf>,
    /// The files' time [default: the date in each one's name, else now]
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
}

fn seconds(text: &str) -> Result<std::time::Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("give a number of seconds, 0 or more")
}
