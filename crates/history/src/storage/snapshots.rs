//! A table's snapshots in force, as the temporary table `snapshots`, and what each can say about a key.
//!
//! Its columns are `run`, `taken_at`, `scoped`, `floor` and the scope's. A scoped snapshot has a row for each scope
//! value. `floor` is the time of the last complete snapshot before it: no search for "the next snapshot that saw this
//! key" that starts before its floor can end at it, which keeps such a join small.

use annals_core::error::Result;
use annals_core::sql::{self, Literal};
use annals_core::value::time::Time;

use crate::catalog::ledger;
use crate::engine::Engine;
use crate::table::Table;

pub(crate) struct Snapshots<'a> {
    table: &'a Table,
    any_rejects: bool,
}

impl<'a> Snapshots<'a> {
    pub(crate) fn stage(engine: &dyn Engine, table: &'a Table, since: Option<Time>) -> Result<Self> {
        let scope: String = table.scope().map(|column| format!(", {}", column.of("n"))).collect();
        let query = format!(
            "SELECT r.*{scope}
                 FROM (
                     SELECT run, as_of AS taken_at, scoped, rejected,
                            coalesce(max(as_of) FILTER (NOT scoped AND rejected = 0)
                                         OVER (ORDER BY as_of ROWS UNBOUNDED PRECEDING EXCLUDE GROUP),
                                     TIMESTAMPTZ '-infinity') AS floor
                     FROM _annals.runs
                     WHERE {in_force} AND kind = 'snapshot' AND as_of >= coalesce({since}, as_of)
                 ) r
                 LEFT JOIN (FROM {notes} WHERE kind = 'scope') n ON n.run = r.run
                 WHERE NOT r.scoped OR n.run IS NOT NULL",
            in_force = ledger::in_force(&table.name),
            since = since.sql(),
            notes = table.notes()
        );
        let snapshots = engine.exposing(&[table.notes()], || engine.create_from_warehouse("snapshots", &query))?;
        Ok(Self {
            table,
            any_rejects: engine.count(&|_| format!("SELECT count(*) FROM {snapshots} WHERE rejected > 0"))? > 0,
        })
    }

    /// Whether the snapshot `s` must hold `row`, if that row was live at its time.
    pub(crate) fn speaks_for(&self, row: &str) -> String {
        let in_scope = sql::all(self.table.scope().map(|column| format!("NOT {}", column.differs("s", row))));
        format!("(NOT s.scoped OR {in_scope}) AND {}", self.could_read(row))
    }

    /// Whether the snapshot `s` did not quarantine the key of `row`.
    pub(crate) fn could_read(&self, row: &str) -> String {
        if !self.any_rejects {
            return "true".into();
        }
        format!(
            "NOT EXISTS (SELECT 1 FROM {} q WHERE q.kind = 'quarantined' AND q.run = s.run AND {})",
            self.table.notes(),
            self.table.same_key("q", row)
        )
    }
}
