//! What each table's run starts from, read for all tables at once. A statement costs DuckDB a millisecond or two,
//! and for a small table with nothing new, statements are the whole cost.

use std::collections::HashMap;

use annals_core::config::Settings;
use annals_core::error::Result;
use annals_history::catalog::checkpoints::Checkpoint;
use annals_history::catalog::columns::History;
use annals_history::catalog::ledger;
use annals_history::catalog::sources::{self, SourceRecord};
use annals_history::table::Table;
use annals_history::warehouse::Warehouse;

use super::ingest::Target;
use super::poll::{Cursor, Start};

#[derive(Default)]
pub(super) struct Ahead(HashMap<String, Stored>);

struct Stored {
    table: Table,
    history: History,
    position: Option<Checkpoint<Cursor>>,
    sources: Vec<SourceRecord>,
}

impl Ahead {
    pub(super) fn read(warehouse: &Warehouse) -> Result<Self> {
        let ((mut histories, mut positions), (tables, mut sources)) = warehouse.side_by_side(
            |second| Ok((History::of_every_table(second)?, Checkpoint::select(second, "true")?)),
            // The warehouse remembers the number, so the first run need not ask.
            || {
                ledger::next_run(warehouse)
                    .and_then(|_| Ok((Table::every(warehouse)?, sources::of_every_table(warehouse)?)))
            },
        )?;
        let entry = |table: Table| {
            let (history, position) = (histories.remove(&table.id).unwrap_or_default(), positions.remove(&table.name));
            let sources = sources.remove(&table.name).unwrap_or_default();
            (table.name.clone(), Stored { table, history, position, sources })
        };
        Ok(Self(tables.into_iter().map(entry).collect()))
    }

    /// An entry serves once, since the table's run outdates it. After that, the warehouse is asked.
    pub(super) fn take(&mut self, warehouse: &Warehouse, name: &str, settings: &Settings) -> Result<Start> {
        let Some(Stored { table, history, position, sources }) = self.0.remove(name) else {
            return Ok(Start {
                target: Target::resolve(warehouse, name, settings, true)?,
                position: Checkpoint::read(warehouse, name.trim())?,
                sources: sources::of_table(warehouse, name.trim())?,
            });
        };
        let target = Target { history: Some(history), ..Target::of(Some(table), name, settings, true)? };
        Ok(Start { target, position, sources })
    }
}
