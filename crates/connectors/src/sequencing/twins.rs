//! Twins: events that are the same text, at the same time, and are still two changes.

use std::collections::HashMap;

use annals_core::change::Change;
use annals_core::change::event::Event;
use annals_core::error::Result;
use annals_core::value::time::Time;

use super::Events;
use super::clock::Clock;
use super::keys::Keys;

/// Events that nothing in their log tells apart: a stretch of one time, transaction and position.
#[derive(Default)]
struct Stretch {
    shared: (Option<Time>, Option<u64>, Option<u64>),
    /// For each key whose last event may have a twin, that event's identity and whether it was a delete. `None` is for a
    /// truncate.
    last: HashMap<Option<u64>, (u64, bool)>,
    /// How often each identity has come again.
    twins: HashMap<u64, u64>,
}

/// An insert, a delete and the same insert are three events. So one that comes again in its stretch, after another of
/// its key, gets an identity of its own. `is_shared` says of each event whether another has its time and identity.
pub(super) fn numbered(events: Events, is_shared: &[bool], keys: &Keys) -> Result<Events> {
    let mut stretches = HashMap::<i32, Stretch>::new();
    events.rewrite(|index, mut event| {
        let Some(identity) = event.identity.filter(|_| !event.is_continuation) else { return Some(event) };
        let stretch = stretches.entry(event.log_position.partition()).or_default();
        let shared = (event.at, event.transaction, event.position);
        if stretch.shared != shared {
            *stretch = Stretch { shared, ..Stretch::default() };
        }
        let own = (identity, event.is_delete());
        let subjects = if event.is_truncate() { vec![None] } else { keys.of(&event).into_iter().map(Some).collect() };
        if is_shared[index] {
            let follows_another = subjects.iter().any(|key| stretch.last.get(key) != Some(&own));
            let twins = stretch.twins.entry(identity).and_modify(|twins| *twins += u64::from(follows_another));
            event.identity = Some(identity.wrapping_add(*twins.or_insert(0)));
        }
        if event.is_truncate() {
            stretch.last.clear();
        }
        stretch.last.remove(&None);
        for key in subjects {
            match is_shared[index] {
                true => stretch.last.insert(key, own),
                false => stretch.last.remove(&key),
            };
        }
        Some(event)
    })
}

/// A twin of a stored event may come at the start of the next input. Of the repeats that could be one, each key's last
/// change is kept. If it is a repeat after all, it says what is stored.
pub(super) struct PossibleTwins<'a> {
    keys: &'a Keys<'a>,
    /// For each key whose last event could be one, that event's index.
    last: HashMap<u64, usize>,
}

impl<'a> PossibleTwins<'a> {
    /// `is_new` tells of the events up to the last at which one may be.
    pub(super) fn among(events: &Events, is_new: &[bool], keys: &'a Keys, clock: &Clock) -> Result<Self> {
        let mut last = HashMap::new();
        events.scan(|index, event| {
            if event.is_truncate() {
                last.clear();
            } else if is_new.get(index) == Some(&false) && event.position.is_none() && clock.ends_as(event) {
                last.extend(keys.of(event).into_iter().map(|key| (key, index)));
            } else if !last.is_empty() {
                keys.of(event).iter().for_each(|key| _ = last.remove(key));
            }
        })?;
        Ok(Self { keys, last })
    }

    /// Leaves a repeat only the changes that are to be kept, and returns whether it has any.
    pub(super) fn cut_down(&self, index: usize, repeat: &mut Event) -> bool {
        let is_last = |key: Option<u64>| key.and_then(|key| self.last.get(&key)) == Some(&index);
        let is_kept = |change: &Change| is_last(self.keys.before(change)) && is_last(self.keys.after(change));
        repeat.changes.retain(|change| !self.last.is_empty() && is_kept(change));
        !repeat.changes.is_empty()
    }
}
