//! Publishing the warehouse as Parquet, which any number of readers can use while a run holds the DuckDB file.

mod dataset;
mod folder;
pub mod known;
mod manifest;
pub mod reader;

use std::collections::BTreeMap;
use std::path::Path;

use annals_core::error::{Error, Result};
use annals_core::fs::permissions::Readers;
use annals_core::time;

use self::dataset::Dataset;
use self::folder::Folder;
use self::manifest::{Listing, Manifest};
use crate::warehouse::Warehouse;

pub use self::dataset::CURRENT;
pub use self::folder::entry_name;

pub struct Published {
    pub generation: u64,
    pub tables: Vec<TableFiles>,
}

pub struct TableFiles {
    pub name: String,
    pub rows: u64,
    pub files: u64,
    /// The files that the generation before did not have.
    pub written: u64,
}

pub fn publish(warehouse: &Warehouse, root: &Path) -> Result<Published> {
    let (id, file) = (warehouse.id.clone(), &warehouse.path);
    let run = warehouse.one("SELECT coalesce(max(run), 0) FROM _annals.runs", |row| row.get(0))?;
    let folder = Folder::lock(root)?;
    let previous = Manifest::current(root)?;
    if previous.as_ref().is_some_and(|previous| previous.warehouse != id) {
        return Err(Error::usage(format!("{} holds the history of another warehouse", root.display()))
            .with_hint("publish to another folder, or delete that one"));
    }
    known::remember(file, &id, root)?;
    let previous = previous.unwrap_or_default();
    let mut next = Manifest {
        format: manifest::FORMAT,
        warehouse: id,
        warehouse_format: warehouse.format,
        generation: previous.generation + 1,
        published_at: time::now(),
        run,
        withheld: manifest::withheld(warehouse)?,
        ..Manifest::default()
    };
    folder.keep_only(&previous)?;
    folder.begin(next.generation, Readers::of(file))?;
    let filled = fill(warehouse, root, &previous, &mut next);
    let changed = filled.is_ok() && !next.holds_the_same_as(&previous, root);
    let current = if changed { &next } else { &previous };
    if changed {
        annals_core::failpoint::at("generation-written");
        folder.switch_to(&next)?;
        annals_core::failpoint::at("generation-switched");
    }
    let tidied = folder.keep_only(current).and_then(|()| folder.link_tables(current));
    let tidied = tidied.and_then(|()| folder.confine(Readers::of(file)));
    Ok(Published { generation: current.generation, tables: filled.and_then(|tables| tidied.map(|()| tables))? })
}

/// Writes the next generation's files, and lists them in its manifest.
fn fill(warehouse: &Warehouse, root: &Path, previous: &Manifest, next: &mut Manifest) -> Result<Vec<TableFiles>> {
    let (generation, mut tables) = (Folder::generation(next.generation), Vec::new());
    let write = |dataset: &Dataset, within: &Path, before: &BTreeMap<String, Listing>| {
        let folder = within.join(folder::entry_name(&dataset.name));
        dataset.write(warehouse, (root, &folder), before.get(&dataset.name)).map_err(|error| error.about(&dataset.name))
    };
    let (public, private) = dataset::all(warehouse)?;
    for Dataset { name, .. } in &public {
        Folder::require_free(root, name)?;
    }
    for dataset in public {
        let (listing, written) = write(&dataset, &generation, &previous.tables)?;
        let (rows, files) = (listing.files.iter().map(|file| file.rows).sum(), listing.files.len() as u64);
        tables.push(TableFiles { name: dataset.name.clone(), rows, files, written });
        next.tables.insert(dataset.name, listing);
    }
    for dataset in private {
        let (listing, _) = write(&dataset, &generation.join(folder::PRIVATE), &previous.private)?;
        next.private.insert(dataset.name, listing);
    }
    Ok(tables)
}
