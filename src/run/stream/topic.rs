//! One table's Kafka topic. Its offsets are stored with its rows.

use std::time::Instant;

use itertools::Itertools;

use super::batch::Series;
use super::events::{Stream, known};
use super::tail::HEARTBEAT;
use super::{Desk, Feed};
use crate::config::{Broker, Format, Plan, Settings, Start};
use crate::error::{Error, Result};
use crate::extract::events::{Decoder, Event};
use crate::extract::log::{Change, Place};
use crate::kafka::{Bounds, Consumer, Message, Offsets};
use crate::report::{RunReport, Status};
use crate::run::ingest::Target;
use crate::run::session::{Attempt, Session};
use crate::time;
use crate::warehouse::Warehouse;
use crate::warehouse::ledger::Kind;

pub(super) struct Topic<'a> {
    name: &'a str,
    settings: &'a Settings,
    broker: &'a Broker,
    consumer: Option<Consumer>,
    series: Option<Series>,
    /// `--full` has yet to be served.
    full: bool,
    /// Until the topic has been read to its end once, its events may be older than what the table holds.
    may_be_late: bool,
    failed: bool,
    /// The bounds that were last read to, and when.
    caught_up: Option<(Bounds, Instant)>,
}

impl<'a> Topic<'a> {
    pub(super) fn new(name: &'a str, settings: &'a Settings, broker: &'a Broker, full: bool) -> Self {
        Self {
            name,
            settings,
            broker,
            consumer: None,
            series: None,
            full,
            may_be_late: false,
            failed: false,
            caught_up: None,
        }
    }

    fn topic(&self) -> &'a str {
        self.settings.name_in_source(self.name)
    }

    /// Where to read each partition from. One that is new to a table that has begun is read whole.
    fn offsets(&self, consumer: &Consumer, plan: &Plan, stored: &Offsets, bounds: &Bounds) -> Result<Offsets> {
        if let Start::Offsets(given) = &plan.start
            && let Some(unknown) = given.keys().find(|partition| !bounds.contains_key(partition))
        {
            return Err(Error::usage(format!("start names the partition {unknown}, and {} has none", self.topic()))
                .with_hint(format!("it has 0 to {}", bounds.len().saturating_sub(1))));
        }
        let mut offsets = Offsets::new();
        for (&partition, &(first, end)) in bounds {
            let next = match (stored.get(&partition), &plan.start) {
                (Some(next), _) => *next,
                (None, _) if !stored.is_empty() => first,
                (None, Start::Offsets(given)) => {
                    given.get(&partition).map_or(first, |next| if self.full { first.max(*next) } else { *next })
                }
                // A broker's "none" may mean that it cannot tell, so then the messages' own times decide.
                (None, Start::Time(time)) => consumer.offset_at(partition, *time)?.unwrap_or(first),
                (None, Start::Usual | Start::Scn(_)) => first,
            };
            if !(first..=end).contains(&next) {
                return Err(Error::failed(format!(
                    "partition {partition} of {} has the offsets {first} to {end}, and {next} is next: messages have expired, or the topic was made anew",
                    self.topic()
                ))
                .with_hint("`annals run --full` reads what the topic has. Load a snapshot to catch what was missed"));
            }
            offsets.insert(partition, next);
        }
        Ok(offsets)
    }

    fn resolve(&self, warehouse: &Warehouse) -> Result<(Target, Stream)> {
        let target = Target::resolve(warehouse, self.name, self.settings, true)?;
        Stream::read(warehouse, &target).map(|stream| (target, stream))
    }

    /// Returns whether the batch reached the bounds.
    fn batch(&mut self, desk: &Desk, consumer: &Consumer, bounds: &Bounds) -> Result<bool> {
        let format =
            self.settings.format.filter(|format| format.is_events() && *format != Format::Binlog).ok_or_else(|| {
                Error::usage("a topic needs the format of its messages")
                    .with_hint("set format to debezium, canal, maxwell or connect")
            })?;
        let (target, before) = desk.session(|session| self.resolve(session.warehouse))?;
        let stored = if before.topic == self.topic() && !self.full { before.offsets.clone() } else { Offsets::new() };
        self.may_be_late |= stored.is_empty();
        let mut stream = before.clone();
        (stream.topic, stream.offsets) = (self.topic().into(), self.offsets(consumer, &target.plan, &stored, bounds)?);
        if stored.is_empty() {
            stream.seeking = bounds.keys().copied().collect();
        }
        let known = known(&target);
        let (mut decoder, mut events, mut bytes) = (Decoder::new(format, &known), Vec::new(), 0);
        let finished =
            consumer.read(&mut stream.offsets, bounds, |Message { partition, offset, at, key, value }| {
                if !matches!(target.plan.start, Start::Time(start) if at.is_some_and(|at| at < start)) {
                    stream.seeking.remove(&partition);
                }
                if !stream.seeking.contains(&partition)
                    && let Some(event) = decoder.decode(Place::Offset(partition, offset), key, value)
                {
                    bytes += event.changes.iter().map(Change::size).sum::<usize>();
                    events.push(Event { at: event.at.or(at).or_else(|| Some(time::now())), ..event });
                }
                !desk.is_full(events.len(), bytes) && !desk.is_stopping()
            })?;
        let events = merged(events, bounds.len());
        let reports = desk.session(|session| self.store(session, (&before, stream), events, desk.is_following()))?;
        (self.full, self.failed) = (false, reports.iter().any(|report| report.error.is_some()));
        self.may_be_late &= !finished;
        reports.into_iter().for_each(|report| desk.keep(report));
        Ok(finished)
    }

    /// With `quietly`, a batch without events makes no run.
    fn store(
        &mut self,
        session: &Session,
        (before, mut stream): (&Stream, Stream),
        mut events: Vec<Event>,
        quietly: bool,
    ) -> Result<Vec<RunReport>> {
        let (mut target, stored) = self.resolve(session.warehouse)?;
        if stored != *before {
            return Err(Error::failed(format!("another command has moved the offsets of {}", self.name)).passing());
        }
        let (mut reports, topic) = (vec![], self.topic());
        if !(quietly && events.is_empty()) {
            let series = self.series.take();
            let source = self.broker.label();
            reports = Session { source: Some(&source), ..*session }.each(
                &[()],
                |()| Attempt::new(self.name, topic, Kind::Log),
                |(), attempt| {
                    let events = (std::mem::take(&mut events), self.may_be_late);
                    stream.store(session, &mut target, events, series.as_ref(), attempt).map(|next| self.series = next)
                },
            );
        }
        if !session.dry_run && reports.iter().all(|report| report.status == Status::Skipped) {
            session.warehouse.transaction(|| stream.save(session.warehouse, &target.plan.table))?;
        }
        Ok(reports)
    }
}

