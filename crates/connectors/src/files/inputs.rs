//! From paths to inputs: which files are the parts of one snapshot, and when each snapshot was taken.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use annals_core::config::{Format, Settings};
use annals_core::error::{Error, Result};
use annals_core::file::name::{DatedPath, Dating};
use annals_core::file::{self, PartFile, Plain, Stat};
use annals_core::time;
use annals_core::value::time::Time;
use indexmap::IndexMap;
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use xxhash_rust::xxh3::xxh3_128;

use super::tree::{Tree, is_remote};

/// What Spark and Hadoop put in a folder once all its parts are written, and while they are not.
const MARKER: &str = "_SUCCESS";
const UNFINISHED: &str = "_temporary";
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";
/// A link can lead a folder back into itself.
const DEEPEST: usize = 16;

/// What one run reads: a file, or the parts of one export.
#[derive(Clone, Default)]
pub struct FileInput {
    pub parts: Vec<PartFile>,
    pub label: String,
    /// What the ledger knows it by.
    pub(super) name: String,
    /// `None` stands for the moment at which it is loaded.
    pub(super) time: Option<Time>,
    pub(super) has_marker: bool,
    /// Why it is not to be loaded.
    pub(super) fault: Option<Error>,
    pub(super) warnings: Vec<String>,
    pub(super) tree: Arc<Tree>,
}

impl FileInput {
    /// The same input, with a local copy of each part that is in a bucket. Only that can be read.
    pub fn fetched(&self) -> Result<Self> {
        let fetched = |part: &PartFile| Ok(PartFile { file: self.tree.fetch(&part.file)?, ..part.clone() });
        Ok(Self { parts: self.parts.iter().map(fetched).collect::<Result<_>>()?, ..self.clone() })
    }
    pub(super) fn stat(&self) -> Result<Stat> {
        let stats: Vec<_> = self.parts.iter().map(|part| self.tree.stat(&part.file.path)).try_collect()?;
        Ok(stats.iter().cloned().exactly_one().unwrap_or_else(|_| Stat::of_all(&stats)))
    }

    /// Of the parts' bytes and partitions.
    pub(super) fn digest(&self) -> Result<String> {
        let parts = self.fetched()?.parts;
        if let [only] = &parts[..] {
            return file::digest(&only.file.path);
        }
        let own = |part: &PartFile| Ok::<_, Error>(format!("{:?}{}", part.partition, file::digest(&part.file.path)?));
        let all: String = parts.iter().map(own).try_collect()?;
        Ok(format!("{:032x}", xxh3_128(all.as_bytes())))
    }
}

/// The same for `load` and `run`, wherever the folder has moved.
pub fn ledger_name(path: &Path) -> String {
    let path = absolute(path);
    let mut parts: Vec<_> = path.iter().rev().take(2).map(|part| part.to_string_lossy()).collect();
    parts.reverse();
    parts.join("/")
}

/// Without `.` and `..`, and with links left as they are, since their names may hold the date.
fn absolute(path: &Path) -> PathBuf {
    if is_remote(path) {
        return path.into();
    }
    let mut whole = PathBuf::new();
    for component in std::path::absolute(path).as_deref().unwrap_or(path).components() {
        match component {
            std::path::Component::ParentDir => _ = whole.pop(),
            other => whole.push(other),
        }
    }
    whole
}

pub(super) fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

pub(super) fn has_marker(tree: &Tree, folder: &Path) -> bool {
    tree.is_file(&folder.join(MARKER))
}

/// Whether the rows of such files have times of their own.
pub(super) fn has_own_times(format: Format) -> bool {
    format.is_events() && !matches!(format, Format::Connect | Format::SqlserverCdc)
}

/// One file, and what its path tells.
struct Found {
    part: PartFile,
    dating: Result<Dating>,
    /// The folder of its export, above any partitions.
    export: PathBuf,
    /// It was found by listing a folder that was named.
    is_listed: bool,
    has_marker: bool,
    unfinished: Option<PathBuf>,
}

/// What the files of one input share.
#[derive(PartialEq, Eq, Hash)]
enum Bond {
    Time(Time),
    Folder(PathBuf),
    /// The file's own index.
    None(usize),
}

/// Gathers one command's files for one table.
pub(super) struct Gathering<'a> {
    tree: Arc<Tree>,
    settings: &'a Settings,
    as_of: Option<Time>,
    /// The folders that a path shares with this one are the project's, and date nothing.
    project: PathBuf,
    /// The source's folder, under `run`.
    source: Option<&'a Path>,
    found: Vec<Found>,
    /// Of the files that fit and are passed over.
    pub(super) warnings: Vec<String>,
}

