//! The `annals` command: arguments in, results and an exit code out.

mod args;
mod output;
mod table_flags;
mod terminal;

use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

use self::args::{Cli, Command, Global, GuardFlags, Load, Output};
use crate::config::DEFAULT_FILE;
use crate::demo::{self, Step};
use crate::error::{Error, ErrorKind, OrFail, Result, counted};
use crate::query::changes::{Period, changes};
use crate::query::{Rows, check, diff, ledger, versions};
use crate::report::RunReport;
use crate::run::{Annals, LoadOptions, Options, RunOptions, UndoOptions, init, pair};

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let Cli { command, global } = Cli::parse();
    let outcome = execute(command, &global).unwrap_or_else(|error| {
        terminal::complain(&error);
        Some(error.kind())
    });
    ExitCode::from(outcome.map_or(0, ErrorKind::exit_code))
}

/// `Ok(Some(_))` is a failure that has been reported already.
fn execute(command: Command, global: &Global) -> Result<Option<ErrorKind>> {
    let options = Options { config: global.config.clone(), warehouse: global.warehouse.clone(), wait: global.wait };
    let open = || Ok::<_, Error>(Annals::open(&options)?.with_progress(terminal::Bar::default()));
    let print = |rows: Rows| output::rows(&rows, global.output).map(|_| None);
    match command {
        Command::Demo { dir } => show_demo(&dir).map(|()| None),
        Command::Run { tables, full, guards: GuardFlags { dry_run, replace, allow_mass_delete } } => {
            finish(&open()?.run(&RunOptions { tables, full, replace, dry_run, allow_mass_delete })?, global.output)
        }
        Command::Load(load) => {
            let Load {
                table,
                files,
                as_of,
                guards: GuardFlags { dry_run, replace, allow_mass_delete },
                reading,
                storing,
            } = *load;
            let options =
                LoadOptions { settings: storing.over(reading.settings()), as_of, replace, dry_run, allow_mass_delete };
            finish(&open()?.load(&table, &files, &options)?, global.output)
        }
        Command::Undo { run, dry_run, yes } => finish(&[undo(&open()?, run, dry_run, yes)?], global.output),
        Command::Diff { old, new, reading } => {
            let (warehouse, report) = pair::load_pair([&old, &new], &reading.settings())?;
            terminal::warn_of(&report);
            print(diff::diff(warehouse, pair::TABLE)?)?;
            let RunReport { inserted, updated, deleted, unchanged, .. } = report;
            terminal::note(&format!("{inserted} new, {updated} changed, {deleted} deleted, {unchanged} unchanged"));
            Ok(None)
        }
        Command::Show { table, as_of } => print(versions::show(open()?.readable()?, &table, as_of)?),
        Command::History { table, key } => {
            if output::rows(&versions::history(open()?.readable()?, &table, &key)?, global.output)? == 0 {
                terminal::note(&format!("warning: {table} has never had the key {}", key.join(", ")));
            }
            Ok(None)
        }
        Command::Changes { table, run, from, to } => {
            let period = if from.or(to).is_some() { Period::Between { from, to } } else { Period::Run(run) };
            print(changes(open()?.readable()?, &table, period)?)
        }
        Command::Sql { query } => print(Rows::of_sql(open()?.readable()?, &query)),
        Command::Status => {
            let annals = open()?;
            print(ledger::status(annals.readable()?, annals.config.tables.keys())?)
        }
        Command::Runs { table } => print(ledger::runs(open()?.readable()?, table.as_deref())?),
        Command::Init { url } => {
            output::say(&init::init(&url, global.config.as_deref().unwrap_or(Path::new(DEFAULT_FILE)))?).map(|()| None)
        }
        Command::Capture { action, tables } => open()?.capture(action, &tables, output::say).map(|()| None),
        Command::Check { tables, source } => {
            let annals = open()?;
            let drift = if source { annals.drift(&tables)? } else { vec![] };
            let (rows, broken) = check::check(annals.readable()?, &tables, drift)?;
            print(rows)?;
            broken.map_or(Ok(None), Err)
        }
    }
}

/// Prints the reports. Of several failures, the one that needs a person most gives the exit code.
fn finish(reports: &[RunReport], format: Output) -> Result<Option<ErrorKind>> {
    output::reports(reports, format)?;
    let happened =
        |kind: &ErrorKind| reports.iter().any(|report| report.error.as_ref().map(Error::kind) == Some(*kind));
    Ok([ErrorKind::Usage, ErrorKind::Failed, ErrorKind::Refused, ErrorKind::Busy].into_iter().find(happened))
}

fn undo(annals: &Annals, run: i64, dry_run: bool, yes: bool) -> Result<RunReport> {
    if !dry_run && !yes {
        let RunReport { table, input, inserted, updated, deleted, .. } =
            annals.undo(run, &UndoOptions { dry_run: true })?;
        terminal::confirm(&format!(
            "Undo {input}? {table} loses {}, gains {inserted}, and has {updated} altered.",
            counted(deleted, "version")
        ))?;
    }
    annals.undo(run, &UndoOptions { dry_run }).inspect(terminal::warn_of)
}

fn show_demo(dir: &Path) -> Result<()> {
    demo::create(dir)?;
    std::env::set_current_dir(dir).or_fail("entering the demo's folder")?;
    for step in demo::STEPS {
        match step {
            Step::Say(text) => output::say(&format!("\n# {text}\n"))?,
            Step::Command(line) => {
                output::say(&format!("$ annals {line}\n"))?;
                let Cli { command, global } =
                    Cli::try_parse_from(["annals"].into_iter().chain(line.split(' '))).or_fail("the demo")?;
                if execute(command, &global)?.is_some() {
                    return Err(Error::failed(format!("the demo stopped at `annals {line}`")));
                }
            }
            Step::ChangeShop(statements) => demo::change_shop(statements)?,
            Step::Export(name, text) => demo::export(name, text)?,
        }
    }
    output::say(&format!(
        "\n# The project stays in {}. Change shop.db there, and run `annals run` again.\n",
        dir.display()
    ))
}
