//! Puts events back into the order of their log. A file that is printed from a topic has one partition after another.

use std::collections::HashMap;

use annals_core::change::event::{Event, SourceOrder};
use annals_core::error::Result;
use annals_core::spool::{Recurrences, Sorter, Spool};
use annals_core::value::time::Time;

use super::clock::LONGEST_TRANSACTION;
use super::keys::Keys;
use super::{Events, higher};

type Order = (u64, u64);

/// Where a commit goes: a time in microseconds, an order, and an index that keeps the events of commits that tie together.
type SortKey = (i64, Order, usize);

/// Each commit's, with how many events it has.
type SortKeys = Spool<((SortKey, usize), ())>;

/// Events that are in order already stay as they are.
pub(super) fn as_logged(events: Events, keys: &Keys) -> Result<Events> {
    let (mut goes_back, mut is_exact, mut previous) = (false, true, None);
    each_commit(&events, None, |Commit { stamp, .. }| {
        goes_back |= previous.replace(stamp).is_some_and(|earlier| stamp.goes_back_from(earlier));
        is_exact &= stamp.source_order.is_some_and(|source_order| source_order.exact);
    })?;
    if !goes_back {
        return Ok(events);
    }
    let places = if is_exact { by_position(&events)? } else { by_time(&events, keys)? };
    let (mut sorter, mut events) = (Sorter::default(), events.into_items().enumerate());
    for place in places.into_items() {
        let ((place, count), ()) = place?;
        // An event without a time stays behind the one before it.
        let mut within = Order::default();
        for (index, event) in events.by_ref().take(count) {
            let event = event?;
            within = order_of_rows(event.source_order).unwrap_or(within);
            sorter.push((place, within, index), event);
        }
    }
    let mut sorted = Events::default();
    sorter.sorted().try_for_each(|pair| pair.map(|(_, event)| sorted.push(event)))?;
    Ok(sorted)
}

fn order_of_rows(source_order: Option<SourceOrder>) -> Option<Order> {
    source_order.filter(|source_order| source_order.orders_rows).map(|source_order| source_order.order)
}

/// Neighbours that were committed together, and the events without a time that are among them.
#[derive(Default)]
struct Commit {
    index: usize,
    events: usize,
    transaction: Option<u64>,
    stamp: Stamp,
    /// Those that its events are about, if they were asked for.
    keys: Vec<u64>,
    truncates: bool,
}

/// The highest time and source order of a commit's events.
#[derive(Clone, Copy, Default)]
struct Stamp {
    at: Time,
    source_order: Option<SourceOrder>,
}

impl Stamp {
    fn order(self) -> Order {
        order_of_rows(self.source_order).unwrap_or_default()
    }

    fn is_ordered(self) -> bool {
        order_of_rows(self.source_order).is_some()
    }

    /// A timestamp alone may run backwards in a log, and so may a place, once the log has been reset.
    fn goes_back_from(self, earlier: Self) -> bool {
        match order_of_rows(self.source_order).zip(order_of_rows(earlier.source_order)) {
            Some((own, other)) => (own < other && self.at <= earlier.at) || earlier.at - self.at > LONGEST_TRANSACTION,
            None => self.at < earlier.at,
        }
    }
}

impl Commit {
    fn goes_on_in(&self, event: &Event) -> bool {
        let highest = self.stamp.source_order.map(|highest| highest.order);
        let falls = order_of_rows(event.source_order).zip(highest).is_some_and(|(own, highest)| own < highest);
        event.at.is_none() || (event.transaction.is_some() && event.transaction == self.transaction && !falls)
    }

    /// What the parts of one transaction share, where partitions have taken it apart.
    fn whole(&self) -> Option<(u64, i64)> {
        Some((self.transaction?, self.stamp.at.timestamp_micros()))
    }
}

