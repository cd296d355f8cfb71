//! A table's place in Spark's storage: opening it for a run, sealing the run's generation, and moving between engines.
//!
//! `<table>` is a link through `_annals/<home>/current`, which is a link to a generation beside it. That link follows
//! the ledger's commit, so it is at worst one behind.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use annals_core::config::not_on_spark;
use annals_core::error::{Error, OrFail, Result};
use annals_core::failpoint;
use annals_core::fs::atomic;
use itertools::Itertools;

use super::generation::Generation;
use super::job::Job;
use super::relation::{Relation, entries};
use super::{public, require_storable};
use crate::publish::entry_name;
use crate::table::Table;
use crate::views;
use crate::warehouse::Warehouse;

/// The folder of one table's generations.
pub struct Home {
    folder: PathBuf,
    /// The generation that the warehouse names. They count from 1.
    named: u64,
}

impl Home {
    /// In the configured storage, unless the table's files are not there.
    pub fn of(warehouse: &Warehouse, table: &Table) -> Result<Self> {
        let spark = &warehouse.spark_transaction.spark;
        let id: String = warehouse.one("SELECT left(id, 8) FROM _annals.format", |row| row.get(0))?;
        let configured = spark.config.storage(&spark.warehouse)?.join("_annals").join(format!("{id}-{}", table.id));
        let Some(recorded) = table.generation.as_deref().map(Path::new) else {
            return Ok(Self { folder: configured, named: 0 });
        };
        let named = number_of(recorded).unwrap_or_default();
        let has_it = configured.join(named.to_string()).exists();
        Ok(Self { folder: if has_it { configured } else { atomic::folder_of(recorded).into() }, named })
    }

    fn generation(&self, number: u64) -> PathBuf {
        self.folder.join(number.to_string())
    }

    fn read(&self) -> Result<Option<Generation>> {
        (self.named > 0).then(|| Generation::read(&self.generation(self.named))).transpose()
    }

    fn storage(&self) -> &Path {
        atomic::folder_of(atomic::folder_of(&self.folder))
    }

    /// What the link of a public folder holds.
    fn way_to(&self, entry: &str) -> PathBuf {
        self.folder.strip_prefix(self.storage()).unwrap_or(&self.folder).join("current").join(entry)
    }

    /// A copy of the warehouse that has gone further must not lose its files to this one.
    fn refuse_if_ahead(&self) -> Result<()> {
        let link = self.folder.join("current");
        match link.read_link().ok().and_then(|target| number_of(&target)).filter(|current| *current > self.named) {
            Some(current) => Err(Error::failed(format!(
                "{} is at generation {current}, and this warehouse knows only {}",
                self.folder.display(),
                self.named
            ))
            .with_hint(format!(
                "another copy of it has loaded since. To give that up for this one, delete the link {}",
                link.display()
            ))),
            None => Ok(()),
        }
    }

    /// Points the links at the committed generation. Removes all else but the one before, which may still be read.
    pub fn tidy(&self) -> Result<()> {
        self.refuse_if_ahead()?;
        let doing = format!("cannot tidy {}", self.folder.display());
        let Some(generation) = self.read()? else { return self.remove_all_but(&[]) };
        let (next, current) = (self.folder.join("next"), self.folder.join("current"));
        if current.read_link().ok().and_then(|target| number_of(&target)) != Some(self.named) {
            let _ = fs::remove_file(&next);
            symlink(self.named.to_string(), &next).and_then(|()| fs::rename(next, current)).or_fail(&doing)?;
            atomic::sync(&self.folder)?;
        }
        for name in entries(&generation.folder)?.iter().map(|path| name_of(path)).filter(|name| name != "_annals") {
            if self.storage().join(&name).symlink_metadata().is_err() {
                symlink(self.way_to(&name), self.storage().join(&name)).or_fail(&doing)?;
            }
        }
        self.remove_all_but(&[self.named, self.named - 1])
    }

    fn remove_all_but(&self, kept: &[u64]) -> Result<()> {
        if !self.folder.exists() {
            return Ok(());
        }
        let is_spent = |path: &PathBuf| {
            path.is_dir() && !path.is_symlink() && number_of(path).is_none_or(|number| !kept.contains(&number))
        };
        for spent in entries(&self.folder)?.into_iter().filter(is_spent) {
            // A killed job's executors may still be writing there. The next run tries again.
            let _ = fs::remove_dir_all(spent);
        }
        let dangles = |link: &PathBuf| {
            link.read_link().is_ok_and(|target| target == self.way_to(&name_of(link))) && !link.exists()
        };
        let mut dangling = entries(self.storage())?.into_iter().filter(dangles);
        dangling.try_for_each(fs::remove_file).or_fail(format_args!("cannot tidy {}", self.storage().display()))
    }

