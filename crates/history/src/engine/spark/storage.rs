//! A table's place in Spark's storage: opening it for a run, sealing the run's generation, and moving between engines.
//!
//! `<table>` is a link through `_annals/<home>/current`, which is a link to a generation beside it. That link follows
//! the ledger's commit, so it is at worst one behind.

use std::fs;

use std::path::{Path, PathBuf};

use annals_core::config::not_on_spark;
use annals_core::error::{Error, OrFail, Result};
use annals_core::failpoint;
use annals_core::fs::generations::{Generations, number_of};
use annals_core::published::{PRIVATE, entry_name};
use itertools::Itertools;

use super::file_set::{FileSet, entries};
use super::generation::Generation;
use super::job::SparkEngine;
use super::{Spark, public, require_storable};
use crate::storage::create_storage;
use crate::table::Table;
use crate::views;
use crate::warehouse::Warehouse;

/// One table's generations.
pub(crate) struct Home {
    generations: Generations,
    /// The generation that the warehouse names. They count from 1.
    named: u64,
}

impl Home {
    /// In the configured storage, unless the table's files are not there.
    pub(crate) fn of(warehouse: &Warehouse, spark: &Spark, table: &Table) -> Result<Self> {
        let id: String = warehouse.one("SELECT left(id, 8) FROM _annals.format", |row| row.get(0))?;
        let within = Path::new(PRIVATE).join(format!("{id}-{}", table.id));
        let configured = Generations::new(spark.config.storage(&spark.warehouse)?, &within);
        let Some(recorded) = table.generation.as_deref().map(Path::new) else {
            return Ok(Self { generations: configured, named: 0 });
        };
        let named = number_of(recorded).unwrap_or_default();
        if configured.path(named).exists() {
            return Ok(Self { generations: configured, named });
        }
        let storage = recorded.ancestors().nth(within.iter().count() + 1).unwrap_or(recorded);
        Ok(Self { generations: Generations::new(storage, within), named })
    }

    fn read(&self) -> Result<Option<Generation>> {
        (self.named > 0).then(|| Generation::read(&self.generations.path(self.named))).transpose()
    }

    /// A copy of the warehouse that has gone further must not lose its files to this one.
    fn refuse_if_ahead(&self) -> Result<()> {
        match self.generations.current().filter(|current| *current > self.named) {
            Some(current) => Err(Error::failed(format!(
                "{} is at generation {current}, and this warehouse knows only {}",
                self.generations.folder().display(),
                self.named
            ))
            .with_hint(format!(
                "another copy of it has loaded since. To give that up for this one, delete the link {}",
                self.generations.link().display()
            ))),
            None => Ok(()),
        }
    }

    /// Points the links at the committed generation. Removes all else but the one before, which may still be read.
    pub(crate) fn tidy(&self) -> Result<()> {
        self.refuse_if_ahead()?;
        let Some(generation) = self.read()? else { return self.remove_all_but(&[]) };
        if self.generations.current() != Some(self.named) {
            self.generations.switch_to(self.named)?;
        }
        let names =
            entries(&generation.folder)?.into_iter().filter_map(|path| Some(path.file_name()?.to_str()?.into()));
        self.generations.link_entries(names.filter(|name| name != PRIVATE))?;
        self.remove_all_but(&[self.named, self.named - 1])
    }

    fn remove_all_but(&self, kept: &[u64]) -> Result<()> {
        let folder = self.generations.folder();
        if !folder.exists() {
            return Ok(());
        }
        let is_spent = |path: &PathBuf| {
            path.is_dir() && !path.is_symlink() && number_of(path).is_none_or(|number| !kept.contains(&number))
        };
        for spent in entries(&folder)?.into_iter().filter(is_spent) {
            // A killed job's executors may still be writing there. The next run tries again.
            let _ = fs::remove_dir_all(spent);
        }
        self.generations.link_entries([])
    }

    /// After the commit that has moved the table to DuckDB.
    pub(crate) fn remove(&self) -> Result<()> {
        let _ = fs::remove_file(self.generations.link());
        self.remove_all_but(&[])
    }

