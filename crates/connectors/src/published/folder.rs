//! A published folder on a local disk. `<table>`, `manifest.json` and `history.duckdb` are links into its current generation.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use annals_core::error::{Error, OrFail, Result};
use annals_core::fs::atomic;
use annals_core::fs::generations::Generations;
use annals_core::fs::permissions::Readers;
use annals_core::published::{Listing, MANIFEST, Manifest, PRIVATE, Part, VIEWS, entry_name};
use annals_core::sink::Feed;
use annals_core::{failpoint, sql};

use super::generation::{Destination, NextGeneration, require_own};
use super::{Published, known};

/// How the name of the link starts through which the views read. It leads to the current generation too, and is renamed
/// just before that changes. So a query that has listed its files by then fails, where it would mix two generations.
const VIEWS_LINK: &str = "reading-";

struct Folder {
    generations: Generations,
    /// The folders whose entries are not on the disk yet.
    unsynced: RefCell<BTreeSet<PathBuf>>,
    _lock: File,
}

pub(super) fn publish(root: &Path, feed: &dyn Feed) -> Result<Published> {
    let (warehouse, folder) = (feed.warehouse()?, Folder::lock(root)?);
    let (previous, readers) = (Manifest::current(root)?, Readers::of(warehouse.path));
    require_own(previous.as_ref(), &warehouse, &root.display().to_string())?;
    if warehouse.is_whole {
        known::remember_folder(warehouse.path, warehouse.id, root)?;
    }
    let previous = &previous.unwrap_or_default();
    folder.keep_only(previous)?;
    let own = Path::new(PRIVATE).join((previous.generation + 1).to_string());
    // It keeps others from its files while they are written.
    fs::create_dir(root.join(&own)).or_fail(folder.writing()).and_then(|()| readers.confine(&root.join(&own)))?;
    let written = NextGeneration { destination: &folder, previous, folder: own }.write(feed, &warehouse);
    let current = match &written {
        Ok((Some(next), _)) => folder.switch_to(next).map(|()| next)?,
        _ => previous,
    };
    let tidied = folder.keep_only(current).and_then(|()| folder.link(current)).and_then(|()| folder.confine(readers));
    let generation = current.generation;
    written.and_then(|(_, tables)| tidied.map(|()| Published { generation, tables }))
}

impl Folder {
    /// Waits for any other publish to end.
    fn lock(root: &Path) -> Result<Self> {
        let generations = Generations::new(root, PRIVATE);
        let lock =
            fs::create_dir_all(generations.folder()).and_then(|()| File::create(generations.folder().join("lock")));
        let lock = lock
            .and_then(|lock| lock.lock().map(|()| lock))
            .or_fail(format_args!("cannot write in {}", root.display()))?;
        let folder = Self { generations, unsynced: RefCell::default(), _lock: lock };
        [MANIFEST, VIEWS].into_iter().try_for_each(|name| folder.require_entry_free(name)).map(|()| folder)
    }

    fn writing(&self) -> String {
        format!("cannot write in {}", self.staging().display())
    }

    fn require_entry_free(&self, name: &str) -> Result<()> {
        if self.generations.may_link(name) {
            return Ok(());
        }
        Err(Error::usage(format!("{} is in the way, and annals did not make it", self.staging().join(name).display()))
            .with_hint("move it, or publish to another folder"))
    }

    /// Shuts all others out of every generation, since the warehouse may have been more readable when one was written.
    fn confine(&self, readers: Readers) -> Result<()> {
        let numbers = if matches!(readers, Readers::Everyone) { vec![] } else { self.generations.numbers() };
        let mut paths: Vec<_> = numbers.into_iter().map(|number| self.generations.path(number)).collect();
        while let Some(path) = paths.pop() {
            readers.confine(&path)?;
            paths.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        }
        Ok(())
    }

    fn switch_to(&self, next: &Manifest) -> Result<()> {
        self.unsynced.take().iter().try_for_each(|folder| atomic::sync(folder))?;
        failpoint::at("generation-written");
        let text = serde_json::to_string_pretty(next).or_fail("cannot write the manifest")?;
        atomic::replace(&self.generations.path(next.generation).join(MANIFEST), |fresh| {
            fs::write(fresh, text).or_fail("cannot write the manifest")
        })?;
        failpoint::at("manifest-written");
        self.rename_views_link(next.generation)?;
        self.generations.switch_to(next.generation)?;
        failpoint::at("generation-switched");
        Ok(())
    }

    fn rename_views_link(&self, generation: u64) -> Result<()> {
        let folder = self.generations.folder();
        let mut entries = folder.read_dir().or_fail(self.writing())?.flatten();
        // The name is new each time, even after a command was killed here.
        let link = folder.join(format!("{VIEWS_LINK}{generation}-{}", uuid::Uuid::new_v4().as_fields().0));
        match entries.find(|entry| entry.file_name().to_string_lossy().starts_with(VIEWS_LINK)) {
            Some(old) => fs::rename(old.path(), link),
            None => symlink(self.generations.link().strip_prefix(folder).unwrap_or(Path::new("")), link),
        }
        .or_fail(self.writing())
    }

    /// Removes every generation but this one and the one before, which readers may still be using.
    fn keep_only(&self, current: &Manifest) -> Result<()> {
        let is_clean =
            |path: &Path| Manifest::read(path).ok().flatten().is_some_and(|old| old.withheld == current.withheld);
        let others = self.generations.numbers().into_iter().filter(|number| *number != current.generation);
        let spent = others.filter(|number| {
            number.saturating_add(1) != current.generation || !is_clean(&self.generations.path(*number))
        });
        spent
            .map(|number| self.generations.path(number))
            .try_for_each(fs::remove_dir_all)
            .or_fail(format_args!("cannot remove an old generation in {}", self.staging().display()))
    }

    fn link(&self, current: &Manifest) -> Result<()> {
        let own = [(current.generation > 0).then_some(MANIFEST), current.views.as_ref().map(|_| VIEWS)];
        let tables = current.tables.keys().map(|name| entry_name(name));
        self.generations.link_entries(tables.chain(own.into_iter().flatten().map(Into::into)))
    }

    fn note_entry(&self, path: &Path) {
        let folders = path.ancestors().skip(1).map(|folder| self.staging().join(folder));
        self.unsynced.borrow_mut().extend(folders.take(path.iter().count() - 2));
    }
}

impl Destination for Folder {
    fn address(&self) -> Result<String> {
        Ok(sql::as_glob(&sql::absolute(&atomic::resolved(self.staging()))?))
    }

    fn staging(&self) -> &Path {
        self.generations.root()
    }

    fn require_free(&self, view: &str) -> Result<()> {
        self.require_entry_free(&entry_name(view))
    }

    fn has(&self, file: &Part) -> bool {
        self.staging().join(&file.path).metadata().is_ok_and(|metadata| metadata.len() == file.bytes)
    }

    fn keep(&self, file: &Part, path: PathBuf) -> Result<PathBuf> {
        let (old, new) = (self.staging().join(&file.path), self.staging().join(&path));
        fs::create_dir_all(atomic::folder_of(&new)).and_then(|()| fs::hard_link(old, &new)).or_fail(self.writing())?;
        self.note_entry(&path);
        Ok(path)
    }

    fn store(&self, path: &Path) -> Result<()> {
        self.note_entry(path);
        atomic::sync(&self.staging().join(path))
    }

    fn globs(&self, folder: &Path, _: &Listing) -> Vec<String> {
        vec![format!("{PRIVATE}/{VIEWS_LINK}*/{}/*/data.parquet", folder.display())]
    }
}
