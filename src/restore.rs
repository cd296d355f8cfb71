//! `backup`, and `restore`: a backup in the warehouse's place, without what has been erased since it was taken.

use annals_history::catalog::gaps;
use annals_history::timeline::finish::renew_views;
use std::fs;
use std::path::Path;

use annals_connectors::storage::transfer;
use annals_core::config::{EngineKind, not_on_spark};
use annals_core::error::{Cause, Error, ErrorKind, OrFail, Result, counted};
use annals_core::file::Plain;
use annals_core::fs::scratch::Scratch;
use annals_core::fs::{Access, atomic};
use annals_core::report::RunReport;
use annals_core::source::run::RunKind;
use annals_history::catalog::checkpoints;
use annals_history::catalog::forgotten::Forgotten;
use annals_history::catalog::ledger::{self, RunRecord};
use annals_history::table::{Column, Table};
use annals_history::timeline::erase::erase_keys;
use annals_history::timeline::finish::{finish, finish_amendment, start_amendment};
use annals_history::warehouse::Warehouse;
use annals_history::warehouse::replacing::Replacement;
use annals_history::{erased_keys, feed};
use itertools::Itertools;

use crate::options::RestoreOptions;
use crate::project::Annals;
use crate::undo::unfinished_undo;

/// What a backup has.
#[non_exhaustive]
pub struct Backup {
    /// The rows of all its tables, the catalog's too.
    pub rows: u64,
    /// What it lacks.
    pub warnings: Vec<String>,
}

/// What a restore does.
#[derive(Default)]
#[non_exhaustive]
pub struct Restored {
    /// For each table: its last run in the backup, its live rows as `read`, and what was erased from it again.
    pub tables: Vec<RunReport>,
    /// What the backup lacks, or cannot be told to have.
    pub warnings: Vec<String>,
}

impl Annals {
    /// Writes a compacted copy of the warehouse to a new file, and verifies it.
    pub fn backup(&self, file: &Path) -> Result<Backup> {
        let warehouse = self.readable()?;
        if transfer::exists(file)? {
            return Err(Error::usage(format!("{} exists already", file.display()))
                .with_hint("name a new file: a backup never replaces one"));
        }
        let rows = transfer::write_to(file, |file| warehouse.back_up(file))?;
        let on_spark = |Table { name, generation, .. }| {
            Some(format!("{name} is on Spark, so its rows are not in the backup. Copy {} too", generation?))
        };
        Ok(Backup { rows, warnings: Table::every(&warehouse)?.into_iter().filter_map(on_spark).collect() })
    }

    /// Verifies a backup, and puts it in the warehouse's place.
    pub fn restore(&self, backup: &Path, options: &RestoreOptions) -> Result<Restored> {
        let dry_run = options.dry_run;
        let path = &atomic::resolved(&self.path);
        let (scratch, mut restored) = (self.copy_of(&transfer::fetch(backup)?, path)?, Restored::default());
        let damaged = |error: Error| {
            Error::failed(format!("{} cannot be restored, and nothing was changed: {error}", backup.display()))
                .with_hint("restore an earlier backup")
        };
        let mut copy = Warehouse::open(&scratch.file(), Access::Write, self.wait, self.limits).map_err(damaged)?;
        copy.read_every_block().and_then(|()| copy.migrate(renew_views)).map_err(damaged)?;

        // While it is open, no command can erase anything more.
        let present = match path.exists().then(|| self.readable()).transpose() {
            Err(error) if error.kind() == ErrorKind::Busy => return Err(error),
            opened => opened.ok().flatten(),
        };
        let last_run = |warehouse| ledger::next_run(warehouse).map(|next| next - 1);
        let kin = present.as_ref().filter(|present| present.id == copy.id);
        if let Some(later) = kin.and_then(|present| last_run(present).ok()).zip(last_run(&copy).ok()) {
            let lost = (later.0 - later.1).max(0).cast_unsigned();
            restored
                .warnings
                .extend((lost > 0).then(|| format!("the backup lacks {} made since", counted(lost, "run"))));
        }
        restored.warnings.extend(kin.and_then(|present| shape_changes(present, &copy).ok()).into_iter().flatten());
        let lost_from = gaps::start_after_backup(&copy, kin)?;
        let erasures = kin.and_then(|present| erasures(present).ok());
        if erasures.is_none() {
            let why = match (&present, kin) {
                (Some(_), None) => "the backup is of another warehouse",
                _ => "the warehouse that it replaces cannot be read",
            };
            restored
                .warnings
                .push(format!("{why}, so repeat each `forget` and `alter --drop-column` since the backup"));
        }
        copy.transaction(|| {
            restored.tables =
                Table::every(&copy)?.iter().map(|table| standing(&copy, table, backup)).collect::<Result<_>>()?;
            for (table, forgotten) in erasures.into_iter().flatten() {
                restored.tables.extend(self.erase_again(&copy, &table, forgotten)?);
            }
            if let Some(from) = lost_from {
                gaps::record(&copy, None, Some(from), "the warehouse had runs that the backup in its place lacks")?;
            }
            checkpoints::mark_restored(&copy).and_then(|()| feed::mark_restored(&copy))
        })?;
        restored.tables = restored.tables.into_iter().map(|report| report.as_dry_run_if(dry_run)).collect();
        if dry_run {
            return Ok(restored);
        }
        // Closing it leaves it whole in one file.
        if copy.is_purge_due() {
            copy.purge()?
        } else {
            copy.checkpoint().map(|()| drop(copy))?
        }
        Replacement { file: &scratch.file(), path }.wait_and_take_place_of(present, self.wait)?;
        let _ = fs::remove_file(unfinished_undo(path));
        self.deliver_amendment(self.writable(false)?, false).map(|()| restored)
    }

