//! Whether a table may be read from the database that its source now leads to.

use annals_connectors::sql::identity::Identity;
use annals_core::error::{Error, OrFail, Result};
use annals_history::catalog::sources::{self, SourceRecord};
use annals_history::warehouse::Warehouse;

#[derive(Clone, Default)]
pub(super) struct Admission {
    /// If the table was last read from another database, the words that name both. Its position is then worthless.
    pub(super) change: Option<String>,
    /// The identity, unless it is stored just so, and the first run of the record that it updates.
    unsaved: Option<(Identity, Option<i64>)>,
}

impl Admission {
    /// `records` are the table's. A return to a database that it has left is refused, unless it is `accepted`.
    pub(super) fn of(records: &[SourceRecord], identity: Identity, accepted: bool) -> Result<Self> {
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

    /// In the transaction of the run that has read the table.
    pub(super) fn save(&self, warehouse: &Warehouse, table: &str, run: i64) -> Result<()> {
        let Some((identity, first_run)) = &self.unsaved else { return Ok(()) };
        let identity = serde_json::to_string(identity).or_fail("saving a table's source")?;
        sources::save(warehouse, table, &SourceRecord { first_run: first_run.unwrap_or(run), identity })
    }
}
