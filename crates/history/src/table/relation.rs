//! The relations that the history logic works on.

use std::fmt;

/// A table in an engine. `Display` gives the name that statements know it by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relation {
    /// The open segments of the table with this id.
    Open(i64),
    /// Its closed segments.
    Closed(i64),
    /// What its runs have observed, and its segments cannot tell.
    Notes(i64),
    /// The changes that some sink of it lacks.
    Changes(i64),
    /// The segments that late loads, undos and the like have taken out of its timeline.
    Displaced(i64),
    /// The result of a step. It lasts until the transaction ends.
    Temporary(&'static str),
}

/// The input's rows that may be changes, and the keys that it ends: the stored columns, `fingerprint`, `observed_at`,
/// `gone`, `line` and `seq`.
pub(crate) const INCOMING: Relation = Relation::Temporary("incoming");
/// For each row of `INCOMING` whose key was live, the segment then in force, and how the two differ.
pub(crate) const PRIOR: Relation = Relation::Temporary("prior");
/// The input's bad rows: `line`, `reason` and `record`.
pub(crate) const REJECTED: Relation = Relation::Temporary("rejected");
/// The keys of which the input says nothing, since their rows were bad.
pub(crate) const QUARANTINED: Relation = Relation::Temporary("quarantined");
/// The values of the scope's columns that a partial snapshot has.
pub(crate) const SCOPE: Relation = Relation::Temporary("scope");

impl fmt::Display for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Open(id) => write!(f, "_annals.t{id}_open"),
            Self::Closed(id) => write!(f, "_annals.t{id}_closed"),
            Self::Notes(id) => write!(f, "_annals.t{id}_notes"),
            Self::Changes(id) => write!(f, "_annals.t{id}_changes"),
            Self::Displaced(id) => write!(f, "_annals.t{id}_displaced"),
            Self::Temporary(name) => f.write_str(name),
        }
    }
}