    fn require_free(&self, table: &Table) -> Result<()> {
        let mut entries = views::published(table)?.into_iter().map(|view| entry_name(&view.name));
        entries.find(|entry| !self.generations.may_link(entry)).map_or(Ok(()), |entry| {
            let link = self.generations.root().join(entry);
            Err(Error::usage(format!("{} is in the way, and is not this table's", link.display()))
                .with_hint("move it, or set storage under [spark] to another folder"))
        })
    }
}

impl Spark {
    /// The engine for one run's work on a table.
    pub(crate) fn open<'a>(&'a self, warehouse: &'a Warehouse, table: &Table) -> Result<SparkEngine<'a>> {
        let home = Home::of(warehouse, self, table)?;
        home.refuse_if_ahead()?;
        let empty = || [false, true, false].map(|by_month| FileSet { has_rowid: true, by_month, ..FileSet::default() });
        let timeline = home.read()?.map_or_else(empty, |generation| generation.timeline);
        SparkEngine::new(
            warehouse,
            self,
            &home.generations.folder(),
            table.storage().into_iter().zip(timeline).collect(),
        )
    }

    /// Makes the table's next generation. The caller saves the table, and so names it.
    pub(super) fn seal(&self, engine: &SparkEngine, table: &mut Table) -> Result<()> {
        let warehouse = engine.warehouse;
        let home = Home::of(warehouse, self, table)?;
        home.require_free(table)?;
        let folder = home.generations.path(home.named + 1);
        if folder.exists() {
            fs::remove_dir_all(&folder).or_fail(format_args!("cannot remove {}", folder.display()))?;
        }
        warehouse.remove_on_rollback(folder.clone());
        let views = public::write(engine, table, &folder, home.read()?.as_ref())?;
        failpoint::at("public-written");
        let [open, closed, notes] = table.storage().map(|relation| engine.files_of(relation));
        name(warehouse, table, &Generation::write(&folder, [open?, closed?, notes?], views)?)
    }

    /// Names the table's generation by its new path, if the storage has moved.
    pub(crate) fn follow(&self, warehouse: &Warehouse, table: &mut Table) -> Result<()> {
        match Home::of(warehouse, self, table)?.read()? {
            Some(found) if table.generation.as_deref().map(Path::new) != Some(&found.folder) => {
                name(warehouse, table, &found)
            }
            _ => Ok(()),
        }
    }

    /// Moves a table here from DuckDB.
    pub(crate) fn take_over(&self, warehouse: &Warehouse, table: &mut Table) -> Result<()> {
        if table.forgets {
            return Err(not_on_spark("a table that has forgotten a key"));
        }
        require_storable(table)?;
        let engine = self.open(warehouse, table)?;
        create_storage(&engine, table)?;
        for relation in table.storage() {
            let mut files = engine.files_of(relation)?;
            let value = |column: &String| {
                if column == "fingerprint" { "CAST(NULL AS BIGINT) AS fingerprint".into() } else { column.clone() }
            };
            let values = files.columns.iter().map(|(column, _)| value(column)).join(", ");
            engine.extend_from_duckdb(&mut files, &format!("SELECT {values} FROM {relation}"))?;
            warehouse.execute(&format!("DROP TABLE {relation}"))?;
            engine.set(relation, files);
        }
        self.seal(&engine, table)
    }

    /// Moves a table from here to DuckDB.
    pub(crate) fn hand_back(&self, warehouse: &Warehouse, table: &mut Table) -> Result<()> {
        let home = Home::of(warehouse, self, table)?;
        home.refuse_if_ahead()?;
        let Some(generation) = home.read()? else { return Ok(()) };
        warehouse.execute(&table.storage().map(|relation| format!("DROP VIEW {relation}")).join("; "))?;
        create_storage(warehouse, table)?;
        for (relation, files) in table.storage().iter().zip(&generation.timeline) {
            warehouse.execute(&format!("INSERT INTO {relation} BY NAME {}", files.for_duckdb()?))?;
        }
        table.generation = None;
        Ok(())
    }
}

fn name(warehouse: &Warehouse, table: &mut Table, generation: &Generation) -> Result<()> {
    table.generation = Some(annals_core::sql::absolute(&generation.folder)?);
    generation.define_views(warehouse, table)
}

/// For a warehouse that has the table's entry and not its views.
pub(crate) fn define_views(warehouse: &Warehouse, table: &Table, generation: &str) -> Result<()> {
    Generation::read(Path::new(generation))?.define_views(warehouse, table)
}
