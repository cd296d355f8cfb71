//! Tells the events that were delivered before from those that only look like them.

use annals_core::change::Change;
use annals_core::change::event::Event;
use annals_core::error::Result;
use annals_core::source::catalog::{Catalog, TableState};
use annals_core::spool::Sorter;
use annals_core::time;
use annals_core::value::time::Time;
use itertools::Itertools;

use super::keys::Keys;
use super::pruned::PrunedPast;
use super::twins::{self, PossibleTwins};
use super::{Events, Stream};

/// The catalog is asked about so many events at once.
const EVENTS_A_LOOKUP: usize = 1 << 18;

pub(super) struct Repeats<'a> {
    pub(super) catalog: &'a dyn Catalog,
    pub(super) target: &'a TableState,
    pub(super) keys: &'a Keys<'a>,
    pub(super) stream: &'a Stream,
    /// The events come right after the stored ones.
    pub(super) follows: bool,
}

/// Each vector has one entry an event.
struct Found {
    is_new: Vec<bool>,
    /// Another event of the input has its time and its identity.
    is_shared: Vec<bool>,
    has_headless: bool,
    earliest: Option<Time>,
}

impl Repeats<'_> {
    /// Returns the new events, how many changes were delivered before, and a warning if that is not sure of them all.
    pub(super) fn drop_from(&self, mut events: Events) -> Result<(Events, u64, Option<String>)> {
        let mut found = self.find(&events)?;
        if found.is_shared.contains(&true) {
            events = twins::numbered(events, &found.is_shared, self.keys)?;
            found = self.find(&events)?;
        }
        let Found { mut is_new, has_headless, earliest, .. } = found;
        let warning =
            PrunedPast::of(self, earliest)?.map(|past| past.pass_over(&events, &mut is_new)).transpose()?.flatten();
        if !is_new.contains(&false) && !has_headless {
            return Ok((events, 0, warning));
        }
        let end = if self.follows { events.len() } else { is_new.iter().rposition(|is_new| *is_new).unwrap_or(0) };
        let possible_twins = PossibleTwins::among(&events, &is_new[..end], self.keys, &self.stream.ticks)?;
        let (mut repeats, mut is_kept) = (0, true);
        let events = events.rewrite(|index, mut event| {
            let changes = event.changes.len();
            if !event.is_continuation {
                is_kept = is_new[index] || possible_twins.cut_down(index, &mut event);
            }
            repeats += (changes - if is_kept { event.changes.len() } else { 0 }) as u64;
            is_kept.then(|| reject_if_headless(event))
        })?;
        Ok((events, repeats, warning))
    }

    /// A continuation is not new of itself.
    fn find(&self, events: &Events) -> Result<Found> {
        let (is_new, is_shared) = (vec![true; events.len()], vec![false; events.len()]);
        let (mut found, mut marks) =
            (Found { is_new, is_shared, has_headless: false, earliest: None }, Sorter::default());
        events.scan(|index, event| {
            found.has_headless |= event.is_headless;
            match event.at.zip(event.identity) {
                _ if event.is_continuation => found.is_new[index] = false,
                Some((at, identity)) => marks.push((at.timestamp_micros(), identity, index), ()),
                None => {}
            }
        })?;
        // In order of time, each lookup reads only its own stretch of what is stored.
        let (mut marks, mut previous) = (marks.sorted().peekable(), None);
        while marks.peek().is_some() {
            let some = marks.by_ref().take(EVENTS_A_LOOKUP);
            let some = some.map_ok(|((at, identity, index), ())| ((time::from_micros(at), identity), index));
            let (own, indexes): (Vec<_>, Vec<_>) = some.try_collect()?;
            found.earliest = found.earliest.or(own.first().map(|(at, _)| *at));
            let stored = self.target.stored.as_ref().map(|table| self.catalog.delivered_among(table, &own));
            let stored = stored.transpose()?.unwrap_or_default();
            for (mark, index) in own.into_iter().zip(indexes) {
                found.is_new[index] = !stored.contains_key(&mark);
                if let Some((_, earlier)) = previous.replace((mark, index)).filter(|(before, _)| *before == mark) {
                    (found.is_shared[earlier], found.is_shared[index], found.is_new[index]) = (true, true, false);
                }
            }
        }
        Ok(found)
    }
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
