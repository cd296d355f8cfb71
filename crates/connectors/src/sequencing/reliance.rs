//! Events whose effect depends on the rows before them, so that nothing may be put in between.

use annals_core::change::Change;
use annals_core::change::event::Event;
use annals_core::error::{Error, Result};
use annals_core::source::catalog::{Catalog, Delivered, Reliance, StoredTable};
use itertools::Itertools;

use super::keys::Keys;

/// What is to be recorded of the events.
pub(super) fn marks(events: &[Event], keys: &Keys) -> Vec<Delivered> {
    let previous = [None].into_iter().chain(events.iter().map(Some));
    let good = events.iter().zip(previous).filter(|(event, _)| !event.changes.iter().any(Change::is_bad));
    let mark = |(event, previous): (&Event, Option<&Event>)| {
        let relying = event.changes.iter().filter(|change| change.relies_on_the_past());
        // An insert that leaves a value out is the row that was just deleted, under a new key.
        let origins = relying.map(|change| match (change, previous.filter(|previous| previous.is_delete())) {
            (Change::Insert(..), Some(deleted)) => keys.after(&deleted.changes[0]),
            _ => keys.before(change),
        });
        let reliance = match origins.dedup().at_most_one() {
            Ok(None) => Reliance::None,
            Ok(Some(Some(key))) => Reliance::Key(key),
            _ => Reliance::All,
        };
        Some(Delivered { at: event.at?, digest: event.identity?, reliance })
    };
    good.filter_map(mark).collect()
}

/// Refuses late events that a run before `first_run` needed first.
pub(super) fn refuse_if_relied_on(
    catalog: &dyn Catalog,
    table: &StoredTable,
    events: &[Event],
    keys: &Keys,
    first_run: i64,
    label: &str,
) -> Result<()> {
    let Some(since) = events.iter().filter_map(|event| event.at).min() else { return Ok(()) };
    let relying = catalog.relying_since(table, since, first_run)?;
    let needed_by = |event: &Event| {
        let subjects = match event.is_truncate() {
            true => relying.keys().copied().collect_vec(),
            false => keys.of(event).into_iter().map(Some).chain([None]).collect(),
        };
        let later =
            subjects.iter().filter_map(|key| relying.get(key)).filter(|(at, _)| event.at.is_some_and(|own| own <= *at));
        later.map(|(_, run)| *run).max()
    };
    let Some(run) = events.iter().filter(|_| !relying.is_empty()).filter_map(needed_by).max() else { return Ok(()) };
    Err(Error::refused(format!(
        "{label} comes late, and run {run} has a truncate or an unchanged value that needed it first"
    ))
    .with_hint(format!("undo run {run}, and load the events in the log's order, or all in one input")))
}
