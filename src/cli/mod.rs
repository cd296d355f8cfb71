//! The `annals` command: arguments in, results and an exit code out.

mod amend;
mod args;
mod csv;
mod follow;
mod help;
mod ipc;
mod output;
mod report;
mod screen;
mod table_flags;
mod terminal;
mod workbook;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use annals_core::config::DEFAULT_FILE;
use annals_core::error::{Error, ErrorKind, OrFail, Result, counted};
use annals_core::fs::permissions::Readers;
use annals_core::progress::Silent;
use annals_core::report::RunReport;
use annals_history::import::{ImportLayout, Origin};
use annals_history::publish::TableFiles;
use annals_history::query::changes::{Period, changes};
use annals_history::query::{Rows, check, diff, ledger, overview, versions};
use annals_history::table::Table;
use annals_history::warehouse::Warehouse;
use clap::{FromArgMatches, Parser};
use itertools::Itertools;

use self::args::{Cli, Command, Global, GuardFlags, Import, Load, Output, Saving};
use crate::demo::{self, Step};
use crate::run::{Annals, LoadOptions, Options, RunOptions, init, pair};

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let Cli { command, global } =
        Cli::from_arg_matches(&help::command().get_matches()).unwrap_or_else(|error| error.exit());
    let outcome = catch_unwind(AssertUnwindSafe(|| execute(command, &global, true)));
    let outcome = outcome.unwrap_or_else(|payload| Err(annals_core::panics::bug(payload))).unwrap_or_else(|error| {
        terminal::complain(&error);
        Some(error.kind())
    });
    ExitCode::from(outcome.map_or(0, ErrorKind::exit_code))
}

/// `Ok(Some(_))` is a failure that has been reported already. `is_last` says that the process ends after it.
fn execute(command: Command, global: &Global, is_last: bool) -> Result<Option<ErrorKind>> {
    if global.output == Output::Arrow {
        ipc::refuse_terminal()?;
    }
    let options = Options { config: global.config.clone(), warehouse: global.warehouse.clone(), wait: global.wait };
    let open = || {
        let annals = Annals::open(&options)?.with_progress(terminal::Bar::default());
        Readers::of(&annals.path).confine_process();
        Ok::<_, Error>(annals)
    };
    let save = |rows: Rows, saving: Saving| output::rows(&rows, global, saving.to_file.as_deref());
    let print = |(rows, fault): (Rows, Option<Error>)| {
        output::rows(&rows, global, None).and_then(|_| fault.map_or(Ok(()), Err))
    };
    let at_once = |changes_of: Option<&str>| {
        let (warehouse, warning) = open()?.readable_at_once(changes_of)?;
        warning.inspect(|warning| terminal::note(&format!("warning: {warning}")));
        Ok::<_, Error>(warehouse)
    };
    let done = match command {
        Command::Run { tables, full, follow, every, accept_source, guards } => {
            let GuardFlags { dry_run, replace, allow_mass_delete, as_is } = guards;
            let run = RunOptions {
                tables,
                full,
                replace,
                dry_run,
                allow_mass_delete,
                as_is,
                accept_source,
                checks_source: false,
            };
            return if follow {
                follow::follow(&open()?, &run, every, global)
            } else {
                finish(&open()?.with_last_call(is_last).run(&run)?, global)
            };
        }
        Command::Load(arguments) => return finish(&load(&open()?.with_last_call(is_last), *arguments)?, global),
        Command::Import(arguments) => return finish(&import(&open()?, *arguments)?, global),
        Command::Undo { run, consent } => output::reports(&amend::undo(&open()?, run, consent)?, global),
        Command::Forget(arguments) => output::reports(&amend::forget(&open()?, &arguments)?, global),
        Command::Alter { table, drop_column, lift, consent } => {
            output::reports(&amend::drop_columns(&open()?, &table, &drop_column, lift, consent)?, global)
        }
        Command::Restore { file, consent } => output::reports(&amend::restore(&open()?, &file, consent)?, global),
        Command::Prune { tables, before, consent } => {
            output::reports(&amend::prune(&open()?, &tables, before, consent)?, global)
        }
        Command::Diff { old, new, reading, saving } => {
            annals_core::fs::scratch::sweep(&std::env::temp_dir());
            let (warehouse, report) = pair::load_pair([&old, &new], &reading.settings())?;
            terminal::warn_of(&report);
            let RunReport { inserted, updated, deleted, unchanged, .. } = report;
            save(diff::diff(warehouse, pair::TABLE)?, saving).map(|_| {
                terminal::note(&format!("{inserted} new, {updated} changed, {deleted} deleted, {unchanged} unchanged"))
            })
        }
        Command::Show { table, as_of, condition, saving } => {
            save(versions::show(at_once(None)?, &table, as_of, condition.as_deref())?, saving).map(drop)
        }
        Command::History { table, key, saving } => {
            save(versions::history(at_once(None)?, &table, &key)?, saving).map(|count| {
                if count == 0 {
                    terminal::note(&format!("warning: {table} has no version of the key {}", key.join(", ")));
                }
            })
        }
        Command::Changes { table, run, from, to, mode, saving } => {
            let period = if from.or(to).is_some() { Period::Between { from, to } } else { Period::Run(run) };
            save(changes(at_once(Some(&table))?, &table, period, mode)?, saving).map(drop)
        }
        Command::Sql { query, saving } => save(Rows::of_sql(at_once(None)?, &query), saving).map(drop),
        Command::Status { tables, max_age } => {
            let annals = open()?;
            let backlogs =
                annals.backlogs(|error| terminal::note(&format!("warning: its lag is not known: {error}")))?;
            let configured = annals.config.tables.keys().collect_vec();
            print(ledger::status(annals.readable()?, &configured, (&tables, &backlogs), max_age)?)
        }
        Command::Runs { table } => print((ledger::runs(open()?.readable()?, table.as_deref())?, None)),
        Command::Check { tables, source } => {
            let annals = open()?.with_progress(Silent);
            let drift = if source { annals.drift(&tables)? } else { vec![] };
            print(check::check(annals.readable()?, &tables, drift)?)
        }
        Command::Publish { dir } => publish(&open()?, dir, global),
        Command::Report { file } => {
            let annals = open()?;
            report::write(
                &file,
                &annals.path,
                &overview::overview(&annals.readable()?, &annals.config.tables.keys().collect_vec())?,
            )
            .map(|()| terminal::note(&format!("Wrote {}", file.display())))
        }
        Command::Backup { file } => back_up(&open()?.readable()?, &file),
        Command::Demo { dir } => show_demo(&dir),
        Command::Init { url } => {
            let config = global.config.as_deref().unwrap_or(Path::new(DEFAULT_FILE));
            output::say(&init::init(&url, config, global.warehouse.as_deref())?)
        }
        Command::Capture { action, tables } => open()?.capture(action, &tables, output::say),
        Command::Completions { shell } => output::say(&help::completions(shell)),
        Command::Man { dir: Some(dir) } => help::write_man_pages(&dir),
        Command::Man { dir: None } => output::say(&help::man_page()?),
    };
    done.map(|()| None)
}

