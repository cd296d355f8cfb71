//! Events whose effect depends on the rows before them, so that nothing may be put in between.

use std::collections::HashMap;

use annals_core::change::Change;
use annals_core::change::event::Event;
use annals_core::error::{Error, Result};
use annals_core::source::catalog::{Delivered, Reliance};
use annals_core::spool::Spool;
use annals_core::value::time::Time;
use itertools::Itertools;

use super::Events;
use super::keys::Keys;

/// What is to be recorded of the events.
pub(super) fn marks(events: &Events, keys: &Keys) -> Result<Spool<Delivered>> {
    let mark = |event: &Event, just_deleted: Option<u64>| {
        let relying = event.changes.iter().filter(|change| change.relies_on_the_past());
        // An insert that leaves a value out is the row that was just deleted, under a new key.
        let origins = relying.map(|change| match change {
            Change::Insert(..) if just_deleted.is_some() => just_deleted,
            _ => keys.before(change),
        });
        let reliance = match origins.dedup().at_most_one() {
            Ok(None) => Reliance::None,
            Ok(Some(Some(key))) => Reliance::Key(key),
            _ => Reliance::All,
        };
        Some(Delivered { at: event.at?, digest: event.identity?, reliance })
    };
    let (mut marks, mut just_deleted) = (Spool::default(), None);
    events.scan(|_, event| {
        if !event.changes.iter().any(Change::is_bad) {
            marks.extend(mark(event, just_deleted));
        }
        just_deleted = if event.is_delete() { keys.after(&event.changes[0]) } else { None };
    })?;
    Ok(marks)
}

/// Refuses late events that a stored one needed first. `relying` is what `Catalog::relying_since` gives.
pub(super) fn refuse_if_relied_on(
    relying: &HashMap<Option<u64>, (Time, i64)>,
    events: &Events,
    keys: &Keys,
    label: &str,
) -> Result<()> {
    let needed_by = |event: &Event| {
        let subjects = match event.is_truncate() {
            true => relying.keys().copied().collect_vec(),
            false => keys.of(event).into_iter().map(Some).chain([None]).collect(),
        };
        let later =
            subjects.iter().filter_map(|key| relying.get(key)).filter(|(at, _)| event.at.is_some_and(|own| own <= *at));
        later.map(|(_, run)| *run).max()
    };
    let mut run = None;
    if !relying.is_empty() {
        events.scan(|_, event| run = run.max(needed_by(event)))?;
    }
    let Some(run) = run else { return Ok(()) };
    Err(Error::refused(format!(
        "{label} comes late, and run {run} has a truncate or an unchanged value that needed it first"
    ))
    .with_hint(format!("undo run {run}, and load the events in the log's order, or all in one input")))
}
