//! How far a table has come, and what has become of it since an earlier such position.
//!
//! A run in order only adds segments and ends open ones, and those bear its number. So a copy needs no queue of changes,
//! however long it has been behind. Whatever else changes a table counts among its `restatements`.

use annals_core::error::Result;
use annals_core::sql::Literal;
use annals_core::value::time::Time;
use serde::{Deserialize, Serialize};

use crate::catalog::ledger::ERASES;
use crate::table::{Role, Table};
use crate::warehouse::{Warehouse, time_at};

/// Sinks store it, so later releases must read it, or else compare.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Position {
    /// The table's last run.
    run: i64,
    /// Tells that run from one of its number in a copy of the warehouse.
    started_at: Option<Time>,
    /// Moves on if the run takes a further batch.
    finished_at: Option<Time>,
    newest: Option<Time>,
    restatements: i64,
    /// How many segments were open.
    live: u64,
}

/// A table at its present position.
pub(super) struct Standing<'a> {
    pub(super) warehouse: &'a Warehouse,
    pub(super) table: Table,
    position: Position,
    /// The position as sinks store it.
    pub(super) text: String,
    /// Stands for all that has been erased from it, ignored or hashed.
    pub(super) withheld: String,
}

pub(super) enum Since {
    /// No segment has come or ended.
    Nothing,
    InOrder(NewSegments),
    Restated,
    Diverged,
}

pub(super) struct NewSegments {
    /// A query for the `version_id` of each segment that has come or ended.
    pub(super) versions: String,
    /// When the first of them ended, if any did.
    pub(super) first_end: Option<Time>,
}

impl<'a> Standing<'a> {
    pub(super) fn of(warehouse: &'a Warehouse, table: Table) -> Result<Self> {
        let sql = format!(
            "SELECT coalesce(max(run), 0), epoch_us(arg_max(started_at, run)), epoch_us(arg_max(finished_at, run)),
                    (SELECT count(*) FROM {}), concat(epoch_us(max(finished_at) FILTER ({ERASES})))
             FROM _annals.runs WHERE table_name = {} AND status IN ('loaded', 'undone')",
            table.open(),
            table.name.sql()
        );
        let (position, erased_at): (_, String) = warehouse.one(&sql, |row| {
            let (run, started_at, finished_at, live) = (row.get(0)?, time_at(row, 1)?, time_at(row, 2)?, row.get(3)?);
            let Table { newest, restatements, .. } = table;
            Ok((Position { run, started_at, finished_at, newest, restatements, live }, row.get(4)?))
        })?;
        let hidden =
            table.columns.iter().filter(|column| column.role == Role::Ignored || table.hashing(column).is_some());
        let withheld = hidden.fold(erased_at, |so_far, column| format!("{so_far} {}", column.id));
        Ok(Self { warehouse, table, text: serde_json::json!(position).to_string(), position, withheld })
    }

    pub(super) fn live_keys(&self) -> u64 {
        self.position.live
    }

    /// `earlier` is the `text` of a position.
    pub(super) fn since(&self, earlier: &str) -> Result<Since> {
        let Self { warehouse, position: now, .. } = self;
        // Format 1 does not count its restatements.
        let (Ok(then), 2..) = (serde_json::from_str::<Position>(earlier), warehouse.format) else {
            return Ok(Since::Restated);
        };
        if then == *now {
            return Ok(Since::Nothing);
        }
        let sql = format!(
            "SELECT epoch_us(restored_at), epoch_us(finished_at), coalesce(status = 'dropped' OR table_name <> {}, false)
             FROM _annals.format LEFT JOIN _annals.runs ON run = {} AND started_at = {}",
            self.table.name.sql(),
            then.run,
            then.started_at.sql()
        );
        let (restored_at, finished_at, is_of_another_table) =
            warehouse.one(&sql, |row| Ok((time_at(row, 0)?, time_at(row, 1)?, row.get(2)?)))?;
        if is_of_another_table {
            return Ok(Since::Restated);
        }
        let is_restated = then.restatements != now.restatements;
        let is_in_past = (finished_at.is_some() || then.run == 0)
            && then.restatements <= now.restatements
            && (is_restated || then.newest <= now.newest);
        match is_in_past {
            _ if restored_at > then.finished_at && (!is_in_past || finished_at != then.finished_at) => {
                Ok(Since::Restated)
            }
            false => Ok(Since::Diverged),
            true if is_restated => Ok(Since::Restated),
            true => self.in_order_since(&then, finished_at != then.finished_at),
        }
    }

    /// `has_gone_on` says that the position's run has taken further batches.
    fn in_order_since(&self, then: &Position, has_gone_on: bool) -> Result<Since> {
        let is_later = |run: &str, time: &str| match has_gone_on {
            true => format!("({run} >= {0} AND ({run} > {0} OR {time} > {1}))", then.run, then.newest.sql()),
            false => format!("{run} > {}", then.run),
        };
        let is_new = is_later("run", "observed_at");
        let begun = format!("FROM {} WHERE {is_new}", self.table.open());
        let ended = format!("FROM {} WHERE {}", self.table.closed(), is_later("end_run", "valid_to"));
        let sql = format!(
            "SELECT (SELECT count(*) {begun}), count(*) FILTER (NOT {is_new}), epoch_us(min(valid_to)) {ended}"
        );
        let (added, replaced, first_end): (u64, u64, _) =
            self.warehouse.one(&sql, |row| Ok((row.get(0)?, row.get(1)?, time_at(row, 2)?)))?;
        // Each segment that was open must still be open or have ended. Under `overwrite`, the next run drops the ended.
        Ok(if self.position.live + replaced != then.live + added {
            Since::Restated
        } else if added == 0 && first_end.is_none() {
            Since::Nothing
        } else {
            Since::InOrder(NewSegments {
                versions: format!("SELECT version_id {begun} UNION ALL SELECT version_id {ended}"),
                first_end,
            })
        })
    }
}

/// Lets the copies of the warehouse's tables go back to what a backup has.
pub fn mark_restored(warehouse: &Warehouse) -> Result<()> {
    warehouse.execute(&format!("UPDATE _annals.format SET restored_at = {}", annals_core::time::now().sql()))
}