    /// After the commit that has moved the table to DuckDB.
    pub fn remove(&self) -> Result<()> {
        let _ = fs::remove_file(self.folder.join("current"));
        self.remove_all_but(&[])
    }

    fn require_free(&self, table: &Table) -> Result<()> {
        for entry in views::published(table)?.iter().map(|view| entry_name(&view.name)) {
            let link = self.storage().join(&entry);
            if link.symlink_metadata().is_ok() && link.read_link().ok() != Some(self.way_to(&entry)) {
                return Err(Error::usage(format!("{} is in the way, and is not this table's", link.display()))
                    .with_hint("move it, or set storage under [spark] to another folder"));
            }
        }
        Ok(())
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

fn number_of(generation: &Path) -> Option<u64> {
    name_of(generation).parse().ok()
}

/// From here until `seal`, the warehouse's statements on the table go to Spark.
pub fn open(warehouse: &Warehouse, table: &Table) -> Result<Rc<Job>> {
    let home = Home::of(warehouse, table)?;
    home.refuse_if_ahead()?;
    let empty = || [false, true, false].map(|by_month| Relation { has_rowid: true, by_month, ..Relation::default() });
    let timeline = home.read()?.map_or_else(empty, |generation| generation.timeline);
    let relations = table.storage().into_iter().zip(timeline).collect();
    let job = Rc::new(Job::new(warehouse.spark_transaction.spark.clone(), &home.folder, relations)?);
    warehouse.spark_transaction.job.replace(Some(job.clone()));
    Ok(job)
}

/// Makes the next generation of a table that is open. The caller saves the table, and so names it.
pub fn seal(warehouse: &Warehouse, table: &mut Table) -> Result<()> {
    let Some(job) = warehouse.spark_transaction.job.take() else { return Ok(()) };
    let home = Home::of(warehouse, table)?;
    home.require_free(table)?;
    let folder = home.generation(home.named + 1);
    if folder.exists() {
        fs::remove_dir_all(&folder).or_fail(format_args!("cannot remove {}", folder.display()))?;
    }
    warehouse.spark_transaction.pending.borrow_mut().push(folder.clone());
    let views = public::write(&job, table, &folder, home.read()?.as_ref())?;
    failpoint::at("public-written");
    let [open, closed, notes] = table.storage().map(|name| job.relation(&name));
    name(warehouse, table, &Generation::write(&folder, [open?, closed?, notes?], views)?)
}

fn name(warehouse: &Warehouse, table: &mut Table, generation: &Generation) -> Result<()> {
    table.generation = Some(annals_core::sql::absolute(&generation.folder)?);
    generation.define_views(warehouse, table)
}

/// For a warehouse that has the table's entry and not its views.
pub fn define_views(warehouse: &Warehouse, table: &Table, generation: &str) -> Result<()> {
    Generation::read(Path::new(generation))?.define_views(warehouse, table)
}

/// Names the table's generation by its new path, if the storage has moved.
pub fn follow(warehouse: &Warehouse, table: &mut Table) -> Result<()> {
    match Home::of(warehouse, table)?.read()? {
        Some(found) if table.generation.as_deref().map(Path::new) != Some(&found.folder) => {
            name(warehouse, table, &found)
        }
        _ => Ok(()),
    }
}

pub fn move_to_spark(warehouse: &Warehouse, table: &mut Table) -> Result<()> {
    if table.forgets {
        return Err(not_on_spark("a table that has forgotten a key"));
    }
    require_storable(table)?;
    let job = open(warehouse, table)?;
    crate::storage::create_storage(warehouse, table)?;
    for name in table.storage() {
        let mut relation = job.relation(&name)?;
        let value = |column: &String| {
            if column == "fingerprint" { "CAST(NULL AS BIGINT) AS fingerprint".into() } else { column.clone() }
        };
        let values = relation.columns.iter().map(|(column, _)| value(column)).join(", ");
        job.extend_from_duckdb(warehouse, &mut relation, &format!("SELECT {values} FROM {name}"))?;
        warehouse.execute_here(&format!("DROP TABLE {name}"))?;
        job.set(&name, relation);
    }
    seal(warehouse, table)
}

pub fn move_to_duckdb(warehouse: &Warehouse, table: &mut Table) -> Result<()> {
    let home = Home::of(warehouse, table)?;
    home.refuse_if_ahead()?;
    let Some(generation) = home.read()? else { return Ok(()) };
    warehouse.execute(&table.storage().map(|name| format!("DROP VIEW {name}")).join("; "))?;
    crate::storage::create_storage(warehouse, table)?;
    for (name, relation) in table.storage().iter().zip(&generation.timeline) {
        warehouse.execute(&format!("INSERT INTO {name} BY NAME {}", relation.for_duckdb()?))?;
    }
    table.generation = None;
    Ok(())
}
