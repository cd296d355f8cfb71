//! Runs that read a database: a snapshot, or a poll of the window since the last run.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use xxhash_rust::xxh3::xxh3_128;

use super::ingest::{Ingest, Target};
use super::session::{Attempt, Session};
use crate::compare::Observing;
use crate::config::{Capture, Deletes, Location, Plan, Settings};
use crate::error::{Error, Result};
use crate::extract::Input;
use crate::extract::database::{self, Database, TableRead};
use crate::report::RunReport;
use crate::time::TICK;
use crate::warehouse::ledger::Kind;
use crate::warehouse::position::Position;

/// One connection a source, shared by its tables.
#[derive(Default)]
pub(super) struct Connections(HashMap<Option<String>, Box<dyn Database>>);

impl Connections {
    fn to(&mut self, source: &Option<String>, location: &Location) -> Result<&mut dyn Database> {
        Ok(match self.0.entry(source.clone()) {
            Entry::Occupied(known) => known.into_mut().as_mut(),
            Entry::Vacant(unknown) => unknown.insert(database::connect(location)?).as_mut(),
        })
    }
}

pub(super) fn run(
    session: &Session,
    (table, settings): (&str, &Settings),
    (connections, location): (&mut Connections, &Location),
    full: bool,
) -> Vec<RunReport> {
    let polled = settings.capture.is_some_and(|capture| capture != Capture::Snapshot);
    let label = settings.from.as_deref().unwrap_or(table);
    let start = |(): &()| Attempt::new(table, label, if polled { Kind::Poll } else { Kind::Snapshot });
    session.each(&[()], start, |(), attempt| {
        if settings.delta == Some(true) {
            return Err(Error::usage("delta is for files, and its source is a database")
                .with_hint("use capture = \"timestamp\""));
        }
        let target = Target::resolve(session.warehouse, table, settings, true)?;
        let mut read = TableRead::begin(connections.to(&settings.source, location)?, &target.plan)?;
        attempt.report.input.clone_from(&read.description().label);
        // Two runs within one tick of the source's clock, or a clock set back, must still follow each other.
        let at = target
            .stored
            .as_ref()
            .and_then(|table| table.newest)
            .map_or(read.clock, |newest| read.clock.max(newest + TICK));
        let ingest = |observing| Ingest { session, target: &target, observing, elsewhere: &[] };
        if !polled {
            return ingest(Observing::Snapshot(at)).run(&mut read, attempt);
        }
        let origin = origin(&target.plan, &read);
        let position = Position::read(session.warehouse, table)?.filter(|position| !full && position.origin == origin);
        if let Some(position) = position {
            read.restrict(position.last_load.min(read.clock) - target.plan.overlap, &target.plan);
        }
        let finds_deletes = full || settings.deletes != Some(Deletes::Ignore);
        ingest(Observing::Poll { at, finds_deletes }).run(&mut read, attempt)?;
        Position { last_load: read.clock, current_load: read.clock, origin }.save(session.warehouse, &target.plan.table)
    })
}

/// A digest of all that decides which rows and values a poll sees. When it changes, the old position is worthless.
fn origin(plan: &Plan, read: &TableRead) -> String {
    let Settings { source, from, query, updated, created, deleted, ignore, timezone, .. } = &plan.settings;
    let columns: Vec<_> = read.description().columns.iter().map(|column| &column.name).collect();
    let all = serde_json::json!([source, from, query, updated, created, deleted, ignore, timezone, columns]);
    format!("{:032x}", xxh3_128(all.to_string().as_bytes()))
}
