//! What a log's entries leave to be worked out from the rows before them. An entry's line is its index.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::spool::{Spool, Spooled};
use crate::value::time::Time;

#[derive(Clone, Default)]
pub struct Links {
    /// The positions in the input of the columns in which a value may be left out as unchanged.
    pub unchanged_columns: Vec<usize>,
    pub unchanged_values: Arc<Spool<UnchangedValue>>,
    /// The line and the time of each truncate.
    pub truncates: Vec<(i64, Time)>,
    /// Each with its line.
    pub premises: Arc<Spool<(i64, Premise)>>,
    /// Those that there are, each once.
    pub kinds_of_premise: Vec<Premise>,
    /// Set if the entries are older than stored ones.
    pub lateness: Option<Lateness>,
}

#[derive(Clone, Copy)]
pub struct Lateness {
    /// That of the entries' times, within which order cannot be told.
    pub unit: &'static str,
    /// The runs from this one on have stored what comes before the entries in their own log.
    pub first_run: i64,
}

/// What an entry takes for granted, which only its key's earlier state can confirm.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Premise {
    /// A delete that follows an insert in one transaction. If the key had a row before that, the delete is of that
    /// row, and the inserted one stays.
    KeyWasVacant,
    /// A delete whose key may be a filler. Its other values must be those of the key's row.
    NamesItsRow,
    /// An update that would not show it if it changed the key. So the key must have a row.
    KeepsKey,
    /// The same, where the key may be the source's primary key, whose change would be shown.
    LikelyKeepsKey,
}

impl Spooled for Premise {
    type Shared = ();
}

/// A value that an entry leaves out because it is unchanged.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct UnchangedValue {
    pub line: i64,
    /// An index of `Links::unchanged_columns`.
    pub column: usize,
    pub origin: Origin,
}

impl Spooled for UnchangedValue {
    type Shared = ();
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Origin {
    pub line: i64,
    /// The value is the stored one of that line's key, and not the line's own.
    pub stored: bool,
}
