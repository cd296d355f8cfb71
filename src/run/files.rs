//! Runs that read files.

use std::path::Path;
use std::sync::Arc;

use annals_core::config::{Engine, Plan, Settings};
use annals_core::error::{Error, ErrorKind, Result};
use annals_core::file::{self, Plain, Stat};
use annals_core::input::Input;
use annals_core::report::RunReport;
use annals_core::time;
use annals_core::value::time::Time;
use annals_history::catalog::file_traits::FileTraits;
use annals_history::catalog::ledger::{Digest, FileMark, RunKind};
use annals_history::compare::Observing;

use super::engine;
use super::ingest::{Ingest, Target};
use super::inputs::{FileInput, Gathering, has_own_times, refuse_several_undated};
use super::session::{Attempt, Session};
use super::stream::events;

/// The inputs of one command for one table, oldest first.
#[derive(Clone, Default)]
pub(super) struct Files {
    pub(super) inputs: Vec<FileInput>,
    /// The only input's digest, if it was begun before the warehouse was opened, and its stat then.
    begun: Option<Arc<(Stat, Digest)>>,
}

impl Files {
    /// `warnings` are said with the first input.
    pub(super) fn new(mut inputs: Vec<FileInput>, settings: &Settings, warnings: Vec<String>) -> Self {
        refuse_several_undated(&mut inputs, settings);
        if let Some(first) = inputs.first_mut() {
            first.warnings.extend(warnings);
        }
        Self { inputs, begun: None }
    }

    /// Those of a `load`. A mistake in the command is caught here, before a warehouse is made for it.
    pub(super) fn named(
        table: &str,
        settings: &Settings,
        paths: &[impl AsRef<Path>],
        as_of: Option<Time>,
        warehouse: &Path,
    ) -> Result<Self> {
        Plan::new(table, settings.clone())?;
        if as_of.is_some() && settings.time.is_some() {
            return Err(Error::usage("both --as-of and a time column date the rows").with_hint("keep one of them"));
        }
        if as_of.is_some() && settings.format.is_some_and(has_own_times) {
            return Err(Error::usage("change events have their own times").with_hint("drop --as-of"));
        }
        if paths.iter().filter(|path| path.as_ref() == Path::new("-")).count() > 1 {
            return Err(Error::usage("stdin is named twice").with_hint("give - once"));
        }
        let mut gathering = Gathering::new(settings, warehouse, None, as_of);
        for path in paths.iter().map(AsRef::as_ref) {
            if path == Path::new("-") {
                gathering.add_stdin()?;
            } else if path.is_dir() {
                if gathering.add_folder(path)? == 0 {
                    return Err(Error::usage(format!("{} is a folder that has no file of rows", path.display()))
                        .with_hint("name one that has, or give the files' format with --format"));
                }
            } else {
                file::stat(path)?;
                if settings.format.is_none() {
                    file::format_of(&Plain::at(path)).map_err(|error| error.with_kind(ErrorKind::Usage))?;
                }
                gathering.add_file(path, None);
            }
        }
        let mut files = Self::new(gathering.inputs(), settings, gathering.warnings);
        // Opening the warehouse leaves the other cores idle.
        if let [only] = &files.inputs[..]
            && settings.engine != Some(Engine::Spark)
        {
            files.begun = Some((only.stat()?, digest_meanwhile(only.clone())).into());
        }
        Ok(files)
    }

    fn digest(&self, input: &FileInput, stat: &Stat) -> Digest {
        match self.begun.clone().filter(|begun| begun.0 == *stat) {
            Some(begun) => Digest::new(Box::new(move || begun.1.clone())),
            None => digest_meanwhile(input.clone()),
        }
    }

    /// Makes a run of each, and gives their reports in the same order.
    pub(super) fn load(
        &self,
        session: &Session,
        (table, settings, configured): (&str, &Settings, bool),
    ) -> Vec<RunReport> {
        let of_events = settings.format.filter(|format| format.is_events());
        let kind = of_events
            .map_or(if settings.delta == Some(true) { RunKind::Delta } else { RunKind::Snapshot }, |_| RunKind::Log);
        let start = |input: &FileInput| Attempt::new(table, &input.label, kind);
        let mut elsewhere = None;
        session.each(&self.inputs, start, |input, attempt| {
            input.fault.clone().map_or(Ok(()), Err)?;
            let mut target = Target::resolve(session.warehouse, table, settings, configured)?;
            let on_spark = target.plan.engine() == Engine::Spark;
            if on_spark && !session.dry_run {
                engine::tidy(session.warehouse, table)?;
            }
            engine::switch(session.warehouse, &mut target)?;
            let at = input.time.unwrap_or_else(time::now);
            let observing = if target.plan.is_delta() { Observing::Delta(at) } else { Observing::Snapshot(at) };
            let stat = input.stat()?;
            attempt.entry.file = Some(FileMark {
                name: input.name.clone(),
                stat: stat.to_string(),
                // Spark works out its own.
                digest: if on_spark { Digest::new(Box::new(String::new)) } else { self.digest(input, &stat) },
            });
            let outcome = if let Some(format) = of_events {
                events::load_file(session, target, (&input.parts[0].file, format, at), attempt)
            } else {
                let earlier = recall(session, &mut target, configured)?;
                attempt.entry.traits = Some(FileTraits { has_marker: input.has_marker, ..earlier });
                let elsewhere = elsewhere.get_or_insert_with(|| self.columns(&target.plan));
                let ingest = Ingest { session, target: &target, observing, elsewhere };
                open(input, &target.plan).and_then(|mut rows| ingest.run(&mut *rows, attempt))
            };
            if input.stat().ok() != Some(stat) {
                return Err(Error::failed(format!("{} changed while it was read", input.label)).with_hint(
                    "load it again once it is complete. Write exports under another name, then rename them",
                ));
            }
            attempt.report.warnings.extend(input.warnings.iter().cloned());
            outcome
        })
    }

    /// A setting may name a column that only some of the inputs have. One that cannot be opened says so in its turn.
    fn columns(&self, plan: &Plan) -> Vec<String> {
        let inputs = self.inputs.iter().filter(|_| self.inputs.len() > 1 && plan.names_columns());
        let opened = inputs.filter_map(|input| open(input, plan).ok());
        opened.flat_map(|rows| rows.description().columns.clone()).map(|column| column.name).collect()
    }
}

/// Tells the plan what the table and its earlier files are like, and returns the traits of those.
fn recall(session: &Session, target: &mut Target, configured: bool) -> Result<FileTraits> {
    let Some(table) = target.stored.as_ref().filter(|table| table.newest.is_some()) else {
        return Ok(FileTraits::default());
    };
    let earlier = FileTraits::last(session.warehouse, &table.name)?;
    target.plan.stored_columns = table.columns.iter().map(|column| (column.name.clone(), column.column_type)).collect();
    // A table's section is the whole truth about how its files are read.
    if !configured {
        target.plan.earlier_files = (earlier.shown, earlier.delimiter);
    }
    Ok(earlier)
}

fn open(input: &FileInput, plan: &Plan) -> Result<Box<dyn Input>> {
    annals_history::files::open(&input.label, &input.parts, plan.settings.format, plan)
}

fn digest_meanwhile(input: FileInput) -> Digest {
    let thread = std::thread::spawn(move || input.digest().ok());
    // The load itself reports a file that cannot be read. Such a file is like no other.
    Digest::new(Box::new(|| thread.join().ok().flatten().unwrap_or_else(|| uuid::Uuid::new_v4().to_string())))
}
