//! What each polled table's run starts from, read for all tables at once. A statement costs DuckDB a millisecond or two,
//! and for a small table with nothing new, statements are the whole cost.

use std::collections::HashMap;

use annals_core::error::Result;
use annals_core::source::admission::SourceRecord;
use annals_core::source::checkpoint::Checkpoint;

use crate::catalog::columns::History;
use crate::catalog::{checkpoints, ledger, sources};
use crate::table::Table;
use crate::warehouse::Warehouse;

/// By table, for those without shards. An entry serves once, since the table's run outdates it.
#[derive(Default)]
pub struct Prefetch(HashMap<String, Prefetched>);

pub struct Prefetched {
    pub(super) table: Table,
    pub(super) history: History,
    pub(super) checkpoint: Option<Checkpoint>,
    pub(super) sources: Vec<SourceRecord>,
}

impl Prefetch {
    pub fn read(warehouse: &Warehouse) -> Result<Self> {
        let ((mut histories, checkpoints), (tables, mut sources)) = warehouse.side_by_side(
            |second| Ok((History::of_every_table(second)?, checkpoints::of_every_table(second)?)),
            // The warehouse remembers the number, so the first run need not ask.
            || {
                ledger::next_run(warehouse)
                    .and_then(|_| Ok((Table::every(warehouse)?, sources::of_every_table(warehouse)?)))
            },
        )?;
        let unsharded = checkpoints.into_iter().filter(|found| found.shard.is_none());
        let mut checkpoints: HashMap<_, _> = unsharded.map(|found| (found.table, found.checkpoint)).collect();
        let entry = |table: Table| {
            let (history, checkpoint) =
                (histories.remove(&table.id).unwrap_or_default(), checkpoints.remove(&table.name));
            let sources = sources.remove(&table.name).unwrap_or_default();
            (table.name.clone(), Prefetched { table, history, checkpoint, sources })
        };
        Ok(Self(tables.into_iter().map(entry).collect()))
    }

    pub fn take(&mut self, table: &str) -> Option<Prefetched> {
        self.0.remove(table)
    }
}
