//! The rising clock on which commits are dated.

use std::collections::BTreeMap;

use annals_core::change::Change;
use annals_core::change::event::Event;
use annals_core::change::journal::Journal;
use annals_core::error::{Result, counted};
use annals_core::value::time::{TICK, Time};
use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::Events;

/// MySQL timestamps an event with the start of its statement. No transaction is taken to have run for longer than this.
pub(crate) const LONGEST_TRANSACTION: TimeDelta = TimeDelta::days(1);

/// Each partition's last commit. Files are one partition.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Clock(BTreeMap<i32, Tick>);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Tick {
    /// On the rising clock.
    at: Time,
    /// As the source gave it.
    #[serde(rename = "stamped")]
    timestamped: Time,
    transaction: Option<u64>,
}

impl Tick {
    /// Whether an event is more of this commit.
    fn goes_on_in(&self, event: &Event, timestamped: Option<Time>) -> bool {
        let slack = if event.source_order.is_some_and(|source_order| source_order.exact) {
            LONGEST_TRANSACTION
        } else {
            TimeDelta::zero()
        };
        event.transaction.is_some()
            && self.transaction == event.transaction
            && timestamped.is_some_and(|timestamped| (timestamped - self.timestamped).abs() <= slack)
    }
}

impl Clock {
    pub(crate) fn newest(&self) -> Option<Time> {
        self.0.values().map(|tick| tick.at).max()
    }

    pub(super) fn last_timestamp(&self) -> Option<Time> {
        self.0.values().map(|tick| tick.timestamped).max()
    }

    /// Whether an event has the timestamp and the transaction that its partition's last one had.
    pub(super) fn ends_as(&self, event: &Event) -> bool {
        let last = self.0.get(&event.log_position.partition());
        last.is_some_and(|tick| Some(tick.timestamped) == event.at && tick.transaction == event.transaction)
    }

    /// Whether an event is timestamped after its partition's last one.
    pub(super) fn is_before(&self, event: &Event) -> bool {
        self.0.get(&event.log_position.partition()).is_some_and(|tick| Some(tick.timestamped) < event.at)
    }

    /// Whether an event's transaction has begun in the events that were dated.
    pub(super) fn has_begun(&self, event: &Event) -> bool {
        self.0.values().any(|tick| tick.goes_on_in(event, event.at))
    }

    pub(super) fn advance_to(&mut self, other: &Self) {
        for (partition, tick) in &other.0 {
            let known = self.0.entry(*partition).or_insert(*tick);
            *known = if tick.at > known.at { *tick } else { *known };
        }
    }

    /// Puts each commit on the clock of its partitions. Returns a warning of statements that may have changed rows.
    pub(super) fn date(&mut self, events: Events, journal: &mut Journal) -> Result<Option<String>> {
        let (mut clock, mut first_unlogged, mut unlogged) = (Time::MIN_UTC, None, 0);
        let mut events = events.into_items().peekable();
        while let Some(first) = events.next().transpose()? {
            let (mut rest, mut timestamped) = (Events::default(), first.at);
            let mut partitions = vec![first.log_position.partition()];
            let goes_on = |next: &Event| first.transaction.is_some() && next.transaction == first.transaction;
            while let Some(Ok(event)) = events.next_if(|next| next.as_ref().is_ok_and(goes_on)) {
                let partition = event.log_position.partition();
                partitions.extend((!partitions.contains(&partition)).then_some(partition));
                timestamped = timestamped.max(event.at);
                rest.push(event);
            }
            let at = timestamped.map(|timestamped| self.time_of(&first, timestamped, &partitions, clock));
            clock = at.unwrap_or(clock);
            for event in [Ok(first)].into_iter().chain(rest.into_items()) {
                let Event { log_position, changes, premise, .. } = event?;
                for change in changes {
                    match change {
                        Change::NeedsSnapshot { why, .. } => {
                            first_unlogged.get_or_insert((log_position, why));
                            unlogged += 1;
                        }
                        bad if bad.is_bad() => journal.push(clock, log_position, bad, None),
                        change if at.is_some() => journal.push(clock, log_position, change, premise),
                        _ => {
                            let hint = "have the connector include it, in its usual unit";
                            let undated = Change::bad("the event has no time, or one out of range", hint);
                            journal.push(clock, log_position, undated, None);
                        }
                    }
                }
            }
        }
        Ok(first_unlogged.map(|(log_position, why)| {
            let count = counted(unlogged, "such statement");
            format!("{log_position}: {why}. If that changed rows, load a snapshot ({count} in all)")
        }))
    }

    /// Dates the commit that starts with `first` after `previous`, and moves its partitions on to it.
    fn time_of(&mut self, first: &Event, timestamped: Time, partitions: &[i32], previous: Time) -> Time {
        let is_begun = |tick: &Tick| tick.goes_on_in(first, Some(timestamped));
        let begun_at = self.0.values().filter(|tick| is_begun(tick)).map(|tick| tick.at).max();
        let before = partitions.iter().filter_map(|partition| self.0.get(partition));
        let earliest = before.map(|tick| if is_begun(tick) { tick.at } else { tick.at + TICK });
        let at = earliest.fold(previous + TICK, Time::max).max(begun_at.unwrap_or(timestamped));
        self.0.extend(
            partitions.iter().map(|partition| (*partition, Tick { at, timestamped, transaction: first.transaction })),
        );
        at
    }
}
