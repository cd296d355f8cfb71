//! Events from before the horizon of a `prune`, which keeps no digest of each, and only the times that each run spanned.
//!
//! Nothing can be loaded there any more. So an event within such a span is taken for a repeat, and any other is left to
//! be refused.

use std::ops::RangeInclusive;

use annals_core::change::event::Event;
use annals_core::error::{Result, counted};
use annals_core::time;
use annals_core::value::time::Time;
use itertools::Itertools;

use super::Events;
use super::repeats::Repeats;

pub(super) struct PrunedPast<'a> {
    repeats: &'a Repeats<'a>,
    horizon: Time,
    /// In order, and apart.
    spans: Vec<RangeInclusive<Time>>,
}

impl<'a> PrunedPast<'a> {
    /// `None` unless the table is pruned to a time after the `earliest` event.
    pub(super) fn of(repeats: &'a Repeats, earliest: Option<Time>) -> Result<Option<Self>> {
        let pruned = repeats.target.stored.as_ref().and_then(|table| Some((table, table.pruned_to?)));
        let Some((table, horizon)) = pruned.filter(|(_, horizon)| earliest.is_some_and(|at| at < *horizon)) else {
            return Ok(None);
        };
        let spans = repeats.catalog.pruned_spans(table)?.into_iter().coalesce(|earlier, later| {
            match later.start() <= earlier.end() {
                true => Ok(*earlier.start()..=*earlier.end().max(later.end())),
                false => Err((earlier, later)),
            }
        });
        Ok(Some(Self { repeats, horizon, spans: spans.collect() }))
    }

    /// Marks the events that are taken for repeats, and returns a warning if there are any.
    pub(super) fn pass_over(&self, events: &Events, is_new: &mut [bool]) -> Result<Option<String>> {
        let mut count = 0;
        events.scan(|index, event| {
            if is_new[index] && self.is_spanned(event) && !self.is_surely_new(event) {
                (is_new[index], count) = (false, count + 1);
            }
        })?;
        let (events, horizon) = (counted(count, "event"), time::display(self.horizon));
        Ok((count > 0).then(|| format!("left out {events} from a time that was loaded, and is pruned up to {horizon}")))
    }

    fn is_spanned(&self, event: &Event) -> bool {
        let Some((at, _)) = event.at.zip(event.identity) else { return false };
        self.spans.get(self.spans.partition_point(|span| *span.end() < at)).is_some_and(|span| span.contains(&at))
    }

    /// Such an event is dated after the stored ones, whatever its timestamp. A column under `updated` may hold any time.
    fn is_surely_new(&self, event: &Event) -> bool {
        let Repeats { target, stream, follows, .. } = *self.repeats;
        let orders = event.source_order.zip(stream.source_order);
        orders.is_some_and(|(own, highest)| own.orders_rows && own.order > highest.order)
            || (follows && (target.plan.settings.updated.is_some() || stream.ticks.is_before(event)))
    }
}
