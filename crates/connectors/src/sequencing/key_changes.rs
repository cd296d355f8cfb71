//! Puts the two halves of a change of key in order.

use annals_core::change::Change;
use annals_core::change::event::{Event, SourceOrder};
use annals_core::error::Result;

use super::Events;
use super::keys::Keys;

/// One half of a change of key.
struct Half {
    is_delete: bool,
    shared: (Option<u64>, SourceOrder),
    keys: Vec<u64>,
}

impl Half {
    fn of(event: &Event, keys: &Keys) -> Option<Self> {
        let shared = (event.transaction, event.source_order?);
        let is_insert = matches!(&event.changes[..], [change @ Change::Insert(..)] if change.relies_on_the_past());
        (is_insert || event.is_delete()).then(|| Self { is_delete: !is_insert, shared, keys: keys.of(event) })
    }

    fn is_insert_of(&self, other: Option<&Self>) -> bool {
        !self.is_delete
            && other.is_some_and(|other| other.is_delete && other.shared == self.shared && other.keys != self.keys)
    }
}

/// Debezium tells of a new key by a delete and an insert with one source order, which may come from different partitions.
pub(super) fn with_old_keys_first(events: Events, keys: &Keys) -> Result<Events> {
    // The last two, as they will stand, and the indexes of the inserts that are to follow the next event.
    let (mut before, mut last, mut early) = (None, None::<Half>, Vec::new());
    events.scan(|index, event| {
        let own = Half::of(event, keys);
        if last.as_ref().is_some_and(|last| last.is_insert_of(own.as_ref()) && !last.is_insert_of(before.as_ref())) {
            early.push(index - 1);
            before = own;
        } else {
            before = std::mem::replace(&mut last, own);
        }
    })?;
    if early.is_empty() {
        return Ok(events);
    }
    let (mut swapped, mut held) = (Events::default(), None);
    for (index, event) in events.into_items().enumerate() {
        match early.binary_search(&index) {
            Ok(_) => held = Some(event?),
            Err(_) => swapped.extend([event?].into_iter().chain(held.take())),
        }
    }
    Ok(swapped)
}