impl<'a> Gathering<'a> {
    pub(super) fn new(
        tree: Arc<Tree>,
        settings: &'a Settings,
        warehouse: &Path,
        source: Option<&'a Path>,
        as_of: Option<Time>,
    ) -> Self {
        let project = absolute(annals_core::fs::atomic::folder_of(warehouse));
        Self { tree, settings, as_of: as_of.map(time::whole_micros), project, source, found: vec![], warnings: vec![] }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    pub(super) fn add_stdin(&mut self) -> Result<()> {
        let dating = Ok(self.as_of.map_or(Dating::Undated(None), Dating::At));
        let (part, export) = (Plain::stdin()?.into(), PathBuf::new());
        self.found.push(Found { part, dating, export, is_listed: false, has_marker: false, unfinished: None });
        Ok(())
    }

    /// Adds a file that a pattern has matched, unless its name shows that it has no rows.
    pub(super) fn add_match(&mut self, path: &Path, listed: Option<&Path>) {
        if self.settings.format.is_some() || file::may_hold_rows(&name_of(path)) {
            self.add_file(path, listed);
        } else {
            self.warnings.push(format!("{} was passed over, since its name shows no format of rows", path.display()));
        }
    }

    /// Adds the files in a folder and in its folders, and returns how many there were.
    pub(super) fn add_folder(&mut self, folder: &Path) -> Result<usize> {
        let before = self.found.len();
        self.list(folder, folder, 0).map(|()| self.found.len() - before)
    }

    fn list(&mut self, folder: &Path, named: &Path, depth: usize) -> Result<()> {
        if depth > DEEPEST {
            return Err(Error::refused(format!("{} has folders deeper than the limit of {DEEPEST}", named.display()))
                .with_hint("look for a link that leads back into it"));
        }
        for path in self.tree.entries(folder)?.into_iter().filter(|path| !file::is_hidden(&name_of(path))).sorted() {
            if self.tree.is_dir(&path) {
                self.list(&path, named, depth + 1)?
            } else {
                self.add_match(&path, Some(named))
            }
        }
        Ok(())
    }

    /// `listed` is the named folder that it was found in.
    pub(super) fn add_file(&mut self, path: &Path, listed: Option<&Path>) {
        let (parent, whole) = (annals_core::fs::atomic::folder_of(path), absolute(path));
        // A URL's scheme and bucket date nothing either.
        let shared = if is_remote(path) {
            2
        } else {
            whole.iter().zip(&self.project).take_while(|(own, other)| own == other).count()
        };
        let folders =
            whole.iter().dropping_back(1).skip(shared).map(|name| name.to_string_lossy().into()).collect_vec();
        let export = parent.ancestors().find(|folder| !name_of(folder).contains('=')).unwrap_or(parent);
        let outermost = self.source.or(listed).filter(|outer| export.starts_with(outer)).unwrap_or(export);
        let mut above = parent.ancestors().take_while_inclusive(|folder| *folder != outermost);
        let (file, name) = (Plain::at(path), name_of(path));
        self.found.push(Found {
            dating: self
                .dating(&file, &DatedPath { folders: &folders, name: &name, is_part: has_marker(&self.tree, parent) }),
            has_marker: above.clone().any(|folder| has_marker(&self.tree, folder)),
            unfinished: above.find(|folder| self.tree.is_dir(&folder.join(UNFINISHED))).map(Into::into),
            part: PartFile {
                file,
                partition: folders.iter().filter_map(|folder: &String| partition(folder)).collect(),
            },
            export: export.into(),
            is_listed: listed.is_some(),
        });
    }

    fn dating(&self, file: &Plain, path: &DatedPath) -> Result<Dating> {
        if self.settings.time.is_some() || self.settings.format.is_some_and(has_own_times) {
            return Ok(Dating::Undated(None));
        }
        if let Some(time) = self.as_of {
            return Ok(Dating::At(time));
        }
        let pattern = self.settings.name_format.as_deref();
        let dating = path.dating(pattern)?;
        if !matches!(dating, Dating::Undated(None)) || !file::is_named_as_archive(file) {
            return Ok(dating);
        }
        match file::inner_names(&self.tree.fetch(file)?).first() {
            Some(name) => DatedPath { folders: &[], name, is_part: false }.dating(pattern),
            None => Ok(dating),
        }
    }

    fn bond(&self, index: usize, found: &Found) -> Bond {
        let time = if let Ok(Dating::At(time)) = found.dating { Some(time) } else { None };
        let is_joined = if self.settings.format.is_some_and(Format::is_events) {
            false
        } else if self.settings.delta == Some(true) {
            // Deltas that are dated by their arrival must each be loaded once.
            found.is_listed && (time.is_some() || found.has_marker || self.settings.time.is_some())
        } else if time.is_some() {
            // Scoped files of one time stand each for their own scope, unless they are plainly parts.
            self.settings.scope.is_empty() || found.is_listed || found.has_marker
        } else {
            let is_in_own_folder = |source| annals_core::fs::atomic::folder_of(&found.part.file.path) != source;
            found.is_listed || self.source.is_some_and(|source| found.has_marker || is_in_own_folder(source))
        };
        match time {
            _ if !is_joined => Bond::None(index),
            Some(time) => Bond::Time(time),
            None => Bond::Folder(found.export.clone()),
        }
    }

    /// Oldest first, and the undated ones last.
    pub(super) fn inputs(&mut self) -> Vec<FileInput> {
        let mut groups = IndexMap::<Bond, Vec<Found>>::new();
        // A pattern may match both a folder and a file in it.
        let (found, mut matched) = (std::mem::take(&mut self.found).into_iter(), HashSet::new());
        let found = found.filter(|found| self.source.is_none() || matched.insert(absolute(&found.part.file.path)));
        for (index, found) in found.enumerate() {
            groups.entry(self.bond(index, &found)).or_default().push(found);
        }
        let once = |group: Vec<Found>| group.into_iter().unique_by(|found| absolute(&found.part.file.path)).collect();
        let inputs = groups.into_iter().map(|(bond, group)| self.input(&bond, once(group)));
        inputs.sorted_by_key(|input| input.time.unwrap_or(Time::MAX_UTC)).collect()
    }

    fn input(&self, bond: &Bond, mut group: Vec<Found>) -> FileInput {
        // Spark leaves an empty file for a task that had no rows.
        let is_empty = |found: &Found| found.has_marker && self.tree.size(&found.part.file) == Some(0);
        if !group.iter().all(is_empty) {
            group.retain(|found| !is_empty(found));
        }
        let (first, count) = (&group[0], group.len());
        let path = &first.part.file.path;
        let by_name = || {
            DatedPath { folders: &[], name: &name_of(path), is_part: false }
                .dating(self.settings.name_format.as_deref())
        };
        let folder = match bond {
            Bond::Folder(folder) => Some(folder.as_path()),
            Bond::Time(_) if self.as_of.is_some() && !first.is_listed => None,
            Bond::Time(_) if !matches!(by_name(), Ok(Dating::At(_))) => {
                path.ancestors().skip(1).find(|folder| group.iter().all(|it| it.part.file.path.starts_with(folder)))
            }
            _ => None,
        };
        let label = match folder.filter(|folder| folder.file_name().is_some() && (count > 1 || first.is_listed)) {
            Some(folder) => folder.display().to_string(),
            None if count > 1 => format!("{} and {} more", first.part.file.label, count - 1),
            None => first.part.file.label.clone(),
        };
        let unfinished = group.iter().find_map(|found| found.unfinished.as_ref()).map(|folder| {
            Error::refused(format!("{} is still being written, or its job has failed", folder.display()))
                .with_hint(format!("load it once its folder {UNFINISHED} is gone"))
        });
        let warning = group.iter().find_map(|found| match &found.dating {
            Ok(Dating::Undated(Some(text))) => Some(format!(
                "{label} is dated now, though {text} in its path may be a time. --name-format says where the time is, or \
                 that there is none"
            )),
            _ => None,
        });
        FileInput {
            name: if first.part.file.is_stdin() { "-".into() } else { ledger_name(folder.unwrap_or(path)) },
            time: if let Ok(Dating::At(time)) = first.dating { Some(time) } else { None },
            has_marker: group.iter().all(|found| found.has_marker),
            fault: unfinished.or_else(|| group.iter().find_map(|found| found.dating.as_ref().err().cloned())),
            warnings: warning.into_iter().collect(),
            tree: self.tree.clone(),
            parts: group.iter().map(|found| found.part.clone()).collect(),
            label,
        }
    }
}

/// The name and the value of a folder such as `region=eu`.
fn partition(folder: &str) -> Option<(String, Option<String>)> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (name, value) = folder.split_once('=').filter(|(name, _)| !name.is_empty())?;
    Some((decoded(name), (value != HIVE_NULL).then(|| decoded(value))))
}

/// Nothing tells in which order snapshots without a time were taken, so none of several is loaded.
pub(super) fn refuse_several_undated(inputs: &mut [FileInput], settings: &Settings) {
    let are_snapshots = settings.delta != Some(true) && !settings.format.is_some_and(Format::is_events);
    let mut undated = inputs.iter_mut().filter(|input| input.time.is_none() && input.fault.is_none()).collect_vec();
    let Some((first, second)) = undated.iter().unique_by(|input| absolute(&input.parts[0].file.path)).next_tuple()
    else {
        return;
    };
    let error = Error::refused(format!(
        "{} and {} are snapshots without a time, so their order is unknown",
        first.label, second.label
    ))
    .with_hint(
        "put a date such as 2024-01-31 in each name, or say where it is with --name-format. If they are the parts of \
             one snapshot, name their folder, or give its time with --as-of",
    );
    undated.iter_mut().filter(|_| are_snapshots).for_each(|input| input.fault = Some(error.clone()));
}
