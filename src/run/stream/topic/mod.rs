//! One table's Kafka topic. Its offsets are stored with its rows.

mod partitions;
mod witness;

use std::time::{Duration, Instant};

use annals_connectors::events::Decoder;
use annals_connectors::kafka::broker::Broker;
use annals_connectors::kafka::{Bounds, Consumer, Offsets};
use annals_core::change::event::Event;
use annals_core::config::{Format, Plan, Settings, Start};
use annals_core::error::{Error, Result};
use annals_core::report::{RunReport, Status};
use annals_core::time;
use annals_core::value::time::Time;
use annals_history::catalog::ledger::RunKind;
use annals_history::warehouse::Warehouse;

use self::partitions::{Ending, Partitions, Reader, SKEW};
use self::witness::lost;
use super::batch::Series;
use super::events::{CatchUp, Channel, Stream, known};
use super::tail::HEARTBEAT;
use super::{Desk, Feed};
use crate::run::ingest::Target;
use crate::run::session::{Attempt, Session};

pub(super) use self::witness::Witness;

pub(super) struct Topic<'a> {
    name: &'a str,
    settings: &'a Settings,
    broker: &'a Broker,
    consumer: Option<Consumer>,
    series: Option<Series>,
    /// `--full` has yet to be served.
    full: bool,
    failed: bool,
    /// The bounds that were last read to, and when.
    caught_up: Option<(Bounds, Instant)>,
}

impl<'a> Topic<'a> {
    pub(super) fn new(name: &'a str, settings: &'a Settings, broker: &'a Broker, full: bool) -> Self {
        Self { name, settings, broker, consumer: None, series: None, full, failed: false, caught_up: None }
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
        if let Some(gone) = stored.keys().find(|partition| !bounds.contains_key(partition)) {
            return Err(lost(format!("{} no longer has the partition {gone}: it was made anew", self.topic())));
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
                return Err(lost(format!(
                    "partition {partition} of {} has the offsets {first} to {end}, and {next} is next: messages have expired, or the topic was made anew",
                    self.topic()
                )));
            }
            offsets.insert(partition, next);
        }
        Ok(offsets)
    }

    fn resolve(&self, warehouse: &Warehouse) -> Result<(Target, Stream)> {
        let target = Target::resolve(warehouse, self.name, self.settings, true)?;
        Stream::read(warehouse, &target).map(|stream| (target, stream))
    }

    /// The cursor from which to read: the stored one, if it is of this topic and the topic still has what it points to.
    fn resume(&self, consumer: &Consumer, plan: &Plan, before: &Stream, bounds: &Bounds) -> Result<Stream> {
        let (mut stream, topic, cluster) = (before.clone(), self.topic(), consumer.cluster());
        if before.topic != topic || self.full || before.offsets.is_empty() {
            (stream.topic, stream.cluster, stream.offsets, stream.witnesses) =
                (topic.into(), None, Offsets::new(), Default::default());
            (stream.seeking, stream.catching_up) = (bounds.keys().copied().collect(), Some(CatchUp::default()));
        }
        if let Some((then, now)) = stream.cluster.as_ref().zip(cluster.as_ref()).filter(|(then, now)| then != now) {
            return Err(lost(format!("the offsets of {topic} are of the cluster {then}, and {now} answers")));
        }
        stream.offsets = self.offsets(consumer, plan, &stream.offsets, bounds)?;
        stream.cluster = cluster.or(stream.cluster);
        witness::check(consumer, topic, &stream.witnesses, bounds).map(|()| stream)
    }

    /// Stores batches up to the bounds, and returns why the last one ended.
    fn read(&mut self, desk: &Desk, consumer: &Consumer, (bounds, bounded_at): (&Bounds, Time)) -> Result<Ending> {
        let format =
            self.settings.format.filter(|format| format.is_events() && *format != Format::Binlog).ok_or_else(|| {
                Error::usage("a topic needs the format of its messages")
                    .with_hint("set format to debezium, canal, maxwell or connect")
            })?;
        let (mut target, mut before) = desk.session(|session| self.resolve(session.warehouse))?;
        let mut stream = self.resume(consumer, &target.plan, &before, bounds)?;
        let mut partitions = Partitions::new(&stream, bounds.clone(), bounded_at);
        loop {
            let known = known(&target);
            let mut reader =
                Reader { desk, consumer, decoder: Decoder::new(format, &known), start: &target.plan.start };
            let (events, ending) = partitions.next_batch(&mut reader)?;
            partitions.move_cursor(&mut stream);
            let quietly = desk.is_following() || ending == Ending::Unsettled;
            let reports =
                desk.session(|session| self.store(session, (&before, &mut stream), (events, ending), quietly))?;
            (self.full, self.failed) = (false, reports.iter().any(|report| report.error.is_some()));
            reports.into_iter().for_each(|report| desk.keep(report));
            if ending != Ending::Full || self.failed || desk.is_stopping() {
                return Ok(ending);
            }
            (target, before) = desk.session(|session| self.resolve(session.warehouse))?;
            if before.offsets != stream.offsets {
                return Err(self.moved());
            }
            stream = before.clone();
        }
    }

    fn moved(&self) -> Error {
        Error::failed(format!("another command has moved the offsets of {}", self.name)).transient()
    }

    /// With `quietly`, a batch without events makes no run.
    fn store(
        &mut self,
        session: &Session,
        (before, stream): (&Stream, &mut Stream),
        (mut events, ending): (Vec<Event>, Ending),
        quietly: bool,
    ) -> Result<Vec<RunReport>> {
        let (mut target, stored) = self.resolve(session.warehouse)?;
        if stored != *before {
            return Err(self.moved());
        }
        let (mut reports, topic, table) = (vec![], self.topic(), target.plan.table.clone());
        let save = |stream: &mut Stream| {
            stream.catching_up.take_if(|_| ending == Ending::AtBounds);
            stream.save(session.warehouse, &table)
        };
        if !(quietly && events.is_empty()) {
            let series = self.series.take();
            let source = self.broker.label();
            reports = Session { source: Some(&source), ..*session }.each(
                &[()],
                |()| Attempt::new(self.name, topic, RunKind::Log),
                |(), attempt| {
                    let events = (std::mem::take(&mut events), Channel::Topic);
                    self.series = stream.store(session, &mut target, events, series.as_ref(), attempt)?;
                    save(stream)
                },
            );
        }
        if !session.dry_run && reports.iter().all(|report| report.status == Status::Skipped) {
            session.warehouse.transaction(|| save(stream))?;
        }
        Ok(reports)
    }
}

impl Feed for Topic<'_> {
    fn advance(&mut self, desk: &Desk) -> Result<()> {
        let consumer = self.consumer.take().map_or_else(|| Consumer::connect(self.broker, self.topic()), Ok)?;
        // What is unsettled at first has settled by the last look.
        for _ in 0..=SKEW.num_seconds() {
            let (bounded_at, bounds) = (time::now(), consumer.bounds()?);
            if self.caught_up.as_ref().is_some_and(|(reached, at)| *reached == bounds && at.elapsed() < HEARTBEAT) {
                break;
            }
            let ending = self.read(desk, &consumer, (&bounds, bounded_at))?;
            self.caught_up = (ending == Ending::AtBounds).then(|| (bounds, Instant::now()));
            if ending != Ending::Unsettled || self.failed || desk.is_stopping() {
                break;
            }
            std::thread::sleep(Duration::from_secs(1));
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
