//! Where a warehouse has been published. It is a file beside the warehouse, to be read while that is busy.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use annals_core::error::{OrFail, Result};
use annals_core::fs::atomic;
use annals_core::fs::generations::Generations;
use annals_core::published::{Manifest, PRIVATE};
use annals_core::sink::{Feed, WarehouseState};
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Known {
    warehouse: String,
    /// The latest first. One that is beside the warehouse is relative, so that the two can move together.
    folders: Vec<PathBuf>,
    /// The URLs of those in buckets, each with what was withheld from the oldest files that it may have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    buckets: BTreeMap<String, String>,
}

fn path_beside(warehouse: &Path) -> PathBuf {
    atomic::resolved(warehouse).with_added_extension("published")
}

fn read(path: &Path) -> Result<Known> {
    let doing = format!("cannot read {}", path.display());
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Known::default()),
        bytes => serde_json::from_slice(&bytes.or_fail(&doing)?)
            .or_fail(doing)
            .map_err(|error| error.with_hint("delete it, and publish to each folder again")),
    }
}

pub(super) fn remember_folder(warehouse: &Path, id: &str, root: &Path) -> Result<()> {
    let (path, root) = (path_beside(warehouse), root.canonicalize().or_fail("finding the published folder")?);
    let root = root.strip_prefix(atomic::folder_of(&path)).unwrap_or(&root);
    update(warehouse, id, |known| {
        known.folders.retain(|other| other != root);
        known.folders.insert(0, root.into());
    })
}

/// `is_done` says that all of its files are now of the warehouse as it is.
pub(super) fn remember_bucket(warehouse: &WarehouseState, url: &str, is_done: bool) -> Result<()> {
    update(warehouse.path, warehouse.id, |known| {
        if is_done || !known.buckets.contains_key(url) {
            known.buckets.insert(url.into(), warehouse.withheld.clone());
        }
    })
}

/// For a copy in a bucket that has been deleted.
pub fn forget_bucket(warehouse: &WarehouseState, url: &Path) -> Result<()> {
    update(warehouse.path, warehouse.id, |known| known.buckets.retain(|other, _| Path::new(other) != url))
}

fn update(warehouse: &Path, id: &str, change: impl FnOnce(&mut Known)) -> Result<()> {
    let path = path_beside(warehouse);
    let before = read(&path)?;
    let mut after =
        if before.warehouse == id { before.clone() } else { Known { warehouse: id.into(), ..Known::default() } };
    change(&mut after);
    if after == before {
        return Ok(());
    }
    let doing = format!("cannot write {}", path.display());
    atomic::export(&path, warehouse, |fresh| {
        fs::write(fresh, serde_json::to_vec(&after).or_fail(&doing)?).or_fail(&doing)
    })
}

/// The folder of each generation, finished or not.
fn generations(root: &Path) -> Vec<PathBuf> {
    let generations = Generations::new(root, PRIVATE);
    generations.numbers().into_iter().map(|number| generations.path(number)).collect()
}

/// The local folders that hold a copy of the warehouse, or the start of one, the latest first.
pub fn folders(warehouse: &Path) -> Result<Vec<PathBuf>> {
    listed(warehouse, true)
}

/// Those that were published to, and have since been deleted, moved or unmounted.
pub fn missing(warehouse: &Path) -> Result<Vec<PathBuf>> {
    listed(warehouse, false)
}

/// The folders, local or in buckets, that have something that has since been erased or ignored.
pub fn outdated(warehouse: &Path, feed: &dyn Feed) -> Result<Vec<PathBuf>> {
    let (mut folders, buckets) = (folders(warehouse)?, read(&path_beside(warehouse))?.buckets);
    if !folders.is_empty() || !buckets.is_empty() {
        let withheld = feed.warehouse()?.withheld;
        // A generation that a killed publish has left has no manifest.
        let has_more =
            |generation: &PathBuf| Manifest::read(generation).ok().flatten().unwrap_or_default().withheld != withheld;
        folders.retain(|root| generations(root).iter().any(has_more));
        folders.extend(buckets.into_iter().filter(|(_, own)| *own != withheld).map(|(url, _)| url.into()));
    }
    Ok(folders)
}

fn listed(warehouse: &Path, has_copy: bool) -> Result<Vec<PathBuf>> {
    let path = path_beside(warehouse);
    let known = read(&path)?;
    // One whose manifest is damaged is tried, so that its fault is told.
    let holds_one = |root: &PathBuf| match Manifest::current(root) {
        Ok(Some(manifest)) => manifest.warehouse == known.warehouse,
        _ => !generations(root).is_empty(),
    };
    let roots = known.folders.iter().map(|root| atomic::folder_of(&path).join(root));
    Ok(roots.filter(|root| holds_one(root) == has_copy).collect())
}

/// For a warehouse that is about to be made anew.
pub fn clear(warehouse: &Path) {
    // There is usually none.
    let _ = fs::remove_file(path_beside(warehouse));
}