    /// A copy beside the warehouse at `path`. A copy of a warehouse that was made by hand may have a log, which is taken too.
    fn copy_of(&self, Plain { path: backup, label, .. }: &Plain, path: &Path) -> Result<Scratch> {
        let named =
            |cause: &str| Error::usage(format!("{label} {cause}")).with_hint("name a file from `annals backup`");
        if !backup.is_file() {
            return Err(named("is no file"));
        }
        if backup.canonicalize().is_ok_and(|backup| backup == path) {
            return Err(named("is the warehouse itself"));
        }
        let _unchanging =
            Warehouse::open(backup, Access::Read, self.wait, self.limits).map_err(|error| match error.kind() {
                ErrorKind::Usage => named("holds no history"),
                _ if error.cause() == Cause::DamagedWarehouse => {
                    error.with_hint("it is damaged, or is no backup. Nothing was changed")
                }
                _ => error,
            })?;
        let (scratch, log) = (Scratch::beside(path)?, backup.with_added_extension("wal"));
        let doing = format!("cannot copy {label} beside the warehouse");
        for (from, to) in
            [(log.as_path(), scratch.file().with_added_extension("wal")), (backup.as_path(), scratch.file())]
        {
            if from.exists() {
                // A backup may be read-only, and its copy must not be.
                let mut copy = fs::File::create(&to).or_fail(&doing)?;
                fs::File::open(from).and_then(|mut file| std::io::copy(&mut file, &mut copy)).or_fail(&doing)?;
                annals_core::fs::permissions::Readers::of(from).confine(&to)?;
            }
        }
        Ok(scratch)
    }

