//! What a source may know of the warehouse.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::SourceTable;
use super::admission::SourceRecord;
use super::checkpoint::Checkpoint;
use super::run::{FileMark, RunKind};
use crate::config::{EngineKind, Plan};
use crate::error::Result;
use crate::spool::Spooled;
use crate::value::ColumnType;
use crate::value::time::{TICK, Time};

/// The warehouse's catalog, for reading. Asked about one shard of a table, it answers for that shard.
pub trait Catalog {
    /// What tells the warehouse from any other, and its path.
    fn identity(&self) -> (&str, &Path);

    fn table(&self, table: &SourceTable) -> Result<TableState>;

    fn checkpoint(&self, table: &SourceTable) -> Result<Option<Checkpoint>>;

    /// Every table's, and every shard's.
    fn checkpoints(&self) -> Result<Vec<TableCheckpoint>>;

    /// The databases that a table has been read from, oldest first.
    fn sources(&self, table: &SourceTable) -> Result<Vec<SourceRecord>>;

    fn loaded_files(&self, table: &SourceTable) -> Result<LoadedFiles>;

    /// How often each of some events is stored, by its time and digest. A few others may be counted too.
    fn delivered_among(&self, table: &StoredTable, events: &[(Time, u64)]) -> Result<HashMap<(Time, u64), usize>>;

    /// What `prune` has left of the events before its horizon: the times that each run's spanned, earliest first.
    fn pruned_spans(&self, table: &StoredTable) -> Result<Vec<RangeInclusive<Time>>>;

    /// The events from `since` on, in runs before `first_run`, that rely on earlier rows. For each key's digest, or `None`
    /// for all keys, it gives the last one's time and run.
    fn relying_since(
        &self,
        table: &StoredTable,
        since: Time,
        first_run: i64,
    ) -> Result<HashMap<Option<u64>, (Time, i64)>>;

    /// The hashes of a table's keys of which something was observed from a time on, as `Differences` has them.
    fn keys_observed_since(&self, table: &str, since: Time) -> Result<HashSet<u64>>;

    /// The number and the time of each entry of a source's statement log that is in the audit trail, from a number on.
    fn audited_from(&self, source: &str, first: i64) -> Result<HashSet<(Option<i64>, Option<Time>)>>;

    /// The tables that have a forgotten key or an erased column.
    fn tables_with_erasures(&self) -> Result<Vec<String>>;
}

/// How far a table, or one shard of it, has been read.
pub struct TableCheckpoint {
    pub table: String,
    pub shard: Option<String>,
    pub checkpoint: Checkpoint,
}

/// A table, and the settings that hold for it.
pub struct TableState {
    pub plan: Plan,
    pub stored: Option<StoredTable>,
}

impl TableState {
    /// The time of its last observation. `None` if nothing of it is stored.
    pub fn newest(&self) -> Option<Time> {
        self.stored.as_ref()?.newest
    }

    /// Two runs within one tick of the source's clock, or a clock set back, must still follow each other.
    pub fn after_all_observations(&self, clock: Time) -> Time {
        self.newest().map_or(clock, |newest| clock.max(newest + TICK))
    }
}

/// A table's entry in the catalog.
pub struct StoredTable {
    pub id: i64,
    /// The shard that is being read, if the table has several.
    pub shard: Option<String>,
    /// The names that it has had before.
    pub former_names: Vec<String>,
    /// No observation of that shard is later than this.
    pub newest: Option<Time>,
    pub pruned_to: Option<Time>,
    /// `None` after an undo.
    pub last_run: Option<i64>,
    pub columns: Vec<(String, ColumnType)>,
    /// Every name that an input has had.
    pub source_columns: Vec<String>,
}

/// What the ledger knows of a table's files.
pub struct LoadedFiles {
    /// The runs that loaded one, undone ones too, oldest first.
    pub runs: Vec<LoadedFile>,
    /// The last one that is in force had a `_SUCCESS`.
    pub has_marker: bool,
    /// `None` for a table that is not stored.
    pub engine: Option<EngineKind>,
}

pub struct LoadedFile {
    pub run: i64,
    pub kind: RunKind,
    pub as_of: Option<Time>,
    pub file: FileMark,
}

/// A change event that is stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct Delivered {
    #[serde(with = "chrono::serde::ts_microseconds")]
    pub at: Time,
    pub digest: u64,
    pub reliance: Reliance,
}

impl Spooled for Delivered {
    type Shared = ();
}

/// Which earlier rows an event's effect depends on.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Reliance {
    None,
    /// Those of the key with this digest.
    Key(u64),
    All,
}
