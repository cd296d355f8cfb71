//! Iceberg's metadata, in format version 2. A snapshot's sequence number is annals' own number for the version.
//!
//! Without a catalog, a version is committed as `metadata/vN.metadata.json`, which `version-hint.text` then names.

mod catalog;
mod manifests;
mod metadata;

use std::sync::Arc;

use annals_core::error::{Error, OrFail, Result};
use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use bytes::Bytes;
use roaring::RoaringBitmap;
use serde_json::Value;

pub(super) use self::catalog::Catalog;
use self::metadata::Commit;
use super::files::columns::{LakeSchema, with_id};
use super::files::log::{Head, Pending, TableLog, foreign, listing, numbered, require_unused};
use super::files::numbers;
use super::files::state::{DataFile, State};
use crate::storage::Storage;
use crate::storage::tag::Tag;

const METADATA: [&str; 2] = ["metadata/v", ".metadata.json"];
const HINT: &str = "metadata/version-hint.text";

pub(super) struct Iceberg<'a> {
    storage: Storage,
    catalog: Option<&'a Catalog>,
    /// The table's name in the catalog.
    name: &'a str,
    /// The table's metadata at the last `head`. It is null if there was none.
    metadata: Value,
}

fn version_of(path: &str) -> Option<u64> {
    numbered(path, METADATA[0], METADATA[1])
}

fn path_of(version: u64) -> String {
    format!("{}{version}{}", METADATA[0], METADATA[1])
}

/// Whether the catalog has such a table, and annals has made it.
pub(super) fn is_ours(catalog: &Catalog, name: &str) -> Result<bool> {
    Ok(catalog.load(name)?.is_some_and(|found| metadata::is_ours(&found)))
}

impl<'a> Iceberg<'a> {
    pub(super) fn new(storage: Storage, catalog: Option<&'a Catalog>, name: &'a str) -> Self {
        Self { storage, catalog, name, metadata: Value::Null }
    }

    fn head_in_folder(&mut self) -> Result<Head> {
        let listing = listing(&self.storage)?;
        let Some(version) = listing.iter().filter_map(|path| version_of(path)).max() else {
            self.metadata = Value::Null;
            return require_unused(&self.storage, &listing).map(|()| Head { listing, ..Head::default() });
        };
        self.metadata = serde_json::from_slice(&self.storage.read(&path_of(version))?).unwrap_or_default();
        let tag =
            metadata::state_of(&self.metadata).filter(|tag| tag.version() == version).ok_or_else(|| self.foreign())?;
        Ok(Head { version, tag: Some(tag), listing, ..Head::default() })
    }

    fn head_in(&mut self, catalog: &Catalog, wanted: &LakeSchema) -> Result<Head> {
        self.metadata = match catalog.load(self.name)? {
            Some(found) => found,
            None => {
                // Two tables in one folder would delete each other's files.
                if let Some(path) = listing(&self.storage)?.first() {
                    return Err(foreign(
                        &self.storage,
                        &format!("has the file {path}, and the catalog has no such table"),
                    ));
                }
                catalog.create(self.name, metadata::creation(self.name, &self.storage.url(), wanted))?
            }
        };
        let location = self.metadata["location"].as_str().unwrap_or_default().trim_end_matches('/');
        if location != self.storage.url() {
            self.storage = catalog.storage_at(location)?;
        }
        let (tag, version) = (metadata::state_of(&self.metadata), self.metadata["last-sequence-number"].as_u64());
        if tag.is_none() && !metadata::is_new_and_ours(&self.metadata) {
            return Err(self.foreign());
        }
        let (listing, blank) = (listing(&self.storage)?, metadata::blank_schema(&self.metadata, wanted));
        Ok(Head { version: version.unwrap_or_default(), tag, listing, blank })
    }

    fn foreign(&self) -> Error {
        let error = foreign(&self.storage, "is an Iceberg table that another tool has made or changed");
        match self.catalog {
            Some(_) => error.with_hint(
                "let only annals write there, and turn the catalog's own compaction off. Use another namespace, or drop \
                 that table with its files to have it written anew",
            ),
            None => error,
        }
    }
}

impl TableLog for Iceberg<'_> {
    fn storage(&self) -> &Storage {
        &self.storage
    }

    /// A bucket that a catalog manages may take files only under `data` and `metadata`.
    fn private_folder(&self) -> &'static str {
        "data/_annals"
    }

    fn head(&mut self, wanted: &LakeSchema) -> Result<Head> {
        match self.catalog {
            Some(catalog) => self.head_in(catalog, wanted),
            None => self.head_in_folder(),
        }
    }

    fn marks_path(&self, tag: Tag) -> String {
        manifests::deletes_path(tag)
    }

    fn encode_marks(&self, file: &DataFile, rows: &RoaringBitmap) -> Result<Vec<u8>> {
        let path = format!("{}/{}", self.storage.url(), file.path());
        let fields =
            [("file_path", DataType::Utf8, manifests::FILE_PATH_ID), ("pos", DataType::Int64, manifests::POSITION_ID)];
        let schema =
            Schema::new(fields.map(|(name, data_type, id)| with_id(Field::new(name, data_type, false), id)).to_vec());
        let columns: Vec<ArrayRef> = vec![
            Arc::new(StringArray::new_repeated(path, rows.len() as usize)),
            Arc::new(Int64Array::from_iter_values(rows.iter().map(i64::from))),
        ];
        numbers::encode(&RecordBatch::try_new(Arc::new(schema), columns).or_fail(numbers::WRITING)?)
    }

    fn decode_marks(&self, file: Bytes) -> Result<RoaringBitmap> {
        Ok(numbers::decode_numbers(file)?.into_iter().map(|position| position as u32).collect())
    }

    fn prepare(&self, before: &State, next: &State) -> Result<Pending> {
        manifests::write(before, next, &Commit::new(&self.metadata, before, next).schema)
    }

    fn commit(&mut self, before: &State, next: &State) -> Result<bool> {
        let commit = Commit::new(&self.metadata, before, next);
        match self.catalog {
            Some(catalog) => catalog.commit(self.name, &commit.request()),
            None => self.storage.write_if(&path_of(next.version()), commit.applied().to_string().into(), None),
        }
    }

    fn maintain<'a>(&self, state: &State, head: &'a Head) -> Result<Vec<&'a str>> {
        if self.catalog.is_some() {
            return Ok(vec![]);
        }
        let hint = head.version.to_string();
        if self.storage.find(HINT)?.is_none_or(|(found, _)| found != hint) {
            self.storage.write(HINT, hint.into())?;
        }
        let is_spent = |path: &&str| version_of(path).is_some_and(|version| version < state.oldest_version());
        Ok(head.listing.iter().map(String::as_str).filter(is_spent).collect())
    }
}
