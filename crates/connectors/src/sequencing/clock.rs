//! The rising clock on which commits are dated.

use std::collections::BTreeMap;

use annals_core::change::Change;
use annals_core::change::event::Event;
use annals_core::change::journal::Journal;
use annals_core::error::counted;
use annals_core::value::time::{TICK, Time};
use chrono::TimeDelta;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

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
    pub(super) fn date(&mut self, events: Vec<Event>, journal: &mut Journal) -> Option<String> {
        let (mut clock, mut unlogged) = (Time::MIN_UTC, Vec::new());
        let mut events = events.into_iter().peekable();
        while let Some(first) = events.next() {
            let transaction = first.transaction;
            let rest = events.peeking_take_while(|next| transaction.is_some() && next.transaction == transaction);
            let commit = [first].into_iter().chain(rest).collect_vec();
            let at = self.time_of(&commit, clock);
            clock = at.unwrap_or(clock);
            for Event { log_position, changes, premise, .. } in commit {
                for change in changes {
                    match change {
                        Change::NeedsSnapshot { why, .. } => unlogged.push((log_position, why)),
                        bad if bad.is_bad() => journal.push(clock, log_position, bad),
                        change if at.is_some() => {
                            journal.push(clock, log_position, change);
                            premise.into_iter().for_each(|premise| journal.assume(premise));
                        }
                        _ => {
                            let hint = "have the connector include it, in its usual unit";
                            journal.push(
                                clock,
                                log_position,
                                Change::bad("the event has no time, or one out of range", hint),
                            );
                        }
                    }
                }
            }
        }
        unlogged.first().map(|(log_position, why)| {
            let count = counted(unlogged.len() as u64, "such statement");
            format!("{log_position}: {why}. If that changed rows, load a snapshot ({count} in all)")
        })
    }

    /// Dates a commit after `previous`, and moves its partitions on to it. `None` if it has no timestamp.
    fn time_of(&mut self, commit: &[Event], previous: Time) -> Option<Time> {
        let (first, timestamped) = (commit.first()?, commit.iter().filter_map(|event| event.at).max()?);
        let partitions = commit.iter().map(|event| event.log_position.partition()).unique().collect_vec();
        let is_begun = |tick: &Tick| tick.goes_on_in(first, Some(timestamped));
        let begun_at = self.0.values().filter(|tick| is_begun(tick)).map(|tick| tick.at).max();
        let before = partitions.iter().filter_map(|partition| self.0.get(partition));
        let earliest = before.map(|tick| if is_begun(tick) { tick.at } else { tick.at + TICK });
        let at = earliest.fold(previous + TICK, Time::max).max(begun_at.unwrap_or(timestamped));
        self.0.extend(
            partitions.iter().map(|partition| (*partition, Tick { at, timestamped, transaction: first.transaction })),
        );
        Some(at)
    }
}
