//! The published folder: its generations, and the links that lead to the current one.
//!
//! `<table>` and `manifest.json` are links through `_annals/current`, which is a link to `_annals/<generation>`.
//! So one rename switches them all.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use annals_core::error::{Error, OrFail, Result};
use annals_core::fs::atomic;
use annals_core::fs::permissions::Readers;
use annals_core::published::{MANIFEST, Manifest, PRIVATE, current_generation, entry_name};
use itertools::Itertools;

pub(super) struct Folder<'a> {
    root: &'a Path,
    _lock: File,
}

impl<'a> Folder<'a> {
    /// Waits for any other publish to end.
    pub(super) fn lock(root: &'a Path) -> Result<Self> {
        let locked = || {
            fs::create_dir_all(root.join(PRIVATE))?;
            let lock = File::create(root.join(PRIVATE).join("lock"))?;
            lock.lock().map(|()| Self { root, _lock: lock })
        };
        let folder = locked().or_fail(format_args!("cannot write in {}", root.display()))?;
        require_ours(root, MANIFEST).map(|()| folder)
    }

    pub(super) fn generation(number: u64) -> PathBuf {
        Path::new(PRIVATE).join(number.to_string())
    }

    pub(super) fn require_free(root: &Path, table: &str) -> Result<()> {
        require_ours(root, &entry_name(table))
    }

    /// Makes a generation's folder, which keeps others from its files while they are written.
    pub(super) fn begin(&self, generation: u64, readers: Readers) -> Result<()> {
        let folder = self.root.join(Self::generation(generation));
        fs::create_dir(&folder).or_fail(format_args!("cannot write in {}", self.root.display()))?;
        readers.confine(&folder)
    }

    /// Shuts all others out of every generation, since the warehouse may have been more readable when one was written.
    pub(super) fn confine(&self, readers: Readers) -> Result<()> {
        let mut paths = if matches!(readers, Readers::Everyone) { vec![] } else { Self::generations(self.root) };
        while let Some(path) = paths.pop() {
            readers.confine(&path)?;
            paths.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        }
        Ok(())
    }

    /// The folder of each, finished or not.
    pub(super) fn generations(root: &Path) -> Vec<PathBuf> {
        let entries = root.join(PRIVATE).read_dir().into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_name().to_string_lossy().parse::<u64>().is_ok())
            .map(|entry| entry.path())
            .collect()
    }

    /// The generation's files must be on the disk.
    pub(super) fn switch_to(&self, next: &Manifest) -> Result<()> {
        let (generation, link) =
            (self.root.join(Self::generation(next.generation)), self.root.join(PRIVATE).join("next"));
        let text = serde_json::to_string_pretty(next).or_fail("cannot write the manifest")?;
        atomic::replace(&generation.join(MANIFEST), |fresh| {
            fs::write(fresh, text).or_fail("cannot write the manifest")
        })?;
        annals_core::failpoint::at("manifest-written");
        let _ = fs::remove_file(&link);
        symlink(next.generation.to_string(), &link)
            .and_then(|()| fs::rename(link, self.root.join(current_generation())))
            .or_fail(format_args!("cannot make a link in {}", self.root.display()))?;
        atomic::sync(&self.root.join(PRIVATE))
    }

    /// Removes every generation but this one and the one before, which readers may still be using.
    pub(super) fn keep_only(&self, current: &Manifest) -> Result<()> {
        let is_clean =
            |path: &Path| Manifest::read(path).ok().flatten().is_some_and(|old| old.withheld == current.withheld);
        let remove = || -> io::Result<()> {
            for entry in self.root.join(PRIVATE).read_dir()? {
                let entry = entry?;
                let Ok(number) = entry.file_name().to_string_lossy().parse::<u64>() else { continue };
                if number != current.generation
                    && !(number.saturating_add(1) == current.generation && is_clean(&entry.path()))
                {
                    fs::remove_dir_all(entry.path())?;
                }
            }
            Ok(())
        };
        remove().or_fail(format_args!("cannot remove an old generation in {}", self.root.display()))
    }

    pub(super) fn link_tables(&self, current: &Manifest) -> Result<()> {
        let mut names = current.tables.keys().map(|name| entry_name(name)).collect_vec();
        names.extend((current.generation > 0).then(|| MANIFEST.into()));
        let link = || -> io::Result<()> {
            for entry in self.root.read_dir()? {
                let name = entry?.file_name().to_string_lossy().into_owned();
                if is_our_link(self.root, &name) && !names.contains(&name) {
                    fs::remove_file(self.root.join(name))?;
                }
            }
            let mut missing = names.iter().filter(|name| !is_our_link(self.root, name));
            missing.try_for_each(|name| symlink(current_generation().join(name), self.root.join(name)))
        };
        link().or_fail(format_args!("cannot make a link in {}", self.root.display()))
    }
}

fn is_our_link(root: &Path, name: &str) -> bool {
    root.join(name).read_link().is_ok_and(|target| target == current_generation().join(name))
}

fn require_ours(root: &Path, name: &str) -> Result<()> {
    if root.join(name).symlink_metadata().is_err() || is_our_link(root, name) {
        return Ok(());
    }
    Err(Error::usage(format!("{} is in the way, and annals did not make it", root.join(name).display()))
        .with_hint("move it, or publish to another folder"))
}
