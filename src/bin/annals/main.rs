//! The `annals` command: arguments in, results and an exit code out.

mod amend;
mod args;
mod csv;
mod demo;
mod follow;
mod help;
mod hints;
mod ipc;
mod logging;
mod output;
mod prometheus;
mod screen;
mod table_flags;
mod terminal;
mod workbook;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use annals::text::counted;
use annals::{
    Annals, Error, ErrorKind, ImportOptions, InitOptions, Inspection, LoadOptions, Options, OrFail, Period,
    PublishOptions, Result, Rows, RunOptions, RunReport, TableFiles,
};
use clap::{FromArgMatches, Parser};
use itertools::Itertools;

use crate::args::{Cli, Command, Global, GuardFlags, Import, Load, Output, Saving};
use crate::demo::Step;

// The system's allocator gives each batch's buffers back to the kernel, and the next batch faults them in again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let matches = help::command().get_matches();
    let Cli { command, global } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    hints::adapt_to(matches.subcommand_name().unwrap_or_default());
    logging::start(&global);
    let outcome = catch_unwind(AssertUnwindSafe(|| execute(command, &global, true)));
    let outcome = outcome.unwrap_or_else(|payload| Err(Error::of_panic(payload))).unwrap_or_else(|error| {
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
    if global.output == Output::Prometheus && !matches!(command, Command::Status { .. }) {
        return Err(Error::usage("only `annals status` has metrics").with_hint("give --output another format"));
    }
    let mut options = Options::default();
    (options.config, options.warehouse, options.wait) = (global.config.clone(), global.warehouse.clone(), global.wait);
    let quietly = || Annals::open(&options).inspect(Annals::restrict_umask);
    let open = || quietly().map(|annals| annals.with_progress(terminal::Bar::default()));
    let open_to_load = || open().map(|annals| if is_last { annals.before_exit() } else { annals });
    let save = |rows: Rows, saving: Saving| output::rows(&rows, global, saving.to_file.as_deref());

    let done = match command {
        Command::Run { tables, full, follow, every, accept_source, guards } => {
            let (GuardFlags { dry_run, replace, allow_mass_delete, as_is }, mut run) = (guards, RunOptions::default());
            (run.tables, run.full, run.accept_source) = (tables, full, accept_source);
            (run.dry_run, run.replace, run.allow_mass_delete, run.as_is) = (dry_run, replace, allow_mass_delete, as_is);
            return if follow {
                follow::follow(quietly()?, &run, every, global)
            } else {
                finish(&open_to_load()?.run(&run)?, global)
            };
        }
        Command::Load(arguments) => return finish(&load(&open_to_load()?, *arguments)?, global),
        Command::Import(arguments) => return finish(&import(&open()?, *arguments)?, global),
        Command::Undo { run, consent } => output::amendments(&amend::undo(&open()?, run, consent)?, "undone", global),
        Command::Forget(arguments) => {
            let done = if arguments.lift { "lifted" } else { "forgotten" };
            output::amendments(&amend::forget(&open()?, &arguments)?, done, global)
        }
        Command::Alter(arguments) => output::amendments(&amend::alter(&open()?, arguments)?, "altered", global),
        Command::Drop { table, consent } => {
            output::amendments(&amend::drop_table(&open()?, &table, consent)?, "dropped", global)
        }
        Command::Restore { file, consent } => {
            output::amendments(&amend::restore(&open()?, &file, consent)?, "restored", global)
        }
        Command::Prune { tables, before, consent } => {
            output::amendments(&amend::prune(&open()?, &tables, before, consent)?, "pruned", global)
        }
        Command::Diff { old, new, reading, saving } => {
            let (rows, report) = annals::diff(&old, &new, &reading.settings())?;
            terminal::warn_of(&report);
            let RunReport { inserted, updated, deleted, unchanged, .. } = report;
            save(rows, saving).map(|_| {
                terminal::note(&format!("{inserted} new, {updated} changed, {deleted} deleted, {unchanged} unchanged"))
            })
        }
        Command::Show { table, as_of, known_at, condition, saving } => {
            let (annals, condition) = (open()?, condition.as_deref());
            let rows = known_at.map_or_else(
                || annals.show(&table, as_of, condition),
                |at| annals.known_at(at).show(&table, as_of, condition),
            );
            save(rows?, saving).map(drop)
        }
        Command::History { table, key, known_at, saving } => {
            let annals = open()?;
            let rows =
                known_at.map_or_else(|| annals.history(&table, &key), |at| annals.known_at(at).history(&table, &key));
            save(rows?, saving).map(|count| {
                if count == 0 {
                    terminal::warn(&format!("{table} has no version of the key {}", key.join(", ")));
                }
            })
        }
        Command::Changes { table, restated_since: Some(since), known_at, saving, .. } => {
            save(open()?.known_at(known_at.unwrap_or_else(chrono::Utc::now)).restated_since(&table, since)?, saving)
                .map(drop)
        }
        Command::Changes { table, run, from, to, mode, saving, .. } => {
            let period = if from.or(to).is_some() { Period::Between { from, to } } else { Period::Run(run) };
            save(open()?.changes(&table, period, mode)?, saving).map(drop)
        }
        Command::Sql { query, saving } => save(open()?.sql(&query)?, saving).map(drop),
        Command::Status { tables, max_age } => {
            let Inspection { rows, fault, .. } = open()?.status(&tables, max_age)?;
            output::status(rows, global).and_then(|()| fault.map_or(Ok(()), Err))
        }
        Command::Rejects { table, unresolved, saving } => {
            save(open()?.rejects(table.as_deref(), unresolved)?, saving).map(drop)
        }
        Command::Runs { table } => output::rows(&open()?.runs(table.as_deref())?, global, None).map(drop),
        Command::Check { tables, source } => {
            let Inspection { rows, fault, .. } = quietly()?.check(&tables, source)?;
            output::rows(&rows, global, None).and_then(|_| fault.map_or(Ok(()), Err))
        }
        Command::Publish { dir, replace } => publish(&open()?, dir, replace, global),
        Command::Report { file } => {
            open()?.report(&file).map(|()| terminal::note(&format!("Wrote {}", file.display())))
        }
        Command::Backup { file } => open()?.backup(&file).map(|backup| {
            terminal::note(&format!("Wrote {}, and verified its {}", file.display(), counted(backup.rows, "row")));
            backup.warnings.iter().for_each(|warning| terminal::warn(warning));
        }),
        Command::Demo { dir } => show_demo(&dir),
        Command::Init { url, update, schema, tables } => {
            let mut wanted = InitOptions::default();
            (wanted.url, wanted.update, wanted.schemas, wanted.tables) = (url, update, schema, tables);
            output::say(&annals::init(&options, &wanted)?)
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
    let (GuardFlags { dry_run, replace, allow_mass_delete, as_is }, mut options) = (guards, LoadOptions::default());
    (options.settings, options.as_of) = (storing.over(reading.settings()), as_of);
    (options.dry_run, options.replace, options.allow_mass_delete, options.as_is) =
        (dry_run, replace, allow_mass_delete, as_is);
    annals.load(&table, &files, &options)
}

fn import(annals: &Annals, arguments: Import) -> Result<Vec<RunReport>> {
    let Import { table, from, from_table, layout, valid_from, valid_to, repair, dry_run, flags } = arguments;
    let mut options = ImportOptions::default();
    (options.settings, options.from_table, options.layout) = (flags.settings(), from_table, layout);
    (options.valid_from, options.valid_to, options.repair, options.dry_run) = (valid_from, valid_to, repair, dry_run);
    annals.import(&table, &from, &options)
}

fn publish(annals: &Annals, dir: Option<PathBuf>, replace: bool, global: &Global) -> Result<()> {
    let mut options = PublishOptions::default();
    options.replace = replace;
    let caught_up = annals.catch_up(&options);
    if caught_up.as_ref().is_err_and(|error| error.kind() == ErrorKind::Busy) {
        return caught_up.map(drop);
    }
    caught_up.iter().flatten().for_each(|lake| terminal::note(&format!("The sink {lake} is up to date")));
    let published =
        if dir.is_some() || annals.publishes_by_default()? { publish_to(annals, dir, global) } else { Ok(()) };
    caught_up.and(published)
}

fn publish_to(annals: &Annals, dir: Option<PathBuf>, global: &Global) -> Result<()> {
    let (dir, published) = annals.publish(dir)?;
    terminal::note(&format!("{} is at generation {}", dir.display(), published.generation));
    let record = |TableFiles { name, rows, files, written }| serde_json::json!({"table": name, "rows": rows, "files": files, "written": written});
    output::records(
        &["table", "rows", "files", "written"],
        &published.tables.into_iter().map(record).collect_vec(),
        global,
    )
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
