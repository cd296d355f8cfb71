//! Runs that read files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::engine;
use super::ingest::{Ingest, Target};
use super::session::{Attempt, Session};
use super::stream::events;
use crate::compare::Observing;
use crate::config::{Engine, Format, Plan, Settings};
use crate::error::{Error, Result};
use crate::extract::Input;
use crate::extract::file::{self, Plain};
use crate::report::RunReport;
use crate::spark::export::Export;
use crate::time::{self, Time};
use crate::warehouse::ledger::{Digest, FileMark, Kind};

#[derive(Clone)]
pub(super) struct DatedFile {
    file: Plain,
    /// What the ledger knows it by.
    name: String,
    /// `None` stands for the moment at which it is loaded.
    time: Result<Option<Time>>,
    format: Format,
    /// A digest that was begun before the warehouse was opened, and the file's size and time then.
    begun: Option<Arc<(String, Digest)>>,
}

impl DatedFile {
    /// `dated_part` is the part of the path in which a date counts.
    pub(super) fn new(path: &Path, dated_part: &str, settings: &Settings) -> Result<Self> {
        let format = settings.format.map_or_else(|| file::format_of(path), Ok)?;
        let time =
            if settings.time.is_some() || has_own_times(format) { Ok(None) } else { file::time_in_name(dated_part) };
        Ok(Self { name: ledger_name(path), file: Plain::at(path), time, format, begun: None })
    }

    fn open(&self, plan: &Plan) -> Result<Box<dyn Input>> {
        match plan.engine() {
            Engine::Spark => Ok(Box::new(Export::open(&self.file, self.format, plan)?)),
            Engine::Duckdb => file::open(&self.file, self.format, plan),
        }
    }

    fn stdin(settings: &Settings) -> Result<Self> {
        Ok(Self {
            file: Plain::stdin()?,
            name: "-".into(),
            time: Ok(None),
            format: settings.format.unwrap_or_default(),
            begun: None,
        })
    }

    fn digest(&self, stat: &str) -> Digest {
        match self.begun.clone().filter(|begun| begun.0 == stat) {
            Some(begun) => Digest::new(Box::new(move || begun.1.clone())),
            None => digest_meanwhile(self.file.path.clone()),
        }
    }
}

fn has_own_times(format: Format) -> bool {
    format.is_events() && !matches!(format, Format::Connect | Format::SqlserverCdc)
}

/// The same for `load` and `run`, wherever the folder has moved.
pub(super) fn ledger_name(path: &Path) -> String {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let mut parts: Vec<_> = path.iter().rev().take(2).map(|part| part.to_string_lossy()).collect();
    parts.reverse();
    parts.join("/")
}

/// The files of a `load`. A mistake in the command is caught here, before a warehouse is made for it.
pub(super) fn named(
    table: &str,
    settings: &Settings,
    paths: &[impl AsRef<Path>],
    as_of: Option<Time>,
) -> Result<Vec<DatedFile>> {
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
    let dated = |path: &Path| {
        let file = if path == Path::new("-") {
            DatedFile::stdin(settings)?
        } else {
            let stat = file::stat(path)?;
            let file = DatedFile::new(path, &path.file_name().unwrap_or_default().to_string_lossy(), settings)?;
            // Opening the warehouse leaves the other cores idle.
            let is_next = paths.len() == 1 && settings.engine != Some(Engine::Spark);
            DatedFile { begun: is_next.then(|| (stat, digest_meanwhile(path.into())).into()), ..file }
        };
        Ok(if as_of.is_some() { DatedFile { time: Ok(as_of.map(time::whole_micros)), ..file } } else { file })
    };
    paths.iter().map(|path| dated(path.as_ref())).collect()
}

pub(super) fn load(
    session: &Session,
    (table, settings, configured): (&str, &Settings, bool),
    mut files: Vec<DatedFile>,
) -> Vec<RunReport> {
    files.sort_by_key(|file| file.time.clone().ok().flatten().unwrap_or(Time::MAX_UTC));
    let of_events = settings.format.filter(|format| format.is_events());
    let kind = of_events.map_or(if settings.delta == Some(true) { Kind::Delta } else { Kind::Snapshot }, |_| Kind::Log);
    let start = |file: &DatedFile| Attempt::new(table, &file.file.label, kind);
    let mut elsewhere = None;
    session.each(&files, start, |file, attempt| {
        let mut target = Target::resolve(session.warehouse, table, settings, configured)?;
        let on_spark = target.plan.engine() == Engine::Spark;
        if on_spark && !session.dry_run {
            engine::tidy(session.warehouse, table)?;
        }
        engine::switch(session.warehouse, &mut target)?;
        let at = file.time.clone()?.unwrap_or_else(time::now);
        let observing = if target.plan.is_delta() { Observing::Delta(at) } else { Observing::Snapshot(at) };
        let stat = file::stat(&file.file.path)?;
        attempt.entry.file = Some(FileMark {
            name: file.name.clone(),
            stat: stat.clone(),
            // Spark works out its own.
            digest: if on_spark { Digest::new(Box::new(String::new)) } else { file.digest(&stat) },
        });
        let outcome = if let Some(format) = of_events {
            events::load_file(session, target, (&file.file, format, at), attempt)
        } else {
            let elsewhere = elsewhere.get_or_insert_with(|| columns_of(&files, &target.plan));
            let ingest = Ingest { session, target: &target, observing, elsewhere };
            file.open(&target.plan).and_then(|mut input| ingest.run(&mut *input, attempt))
        };
        if file::stat(&file.file.path).ok() != Some(stat) {
            return Err(Error::failed(format!("{} changed while it was read", file.file.label))
                .with_hint("load it again once it is complete. Write exports under another name, then rename them"));
        }
        outcome
    })
}

fn digest_meanwhile(path: PathBuf) -> Digest {
    let thread = std::thread::spawn(move || file::digest(&path).ok());
    // The load itself reports a file that cannot be read. Such a file is like no other.
    Digest::new(Box::new(|| thread.join().ok().flatten().unwrap_or_else(|| uuid::Uuid::new_v4().to_string())))
}

/// A setting may name a column that only some of the files have. A file that cannot be opened says so in its turn.
fn columns_of(files: &[DatedFile], plan: &Plan) -> Vec<String> {
    let inputs =
        files.iter().filter(|_| files.len() > 1 && plan.names_columns()).filter_map(|file| file.open(plan).ok());
    inputs.flat_map(|input| input.description().columns.clone()).map(|column| column.name).collect()
}
