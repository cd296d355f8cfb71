//! Where a warehouse has been published. It is a file beside the warehouse, to be read while that is busy.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::manifest::Manifest;
use crate::aside;
use crate::error::{OrFail, Result};

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Known {
    warehouse: String,
    /// The latest first. One that is beside the warehouse is relative, so that the two can move together.
    folders: Vec<PathBuf>,
}

fn path_beside(warehouse: &Path) -> PathBuf {
    warehouse.canonicalize().unwrap_or_else(|_| warehouse.to_owned()).with_added_extension("published")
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

pub(super) fn remember(warehouse: &Path, id: &str, root: &Path) -> Result<()> {
    let (path, root) = (path_beside(warehouse), root.canonicalize().or_fail("finding the published folder")?);
    let (before, root) = (read(&path)?, root.strip_prefix(aside::folder_of(&path)).unwrap_or(&root));
    let others = before.folders.iter().filter(|other| before.warehouse == id && *other != root).cloned();
    let after = Known { warehouse: id.into(), folders: [root.into()].into_iter().chain(others).collect() };
    if after == before {
        return Ok(());
    }
    let doing = format!("cannot write {}", path.display());
    aside::replace(&path, |fresh| fs::write(fresh, serde_json::to_vec(&after).or_fail(&doing)?).or_fail(&doing))
}

/// The folders that still hold a copy of the warehouse, the latest first.
pub(crate) fn folders(warehouse: &Path) -> Result<Vec<PathBuf>> {
    let path = path_beside(warehouse);
    let (known, mut folders) = (read(&path)?, Vec::new());
    for root in known.folders.iter().map(|root| aside::folder_of(&path).join(root)) {
        if Manifest::current(&root)?.is_some_and(|manifest| manifest.warehouse == known.warehouse) {
            folders.push(root);
        }
    }
    Ok(folders)
}

/// For a warehouse that is about to be made anew.
pub(crate) fn clear(warehouse: &Path) {
    // There is usually none.
    let _ = fs::remove_file(path_beside(warehouse));
}
