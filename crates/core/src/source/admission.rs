//! Whether a table may be read from the database that its source now leads to.

use super::identity::Identity;
use crate::error::{Error, OrFail, Result};

#[derive(Clone, Default)]
pub struct Admission {
    /// If the table was last read from another database, the words that name both. Its position is then worthless.
    pub change: Option<String>,
    /// The identity, unless it is stored just so, and the first run of the record that it updates.
    unsaved: Option<(Identity, Option<i64>)>,
}

impl Admission {
    /// `records` are the table's. A return to a database that it has left is refused, unless it is `accepted`.
    pub fn of(records: &[SourceRecord], identity: Identity, accepted: bool) -> Result<Self> {
        let read = |record: &SourceRecord| serde_json::from_str(&record.identity).or_fail("reading a table's source");
        let known: Vec<Identity> = records.iter().map(read).collect::<Result<_>>()?;
        let Some(((last, earlier), record)) = known.split_last().zip(records.last()) else {
            return Ok(Self { change: None, unsaved: Some((identity, None)) });
        };
        if last.is_same_source(&identity) {
            return Ok(Self {
                change: None,
                unsaved: (*last != identity).then_some((identity, Some(record.first_run))),
            });
        }
        let change =
            format!("it was read from {}, and its source is now {}", last.beside(&identity), identity.beside(last));
        if !accepted && earlier.iter().any(|left| left.is_same_source(&identity)) {
            return Err(Error::refused(format!("{change}, which it has left before")).with_hint(
                "if two configs share this warehouse, give each its own. If the table has really moved back, use `run --accept-source`",
            ));
        }
        Ok(Self { change: Some(change), unsaved: Some((identity, None)) })
    }

    /// The record to add, or to put in the place of that of the same first run, once `run` has read the table.
    pub fn record(&self, run: i64) -> Result<Option<SourceRecord>> {
        let Some((identity, first_run)) = &self.unsaved else { return Ok(None) };
        let identity = serde_json::to_string(identity).or_fail("saving a table's source")?;
        Ok(Some(SourceRecord { first_run: first_run.unwrap_or(run), identity }))
    }
}

/// One stretch of a table's runs that read the same database.
#[derive(Clone)]
pub struct SourceRecord {
    pub first_run: i64,
    /// JSON.
    pub identity: String,
}
