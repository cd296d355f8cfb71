//! Which database a connection leads to, and which life of it. A position means nothing in any other.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// What tells one source from another. A part that the database does not give is empty.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    /// Its url, without a user or a password.
    pub address: String,
    /// The server's own lasting name. A copy of its disk may have the same.
    pub server: String,
    pub database: String,
    /// That of the table which is read.
    pub schema: String,
    /// Changes whenever the server starts, or the file is replaced. No copy has the same.
    pub instance: String,
}

/// What a database says of itself when a connection is made.
#[derive(Clone, Default)]
pub struct Incarnation {
    pub identity: Identity,
    /// Changes when the database is restored to a point in time, or made anew.
    pub timeline: String,
    /// A number that only a restore lowers.
    pub counter: Option<u64>,
    /// It replays another server's rows. They fire no trigger, and may be timestamped long before they arrive.
    pub is_replica: bool,
    /// How far it has replayed. This shows a replica that is stopped just now.
    pub replayed: String,
}

/// What a table's storage shows within a view.
pub struct Storage {
    /// Changes when the table is made anew, or rewritten in a way that timestamps, triggers and logs do not show.
    pub version: String,
    /// Its rows stand still in a view.
    pub is_transactional: bool,
}

impl Default for Storage {
    fn default() -> Self {
        Self { version: String::new(), is_transactional: true }
    }
}

impl Identity {
    /// That of one table's source. A file in the warehouse's `folder` is known by its place there, so that the two
    /// can move together.
    pub fn of_table(&self, schema: Option<&str>, folder: Option<&Path>) -> Self {
        let file = self.address.strip_prefix("sqlite://").zip(folder);
        let nearby = file.and_then(|(file, folder)| Path::new(file).strip_prefix(folder).ok());
        Self {
            address: nearby.map_or_else(|| self.address.clone(), |file| format!("sqlite://{}", file.display())),
            schema: schema.unwrap_or_default().into(),
            ..self.clone()
        }
    }

    /// A server that has another address and has started at another time may be a copy, so it counts as another.
    pub fn is_same_source(&self, other: &Self) -> bool {
        let agree = |a: &str, b: &str| a == b || a.is_empty() || b.is_empty();
        let is_same_instance = self.instance == other.instance && !self.instance.is_empty();
        agree(&self.server, &other.server)
            && agree(&self.database, &other.database)
            && agree(&self.schema, &other.schema)
            && (self.address == other.address || is_same_instance)
    }

    /// Its name in a message that also names `other`, with as much as tells the two apart.
    pub fn beside(&self, other: &Self) -> String {
        let parts = [
            ("schema", &self.schema, &other.schema),
            ("database", &self.database, &other.database),
            ("server", &self.server, &other.server),
        ];
        match parts.into_iter().find(|(_, own, others)| own != others && self.address == other.address) {
            Some((part, own, _)) => format!("{self} ({part} {own})"),
            None => self.to_string(),
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.address)
    }
}
