//! Merges a topic's partitions into the order of the log that they came from, a batch at a time.

use std::collections::{BTreeMap, HashMap, VecDeque};

use annals_core::change::Change;
use annals_core::change::event::Event;
use annals_core::config::Start;
use annals_core::error::Result;
use annals_core::source::loader::Loader;
use annals_core::source::{BATCH_CHANGE_BYTES, BATCH_CHANGES, ReadOptions};
use annals_core::time;
use annals_core::value::time::Time;
use chrono::TimeDelta;
use itertools::Itertools;

use super::Consumer;
use super::decoding::MessageDecoder;
use super::{Bounds, Message, Offsets};
use crate::sequencing::{LONGEST_TRANSACTION, Stream, Witness};

/// Messages that were sent together are taken to have reached all their partitions after this long.
pub(super) const SKEW: TimeDelta = TimeDelta::seconds(5);

pub(super) struct Partitions {
    queues: BTreeMap<i32, Queue>,
    bounds: Bounds,
    /// When the broker gave the bounds.
    bounded_at: Time,
}

/// How far a partition has been read.
#[derive(Clone, Copy)]
struct Reached {
    next: i64,
    witness: Option<Witness>,
    is_seeking: bool,
}

struct Queue {
    waiting: VecDeque<Waiting>,
    /// After the waiting events.
    reached: Reached,
    is_at_bound: bool,
}

struct Waiting {
    event: Event,
    /// Where its partition stands for as long as it is not stored.
    before: Reached,
    sent_at: Option<Time>,
    /// As in `Message`.
    key_change: i8,
}

/// Why a batch ends.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Full,
    AtBounds,
    /// The next event needs messages that other partitions may be about to get.
    Unsettled,
}

/// What it takes to read more messages.
pub(super) struct Reader<'a> {
    pub(super) loader: &'a dyn Loader,
    pub(super) options: ReadOptions,
    pub(super) consumer: &'a Consumer,
    pub(super) decoder: MessageDecoder<'a>,
    pub(super) start: &'a Start,
}

impl Partitions {
    /// `stream` has an offset for each partition.
    pub(super) fn new(stream: &Stream, bounds: Bounds, bounded_at: Time) -> Self {
        let queue = |(partition, next): (&i32, &i64)| {
            let (witness, is_seeking) = (stream.witnesses.get(partition).copied(), stream.seeking.contains(partition));
            let reached = Reached { next: *next, witness, is_seeking };
            (*partition, Queue { waiting: VecDeque::new(), reached, is_at_bound: false })
        };
        Self { queues: stream.offsets.iter().map(queue).collect(), bounds, bounded_at }
    }

    /// Moves the cursor past the events that have been handed out.
    pub(super) fn move_cursor(&self, stream: &mut Stream) {
        let each = self
            .queues
            .iter()
            .map(|(id, queue)| (*id, queue.waiting.front().map_or(queue.reached, |next| next.before)));
        stream.offsets = each.clone().map(|(id, reached)| (id, reached.next)).collect();
        stream.witnesses = each.clone().filter_map(|(id, reached)| Some((id, reached.witness?))).collect();
        stream.seeking = each.filter(|(_, reached)| reached.is_seeking).map(|(id, _)| id).collect();
    }

    pub(super) fn next_batch(&mut self, reader: &mut Reader) -> Result<(Vec<Event>, Ending)> {
        let (mut taken, mut bytes) = (Vec::<Waiting>::new(), 0);
        let mut ending = loop {
            // No event can be told to be the next while a partition may have an earlier one.
            if self.queues.values().any(|queue| queue.waiting.is_empty() && !queue.is_at_bound) {
                if reader.loader.is_stopping() {
                    break Ending::Full;
                }
                self.refill(reader)?;
                continue;
            }
            let last = taken.last().map(|last| &last.event);
            let queues = self.queues.values_mut().map(|queue| &mut queue.waiting).filter(|waiting| !waiting.is_empty());
            let Some(queue) = queues.reduce(|a, b| if precedes(&b[0].event, &a[0].event, last) { b } else { a }) else {
                break Ending::AtBounds;
            };
            if reader.options.is_batch_full(taken.len(), bytes)
                && last.is_some_and(|last| may_part(last, &queue[0].event))
            {
                break Ending::Full;
            }
            bytes += size(&queue[0].event);
            taken.extend(queue.pop_front());
        };
        if let Some(first) = self.first_unsettled(&taken)
            && !reader.options.dry_run
        {
            for waiting in taken.drain(first..).rev() {
                self.queues
                    .entry(waiting.event.log_position.partition())
                    .and_modify(|queue| queue.waiting.push_front(waiting));
            }
            ending = Ending::Unsettled;
        }
        let events = taken.into_iter().map(|waiting| waiting.event);
        Ok((
            events.map(|event| if self.queues.len() > 1 { reject_unplaced_truncate(event) } else { event }).collect(),
            ending,
        ))
    }

