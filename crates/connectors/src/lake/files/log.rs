//! What Delta and Iceberg each do in their own way.

use annals_core::error::{Error, Result};
use bytes::Bytes;
use roaring::RoaringBitmap;

use super::columns::LakeSchema;
use super::state::{DataFile, State};
use crate::storage::Storage;
use crate::storage::tag::Tag;

/// A table's latest commit.
#[derive(Default)]
pub(crate) struct Head {
    /// 0 if there is none. It is past its state's if another tool has since committed something that changes no row.
    pub(crate) version: u64,
    /// Of its state.
    pub(crate) tag: Option<Tag>,
    /// The paths of all the files in the table's folder.
    pub(crate) listing: Vec<String>,
    /// What a table without a state is to start from.
    pub(crate) blank: LakeSchema,
}

/// Files that are to be written together, by their paths from the table's folder.
pub(crate) type Pending = Vec<(String, Vec<u8>)>;

pub(crate) trait TableLog {
    /// The table's folder. A catalog may choose another in `head`.
    fn storage(&self) -> &Storage;

    /// The folder within it for annals' own files, which the format's tools leave alone.
    fn private_folder(&self) -> &'static str;

    /// Refuses a table that another tool has made or changed. A catalog makes a new one, with the schema `wanted`.
    fn head(&mut self, wanted: &LakeSchema) -> Result<Head>;

    fn marks_path(&self, tag: Tag) -> String;

    /// The file that marks these rows of a data file as deleted.
    fn encode_marks(&self, file: &DataFile, rows: &RoaringBitmap) -> Result<Vec<u8>>;

    fn decode_marks(&self, file: Bytes) -> Result<RoaringBitmap>;

    /// The metadata that a commit will name.
    fn prepare(&self, before: &State, next: &State) -> Result<Pending>;

    /// Makes `next` the version after the last `head`, unless another writer has come first. Returns whether it did.
    fn commit(&mut self, before: &State, next: &State) -> Result<bool>;

    /// Does what follows a commit, if a killed command has left that undone. Returns the files of the log that no
    /// version needs which can still be read.
    fn maintain<'a>(&self, state: &State, head: &'a Head) -> Result<Vec<&'a str>>;
}

/// The refusal of a folder or a table that is not, or no longer, annals' alone.
pub(crate) fn foreign(storage: &Storage, what: &str) -> Error {
    Error::usage(format!("{} {what}", storage.address()))
        .with_hint("let only annals write there. Use another folder, or delete that one to have the table written anew")
}

/// The number in a path such as `metadata/v7.metadata.json`.
pub(crate) fn numbered(path: &str, prefix: &str, suffix: &str) -> Option<u64> {
    path.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok()
}

/// A folder without a log may hold only what an interrupted first commit has left.
pub(crate) fn require_unused(storage: &Storage, listing: &[String]) -> Result<()> {
    match listing.iter().find(|path| Tag::within(path).is_none_or(|tag| tag.version() > 1)) {
        Some(path) => Err(foreign(storage, &format!("has the file {path}, which is no part of such a table"))),
        None => Ok(()),
    }
}

pub(crate) fn listing(storage: &Storage) -> Result<Vec<String>> {
    // Consoles mark a folder by an empty object.
    Ok(storage.list()?.into_iter().filter(|object| object.meta.size > 0).map(|object| object.name).collect())
}
