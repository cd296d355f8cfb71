//! Sends each table's changes to its topic, as JSON, or as Avro if there is a registry.

use annals_core::config::ChangeMode;
use annals_core::error::Result;
use annals_core::row::{Row, rows_as_text};
use annals_core::sink::{Backlog, Feed, Sink, WarehouseState};
use annals_core::value::to_text;
use itertools::izip;

use super::Producer;
use super::broker::Broker;
use crate::avro::registry::SchemaRegistry;
use crate::avro::writer::{Part, RecordWriter};

/// A topic cannot say what it has, so a delivery that was cut short is repeated from the sink's offset.
impl Sink for Broker {
    fn deliver(&mut self, feed: &dyn Feed) -> Result<()> {
        // A producer that has failed may still hold messages, so no other table uses it.
        let mut idle = None;
        feed.offer_changes(&mut |backlog| {
            let producer = idle.take().map_or_else(|| Producer::connect(self), Ok)?;
            send(&producer, self.registry.as_ref(), backlog)?;
            idle = Some(producer);
            Ok(backlog.end())
        })
    }

    /// A topic learns that a table is gone from the deletes in its backlog.
    fn remove(&mut self, _: &[String], _: &WarehouseState) -> Result<()> {
        Ok(())
    }
}

/// Hands over each change's key and value, and whether it is a delete.
type SendChange<'a> = &'a dyn Fn(&[u8], &[u8], bool) -> Result<()>;

const DELETE: &str = "-D";

fn send(producer: &Producer, registry: Option<&SchemaRegistry>, backlog: &dyn Backlog) -> Result<()> {
    let send = |key: &[u8], value: &[u8], is_delete: bool| {
        producer.send(backlog.topic(), key, Some(value))?;
        // A message without a value lets a compacted topic drop the key.
        if is_delete && backlog.mode() == ChangeMode::Upsert {
            producer.send(backlog.topic(), key, None)?;
        }
        Ok(())
    };
    match registry {
        Some(registry) => as_avro(registry, backlog, &send)?,
        None => as_json(backlog, &send)?,
    }
    producer.flush()
}

fn as_json(backlog: &dyn Backlog, send: SendChange) -> Result<()> {
    let key = backlog.key();
    backlog.read(&mut |batch| {
        rows_as_text(batch, false, |row| {
            let (headings, cells): (Vec<_>, Vec<_>) =
                key.iter().map(|at| (row.headings[*at].clone(), row.cells[*at])).unzip();
            let key = Row { headings: &headings, cells: &cells, marks: "" }.json();
            send(key.as_bytes(), row.json().as_bytes(), row.cells[0] == Some(DELETE))
        })
    })
}

fn as_avro(registry: &SchemaRegistry, backlog: &dyn Backlog, send: SendChange) -> Result<()> {
    let (topic, columns) = (backlog.topic(), &backlog.columns());
    let keys = RecordWriter::register(registry, topic, Part::Key, columns, &backlog.key())?;
    let values = RecordWriter::register(registry, topic, Part::Value, columns, &Vec::from_iter(0..columns.len()))?;
    backlog.read(&mut |batch| {
        izip!(keys.encode(batch)?, values.encode(batch)?, &to_text(batch.column(0))?)
            .try_for_each(|(key, value, change)| send(&key, &value, change == Some(DELETE)))
    })
}