fn finish(reports: &[RunReport], global: &Global) -> Result<Option<ErrorKind>> {
    output::reports(reports, global).map(|()| worst(reports))
}

/// Of several failures, the one that needs a person most gives the exit code.
fn worst(reports: &[RunReport]) -> Option<ErrorKind> {
    let happened =
        |kind: &ErrorKind| reports.iter().any(|report| report.error.as_ref().map(Error::kind) == Some(*kind));
    [ErrorKind::Usage, ErrorKind::Failed, ErrorKind::Refused, ErrorKind::Busy].into_iter().find(happened)
}

fn load(annals: &Annals, Load { table, files, as_of, guards, reading, storing }: Load) -> Result<Vec<RunReport>> {
    let (GuardFlags { dry_run, replace, allow_mass_delete, as_is }, settings) =
        (guards, storing.over(reading.settings()));
    annals.load(&table, &files, &LoadOptions { settings, as_of, replace, dry_run, allow_mass_delete, as_is })
}

fn import(annals: &Annals, arguments: Import) -> Result<Vec<RunReport>> {
    let Import { table, from, from_table, layout, valid_from, valid_to, repair, dry_run, flags } = arguments;
    let origin = Origin {
        file: &from,
        table: from_table.as_deref(),
        layout: ImportLayout::new(layout, valid_from, valid_to)?,
        repair,
    };
    annals.import(&table, &origin, &flags.settings(), dry_run)
}

fn publish(annals: &Annals, dir: Option<PathBuf>, global: &Global) -> Result<()> {
    let (dir, published) = annals.publish(dir)?;
    terminal::note(&format!("{} is at generation {}", dir.display(), published.generation));
    let record = |TableFiles { name, rows, files, written }| serde_json::json!({"table": name, "rows": rows, "files": files, "written": written});
    output::records(
        &["table", "rows", "files", "written"],
        &published.tables.into_iter().map(record).collect_vec(),
        global,
    )
}

fn back_up(warehouse: &Warehouse, file: &Path) -> Result<()> {
    let rows = warehouse.back_up(file)?;
    terminal::note(&format!("Wrote {}, and verified its {}", file.display(), counted(rows, "row")));
    for Table { name, generation, .. } in Table::every(warehouse)? {
        if let Some(folder) = generation {
            terminal::note(&format!(
                "warning: {name} is on Spark, so its rows are not in the backup. Copy {folder} too"
            ));
        }
    }
    Ok(())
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
                if execute(command, &global, false)?.is_some() {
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
