//! `run` over a folder of files, each of which is loaded once.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use std::sync::{Arc, OnceLock};

use annals_core::config::{Capture, EngineKind, expand};
use annals_core::error::{Error, Result};
use annals_core::file::name::time_in_name;
use annals_core::file::{self, Stat};
use annals_core::report::Status;
use annals_core::source::catalog::{Catalog, LoadedFile, LoadedFiles};
use annals_core::source::loader::{Extracted, Extraction, FileStat, Loader};
use annals_core::source::run::RunKind;
use annals_core::source::{ReadOptions, Source, SourceKind, SourceTable};
use glob::Pattern;
use itertools::Itertools;

use super::Files;
use super::inputs::{FileInput, Gathering, has_marker, ledger_name, name_of};
use super::tree::Tree;
use crate::connector::Connector;
use crate::storage::StorageOptions;

/// A source's `path`.
pub(crate) struct SourceFolder {
    path: PathBuf,
    options: StorageOptions,
    /// A bucket is listed once for all the source's tables.
    tree: OnceLock<Result<Arc<Tree>>>,
}

impl SourceFolder {
    pub(crate) fn new(path: PathBuf, options: StorageOptions) -> Self {
        Self { path, options, tree: OnceLock::new() }
    }

    fn tree(&self) -> Result<Arc<Tree>> {
        let list = || {
            let mut tree = Tree::default();
            tree.add_folder(&self.path, &self.options).map(|()| Arc::new(tree))
        };
        self.tree.get_or_init(list).clone()
    }
}

impl Connector for SourceFolder {
    fn sources(self: Box<Self>, tables: Vec<SourceTable>, _: ReadOptions) -> Vec<Box<dyn Source>> {
        let source = Arc::<Self>::from(self);
        tables.into_iter().map(|table| Box::new(Folder { table, source: source.clone() }) as _).collect()
    }
}

/// A table whose source is a folder.
pub(crate) struct Folder {
    table: SourceTable,
    source: Arc<SourceFolder>,
}

/// What a look at the folder has found.
#[derive(Default)]
struct Listing {
    /// The inputs that are new or have changed, each with its stat.
    unloaded: Vec<(FileInput, Stat)>,
    /// The runs whose files have another stat and the same content.
    touched: Vec<FileStat>,
    /// The last run that loaded a file.
    last_run: i64,
    warnings: Vec<String>,
}

impl Source for Folder {
    fn kind(&self) -> SourceKind {
        SourceKind::Files
    }

    fn label(&self) -> Option<String> {
        Some(self.source.path.display().to_string())
    }

    fn tables(&self) -> Vec<&SourceTable> {
        vec![&self.table]
    }

    fn read(&mut self, loader: &dyn Loader) -> Result<()> {
        let Listing { unloaded, mut touched, last_run, warnings } = loader.look_up(|catalog| self.list(catalog))?;
        if unloaded.is_empty() {
            let (input, kind) = self.failed_run(&self.table);
            loader.load_each(&mut [Extraction::new(&self.table, &input, kind, |run| {
                run.skip(last_run);
                run.report().warnings.clone_from(&warnings);
                Ok(Extracted::default())
            })])?;
        } else {
            let inputs = unloaded.iter().map(|(input, _)| input.clone()).collect();
            let reports = Files::new(inputs, &self.table.settings, warnings).load(loader, &self.table)?;
            let skipped = unloaded.into_iter().zip(reports).filter(|(_, report)| report.status == Status::Skipped);
            touched.extend(skipped.map(|((input, stat), report)| FileStat {
                run: report.run,
                name: input.name,
                stat: stat.to_string(),
            }));
        }
        loader.update_file_stats(&touched);
        Ok(())
    }

    fn failed_run(&self, _: &SourceTable) -> (String, RunKind) {
        (self.source.path.to_string_lossy().into(), RunKind::Snapshot)
    }
}

impl Folder {
    fn list(&self, catalog: &dyn Catalog) -> Result<Listing> {
        let LoadedFiles { runs, has_marker: mut expects_marker, engine } = catalog.loaded_files(&self.table)?;
        let on_spark = self.table.settings.engine.or(engine) == Some(EngineKind::Spark);
        let mut gathering = self.matching(on_spark, catalog.identity().1)?;
        let inputs = gathering.inputs();
        let last_run = runs.last().map_or(0, |last| last.run);
        let mut listing = Listing { last_run, warnings: gathering.warnings, ..Listing::default() };
        let by_name = runs.iter().map(|run| (run.file.name.as_str(), run)).into_group_map();
        let loaded = Loaded { by_name, namesakes: inputs.iter().map(|input| input.name.clone()).counts(), on_spark };
        for input in inputs {
            let stat = input.stat()?;
            let awaits_marker = expects_marker && !input.has_marker && input.fault.is_none();
            expects_marker |= input.has_marker;
            if loaded.has(&input, &stat, &mut listing.touched)? {
                continue;
            }
            if awaits_marker {
                listing.warnings.push(format!(
                    "{} has no _SUCCESS, as earlier folders had, so it is left for a later run. `annals load` does not wait",
                    input.label
                ));
            } else {
                listing.unloaded.push((input, stat));
            }
        }
        Ok(listing)
    }

