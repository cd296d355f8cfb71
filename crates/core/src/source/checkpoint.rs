//! How far a polled table, a log or a topic has been read.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{OrFail, Result};
use crate::value::time::Time;

/// The origin of a table that takes change events.
pub const EVENTS: &str = "events";

/// How the origin of a table under log capture begins.
pub const LOG: &str = "log ";

/// It is committed with the rows that it follows. As it is stored, its cursor is JSON that only its source reads.
#[derive(Clone, PartialEq)]
pub struct Checkpoint<Cursor = String> {
    /// Every row timestamped before this had been committed when the table was last read.
    pub last_load: Time,
    pub current_load: Time,
    /// What kept `last_load` behind the source's clock.
    pub held_by: Option<String>,
    /// A digest of what was read. A position in one thing says nothing about another.
    pub origin: String,
    /// Whatever else the capture mode keeps.
    pub cursor: Cursor,
}

impl<Cursor> Checkpoint<Cursor> {
    fn with_cursor<Other>(&self, cursor: Other) -> Checkpoint<Other> {
        let Self { last_load, current_load, .. } = *self;
        Checkpoint { last_load, current_load, held_by: self.held_by.clone(), origin: self.origin.clone(), cursor }
    }
}

impl<Cursor: Serialize> Checkpoint<Cursor> {
    pub fn to_stored(&self) -> Result<Checkpoint> {
        Ok(self.with_cursor(serde_json::to_string(&self.cursor).or_fail("saving a table's position")?))
    }
}

impl Checkpoint {
    pub fn parsed<Cursor: DeserializeOwned>(&self) -> Result<Checkpoint<Cursor>> {
        Ok(self.with_cursor(serde_json::from_str(&self.cursor).or_fail("reading a table's position")?))
    }
}

/// `Checkpoint::parsed`, for one that a table may lack.
pub fn parse_checkpoint<Cursor: DeserializeOwned>(stored: Option<Checkpoint>) -> Result<Option<Checkpoint<Cursor>>> {
    stored.as_ref().map(Checkpoint::parsed).transpose()
}
