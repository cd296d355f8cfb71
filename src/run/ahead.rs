//! What each table's run starts from, read for all tables at once. A statement costs DuckDB a millisecond or two,
//! and for a small table with nothing new, statements are the whole cost.

use std::collections::HashMap;

use super::cursor::Cursor;
use super::ingest::Target;
use crate::config::Settings;
use crate::error::Result;
use crate::warehouse::position::Position;
use crate::warehouse::schema::History;
use crate::warehouse::{Table, Warehouse, ledger};

#[derive(Default)]
pub(super) struct Ahead(HashMap<String, (Table, History, Option<Position<Cursor>>)>);

impl Ahead {
    pub(super) fn read(warehouse: &Warehouse) -> Result<Self> {
        let ((mut histories, mut positions), tables) = warehouse.side_by_side(
            |second| Ok((History::of_every_table(second)?, Position::select(second, "true")?)),
            // The warehouse remembers the number, so the first run need not ask.
            || ledger::next_run(warehouse).and_then(|_| Table::every(warehouse)),
        )?;
        let entry = |table: Table| {
            let (history, position) = (histories.remove(&table.id).unwrap_or_default(), positions.remove(&table.name));
            (table.name.clone(), (table, history, position))
        };
        Ok(Self(tables.into_iter().map(entry).collect()))
    }

    /// An entry serves once, since the table's run outdates it. After that, the warehouse is asked.
    pub(super) fn take(
        &mut self,
        warehouse: &Warehouse,
        name: &str,
        settings: &Settings,
    ) -> Result<(Target, Option<Position<Cursor>>)> {
        let Some((table, history, position)) = self.0.remove(name) else {
            return Ok((Target::resolve(warehouse, name, settings, true)?, Position::read(warehouse, name.trim())?));
        };
        Ok((Target { history: Some(history), ..Target::of(Some(table), name, settings, true)? }, position))
    }
}