    /// Reads on in each partition that has little waiting. Together they hold about one batch.
    fn refill(&mut self, Reader { loader, consumer, decoder, start, .. }: &mut Reader) -> Result<()> {
        let (most_events, most_bytes) =
            (BATCH_CHANGES.div_ceil(self.queues.len()), BATCH_CHANGE_BYTES.div_ceil(self.queues.len()));
        let held = |queue: &Queue| queue.waiting.iter().map(|waiting| size(&waiting.event)).sum::<usize>();
        let open = self.queues.iter().filter(|(_, queue)| !queue.is_at_bound && queue.waiting.len() <= most_events / 2);
        let mut bytes: HashMap<_, _> =
            open.map(|(id, queue)| (*id, held(queue))).filter(|(_, held)| *held <= most_bytes / 2).collect();
        let mut offsets: Offsets = bytes.keys().map(|id| (*id, self.queues[id].reached.next)).collect();
        let mut outcome = Ok(());
        let cut_short = consumer.read(&mut offsets, &self.bounds, |message| {
            let Some((queue, bytes)) = self.queues.get_mut(&message.partition).zip(bytes.get_mut(&message.partition))
            else {
                return false;
            };
            if outcome.is_ok() {
                outcome = queue.add(&message, decoder, start).map(|size| *bytes += size);
            }
            outcome.is_ok() && queue.waiting.len() < most_events && *bytes < most_bytes && !loader.is_stopping()
        })?;
        outcome?;
        for (id, queue) in &mut self.queues {
            if let Some(next) = offsets.get(id) {
                (queue.reached.next, queue.is_at_bound) = (*next, !cut_short.contains(id));
                queue.date_tombstones();
            }
        }
        Ok(())
    }

    /// The first event that is too recent to be sure that its neighbours in other partitions have arrived, if it needs
    /// them: a truncate, or half of a change of key.
    fn first_unsettled(&self, taken: &[Waiting]) -> Option<usize> {
        let change = |event: &Event| (event.transaction, event.source_order.map(|source_order| source_order.order));
        let halves = taken.iter().filter(|waiting| waiting.key_change != 0);
        let balances = halves.map(|half| (change(&half.event), i64::from(half.key_change))).into_grouping_map().sum();
        taken.iter().position(|Waiting { event, sent_at, key_change, .. }| {
            let needs_others =
                (event.is_truncate() && self.queues.len() > 1) || (*key_change != 0 && balances[&change(event)] != 0);
            needs_others && sent_at.is_some_and(|sent_at| (self.bounded_at - sent_at).abs() < SKEW)
        })
    }
}

impl Queue {
    /// Returns the size of the message's event.
    fn add(&mut self, message: &Message, decoder: &mut MessageDecoder, start: &Start) -> Result<usize> {
        let Message { offset, at: sent_at, key_change, .. } = *message;
        let (before, mut deleted) = (self.reached, self.reached.witness.and_then(|witness| witness.deleted));
        let is_seeking =
            before.is_seeking && matches!(start, Start::Time(start) if sent_at.is_some_and(|at| at < *start));
        let event = if is_seeking { None } else { decoder.decode(message, &mut deleted)? };
        self.reached = Reached { next: offset + 1, witness: Some(Witness::of(message, deleted)), is_seeking };
        let bytes = event.as_ref().map_or(0, size);
        self.waiting.extend(event.map(|event| Waiting { event, before, sent_at, key_change }));
        Ok(bytes)
    }

    /// An event without a time, such as a tombstone, takes its message's. That is later than the commit by the
    /// connector's lag, so it gives way to the time of the event that follows.
    fn date_tombstones(&mut self) {
        let mut next = Time::MAX_UTC;
        for Waiting { event, sent_at, .. } in self.waiting.iter_mut().rev() {
            match event.at {
                Some(at) => next = at,
                None => event.at = Some(sent_at.unwrap_or_else(time::now).min(next)),
            }
        }
    }
}

fn size(event: &Event) -> usize {
    event.changes.iter().map(Change::size).sum()
}

/// Which of two partitions' next events comes first. The rest of the transaction of the `last` one does.
fn precedes(a: &Event, b: &Event, last: Option<&Event>) -> bool {
    let goes_on =
        |event: &Event| event.transaction.is_some() && last.is_some_and(|last| last.transaction == event.transaction);
    let is_near = a.at.zip(b.at).is_some_and(|(a, b)| (a - b).abs() < LONGEST_TRANSACTION);
    match a.source_order.zip(b.source_order) {
        // Far apart, they may be of different logs.
        Some((own, other)) if own.exact && other.exact && is_near => own.order < other.order,
        _ => (!goes_on(a), a.at, a.source_order) < (!goes_on(b), b.at, b.source_order),
    }
}

/// False for what may be the two halves of a change of key.
fn may_part(last: &Event, next: &Event) -> bool {
    last.is_delete() == next.is_delete()
        || last.source_order.is_none()
        || (last.transaction, last.source_order) != (next.transaction, next.source_order)
}

fn reject_unplaced_truncate(mut event: Event) -> Event {
    if event.is_truncate()
        && (event.position.is_none() || event.source_order.is_none_or(|source_order| !source_order.orders_rows))
    {
        let reason = "a truncate has no order among the events of other partitions";
        event.changes = vec![Change::bad(reason, "use a topic of one partition")];
    }
    event
}
