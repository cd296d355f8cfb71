//! `manifest.json`: all that one generation holds.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use annals_core::error::{Error, OrFail, Result};
use annals_core::value::time::Time;
use serde::{Deserialize, Serialize};

use super::folder::Folder;
use crate::warehouse::Warehouse;

pub(super) const FORMAT: u64 = 1;
pub(crate) const NAME: &str = "manifest.json";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub(super) format: u64,
    pub(super) warehouse: String,
    pub(super) warehouse_format: u64,
    /// Counts from 1.
    pub(super) generation: u64,
    pub(super) published_at: Time,
    /// The ledger's last run.
    pub(super) run: i64,
    /// Stands for all that has been erased or ignored. A generation with another has some of that, and must not be kept.
    #[serde(default)]
    pub(super) withheld: String,
    pub(super) tables: BTreeMap<String, Listing>,
    /// What the commands need in order to read this copy in place of the warehouse.
    pub(super) private: BTreeMap<String, Listing>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Listing {
    /// While this stays the same, so do the rows.
    pub(super) state: String,
    pub(super) files: Vec<Part>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Part {
    /// `current`, or a month.
    pub(super) partition: String,
    /// From the published folder.
    pub(super) path: PathBuf,
    pub(super) rows: u64,
    pub(super) bytes: u64,
    /// Of the columns and the rows.
    pub(super) digest: String,
}

/// `Manifest::withheld` as the warehouse is now.
pub(super) fn withheld(warehouse: &Warehouse) -> Result<String> {
    let sql = "SELECT concat((SELECT epoch_us(max(finished_at)) FROM _annals.runs WHERE kind IN ('forget', 'prune', 'alter')),
                             (SELECT string_agg(concat(' ', table_id, '.', column_id), '' ORDER BY table_id, column_id)
                              FROM _annals.stored_columns WHERE role = 'ignored'))";
    warehouse.one(sql, |row| row.get(0))
}

impl Manifest {
    pub(super) fn current(root: &Path) -> Result<Option<Self>> {
        Self::read(&root.join(Folder::current()))
    }

    pub(super) fn read(generation: &Path) -> Result<Option<Self>> {
        let path = generation.join(NAME);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.or_fail(format_args!("cannot read {}", path.display()))?,
        };
        let manifest = serde_json::from_slice(&bytes).ok().filter(|manifest: &Self| manifest.format <= FORMAT);
        manifest.map(Some).ok_or_else(|| {
            Error::failed(format!("{} is damaged, or was written by a newer annals", path.display()))
                .with_hint("upgrade annals, or delete the published folder and publish again")
        })
    }

    /// Whether `previous` lists the same rows, and none of its files is lost.
    pub(super) fn holds_the_same_as(&self, previous: &Self, root: &Path) -> bool {
        let mut files = previous.tables.values().chain(previous.private.values()).flat_map(|listing| &listing.files);
        self.withheld == previous.withheld
            && self.contents().eq(previous.contents())
            && files.all(|file| file.is_whole(root))
    }

    fn contents(&self) -> impl Iterator<Item = (&String, &String, &String)> {
        let listings = self.tables.iter().chain(&self.private);
        listings.flat_map(|(name, listing)| listing.files.iter().map(move |file| (name, &file.partition, &file.digest)))
    }
}

impl Part {
    pub(super) fn is_whole(&self, root: &Path) -> bool {
        root.join(&self.path).metadata().is_ok_and(|metadata| metadata.len() == self.bytes)
    }
}