    fn matching(&self, on_spark: bool, warehouse: &Path) -> Result<Gathering<'_>> {
        let (SourceTable { name: table, settings, .. }, folder) = (&self.table, &self.source.path);
        if settings.query.is_some()
            || settings.capture.is_some_and(|capture| !matches!(capture, Capture::Snapshot | Capture::Events))
        {
            return Err(Error::usage("query and capture are for a database, and its source is a folder")
                .with_hint("for files of dated changes, set delta = true and time = \"<column>\""));
        }
        let patterns = match &settings.from {
            Some(from) => vec![expand(from)?],
            None => [".*", "[-_ ][0-9]*", "/*"].map(|rest| format!("{}{rest}", Pattern::escape(table))).into(),
        };
        let tree = self.source.tree()?;
        let mut gathering = Gathering::new(tree.clone(), settings, warehouse, Some(folder), None);
        for pattern in &patterns {
            let is_named = |name: &str| pattern.split('/').any(|own| own == name || own.starts_with('_'));
            for path in tree.glob(folder, pattern, false).map_err(|error| error.about("from"))? {
                let names = path.strip_prefix(folder).unwrap_or(&path).iter().map(|name| name.to_string_lossy());
                if names.into_iter().any(|name| file::is_hidden(&name) && !is_named(&name)) {
                    continue;
                }
                if tree.is_file(&path) {
                    gathering.add_match(&path, None);
                } else if tree.is_dir(&path)
                    && (on_spark || is_named(&name_of(&path)) || self.looks_like_export(&tree, &path))
                {
                    gathering.add_folder(&path)?;
                }
            }
        }
        if gathering.is_empty() {
            let passed_over = gathering.warnings.first().map(|warning| format!(". {warning}")).unwrap_or_default();
            return Err(Error::failed(format!(
                "no data file in {} matches {}{passed_over}",
                folder.display(),
                patterns.iter().format(" or ")
            ))
            .with_hint(
                "set from = \"<glob>\", relative to the source's path, and format if the names do not show it",
            ));
        }
        Ok(gathering)
    }

    /// A wildcard also matches folders such as `archive`, whose files are not to be loaded.
    fn looks_like_export(&self, tree: &Tree, folder: &Path) -> bool {
        let name = name_of(folder);
        let is_dated = name.starts_with(|c: char| c.is_ascii_digit()) || !matches!(time_in_name(&name), Ok(None));
        is_dated
            || name.contains('=')
            || has_marker(tree, folder)
            || name.starts_with(&self.table.name) && name.contains(|c: char| c.is_ascii_digit())
    }
}

/// The files that the ledger knows. An undone one counts as loaded.
struct Loaded<'a> {
    by_name: HashMap<&'a str, Vec<&'a LoadedFile>>,
    /// How many of the folder's inputs have each name.
    namesakes: HashMap<String, usize>,
    /// Only Spark reads the files, so their digests are not at hand.
    on_spark: bool,
}

impl Loaded<'_> {
    /// Whether the input has been loaded as it is, whole or part by part.
    fn has(&self, input: &FileInput, stat: &Stat, touched: &mut Vec<FileStat>) -> Result<bool> {
        let runs_of = |name: &str| self.by_name.get(name).into_iter().flatten().copied();
        if let [_, _, ..] = input.parts[..]
            && runs_of(&input.name).next().is_none()
        {
            for part in &input.parts {
                let (parts, name) = (vec![part.clone()], ledger_name(&part.file.path));
                let alone =
                    FileInput { parts, name, time: input.time, tree: input.tree.clone(), ..FileInput::default() };
                if !self.has(&alone, &alone.stat()?, touched)? {
                    return Ok(false);
                }
            }
            return Ok(true);
        }
        let own_name = input.parts.iter().exactly_one().map(|only| ledger_name(&only.file.path)).unwrap_or_default();
        let runs = runs_of(&input.name).chain(runs_of(&own_name)).sorted_by_key(|run| -run.run);
        // A file that goes back to an earlier content has changed, so only its last run counts.
        let has_namesakes = self.namesakes.get(&input.name).is_none_or(|count| *count > 1);
        let runs = runs.filter(|run| {
            !has_namesakes || input.time.is_none() || run.kind == RunKind::Log || run.as_of == input.time
        });
        let runs = runs.take(if has_namesakes && input.time.is_none() { usize::MAX } else { 1 });
        let marks = runs.map(|run| (run.run, &run.file)).collect_vec();
        if marks.is_empty() || marks.iter().any(|(_, mark)| mark.stat == stat.to_string()) {
            return Ok(!marks.is_empty());
        }
        let same = if self.on_spark {
            // Format 1 kept only this much of a stat.
            let written = [stat.written.clone(), Stat::of_all(std::slice::from_ref(stat)).written];
            marks.iter().find(|(_, mark)| written.contains(&mark.stat))
        } else {
            let digest = input.digest()?;
            marks.iter().find(|(_, mark)| *mark.digest == digest)
        };
        touched.extend(same.map(|(run, mark)| FileStat { run: *run, name: mark.name.clone(), stat: stat.to_string() }));
        Ok(same.is_some())
    }
}