/// Keeps each partition's order, and interleaves them by time, so that a transaction's events meet.
fn merged(events: Vec<Event>, partitions: usize) -> Vec<Event> {
    let queues = events
        .into_iter()
        .into_group_map_by(|event| event.place.partition())
        .into_iter()
        .sorted_by_key(|(partition, _)| *partition);
    let mut events = queues.map(|(_, events)| events).kmerge_by(|a, b| (a.at, a.rank) < (b.at, b.rank)).collect_vec();
    for change in events.iter_mut().flat_map(|event| &mut event.changes) {
        if partitions > 1 && matches!(change, Change::Truncate) {
            *change = Change::bad(
                "a truncate has no order among the events of other partitions",
                "use a topic of one partition",
            );
        }
    }
    events
}

impl Feed for Topic<'_> {
    fn advance(&mut self, desk: &Desk) -> Result<()> {
        let consumer = self.consumer.take().map_or_else(|| Consumer::connect(self.broker, self.topic()), Ok)?;
        let bounds = consumer.bounds()?;
        if !self.caught_up.as_ref().is_some_and(|(reached, at)| *reached == bounds && at.elapsed() < HEARTBEAT) {
            while !self.batch(desk, &consumer, &bounds)? && !self.failed && !desk.is_stopping() {}
            self.caught_up = Some((bounds, Instant::now()));
        }
        self.consumer = Some(consumer);
        Ok(())
    }

    fn tables(&self) -> Vec<&str> {
        if self.failed { vec![] } else { vec![self.name] }
    }

    fn retries(&self) -> u8 {
        self.broker.retries
    }
}
