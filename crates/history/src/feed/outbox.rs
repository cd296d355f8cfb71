//! What a topic is still to be sent in a shape that its table no longer has, or for a table that is gone.
//!
//! A consumer knows a row by its key. So where that changes, it is sent a delete of each row under the old one, and then
//! the current rows, as a sink that is new to the table would be.

use annals_core::config::ChangeMode;
use annals_core::error::{OrFail, Result};
use annals_core::sink::Backlog;
use annals_core::sql::Literal;
use annals_core::time;
use annals_core::value::ColumnType;
use arrow::array::RecordBatch;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::change_table;
use crate::catalog::sink_offsets;
use crate::table::Table;
use crate::warehouse::Warehouse;

/// What a topic gets when a table's shape ends.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    /// The changes that it lacks.
    Flush,
    /// Those, and a delete of each live row.
    Retract,
    /// Only a delete of each key that it may have, with no other value.
    Erase,
}

#[derive(Serialize, Deserialize)]
struct Shape {
    table: String,
    topic: String,
    mode: ChangeMode,
    columns: Vec<(String, ColumnType)>,
    key: Vec<usize>,
    end: i64,
}

pub(super) struct Outbox<'a> {
    warehouse: &'a Warehouse,
    id: i64,
    pub(super) sink: String,
    shape: Shape,
}

/// Comes before the table changes. `change_table::record` then takes each of its sinks for a new one.
pub(crate) fn end_shape(warehouse: &Warehouse, table: &mut Table, ending: Ending) -> Result<()> {
    let (Some(changes), Some(last)) = (table.changes(), table.last_change) else { return Ok(()) };
    let mode = table.settings.mode.unwrap_or_default();
    // It has only ever been told of new rows, and these are none.
    if mode == ChangeMode::Append && ending == Ending::Retract {
        return Ok(());
    }
    let (open, keys) = (table.open(), table.keys("v"));
    let deleted = match ending {
        _ if mode == ChangeMode::Append => format!("FROM {open} LIMIT 0"),
        Ending::Flush => format!("FROM {open} LIMIT 0"),
        Ending::Retract => format!("FROM {open}"),
        Ending::Erase => format!("SELECT {keys} FROM {open} v UNION SELECT {keys} FROM {changes} v"),
    };
    let end = last + warehouse.count(&format!("SELECT count(*) FROM ({deleted})"))?.cast_signed();
    let (topic, key) = (table.topic().into(), change_table::key_positions(table));
    let shape = serde_json::json!(Shape {
        table: table.name.clone(),
        topic,
        mode,
        columns: change_table::sent_types(table),
        key,
        end
    })
    .to_string();
    for (sink, offset) in sink_offsets::of_table(warehouse, table)? {
        let id = warehouse.count("SELECT coalesce(max(outbox_id), 0) + 1 FROM _annals.outboxes")?;
        warehouse.execute(&format!(
            "CREATE TABLE _annals.outbox_{id} AS
             SELECT v.sequence AS _annals_sequence, {columns} FROM (
                 FROM {changes} v WHERE {is_kept} AND {is_unsent}
                 UNION ALL BY NAME
                 SELECT {last} + row_number() OVER (ORDER BY {keys}) AS sequence, '-D' AS change, {now} AS changed_at, *
                 FROM ({deleted}) v) v;
             INSERT INTO _annals.outboxes VALUES ({id}, {}, {}, {})",
            table.id,
            sink.sql(),
            shape.sql(),
            columns = change_table::sent_columns(table),
            is_kept = ending != Ending::Erase,
            is_unsent = change_table::is_unsent(&sink, offset),
            now = time::now().sql()
        ))?;
        sink_offsets::remove(warehouse, table, &sink)?;
    }
    table.last_change = Some(end);
    change_table::trim(warehouse, table)
}

/// Drops a table's outboxes, since they may hold what is being erased. Returns a warning if it had any.
pub fn discard(warehouse: &Warehouse, table: &Table) -> Result<Option<String>> {
    let own = Outbox::select(warehouse, &format!("table_id = {}", table.id))?;
    own.iter().try_for_each(Outbox::remove)?;
    let topics = own.iter().map(|outbox| &outbox.shape.topic).unique().join(", ");
    Ok((!own.is_empty())
        .then(|| format!("the topic {topics} will not get what it lacked from before the last `alter`")))
}

impl<'a> Outbox<'a> {
    /// Oldest first.
    pub(super) fn all(warehouse: &'a Warehouse) -> Result<Vec<Self>> {
        Self::select(warehouse, "true")
    }

    fn select(warehouse: &'a Warehouse, condition: &str) -> Result<Vec<Self>> {
        let sql = format!("SELECT outbox_id, sink, shape FROM _annals.outboxes WHERE {condition} ORDER BY outbox_id");
        let outbox = |(id, sink, shape): (i64, String, String)| {
            Ok(Self { warehouse, id, sink, shape: serde_json::from_str(&shape).or_fail("reading an outbox")? })
        };
        warehouse.rows(&sql, |row| row.try_into())?.into_iter().map(outbox).collect()
    }

    pub(super) fn table(&self) -> &str {
        &self.shape.table
    }

    pub(super) fn remove(&self) -> Result<()> {
        self.warehouse.execute(&format!(
            "DROP TABLE _annals.outbox_{0}; DELETE FROM _annals.outboxes WHERE outbox_id = {0}",
            self.id
        ))
    }
}

impl Backlog for Outbox<'_> {
    fn topic(&self) -> &str {
        &self.shape.topic
    }

    fn mode(&self) -> ChangeMode {
        self.shape.mode
    }

    fn columns(&self) -> Vec<(String, ColumnType)> {
        self.shape.columns.clone()
    }

    fn key(&self) -> Vec<usize> {
        self.shape.key.clone()
    }

    fn end(&self) -> i64 {
        self.shape.end
    }

    fn read(&self, take: &mut dyn FnMut(&RecordBatch) -> Result<()>) -> Result<()> {
        let sql =
            format!("SELECT * EXCLUDE (_annals_sequence) FROM _annals.outbox_{} ORDER BY _annals_sequence", self.id);
        self.warehouse.stream(&sql, |batch| take(&batch)).map(drop)
    }
}