    /// Erases from the restored table what `present` has had erased. Returns a report, unless the backup knew of it all.
    fn erase_again(&self, copy: &Warehouse, present: &Table, forgotten: Forgotten) -> Result<Option<RunReport>> {
        // It may have been renamed since.
        let same = Table::every(copy)?
            .into_iter()
            .find(|table| table.id == present.id && (table.name == present.name || present.had_name(&table.name)));
        let before =
            same.map_or_else(|| Table::find(copy, &present.name)?.map_or_else(|| add_empty(copy, present), Ok), Ok)?;
        let mut table = Table { forgets: before.forgets || present.forgets, ..before.clone() };
        let mut known = Forgotten::of(copy, &table)?;
        let in_backup = |name: &String| {
            let mut former =
                present.former_names.columns.iter().filter(|(_, now)| *now == name).map(|(former, _)| former);
            former
                .find(|former| before.column(name).is_none() && before.column(former).is_some())
                .unwrap_or(name)
                .clone()
        };
        let by_key = forgotten.each_key(present).map(|(key, own)| (key.iter().map(in_backup).collect_vec(), own));
        let more_keys =
            by_key.filter(|(key, own)| !own.digests.is_subset(known.of_columns(&before, key))).collect_vec();
        let has_more_keys = !more_keys.is_empty();
        let has_more_columns = present.left_out.erased.iter().any(|name| !before.left_out.erased.contains(name));
        if !has_more_keys && !has_more_columns {
            return Ok(None);
        }
        if table.engine() == EngineKind::Spark {
            return Err(not_on_spark("what has been erased from it since the backup")
                .about(&table.name)
                .with_hint("restore a later backup"));
        }
        let (entry, mut unreached) = (RunRecord::new(RunKind::Forget), Vec::new());
        let mut report = start_amendment(copy, &table, "what was erased since the backup".into())?;
        for (key, own) in more_keys {
            if key.iter().all(|name| table.column(name).is_some()) {
                erased_keys::select_forgotten(copy, &table.keyed_by(&key), &own)?;
                report.deleted += erase_keys(copy, &table.keyed_by(&key))?;
            } else {
                unreached
                    .push(format!("it lacks a column of ({}), so repeat the `forget` of those keys", key.join(", ")));
            }
            known.of_columns(&before, &key).extend(own.digests);
        }
        if has_more_keys {
            self.erase_forgotten(copy, &table, &known, &mut report)?;
        }
        if has_more_columns {
            self.erase_columns(copy, &mut table, &present.left_out.erased, &mut report)?;
        }
        report.warnings = vec!["what has been erased since the backup is erased from it too".into()];
        report.warnings.extend(unreached);
        finish_amendment(copy, &entry, &mut table, &before, &mut report).map(|()| Some(report))
    }
}

/// Warnings about what the backup brings back, since it was taken before a `drop`, an `alter` or a `hash`.
fn shape_changes(present: &Warehouse, copy: &Warehouse) -> Result<Vec<String>> {
    let (now, mut warnings) = (Table::every(present)?, Vec::new());
    for then in Table::every(copy)? {
        let Some(table) = now.iter().find(|table| table.id == then.id) else {
            warnings.push(format!(
                "{} has been dropped since the backup, and comes back. Drop it again if it must stay erased",
                then.name
            ));
            continue;
        };
        if (&table.name, &table.settings.key, table.strategy()) != (&then.name, &then.settings.key, then.strategy()) {
            warnings.push(format!(
                "{} has been altered since the backup, and comes back as it was. Repeat that `alter`",
                table.name
            ));
        }
        let is_plain = |column: &&Column| then.hashing(column).is_none() && table.hashing(column).is_some();
        let plain = then.columns.iter().filter(is_plain).map(|column| &column.name).join(", ");
        warnings.extend(
            (!plain.is_empty())
                .then(|| format!("{} has the plain values of {plain} again, until its next run", then.name)),
        );
    }
    Ok(warnings)
}

/// The tables from which something has been erased, with their forgotten keys.
fn erasures(warehouse: &Warehouse) -> Result<Vec<(Table, Forgotten)>> {
    let tables =
        Table::every(warehouse)?.into_iter().filter(|table| table.forgets || !table.left_out.erased.is_empty());
    tables.map(|table| Forgotten::of(warehouse, &table).map(|forgotten| (table, forgotten))).collect()
}

/// A table that is younger than the backup, with no rows. It is there to keep out what was erased from it.
fn add_empty(copy: &Warehouse, present: &Table) -> Result<Table> {
    let Table { name, settings, columns, source_columns, transforms, .. } = present.clone();
    let mut table = Table { settings, columns, source_columns, transforms, ..Table::fresh(copy, &name)? };
    annals_history::storage::create_storage(copy, &table)?;
    finish(copy, &mut table, None, &mut RunReport::default()).map(|()| table)
}

fn standing(copy: &Warehouse, table: &Table, backup: &Path) -> Result<RunReport> {
    let mut report = start_amendment(copy, table, backup.display().to_string())?;
    (report.run, report.as_of) = (ledger::last(copy, table, "true")?.map_or(0, |last| last.run), table.newest);
    match copy.read_files_of(table) {
        Ok(()) => report.read = copy.count(&format!("SELECT count(*) FROM {}", table.open()))?,
        Err(error) => report.warnings.push(format!("{error}. Put back the copy of them that goes with this backup")),
    }
    if !table.settings.sinks().is_empty() {
        report
            .warnings
            .push("its topic keeps the changes since the backup, and gets again those that are loaded again".into());
    }
    Ok(report)
}
