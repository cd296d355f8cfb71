//! Making a copy's next generation: writing the files that have changed, and listing all in its manifest.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use annals_core::error::{Error, OrFail, Result};
use annals_core::published::{FORMAT, Listing, Manifest, PRIVATE, Part, VIEWS, entry_name};
use annals_core::sink::{Dataset, Feed, Partition, ViewFiles, WarehouseState};
use annals_core::{failpoint, time};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_128;

use super::TableFiles;

/// Where a generation's files go. Each path is from the copy's root.
pub(super) trait Destination {
    /// The root as its readers name it.
    fn address(&self) -> Result<String>;

    /// The local folder that stands for the root while files are written.
    fn staging(&self) -> &Path;

    /// Refuses a view whose name something else has taken.
    fn require_free(&self, view: &str) -> Result<()>;

    /// Whether an earlier generation's file is still whole.
    fn has(&self, file: &Part) -> bool;

    /// Makes such a file part of this generation, in place of one at `path`. Returns its path there.
    fn keep(&self, file: &Part, path: PathBuf) -> Result<PathBuf>;

    /// Makes a file that has been written durable.
    fn store(&self, path: &Path) -> Result<()>;

    /// How the views name a dataset's files, as globs. `folder` is its folder within a generation.
    fn globs(&self, folder: &Path, listing: &Listing) -> Vec<String>;
}

pub(super) struct NextGeneration<'a> {
    pub(super) destination: &'a dyn Destination,
    pub(super) previous: &'a Manifest,
    /// Its own folder.
    pub(super) folder: PathBuf,
}

/// Refuses a copy that another warehouse has made.
pub(super) fn require_own(previous: Option<&Manifest>, warehouse: &WarehouseState, address: &str) -> Result<()> {
    if previous.is_some_and(|previous| previous.warehouse != warehouse.id) {
        return Err(Error::usage(format!("{address} holds the history of another warehouse"))
            .with_hint("publish to another folder, or delete that one"));
    }
    Ok(())
}

impl NextGeneration<'_> {
    /// The manifest is `None` if the previous generation holds the same.
    pub(super) fn write(
        &self,
        feed: &dyn Feed,
        warehouse: &WarehouseState,
    ) -> Result<(Option<Manifest>, Vec<TableFiles>)> {
        let Self { destination, previous, .. } = *self;
        let mut next = Manifest {
            format: FORMAT,
            warehouse: warehouse.id.into(),
            warehouse_format: warehouse.format,
            generation: previous.generation + 1,
            published_at: time::now(),
            run: warehouse.last_run,
            withheld: warehouse.withheld.clone(),
            ..Manifest::default()
        };
        let (datasets, mut tables) = (feed.datasets()?, Vec::new());
        let mut public = datasets.iter().filter(|dataset| !dataset.is_private());
        public.try_for_each(|dataset| destination.require_free(dataset.name()))?;
        let mut files = ViewFiles { root: destination.address()?, datasets: BTreeMap::new() };
        for dataset in &datasets {
            let name = dataset.name();
            let (folder, before, listings) = match dataset.is_private() {
                true => (Path::new(PRIVATE).join(entry_name(name)), &previous.private, &mut next.private),
                false => (entry_name(name).into(), &previous.tables, &mut next.tables),
            };
            let (listing, written) = self
                .write_dataset(&**dataset, &self.folder.join(&folder), before.get(name).unwrap_or(&Listing::default()))
                .map_err(|error| error.about(name))?;
            if !dataset.is_private() {
                let (rows, files) = (listing.files.iter().map(|file| file.rows).sum(), listing.files.len() as u64);
                tables.push(TableFiles { name: name.into(), rows, files, written });
            }
            if !dataset.definition().is_empty() {
                files.datasets.insert((dataset.is_private(), name.into()), destination.globs(&folder, &listing));
            }
            listings.insert(name.into(), listing);
        }
        next.views =
            Some(self.write_views(feed, &files, &datasets.iter().map(|dataset| dataset.definition()).join(" "))?);
        let is_same = next.holds_the_same_as(previous) && previous.files().all(|file| destination.has(file));
        Ok(((!is_same).then_some(next), tables))
    }

    /// Writes the partitions that have changed since `before`, and keeps the others. Also returns how many it has written.
    fn write_dataset(&self, dataset: &dyn Dataset, folder: &Path, before: &Listing) -> Result<(Listing, u64)> {
        let partition = |file: &Part| Partition { name: file.partition.clone(), digest: file.digest.clone() };
        let earlier = before.files.iter().map(partition).collect_vec();
        let (mut files, mut stale) = (Vec::new(), Vec::new());
        for wanted in dataset.partitions(&before.state, &earlier)? {
            let path = folder.join(&wanted.name).join("data.parquet");
            match before.files.iter().find(|old| partition(old) == wanted && self.destination.has(old)) {
                Some(old) => files.push(Part { path: self.destination.keep(old, path)?, ..old.clone() }),
                None => stale.push(Part { partition: wanted.name, digest: wanted.digest, path, ..Part::default() }),
            }
        }
        let paths: Vec<_> =
            stale.iter().map(|file| Ok((&*file.partition, self.staged(&file.path)?))).collect::<Result<_>>()?;
        let counts = if paths.is_empty() { vec![] } else { dataset.write_parquet(&paths)? };
        let written = stale.len() as u64;
        for (file, rows) in stale.into_iter().zip(counts) {
            files.push(self.stored(Part { rows, ..file })?);
        }
        files.sort_by(|a, b| a.partition.cmp(&b.partition));
        Ok((Listing { state: dataset.position().into(), files }, written))
    }

    fn write_views(&self, feed: &dyn Feed, files: &ViewFiles, definitions: &str) -> Result<Part> {
        let made_of = serde_json::json!([definitions, files.root, files.datasets.iter().collect_vec()]).to_string();
        let (digest, path) = (format!("{:032x}", xxh3_128(made_of.as_bytes())), self.folder.join(VIEWS));
        match self.previous.views.as_ref().filter(|old| old.digest == digest && self.destination.has(old)) {
            Some(old) => Ok(Part { path: self.destination.keep(old, path)?, ..old.clone() }),
            None => {
                feed.write_views(files, &self.staged(&path)?).map_err(|error| error.about(VIEWS))?;
                self.stored(Part { digest, path, ..Part::default() })
            }
        }
    }

    /// Where to write a file.
    fn staged(&self, path: &Path) -> Result<PathBuf> {
        let path = self.destination.staging().join(path);
        let folder = annals_core::fs::atomic::folder_of(&path);
        fs::create_dir_all(folder).or_fail(format_args!("cannot write in {}", folder.display())).map(|()| path.clone())
    }

    fn stored(&self, file: Part) -> Result<Part> {
        let staged = self.destination.staging().join(&file.path);
        let bytes = staged.metadata().or_fail(format_args!("cannot read {}", staged.display()))?.len();
        self.destination.store(&file.path)?;
        failpoint::at("file-published");
        Ok(Part { bytes, ..file })
    }
}
