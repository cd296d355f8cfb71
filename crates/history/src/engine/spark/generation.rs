//! A generation: the folder of all a table's files after one run. It never changes, and the ledger's commit names it.

use std::fs;
use std::path::{Path, PathBuf};

use annals_core::error::{Error, OrFail, Result};
use annals_core::fs::atomic;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::file_set::FileSet;
use crate::table::Table;
use crate::table::relation::Relation;
use crate::warehouse::Warehouse;

/// No table can have this name, so it is never that of a public folder.
const PRIVATE: &str = "_annals";
const PARTS: [&str; 3] = ["open", "closed", "notes"];
const FORMAT: u64 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Generation {
    format: u64,
    /// In the order of `Table::storage`.
    pub(super) timeline: [FileSet; 3],
    /// The queries that made the public files.
    pub(super) views: Vec<String>,
    #[serde(skip)]
    pub(super) folder: PathBuf,
}

impl Generation {
    pub(super) fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(PRIVATE).join("manifest.json");
        let bytes = fs::read(&path).or_fail(format_args!("cannot read {}", path.display())).map_err(|error| {
            error
                .with_hint("the table's files are there. If they have moved, set storage under [spark] to their folder")
        })?;
        let found = serde_json::from_slice(&bytes).ok().filter(|generation: &Self| generation.format <= FORMAT);
        let mut generation = found.ok_or_else(|| {
            Error::failed(format!("{} is damaged, or was written by a newer annals", path.display()))
                .with_hint("upgrade annals, or restore that folder")
        })?;
        generation.folder = folder.into();
        generation
            .timeline
            .iter_mut()
            .flat_map(|relation| &mut relation.files)
            .for_each(|file| file.path = folder.join(&file.path));
        Ok(generation)
    }

    /// Links the timeline's files into `folder`, which the public ones are in already.
    pub(super) fn write(folder: &Path, mut timeline: [FileSet; 3], views: Vec<String>) -> Result<Self> {
        for (part, relation) in PARTS.iter().zip(&mut timeline) {
            let within = Path::new(PRIVATE).join(part);
            link_all(relation.files.iter().map(|file| (&*file.path, file.number)), &folder.join(&within))?;
            relation.files.iter_mut().for_each(|file| file.path = within.join(format!("{}.parquet", file.number)));
        }
        let doing = "cannot write a generation's manifest";
        let manifest =
            serde_json::to_vec(&Self { format: FORMAT, timeline, views, folder: folder.into() }).or_fail(doing)?;
        atomic::replace(&folder.join(PRIVATE).join("manifest.json"), |fresh| {
            fs::write(fresh, manifest).or_fail(doing)
        })?;
        // Its own entries, and its place in the storage.
        folder.ancestors().take(4).try_for_each(atomic::sync)?;
        Self::read(folder)
    }

    /// Makes the names of the table's storage mean these files, for every query in DuckDB.
    pub(super) fn define_views(&self, warehouse: &Warehouse, table: &Table) -> Result<()> {
        let view = |(relation, files): (Relation, &FileSet)| files.stored_view(relation);
        let views: Vec<_> = table.storage().into_iter().zip(&self.timeline).map(view).collect::<Result<_>>()?;
        warehouse.execute(&views.iter().join("; "))
    }
}

/// Gives each file a further name in `folder`, by its number, and waits until all are on the disk.
pub(super) fn link_all<'a>(files: impl IntoIterator<Item = (&'a Path, u64)>, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).or_fail(format_args!("cannot write in {}", folder.display()))?;
    for (file, number) in files {
        let link = folder.join(format!("{number}.parquet"));
        fs::hard_link(file, &link).or_fail(format_args!("cannot link {} into {}", file.display(), folder.display()))?;
        atomic::sync(&link)?;
    }
    folder.ancestors().take(2).try_for_each(atomic::sync)
}
