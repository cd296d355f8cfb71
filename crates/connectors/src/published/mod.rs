//! The warehouse as a folder of Parquet files, which any number of readers can use while a run holds the DuckDB file.

mod folder;
pub mod known;

use std::fs;
use std::path::{Path, PathBuf};

use annals_core::error::{Error, OrFail, Result};
use annals_core::fs::atomic;
use annals_core::fs::permissions::Readers;
use annals_core::published::{FORMAT, Listing, Manifest, PRIVATE, Part, entry_name};
use annals_core::sink::{Dataset, Feed, Partition, Sink, WarehouseState};
use annals_core::{failpoint, time};
use itertools::Itertools;

use self::folder::Folder;

/// What a published folder holds.
pub struct Published {
    /// It counts from 1, and moves on only when something has changed.
    pub generation: u64,
    /// One for each published view.
    pub tables: Vec<TableFiles>,
}

/// One view's Parquet files.
pub struct TableFiles {
    /// The view's name.
    pub name: String,
    /// Their rows.
    pub rows: u64,
    /// How many they are.
    pub files: u64,
    /// The files that the generation before did not have.
    pub written: u64,
}

/// The folder at this path. Its manifest says what it has committed.
pub struct PublishedFolder(pub PathBuf);

impl Sink for PublishedFolder {
    fn deliver(&mut self, feed: &dyn Feed) -> Result<()> {
        self.publish(feed).map(drop)
    }
}

impl PublishedFolder {
    /// `deliver`, which also tells what the folder then holds.
    pub fn publish(&self, feed: &dyn Feed) -> Result<Published> {
        let (root, WarehouseState { id, path, format, last_run, withheld }) = (&*self.0, feed.warehouse()?);
        let folder = Folder::lock(root)?;
        let previous = Manifest::current(root)?;
        if previous.as_ref().is_some_and(|previous| previous.warehouse != id) {
            return Err(Error::usage(format!("{} holds the history of another warehouse", root.display()))
                .with_hint("publish to another folder, or delete that one"));
        }
        known::remember(path, id, root)?;
        let previous = previous.unwrap_or_default();
        let mut next = Manifest {
            format: FORMAT,
            warehouse: id.into(),
            warehouse_format: format,
            generation: previous.generation + 1,
            published_at: time::now(),
            run: last_run,
            withheld,
            ..Manifest::default()
        };
        folder.keep_only(&previous)?;
        folder.begin(next.generation, Readers::of(path))?;
        let filled = self.fill(feed, &previous, &mut next);
        let changed = filled.is_ok() && !next.holds_the_same_as(&previous, root);
        let current = if changed { &next } else { &previous };
        if changed {
            failpoint::at("generation-written");
            folder.switch_to(&next)?;
            failpoint::at("generation-switched");
        }
        let tidied = folder.keep_only(current).and_then(|()| folder.link_tables(current));
        let tidied = tidied.and_then(|()| folder.confine(Readers::of(path)));
        Ok(Published { generation: current.generation, tables: filled.and_then(|tables| tidied.map(|()| tables))? })
    }

    /// Writes the next generation's files, and lists them in its manifest.
    fn fill(&self, feed: &dyn Feed, previous: &Manifest, next: &mut Manifest) -> Result<Vec<TableFiles>> {
        let (generation, datasets, mut tables) = (Folder::generation(next.generation), feed.datasets()?, Vec::new());
        let mut public = datasets.iter().filter(|dataset| !dataset.is_private());
        public.try_for_each(|dataset| Folder::require_free(&self.0, dataset.name()))?;
        for dataset in &datasets {
            let (name, (within, before, listings)) = (
                dataset.name(),
                match dataset.is_private() {
                    true => (generation.join(PRIVATE), &previous.private, &mut next.private),
                    false => (generation.clone(), &previous.tables, &mut next.tables),
                },
            );
            let (listing, written) = self
                .write(&**dataset, &within.join(entry_name(name)), before.get(name))
                .map_err(|error| error.about(name))?;
            if !dataset.is_private() {
                let (rows, files) = (listing.files.iter().map(|file| file.rows).sum(), listing.files.len() as u64);
                tables.push(TableFiles { name: name.into(), rows, files, written });
            }
            listings.insert(name.into(), listing);
        }
        Ok(tables)
    }

    /// Writes the partitions that have changed since `before` into `folder`, and links the others. Also returns how many
    /// it has written.
    fn write(&self, dataset: &dyn Dataset, folder: &Path, before: Option<&Listing>) -> Result<(Listing, u64)> {
        let (root, state) = (&self.0, dataset.state());
        let part =
            |Partition { name, rows, digest }| Part { partition: name, rows, digest, bytes: 0, path: PathBuf::new() };
        let mut files = match before {
            Some(before) if !state.is_empty() && before.state == state => before.files.clone(),
            _ => dataset.partitions()?.into_iter().map(part).collect_vec(),
        };
        let (doing, mut stale) = (format!("cannot write in {}", root.join(folder).display()), Vec::new());
        for Part { partition, digest, path, .. } in &mut files {
            fs::create_dir_all(root.join(folder).join(&*partition)).or_fail(&doing)?;
            *path = folder.join(&*partition).join("data.parquet");
            let mut earlier = before.iter().flat_map(|before| &before.files);
            match earlier.find(|old| old.partition == *partition && old.digest == *digest && old.is_whole(root)) {
                Some(old) => fs::hard_link(root.join(&old.path), root.join(path)).or_fail(&doing)?,
                None => stale.push((partition.as_str(), root.join(path))),
            }
        }
        dataset.write_parquet(&stale)?;
        let written = stale.len() as u64;
        for file in &mut files {
            let path = root.join(&file.path);
            path.ancestors().take(2).try_for_each(atomic::sync)?;
            failpoint::at("file-published");
            file.bytes = path.metadata().or_fail(&doing)?.len();
        }
        root.join(folder).ancestors().take(2).try_for_each(atomic::sync)?;
        Ok((Listing { state: state.into(), files }, written))
    }
}
