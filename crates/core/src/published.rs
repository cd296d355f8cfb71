//! What the writer and the readers of a published folder agree on: its names, and `manifest.json`, which lists all that
//! one generation holds.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::error::{Error, OrFail, Result};
use crate::value::time::Time;

pub const FORMAT: u64 = 1;

/// The folder of the generations, and within each that of the private datasets.
pub const PRIVATE: &str = "_annals";

/// The partition of the rows that have no time to go by.
pub const CURRENT: &str = "current";

pub const MANIFEST: &str = "manifest.json";

/// The DuckDB file of views and macros.
pub const VIEWS: &str = "history.duckdb";

/// A table's name with `%2F` and the like for whatever a path or a glob would read as something else.
pub fn entry_name(table: &str) -> String {
    let escaped = |(at, c): (usize, char)| {
        let misleads = c.is_ascii_control()
            || r"/\%*?[]{}=".contains(c)
            || (c == '.' && (at == 0 || [MANIFEST, VIEWS].contains(&table)));
        if misleads { format!("%{:02X}", u32::from(c)) } else { c.into() }
    };
    table.char_indices().map(escaped).collect()
}

/// The link to the current generation, from the published folder.
pub fn current_generation() -> PathBuf {
    Path::new(PRIVATE).join("current")
}

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u64,
    pub warehouse: String,
    pub warehouse_format: u64,
    /// Counts from 1.
    pub generation: u64,
    pub published_at: Time,
    /// The ledger's last run.
    pub run: i64,
    /// Stands for all that has been erased or ignored. A generation with another has some of that, and must not be kept.
    #[serde(default)]
    pub withheld: String,
    pub tables: BTreeMap<String, Listing>,
    /// What the macros need, and the commands in order to read this copy in place of the warehouse.
    pub private: BTreeMap<String, Listing>,
    /// The file of views and macros.
    #[serde(default)]
    pub views: Option<Part>,
    /// In a bucket, the files that only the generation before has. They are kept for its readers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Listing {
    /// How far its table had come.
    pub state: String,
    pub files: Vec<Part>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Part {
    /// `current`, or a month.
    pub partition: String,
    /// From the published folder.
    pub path: PathBuf,
    pub rows: u64,
    pub bytes: u64,
    /// While this stays the same, so do the columns and the rows.
    pub digest: String,
}

impl Manifest {
    pub fn current(root: &Path) -> Result<Option<Self>> {
        Self::read(&root.join(current_generation()))
    }

    pub fn read(generation: &Path) -> Result<Option<Self>> {
        let path = generation.join(MANIFEST);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.or_fail(format_args!("cannot read {}", path.display()))?,
        };
        Self::parse(&bytes, &path).map(Some)
    }

    /// `path` is where the bytes are from.
    pub fn parse(bytes: &[u8], path: &Path) -> Result<Self> {
        let manifest = serde_json::from_slice(bytes).ok().filter(|manifest: &Self| manifest.format <= FORMAT);
        manifest.ok_or_else(|| {
            Error::failed(format!("{} is damaged, or was written by a newer annals", path.display()))
                .with_hint("upgrade annals, or delete the published folder and publish again")
        })
    }

    pub fn files(&self) -> impl Iterator<Item = &Part> {
        self.tables.values().chain(self.private.values()).flat_map(|listing| &listing.files).chain(&self.views)
    }

    /// Whether `previous` lists the same rows and views.
    pub fn holds_the_same_as(&self, previous: &Self) -> bool {
        let views = |manifest: &Self| manifest.views.as_ref().map(|file| file.digest.clone());
        self.withheld == previous.withheld && self.contents().eq(previous.contents()) && views(self) == views(previous)
    }

    fn contents(&self) -> impl Iterator<Item = (&String, &String, &String)> {
        let listings = self.tables.iter().chain(&self.private);
        listings.flat_map(|(name, listing)| listing.files.iter().map(move |file| (name, &file.partition, &file.digest)))
    }
}
