//! `run` over a folder of files, each of which is loaded once.

use std::collections::HashMap;
use std::path::Path;

use annals_core::config::{Capture, Engine, Settings, expand};
use annals_core::error::{Error, OrFail, Result};
use annals_core::file::name::time_in_name;
use annals_core::file::{self, Stat};
use annals_core::report::{RunReport, Status};
use annals_history::catalog::file_traits::FileTraits;
use annals_history::catalog::ledger::{self, Recorded, RunKind};
use annals_history::table::Table;
use glob::{MatchOptions, Pattern};
use itertools::Itertools;

use super::files::Files;
use super::inputs::{FileInput, Gathering, has_marker, ledger_name, name_of};
use super::session::{Attempt, Session};

/// A table whose source is a folder.
pub(super) struct Folder<'a> {
    pub(super) session: &'a Session<'a>,
    pub(super) table: &'a str,
    pub(super) settings: &'a Settings,
    pub(super) path: &'a Path,
    pub(super) warehouse_path: &'a Path,
}

/// What a look at the folder has found.
#[derive(Default)]
struct Listing {
    /// The inputs that are new or have changed, each with its stat.
    unloaded: Vec<(FileInput, Stat)>,
    /// The runs whose files have another stat and the same content, with the file's name and that stat.
    touched: Vec<(i64, String, Stat)>,
    /// The last run that loaded a file.
    last_run: i64,
    warnings: Vec<String>,
}

impl Folder<'_> {
    pub(super) fn run(&self) -> Vec<RunReport> {
        let Self { session, table, settings, .. } = *self;
        let (mut listing, fault) = self.list().map_or_else(|error| (Listing::default(), Some(error)), |it| (it, None));
        let reports = if listing.unloaded.is_empty() {
            let start = |(): &()| Attempt::new(table, &self.path.to_string_lossy(), RunKind::Snapshot);
            session.each(&[()], start, |(), attempt| {
                fault.clone().map_or(Ok(()), Err)?;
                (attempt.report.run, attempt.report.status) = (listing.last_run, Status::Skipped);
                attempt.report.warnings.clone_from(&listing.warnings);
                Ok(())
            })
        } else {
            let inputs = listing.unloaded.iter().map(|(input, _)| input.clone()).collect();
            Files::new(inputs, settings, listing.warnings).load(session, (table, settings, true))
        };
        let skipped = listing.unloaded.into_iter().zip(&reports).filter(|(_, report)| report.status == Status::Skipped);
        listing.touched.extend(skipped.map(|((input, stat), report)| (report.run, input.name, stat)));
        if !session.dry_run && !listing.touched.is_empty() {
            let set = |(run, name, stat): &(i64, String, Stat)| {
                ledger::set_stat(session.warehouse, *run, name, &stat.to_string())
            };
            // If this fails, the next run only reads those files again.
            _ = session.warehouse.transaction(|| listing.touched.iter().try_for_each(set));
        }
        reports
    }

    fn list(&self) -> Result<Listing> {
        let warehouse = self.session.warehouse;
        let (stored, recorded) = (Table::find(warehouse, self.table)?, ledger::files(warehouse, self.table)?);
        let on_spark = self.settings.engine.or(stored.as_ref().map(Table::engine)) == Some(Engine::Spark);
        let mut gathering = self.matching(on_spark)?;
        let inputs = gathering.inputs();
        let last_run = recorded.last().map_or(0, |last| last.run);
        let mut listing = Listing { last_run, warnings: gathering.warnings, ..Listing::default() };
        let by_name = recorded.iter().filter_map(|run| Some((run.file.as_ref()?.name.as_str(), run))).into_group_map();
        let loaded = Loaded { by_name, namesakes: inputs.iter().map(|input| input.name.clone()).counts(), on_spark };
        let mut expects_marker =
            stored.map_or(Ok(false), |table| FileTraits::last(warehouse, &table.name).map(|it| it.has_marker))?;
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

    fn matching(&self, on_spark: bool) -> Result<Gathering<'_>> {
        let Self { table, settings, path: folder, .. } = *self;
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
        let options = MatchOptions { case_sensitive: false, require_literal_leading_dot: true, ..MatchOptions::new() };
        let mut gathering = Gathering::new(settings, self.warehouse_path, Some(folder), None);
        for pattern in &patterns {
            let whole = Path::new(&Pattern::escape(&folder.to_string_lossy())).join(pattern);
            let found = glob::glob_with(&whole.to_string_lossy(), options).map_err(|error| {
                Error::usage(format!("from = {pattern:?} is not a glob: {}", error.msg))
                    .with_hint("write it like \"orders/*.csv\"")
            })?;
            let is_named = |name: &str| pattern.split('/').any(|own| own == name || own.starts_with('_'));
            for path in found {
                let path = path.or_fail("listing the source's files")?;
                let names = path.strip_prefix(folder).unwrap_or(&path).iter().map(|name| name.to_string_lossy());
                if names.into_iter().any(|name| file::is_hidden(&name) && !is_named(&name)) {
                    continue;
                }
                if path.is_file() {
                    gathering.add_match(&path, None);
                } else if path.is_dir() && (on_spark || is_named(&name_of(&path)) || self.looks_like_export(&path)) {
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
    fn looks_like_export(&self, folder: &Path) -> bool {
        let name = name_of(folder);
        let is_dated = name.starts_with(|c: char| c.is_ascii_digit()) || !matches!(time_in_name(&name), Ok(None));
        is_dated
            || name.contains('=')
            || has_marker(folder)
            || name.starts_with(self.table) && name.contains(|c: char| c.is_ascii_digit())
    }
}

/// The files that the ledger knows. An undone one counts as loaded.
struct Loaded<'a> {
    by_name: HashMap<&'a str, Vec<&'a Recorded>>,
    /// How many of the folder's inputs have each name.
    namesakes: HashMap<String, usize>,
    /// Only Spark reads the files, so their digests are not at hand.
    on_spark: bool,
}

impl Loaded<'_> {
    /// Whether the input has been loaded as it is, whole or part by part.
    fn has(&self, input: &FileInput, stat: &Stat, touched: &mut Vec<(i64, String, Stat)>) -> Result<bool> {
        let runs_of = |name: &str| self.by_name.get(name).into_iter().flatten().copied();
        if let [_, _, ..] = input.parts[..]
            && runs_of(&input.name).next().is_none()
        {
            for part in &input.parts {
                let (parts, name) = (vec![part.clone()], ledger_name(&part.file.path));
                let alone = FileInput { parts, name, time: input.time, ..FileInput::default() };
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
        let marks = runs.filter_map(|run| Some((run.run, run.file.as_ref()?))).collect_vec();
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
        touched.extend(same.map(|(run, mark)| (*run, mark.name.clone(), stat.clone())));
        Ok(same.is_some())
    }
}
