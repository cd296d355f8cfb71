//! Files as a source: those that `load` names, and those that `run` finds in a folder.

mod events;
pub(crate) mod folder;
pub mod inputs;
mod tree;

use std::cell::OnceCell;
use std::path::Path;
use std::sync::Arc;

use annals_core::config::{EngineKind, Plan, Settings};
use annals_core::error::{Error, ErrorKind, Result};
use annals_core::file::{self, Plain, Stat};
use annals_core::report::RunReport;
use annals_core::source::loader::{Extracted, Extraction, Loader};
use annals_core::source::run::{Digest, FileMark, Observing, Run, RunKind};
use annals_core::source::{Source, SourceKind, SourceTable};
use annals_core::time;
use annals_core::value::time::Time;
use itertools::Itertools;

use self::inputs::{FileInput, Gathering, has_own_times, refuse_several_undated};
use self::tree::{Tree, is_remote};

/// The inputs of one command for one table, oldest first.
#[derive(Clone, Default)]
pub struct Files {
    pub inputs: Vec<FileInput>,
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
    pub fn named(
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
        let mut tree = Tree::default();
        let paths: Vec<_> = paths.iter().map(|path| tree.add_named(path.as_ref())).flatten_ok().try_collect()?;
        let tree = Arc::new(tree);
        let mut gathering = Gathering::new(tree.clone(), settings, warehouse, None, as_of);
        for path in &paths {
            if path == Path::new("-") {
                gathering.add_stdin()?;
            } else if tree.is_dir(path) {
                if gathering.add_folder(path)? == 0 {
                    return Err(Error::usage(format!("{} is a folder that has no file of rows", path.display()))
                        .with_hint("name one that has, or give the files' format with --format"));
                }
            } else {
                tree.stat(path)?;
                let file = Plain::at(path);
                // An archive's format shows only within it.
                if settings.format.is_none() && !(is_remote(path) && file::is_named_as_archive(&file)) {
                    file::format_of(&file).map_err(|error| error.with_kind(ErrorKind::Usage))?;
                }
                gathering.add_file(path, None);
            }
        }
        let mut files = Self::new(gathering.inputs(), settings, gathering.warnings);
        // Opening the warehouse leaves the other cores idle.
        if let [only] = &files.inputs[..]
            && settings.engine != Some(EngineKind::Spark)
            && !paths.iter().any(|path| is_remote(path))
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
    fn load(&self, loader: &dyn Loader, table: &SourceTable) -> Result<Vec<RunReport>> {
        let kind = match table.settings.format {
            Some(format) if format.is_events() => RunKind::Log,
            _ if table.settings.delta == Some(true) => RunKind::Delta,
            _ => RunKind::Snapshot,
        };
        let columns = &OnceCell::new();
        let extractions = self
            .inputs
            .iter()
            .map(|input| Extraction::new(table, &input.label, kind, move |run| self.extract(run, input, columns)));
        loader.load_each(&mut extractions.collect_vec())
    }

    /// `columns` are those of all the inputs, once they are known.
    fn extract(&self, run: &mut dyn Run, input: &FileInput, columns: &OnceCell<Vec<String>>) -> Result<Extracted> {
        input.fault.clone().map_or(Ok(()), Err)?;
        let (plan, at, stat) = (run.plan()?.clone(), input.time.unwrap_or_else(time::now), input.stat()?);
        let local = input.fetched()?;
        // Spark works out its own.
        let digest = if plan.engine() == EngineKind::Spark {
            Digest::new(Box::new(String::new))
        } else {
            self.digest(&local, &stat)
        };
        run.start_file(input.has_marker)?;
        run.record_file(FileMark { name: input.name.clone(), stat: stat.to_string(), digest });
        let outcome = match plan.settings.format.filter(|format| format.is_events()) {
            Some(format) => events::load_file(run, &local.parts[0].file, format, at),
            None => {
                let observing = if plan.is_delta() { Observing::Delta(at) } else { Observing::Snapshot(at) };
                let columns = columns.get_or_init(|| self.columns(run, &plan));
                let rows = run.open_file(&input.label, &local.parts);
                rows.and_then(|mut rows| run.apply(&mut *rows, observing, columns)).map(|_| Extracted::default())
            }
        };
        if input.stat().ok() != Some(stat) {
            return Err(Error::failed(format!("{} changed while it was read", input.label))
                .with_hint("load it again once it is complete. Write exports under another name, then rename them"));
        }
        run.report().warnings.extend(input.warnings.iter().cloned());
        outcome
    }

    /// A setting may name a column that only some of the inputs have. One that cannot be opened says so in its turn.
    fn columns(&self, run: &mut dyn Run, plan: &Plan) -> Vec<String> {
        if self.inputs.len() < 2 || !plan.names_columns() {
            return vec![];
        }
        let fetched = self.inputs.iter().filter_map(|input| input.fetched().ok());
        let opened = fetched.filter_map(|input| run.open_file(&input.label, &input.parts).ok());
        opened.flat_map(|rows| rows.description().columns.clone()).map(|column| column.name).collect()
    }

    /// One input that has no path, such as rows that a program holds.
    pub fn spooled(file: Plain, as_of: Option<Time>) -> Self {
        let (label, time) = (file.label.clone(), as_of.map(time::whole_micros));
        let input = FileInput { parts: vec![file.into()], label, name: "-".into(), time, ..FileInput::default() };
        Self { inputs: vec![input], begun: None }
    }
}

fn digest_meanwhile(input: FileInput) -> Digest {
    let thread = std::thread::spawn(move || input.digest().ok());
    // The load itself reports a file that cannot be read. Such a file is like no other.
    Digest::new(Box::new(|| thread.join().ok().flatten().unwrap_or_else(|| uuid::Uuid::new_v4().to_string())))
}

/// The files that a `load` names, as a source.
pub struct NamedFiles {
    pub table: SourceTable,
    pub files: Files,
}

impl Source for NamedFiles {
    fn kind(&self) -> SourceKind {
        SourceKind::Files
    }

    fn label(&self) -> Option<String> {
        None
    }

    fn tables(&self) -> Vec<&SourceTable> {
        vec![&self.table]
    }

    fn read(&mut self, loader: &dyn Loader) -> Result<()> {
        self.files.load(loader, &self.table).map(drop)
    }

    fn failed_run(&self, table: &SourceTable) -> (String, RunKind) {
        (table.name.clone(), RunKind::Snapshot)
    }
}
