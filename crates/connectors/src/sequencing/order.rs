//! Puts events back into the order of their log. A file that is printed from a topic has one partition after another.

use std::collections::HashMap;

use annals_core::change::Change;
use annals_core::change::event::{Event, SourceOrder};
use annals_core::value::time::Time;
use itertools::Itertools;

use super::clock::LONGEST_TRANSACTION;
use super::keys::Keys;

type Order = (u64, u64);

/// Events that are in order already stay as they are.
pub(super) fn as_logged(events: Vec<Event>, keys: &Keys) -> Vec<Event> {
    let commits = commits(&events);
    if !commits.iter().tuple_windows().any(|(earlier, later)| later.goes_back_from(earlier)) {
        return events;
    }
    let is_exact = commits.iter().all(|commit| commit.source_order.is_some_and(|source_order| source_order.exact));
    let places = if is_exact { by_position(&commits) } else { by_time(&commits, keys) };
    let mut sorted = Vec::with_capacity(events.len());
    for (commit, place) in commits.iter().zip(places) {
        // An event without a time stays behind the one before it.
        let mut within = Order::default();
        for event in commit.events {
            within = event
                .source_order
                .filter(|source_order| source_order.orders_rows)
                .map_or(within, |source_order| source_order.order);
            sorted.push((place, within));
        }
    }
    sorted.into_iter().zip(events).sorted_by_key(|(place, _)| *place).map(|(_, event)| event).collect()
}

/// Neighbours that were committed together, and the events without a time that are among them.
struct Commit<'a> {
    events: &'a [Event],
    transaction: Option<u64>,
    at: Time,
    /// Its highest.
    source_order: Option<SourceOrder>,
}

impl Commit<'_> {
    fn order(&self) -> Order {
        self.source_order
            .filter(|source_order| source_order.orders_rows)
            .map(|source_order| source_order.order)
            .unwrap_or_default()
    }

    /// A timestamp alone may run backwards in a log, and so may a place, once the log has been reset.
    fn goes_back_from(&self, earlier: &Self) -> bool {
        match self.source_order.zip(earlier.source_order) {
            Some((own, other)) if own.orders_rows && other.orders_rows => {
                (own.order < other.order && self.at <= earlier.at) || earlier.at - self.at > LONGEST_TRANSACTION
            }
            _ => self.at < earlier.at,
        }
    }
}

fn commits(events: &[Event]) -> Vec<Commit<'_>> {
    let (mut commits, mut start) = (Vec::<Commit>::new(), 0);
    for (index, event) in events.iter().enumerate() {
        let goes_on = |commit: &Commit| {
            let falls = event
                .source_order
                .zip(commit.source_order)
                .is_some_and(|(own, highest)| own.orders_rows && own.order < highest.order);
            event.transaction.is_some() && event.transaction == commit.transaction && !falls
        };
        match (commits.last_mut(), event.at) {
            (Some(commit), at) if at.is_none() || goes_on(commit) => {
                let source_order =
                    if event.source_order > commit.source_order { event.source_order } else { commit.source_order };
                *commit = Commit {
                    events: &events[start..=index],
                    at: at.unwrap_or_default().max(commit.at),
                    source_order,
                    ..*commit
                };
            }
            (None, None) => {}
            (last, at) => {
                start = if last.is_some() { index } else { 0 };
                let (transaction, source_order) = (event.transaction, event.source_order);
                commits.push(Commit {
                    events: &events[start..=index],
                    transaction,
                    at: at.unwrap_or_default(),
                    source_order,
                });
            }
        }
    }
    commits
}

/// Where a commit goes. The last part keeps the events of commits that tie together.
type SortKey = (Time, Order, usize);

/// A position that falls while time goes on is in a new log, which comes after the old one.
fn by_position(commits: &[Commit]) -> Vec<SortKey> {
    let (mut resets, mut newest) = (vec![Time::MIN_UTC], Time::MIN_UTC);
    for (earlier, later) in commits.iter().tuple_windows() {
        newest = newest.max(earlier.at);
        if later.order() < earlier.order() && later.at > newest {
            resets.push(later.at);
        }
    }
    let log_start = |at: Time| resets[resets.partition_point(|reset| *reset <= at) - 1];
    commits.iter().map(|commit| (log_start(commit.at), commit.order(), 0)).collect()
}

/// The events of one key keep their order, unless both their times and their source orders say otherwise.
fn by_time(commits: &[Commit], keys: &Keys) -> Vec<SortKey> {
    let mut whole = HashMap::<(u64, Time), (Order, usize)>::new();
    for (index, commit) in commits.iter().enumerate() {
        if let Some(transaction) = commit.transaction {
            let (order, _) = whole.entry((transaction, commit.at)).or_insert((commit.order(), index));
            *order = commit.order().max(*order);
        }
    }
    // The last commit of each key, of any key, and with a truncate: its place and its index.
    let (mut of_key, mut of_any, mut of_truncate) = (HashMap::<u64, (SortKey, usize)>::new(), None, None);
    let mut places = Vec::with_capacity(commits.len());
    for (index, commit) in commits.iter().enumerate() {
        let (order, first) =
            commit.transaction.map_or((commit.order(), index), |transaction| whole[&(transaction, commit.at)]);
        let (subjects, truncates) = (
            commit.events.iter().flat_map(|event| keys.of(event)).collect_vec(),
            commit.events.iter().any(Event::is_truncate),
        );
        let before = subjects.iter().filter_map(|key| of_key.get(key).copied()).chain(if truncates {
            of_any
        } else {
            of_truncate
        });
        let is_ordered = |commit: &Commit| commit.source_order.is_some_and(|source_order| source_order.orders_rows);
        let binding = before.filter(|(_, other)| {
            let other = &commits[*other];
            !(is_ordered(commit) && is_ordered(other) && commit.goes_back_from(other))
        });
        let own = (commit.at, order, first);
        let place = binding
            .map(|(place, _)| place)
            .max()
            .filter(|place| *place > own)
            .map_or(own, |(at, order, _)| (at, order, index));
        for key in subjects {
            of_key.entry(key).and_modify(|last| *last = (place, index).max(*last)).or_insert((place, index));
        }
        of_any = of_any.max(Some((place, index)));
        of_truncate = of_truncate.max(truncates.then_some((place, index)));
        places.push(place);
    }
    places
}

/// Debezium tells of a new key by a delete and an insert with one source order, which may come from different partitions.
pub(super) fn put_old_keys_first(events: &mut [Event], keys: &Keys) {
    let is_other_half = |insert: &Event, other: &Event| {
        other.is_delete()
            && other.source_order.is_some()
            && (other.transaction, other.source_order) == (insert.transaction, insert.source_order)
            && keys.of(other) != keys.of(insert)
    };
    for index in 0..events.len().saturating_sub(1) {
        let insert = &events[index];
        if matches!(&insert.changes[..], [change @ Change::Insert(..)] if change.relies_on_the_past())
            && is_other_half(insert, &events[index + 1])
            && !index.checked_sub(1).is_some_and(|before| is_other_half(insert, &events[before]))
        {
            events.swap(index, index + 1);
        }
    }
}
