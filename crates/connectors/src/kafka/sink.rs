//! Sends each table's changes to its topic, as JSON.

use annals_core::config::ChangeMode;
use annals_core::error::Result;
use annals_core::row::{Row, rows_as_text};
use annals_core::sink::{Backlog, Feed, Sink, WarehouseState};

use super::Producer;
use super::broker::Broker;

/// A topic cannot say what it has, so a delivery that was cut short is repeated from the sink's offset.
impl Sink for Broker {
    fn deliver(&mut self, feed: &dyn Feed) -> Result<()> {
        // A producer that has failed may still hold messages, so no other table uses it.
        let mut idle = None;
        feed.offer_changes(&mut |backlog| {
            let producer = idle.take().map_or_else(|| Producer::connect(self), Ok)?;
            send(&producer, backlog)?;
            idle = Some(producer);
            Ok(backlog.end())
        })
    }

    /// A topic learns that a table is gone from the deletes in its backlog.
    fn remove(&mut self, _: &[String], _: &WarehouseState) -> Result<()> {
        Ok(())
    }
}

fn send(producer: &Producer, backlog: &dyn Backlog) -> Result<()> {
    let (topic, key) = (backlog.topic(), backlog.key());
    backlog.read(&mut |batch| {
        rows_as_text(batch, false, |row| {
            let (headings, cells): (Vec<_>, Vec<_>) =
                key.iter().map(|at| (row.headings[*at].clone(), row.cells[*at])).unzip();
            let key = Row { headings: &headings, cells: &cells, marks: "" }.json();
            producer.send(topic, &key, Some(&row.json()))?;
            // A message without a value lets a compacted topic drop the key.
            if backlog.mode() == ChangeMode::Upsert && row.cells[0] == Some("-D") {
                producer.send(topic, &key, None)?;
            }
            Ok(())
        })
    })?;
    producer.flush()
}
