//! What a connector's settings may have lost or garbled before annals met its events.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caution {
    pub risk: Risk,
    /// A column's name, or a setting's.
    pub subject: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Risk {
    Encoded,
    UnchangedAsNull,
    NullAsDefault,
    RoundedInterval,
    NoTransactions,
}

impl Risk {
    /// Whether it is a fact about the set-up, which a table need be told only once.
    pub fn is_told_once(self) -> bool {
        self != Self::UnchangedAsNull
    }

    /// `subjects` is a list.
    pub fn warning(self, subjects: &str) -> String {
        match self {
            Self::Encoded => format!(
                "the events have no schema, and were stored as they are. A decimal or binary value comes as Base64, and \
                 a date or a time as a number, which may be so in: {subjects}. If it is, undo this run, and give each \
                 such column its type with types = {{ <column> = \"date\" }} (--types), or set the converter's \
                 schemas.enable=true"
            ),
            Self::UnchangedAsNull => format!(
                "NULL was stored in {subjects}, but Debezium also sends null for a large array that an update left \
                 alone. To tell them apart, run ALTER TABLE ... REPLICA IDENTITY FULL"
            ),
            Self::NullAsDefault => format!(
                "the converter sends a column's default in place of NULL, which may be so in: {subjects}. Set its \
                 replace.null.with.default=false, or for Avro ignore.default.for.nullables=true, if that is not done"
            ),
            Self::RoundedInterval => format!(
                "the intervals in {subjects} come as microseconds, with months of an average length. Set the \
                 connector's interval.handling.mode=string"
            ),
            Self::NoTransactions => format!(
                "the events do not tell which were committed together, so an instant may show half of a transaction. \
                 Set {subjects}"
            ),
        }
    }
}

/// Gathers each caution once for each of the source's tables.
#[derive(Default)]
pub struct Cautions {
    /// A digest of the table whose event is being read.
    pub table: u64,
    noted: HashSet<u64>,
    fresh: Vec<Caution>,
}

impl Cautions {
    pub fn note(&mut self, risk: Risk, subject: &str) {
        if self.noted.insert(xxh3_64_with_seed(subject.as_bytes(), self.table.wrapping_add(risk as u64))) {
            self.fresh.push(Caution { risk, subject: subject.into() });
        }
    }

    pub fn take(&mut self) -> Vec<Caution> {
        std::mem::take(&mut self.fresh)
    }
}
