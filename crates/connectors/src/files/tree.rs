//! The files that a command can see: those on the disk, and the objects that have been listed in buckets.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use annals_core::error::{Error, OrFail, Result};
use annals_core::file::{self, Plain, Stat};
use annals_core::fs::location;
use glob::{MatchOptions, Pattern};
use itertools::Itertools;

use crate::storage::{Object, Storage, StorageOptions, transfer};

/// An object's path is its URL.
#[derive(Default)]
pub(super) struct Tree {
    objects: BTreeMap<PathBuf, (Storage, Object)>,
    folders: BTreeSet<PathBuf>,
}

pub(super) fn is_remote(path: &Path) -> bool {
    location::url(path).is_some()
}

impl Tree {
    /// Lists all that is in a folder, if that is in a bucket.
    pub(super) fn add_folder(&mut self, folder: &Path, options: &StorageOptions) -> Result<()> {
        if is_remote(folder) {
            let storage = Storage::open(folder, options)?;
            self.add(&storage, storage.list()?);
        }
        Ok(())
    }

    /// Lists what a path on the command line stands for, and returns those paths. No shell can expand a URL's wildcards.
    pub(super) fn add_named(&mut self, path: &Path) -> Result<Vec<PathBuf>> {
        let Some(url) = location::url(path).filter(|_| !self.is_file(path)) else { return Ok(vec![path.into()]) };
        if let Ok((folder, name)) = transfer::split(url)
            && folder.head(name)?.is_some()
        {
            // What is beside it tells whether it is a part of an export, and whether that is finished.
            let (files, folders) = folder.list_entries()?;
            self.add(&folder, files);
            self.folders.extend(folders.iter().map(|name| Path::new(folder.address()).join(name)));
            return Ok(vec![path.into()]);
        }
        let fixed = url.find(['*', '?', '[']).and_then(|at| url[..at].rsplit_once('/')).map_or(url, |(fixed, _)| fixed);
        self.add_folder(Path::new(fixed), &StorageOptions::default())?;
        let found = match self.is_dir(path) {
            true => vec![path.into()],
            false => self.glob(Path::new(fixed), url[fixed.len()..].trim_start_matches('/'), true)?,
        };
        if found.is_empty() { Err(transfer::missing(url)) } else { Ok(found) }
    }

    fn add(&mut self, storage: &Storage, objects: Vec<Object>) {
        for object in objects {
            let path = Path::new(storage.address()).join(&object.name);
            self.folders.extend(path.ancestors().skip(1).map(Into::into));
            // Consoles and Hadoop mark a folder by an empty object.
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if object.meta.size > 0 || name.contains('.') || file::is_hidden(&name) {
                self.objects.insert(path, (storage.clone(), object));
            }
        }
    }

    pub(super) fn is_file(&self, path: &Path) -> bool {
        if is_remote(path) { self.objects.contains_key(path) && !self.is_dir(path) } else { path.is_file() }
    }

    pub(super) fn is_dir(&self, path: &Path) -> bool {
        if is_remote(path) { self.folders.contains(path) } else { path.is_dir() }
    }

    /// The objects and the folders in a bucket's folder, however deep.
    fn below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let is_within = move |path: &&PathBuf| path.starts_with(folder);
        let objects = self.objects.range(folder.to_owned()..).map(|(path, _)| path).take_while(is_within);
        let folders = self.folders.range(folder.to_owned()..).take_while(is_within);
        objects.merge(folders).dedup().filter(move |path| *path != folder)
    }

    pub(super) fn entries(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        if is_remote(folder) {
            return Ok(self.below(folder).filter(|path| path.parent() == Some(folder)).cloned().collect());
        }
        let entries = folder.read_dir().and_then(|entries| entries.map_ok(|entry| entry.path()).collect());
        entries.map_err(|error| file::unreadable(folder, &error))
    }

    /// The files and the folders whose paths from `folder` match.
    pub(super) fn glob(&self, folder: &Path, pattern: &str, case_sensitive: bool) -> Result<Vec<PathBuf>> {
        let options =
            MatchOptions { case_sensitive, require_literal_leading_dot: true, require_literal_separator: true };
        let no_glob = |error: glob::PatternError| {
            Error::usage(format!("{pattern:?} is not a glob: {}", error.msg))
                .with_hint("write it like \"orders/*.csv\"")
        };
        if is_remote(folder) {
            let pattern = Pattern::new(pattern.trim_start_matches("./")).map_err(no_glob)?;
            let matches =
                |path: &&PathBuf| path.strip_prefix(folder).is_ok_and(|own| pattern.matches_path_with(own, options));
            return Ok(self.below(folder).filter(matches).cloned().collect());
        }
        let whole = Path::new(&Pattern::escape(&folder.to_string_lossy())).join(pattern);
        let found = glob::glob_with(&whole.to_string_lossy(), options).map_err(no_glob)?;
        found.map(|path| path.or_fail("listing the source's files")).collect()
    }

    pub(super) fn stat(&self, path: &Path) -> Result<Stat> {
        let Some((_, Object { meta, .. })) = self.objects.get(path) else { return file::stat(path) };
        let written = format!("{}@{}", meta.size, meta.last_modified.timestamp());
        Ok(Stat { written, changed: meta.e_tag.clone().unwrap_or_default() })
    }

    pub(super) fn size(&self, file: &Plain) -> Option<u64> {
        self.objects.get(&file.path).map_or_else(|| file.size(), |(_, object)| Some(object.meta.size))
    }

    /// The file itself if it is on the disk, and else a copy.
    pub(super) fn fetch(&self, file: &Plain) -> Result<Plain> {
        match self.objects.get(&file.path) {
            Some((storage, object)) => Plain::downloaded(&file.path, |copy| storage.download(object, copy)),
            None => Ok(file.clone()),
        }
    }
}
