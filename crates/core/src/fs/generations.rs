//! Local folders that change all at once, as a published folder and a table on Spark do.
//!
//! Each generation is a numbered folder that never changes. The link `current` beside them names one. What readers see
//! in the root are links through `current`, so one rename switches them all.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::atomic;
use crate::error::{OrFail, Result};

const CURRENT: &str = "current";

pub struct Generations {
    root: PathBuf,
    /// The folder of the generations, from the root.
    within: PathBuf,
}

impl Generations {
    pub fn new(root: impl Into<PathBuf>, within: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), within: within.into() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn folder(&self) -> PathBuf {
        self.root.join(&self.within)
    }

    pub fn path(&self, number: u64) -> PathBuf {
        self.folder().join(number.to_string())
    }

    /// The link that names the current one.
    pub fn link(&self) -> PathBuf {
        self.folder().join(CURRENT)
    }

    pub fn current(&self) -> Option<u64> {
        number_of(&self.link().read_link().ok()?)
    }

    /// Each one's number, whether it is finished or not.
    pub fn numbers(&self) -> Vec<u64> {
        let entries = self.folder().read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| number_of(&entry.path())).collect()
    }

    /// The generation's files must be on the disk.
    pub fn switch_to(&self, number: u64) -> Result<()> {
        let next = self.folder().join("next");
        // Only a killed command leaves one.
        let _ = fs::remove_file(&next);
        symlink(number.to_string(), &next).and_then(|()| fs::rename(next, self.link())).or_fail(self.linking())?;
        atomic::sync(&self.folder())
    }

    /// Whether the root's entry of that name is one of these links, or could be made one.
    pub fn may_link(&self, name: &str) -> bool {
        self.root.join(name).symlink_metadata().is_err() || self.is_link(name)
    }

    /// Gives the root a link to each of these entries of the current generation, and removes those that lead nowhere.
    pub fn link_entries(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let link = || -> io::Result<()> {
            for entry in self.root.read_dir()? {
                let entry = entry?;
                if self.is_link(&entry.file_name().to_string_lossy()) && !entry.path().exists() {
                    fs::remove_file(entry.path())?;
                }
            }
            let mut missing = names.into_iter().filter(|name| self.root.join(name).symlink_metadata().is_err());
            missing.try_for_each(|name| symlink(self.way_to(&name), self.root.join(name)))
        };
        link().or_fail(self.linking())
    }

    fn is_link(&self, name: &str) -> bool {
        self.root.join(name).read_link().is_ok_and(|target| target == self.way_to(name))
    }

    fn way_to(&self, name: &str) -> PathBuf {
        self.within.join(CURRENT).join(name)
    }

    fn linking(&self) -> String {
        format!("cannot make a link in {}", self.root.display())
    }
}

/// The number of the generation at a path.
pub fn number_of(generation: &Path) -> Option<u64> {
    generation.file_name()?.to_str()?.parse().ok()
}
