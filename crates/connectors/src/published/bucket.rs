//! A published folder in a bucket. That has no links, so readers take their files from `manifest.json`, which is put last.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use annals_core::error::{Error, OrFail, Result};
use annals_core::failpoint;
use annals_core::published::{Listing, MANIFEST, Manifest, PRIVATE, Part, VIEWS};
use annals_core::retry::with_retries;
use annals_core::sink::Feed;
use itertools::Itertools;
use object_store::UpdateVersion;

use super::generation::{Destination, NextGeneration, require_own};
use super::{Published, known};
use crate::storage::Storage;
use crate::storage::tag::Tag;
use crate::storage::transfer::Staging;

/// How often to start again after another writer has come first.
const RETRIES: u8 = 4;

struct Bucket<'a> {
    storage: &'a Storage,
    staging: Staging,
    /// Of the objects that were there at the start.
    sizes: HashMap<String, u64>,
}

pub(super) fn publish(storage: &Storage, feed: &dyn Feed) -> Result<Published> {
    let warehouse = feed.warehouse()?;
    let remember = |is_done| match warehouse.is_whole {
        true => known::remember_bucket(&warehouse, storage.address(), is_done),
        false => Ok(()),
    };
    let published = with_retries(RETRIES, || {
        let (previous, version) = current(storage)?.unzip();
        require_own(previous.as_ref(), &warehouse, storage.address())?;
        let sizes = storage.list()?.into_iter().map(|object| (object.name, object.meta.size)).collect();
        let (bucket, previous) = (Bucket { storage, staging: Staging::new()?, sizes }, &previous.unwrap_or_default());
        remember(false)?;
        let folder = Path::new(PRIVATE).join(Tag::new(previous.generation + 1).to_string());
        let (next, tables) = NextGeneration { destination: &bucket, previous, folder }.write(feed, &warehouse)?;
        let Some(mut next) = next else { return Ok(Published { generation: previous.generation, tables }) };
        if next.withheld == previous.withheld {
            let own: HashSet<_> = next.files().map(|file| file.path.clone()).collect();
            next.replaced = previous.files().map(|file| file.path.clone()).filter(|path| !own.contains(path)).collect();
        }
        failpoint::at("generation-written");
        if !storage.write_if(
            MANIFEST,
            serde_json::to_vec_pretty(&next).or_fail("cannot write the manifest")?,
            version,
        )? {
            return Err(Error::failed(format!("another writer keeps changing {}", storage.address())).transient());
        }
        failpoint::at("generation-switched");
        Ok(Published { generation: next.generation, tables })
    })?;
    with_retries(RETRIES, || tidy(storage))?;
    remember(true).map(|()| published)
}

fn current(storage: &Storage) -> Result<Option<(Manifest, UpdateVersion)>> {
    let path = Path::new(storage.address()).join(MANIFEST);
    storage.find(MANIFEST)?.map(|(bytes, version)| Ok((Manifest::parse(&bytes, &path)?, version))).transpose()
}

/// Puts the current views at their fixed name, and deletes what neither this generation nor the one before has.
fn tidy(storage: &Storage) -> Result<()> {
    let Some((manifest, _)) = current(storage)? else { return Ok(()) };
    if let Some(views) = &manifest.views {
        let bytes = storage.read(&views.path.to_string_lossy())?;
        if storage.find(VIEWS)?.is_none_or(|(found, _)| found != bytes) {
            storage.write(VIEWS, bytes.into())?;
        }
    }
    let used: HashSet<_> =
        manifest.files().map(|file| &*file.path).chain(manifest.replaced.iter().map(|it| &**it)).collect();
    let is_spent = |name: &&str| {
        let is_settled = Tag::within(name).is_some_and(|tag| tag.version() <= manifest.generation);
        name.starts_with(PRIVATE) && is_settled && !used.contains(Path::new(name))
    };
    storage.delete(&storage.list()?.iter().map(|object| &*object.name).filter(is_spent).collect_vec())
}

impl Destination for Bucket<'_> {
    fn address(&self) -> Result<String> {
        Ok(self.storage.address().into())
    }

    fn staging(&self) -> &Path {
        self.staging.path()
    }

    fn require_free(&self, _: &str) -> Result<()> {
        if self.sizes.contains_key(VIEWS) && !self.sizes.contains_key(MANIFEST) {
            return Err(Error::usage(format!(
                "{}/{VIEWS} is in the way, and annals did not make it",
                self.storage.address()
            ))
            .with_hint("move it, or publish to another folder"));
        }
        Ok(())
    }

    fn has(&self, file: &Part) -> bool {
        self.sizes.get(&*file.path.to_string_lossy()) == Some(&file.bytes)
    }

    fn keep(&self, file: &Part, _: PathBuf) -> Result<PathBuf> {
        Ok(file.path.clone())
    }

    fn store(&self, path: &Path) -> Result<()> {
        let staged = self.staging().join(path);
        self.storage.upload(&path.to_string_lossy(), &staged)?;
        fs::remove_file(staged).or_fail("cannot remove a temporary file")
    }

    fn globs(&self, _: &Path, listing: &Listing) -> Vec<String> {
        listing.files.iter().map(|file| file.path.display().to_string()).collect()
    }
}
