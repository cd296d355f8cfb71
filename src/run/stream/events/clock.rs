//! The rising clock on which commits are dated.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::counted;
use crate::extract::events::Event;
use crate::extract::log::{Change, Journal};
use crate::time::{TICK, Time};

/// MySQL stamps an event with the start of its statement. No transaction is taken to have run for longer than this.
pub(in crate::run::stream) const LONGEST_TRANSACTION: TimeDelta = TimeDelta::days(1);

/// Each partition's last commit. Files are one partition.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Clock(BTreeMap<i32, Tick>);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Tick {
    /// On the rising clock.
    at: Time,
    /// As the source gave it.
    stamped: Time,
    transaction: Option<u64>,
}

impl Tick {
    /// Whether an event is more of this commit.
    fn goes_on_in(&self, event: &Event, stamped: Option<Time>) -> bool {
        let slack = if event.rank.is_some_and(|rank| rank.exact) { LONGEST_TRANSACTION } else { TimeDelta::zero() };
        event.transaction.is_some()
            && self.transaction == event.transaction
            && stamped.is_some_and(|stamped| (stamped - self.stamped).abs() <= slack)
    }
}

impl Clock {
    pub(super) fn newest(&self) -> Option<Time> {
        self.0.values().map(|tick| tick.at).max()
    }

    pub(super) fn last_stamp(&self) -> Option<Time> {
        self.0.values().map(|tick| tick.stamped).max()
    }

    /// Whether an event has the stamp and the transaction that its partition's last one had.
    pub(super) fn ends_as(&self, event: &Event) -> bool {
        let last = self.0.get(&event.place.partition());
        last.is_some_and(|tick| Some(tick.stamped) == event.at && tick.transaction == event.transaction)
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
        let (mut clock, mut doubts) = (Time::MIN_UTC, Vec::new());
        let mut events = events.into_iter().peekable();
        while let Some(first) = events.next() {
            let transaction = first.transaction;
            let rest = events.peeking_take_while(|next| transaction.is_some() && next.transaction == transaction);
            let commit = [first].into_iter().chain(rest).collect_vec();
            let at = self.time_of(&commit, clock);
            clock = at.unwrap_or(clock);
            for Event { place, changes, premise, .. } in commit {
                for change in changes {
                    match change {
                        Change::Doubt { why, .. } => doubts.push((place, why)),
                        bad if bad.is_bad() => journal.push(clock, place, bad),
                        change if at.is_some() => {
                            journal.push(clock, place, change);
                            premise.into_iter().for_each(|premise| journal.assume(premise));
                        }
                        _ => {
                            let hint = "have the connector include it, in its usual unit";
                            journal.push(clock, place, Change::bad("the event has no time, or one out of range", hint));
                        }
                    }
                }
            }
        }
        doubts.first().map(|(place, why)| {
            let count = counted(doubts.len() as u64, "such statement");
            format!("{place}: {why}. If that changed rows, load a snapshot ({count} in all)")
        })
    }

    /// Dates a commit after `previous`, and moves its partitions on to it. `None` if it has no stamp.
    fn time_of(&mut self, commit: &[Event], previous: Time) -> Option<Time> {
        let (first, stamped) = (commit.first()?, commit.iter().filter_map(|event| event.at).max()?);
        let partitions = commit.iter().map(|event| event.place.partition()).unique().collect_vec();
        let is_begun = |tick: &Tick| tick.goes_on_in(first, Some(stamped));
        let begun_at = self.0.values().filter(|tick| is_begun(tick)).map(|tick| tick.at).max();
        let before = partitions.iter().filter_map(|partition| self.0.get(partition));
        let earliest = before.map(|tick| if is_begun(tick) { tick.at } else { tick.at + TICK });
        let at = earliest.fold(previous + TICK, Time::max).max(begun_at.unwrap_or(stamped));
        self.0.extend(
            partitions.iter().map(|partition| (*partition, Tick { at, stamped, transaction: first.transaction })),
        );
        Some(at)
    }
}