/// There is none unless some event has a time.
fn each_commit(events: &Events, keys: Option<&Keys>, mut take: impl FnMut(Commit)) -> Result<()> {
    let (mut open, mut is_dated) = (Commit::default(), false);
    events.scan(|_, event| {
        let Event { transaction, source_order, .. } = *event;
        let at = event.at.unwrap_or_default();
        if is_dated && open.goes_on_in(event) {
            open.stamp =
                Stamp { at: at.max(open.stamp.at), source_order: higher(open.stamp.source_order, source_order) };
        } else if event.at.is_some() {
            if std::mem::replace(&mut is_dated, true) {
                let next = Commit { index: open.index + 1, ..Commit::default() };
                take(std::mem::replace(&mut open, next));
            }
            (open.transaction, open.stamp) = (transaction, Stamp { at, source_order });
        }
        open.events += 1;
        open.truncates |= event.is_truncate();
        open.keys.extend(keys.into_iter().flat_map(|keys| keys.of(event)));
    })?;
    is_dated.then_some(open).into_iter().for_each(take);
    Ok(())
}

/// A position that falls while time goes on is in a new log, which comes after the old one.
fn by_position(events: &Events) -> Result<SortKeys> {
    let (mut resets, mut newest, mut previous) = (vec![Time::MIN_UTC], Time::MIN_UTC, None);
    each_commit(events, None, |Commit { stamp, .. }| {
        if previous.replace(stamp).is_some_and(|earlier: Stamp| stamp.order() < earlier.order()) && stamp.at > newest {
            resets.push(stamp.at);
        }
        newest = newest.max(stamp.at);
    })?;
    let log_start = |at: Time| resets[resets.partition_point(|reset| *reset <= at) - 1].timestamp_micros();
    let mut places = SortKeys::default();
    each_commit(events, None, |Commit { stamp, events, .. }| {
        places.push((((log_start(stamp.at), stamp.order(), 0), events), ()));
    })?;
    Ok(places)
}

/// A commit that has been given its place.
#[derive(Clone, Copy)]
struct Placed {
    place: SortKey,
    stamp: Stamp,
}

impl Placed {
    /// `self` is later in the file.
    fn last_with(self, other: Option<Self>) -> Self {
        other.filter(|other| other.place > self.place).unwrap_or(self)
    }
}

/// The events of one key keep their order, unless both their times and their source orders say otherwise.
fn by_time(events: &Events, keys: &Keys) -> Result<SortKeys> {
    let (mut parts, mut subjects) = (Recurrences::default(), Recurrences::default());
    each_commit(events, Some(keys), |commit| {
        parts.push(commit.whole());
        commit.keys.into_iter().for_each(|key| subjects.push(key));
    })?;
    let (parts, mut subjects) = (parts.find()?, subjects.find()?.into_iter());
    // The highest order and the first index of each transaction that has several parts.
    let mut wholes = HashMap::<(u64, i64), (Order, usize)>::new();
    each_commit(events, None, |commit| {
        if let Some(whole) = commit.whole().filter(|_| parts[commit.index].earlier || parts[commit.index].later) {
            let (order, _) = wholes.entry(whole).or_insert((commit.stamp.order(), commit.index));
            *order = commit.stamp.order().max(*order);
        }
    })?;
    // The last commit of each key that comes again, of any key, and with a truncate.
    let (mut of_key, mut of_any, mut of_truncate) = (HashMap::<u64, Placed>::new(), None, None);
    let mut places = SortKeys::default();
    each_commit(events, Some(keys), |commit| {
        let Commit { index, stamp, truncates, .. } = commit;
        let (order, first) =
            commit.whole().and_then(|whole| wholes.get(&whole).copied()).unwrap_or((stamp.order(), index));
        let before = commit.keys.iter().filter_map(|key| of_key.get(key).copied());
        let binding = before
            .chain(if truncates { of_any } else { of_truncate })
            .filter(|other| !(stamp.is_ordered() && other.stamp.is_ordered() && stamp.goes_back_from(other.stamp)));
        let own = (stamp.at.timestamp_micros(), order, first);
        let bound = binding.map(|other| other.place).max().filter(|place| *place > own);
        let placed = Placed { place: bound.map_or(own, |(at, order, _)| (at, order, index)), stamp };
        for (key, recurs) in commit.keys.iter().zip(&mut subjects) {
            let last = placed.last_with(of_key.remove(key));
            of_key.extend(recurs.later.then_some((*key, last)));
        }
        of_any = Some(placed.last_with(of_any));
        if truncates {
            of_truncate = Some(placed.last_with(of_truncate));
        }
        places.push(((placed.place, commit.events), ()));
    })?;
    Ok(places)
}
