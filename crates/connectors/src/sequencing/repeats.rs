//! Tells the events that were delivered before from those that only look like them.

use std::collections::{HashMap, HashSet};

use annals_core::change::Change;
use annals_core::change::event::Event;
use annals_core::error::Result;
use annals_core::source::catalog::{Catalog, StoredTable};
use annals_core::value::time::Time;
use itertools::Itertools;

use super::clock::Clock;
use super::keys::Keys;

/// Returns the new events, and how many changes were delivered before. `follows` says that the events come right
/// after the stored ones.
pub(crate) fn without_repeats(
    catalog: &dyn Catalog,
    table: Option<&StoredTable>,
    mut events: Vec<Event>,
    keys: &Keys,
    clock: &Clock,
    follows: bool,
) -> Result<(Vec<Event>, u64)> {
    number_twins(&mut events, keys);
    let marks = events.iter().filter_map(mark).collect_vec();
    let stored = table.map(|table| catalog.delivered_among(table, &marks)).transpose()?.unwrap_or_default();
    let mut seen = HashSet::with_capacity(marks.len());
    let is_new = |event: &Event| mark(event).is_none_or(|mark| seen.insert(mark) && !stored.contains_key(&mark));
    let mut kept = events.iter().map(is_new).collect_vec();
    let all = changes_in(&events);
    let end = if follows { events.len() } else { kept.iter().rposition(|is_new| *is_new).unwrap_or(0) };
    keep_possible_twins(&mut events, &mut kept, end, keys, clock);
    let events = events.into_iter().zip(kept).filter_map(|(event, is_kept)| is_kept.then_some(event));
    let events = events.map(reject_if_headless).collect_vec();
    let repeats = all - changes_in(&events);
    Ok((events, repeats))
}

fn mark(event: &Event) -> Option<(Time, u64)> {
    event.at.zip(event.identity)
}

fn changes_in(events: &[Event]) -> u64 {
    events.iter().map(|event| event.changes.len() as u64).sum()
}

/// An export may cut off a transaction that an earlier one had whole. That shows in its events being repeats.
fn reject_if_headless(mut event: Event) -> Event {
    for change in event.changes.iter_mut().filter(|change| event.is_headless && change.shape().is_some()) {
        *change = Change::bad(
            "its transaction began before the export, which may lack some of its changes",
            "export it again from an earlier SCN; what that repeats is harmless",
        );
    }
    event
}

/// Events that nothing in their log tells apart: a stretch of one time, transaction and position.
#[derive(Default)]
struct Stretch {
    shared: (Option<Time>, Option<u64>, Option<u64>),
    /// For each key, the identity of its last event and whether that was a delete. `None` is for a truncate.
    last: HashMap<Option<u64>, (u64, bool)>,
    /// How often each identity has come again.
    twins: HashMap<u64, u64>,
}

/// An insert, a delete and the same insert are three events. So one that comes again in its stretch, after another of
/// its key, gets an identity of its own.
fn number_twins(events: &mut [Event], keys: &Keys) {
    if events.iter().filter_map(mark).all_unique() {
        return;
    }
    let mut stretches = HashMap::<i32, Stretch>::new();
    for event in events {
        let Some(identity) = event.identity else { continue };
        let (stretch, shared) = (
            stretches.entry(event.log_position.partition()).or_default(),
            (event.at, event.transaction, event.position),
        );
        if stretch.shared != shared {
            *stretch = Stretch { shared, ..Stretch::default() };
        }
        let own = (identity, event.is_delete());
        let subjects = if event.is_truncate() { vec![None] } else { keys.of(event).into_iter().map(Some).collect() };
        let follows_another = subjects.iter().any(|key| stretch.last.get(key) != Some(&own));
        let twins = stretch.twins.entry(identity).and_modify(|twins| *twins += u64::from(follows_another)).or_insert(0);
        event.identity = Some(identity.wrapping_add(*twins));
        if event.is_truncate() {
            stretch.last.clear();
        }
        stretch.last.remove(&None);
        stretch.last.extend(subjects.into_iter().map(|key| (key, own)));
    }
}

/// A twin of a stored event may come at the start of the next input. Of the repeats before `end` that could be one,
/// this keeps each key's last change. If it is a repeat after all, it says what is stored.
fn keep_possible_twins(events: &mut [Event], kept: &mut [bool], end: usize, keys: &Keys, clock: &Clock) {
    let may_be_twin = |event: &Event| event.position.is_none() && clock.ends_as(event);
    let Some(first) = (0..end).find(|index| !kept[*index] && may_be_twin(&events[*index])) else { return };
    let mut later = HashSet::new();
    for index in (first..events.len()).rev() {
        let event = &mut events[index];
        let is_candidate = !kept[index] && index < end && may_be_twin(event);
        let subjects = keys.of(event);
        if event.is_truncate() {
            return;
        }
        if is_candidate {
            let is_last = |change: &Change| {
                [keys.before(change), keys.after(change)].iter().all(|key| key.is_some_and(|key| !later.contains(&key)))
            };
            event.changes.retain(is_last);
            kept[index] = !event.changes.is_empty();
        }
        later.extend(subjects);
    }
}
