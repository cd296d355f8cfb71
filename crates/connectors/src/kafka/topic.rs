//! One table's Kafka topic. Its offsets are stored with its rows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use annals_core::change::event::Event;
use annals_core::config::{Format, Plan, Start};
use annals_core::error::{Error, Result};
use annals_core::source::catalog::{Catalog, TableState};
use annals_core::source::checkpoint::{Checkpoint, EVENTS};
use annals_core::source::loader::{Extracted, Extraction, Loader};
use annals_core::source::run::{OpenRun, RunKind};
use annals_core::source::{Lag, ReadMode, ReadOptions, Source, SourceKind, SourceTable};
use annals_core::time;
use annals_core::value::time::Time;

use super::Consumer;
use super::broker::Broker;
use super::decoding::MessageDecoder;
use super::partitions::{Ending, Partitions, Reader, SKEW};
use super::witness::{self, lost};
use super::{Bounds, Offsets};
use crate::avro::Transcoder;
use crate::connector::Connector;
use crate::events::Decoder;
use crate::sequencing::{CatchUp, Channel, Stream, known};

/// How often a quiet topic's checkpoint is stored, which tells `status` that it has been read.
const HEARTBEAT: Duration = Duration::from_secs(10);

impl Connector for Broker {
    fn sources(self: Box<Self>, tables: Vec<SourceTable>, options: ReadOptions) -> Vec<Box<dyn Source>> {
        let (broker, full) = (Arc::<Self>::from(self), options.mode == ReadMode::Everything);
        let topic = |table| Topic {
            table,
            broker: broker.clone(),
            options,
            consumer: None,
            avro: Transcoder::default(),
            open_run: None,
            full,
            failed: false,
            caught_up: None,
        };
        tables.into_iter().map(|table| Box::new(topic(table)) as _).collect()
    }
}

pub(super) struct Topic {
    table: SourceTable,
    broker: Arc<Broker>,
    options: ReadOptions,
    consumer: Option<Consumer>,
    avro: Transcoder,
    open_run: Option<OpenRun>,
    /// `--full` has yet to be served.
    full: bool,
    failed: bool,
    /// The bounds that were last read to, and when.
    caught_up: Option<(Bounds, Instant)>,
}

impl Topic {
    fn topic(&self) -> &str {
        self.table.name_in_source()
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

    fn resolve(&self, catalog: &dyn Catalog) -> Result<(TableState, Stream)> {
        let table = catalog.table(&self.table)?;
        Stream::of(catalog.checkpoint(&self.table)?, &table).map(|stream| (table, stream))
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
    fn read_to(
        &mut self,
        loader: &dyn Loader,
        consumer: &Consumer,
        bounds: &Bounds,
        bounded_at: Time,
    ) -> Result<Ending> {
        let format =
            self.table.settings.format.filter(|format| format.is_events() && *format != Format::Binlog).ok_or_else(
                || {
                    Error::usage("a topic needs the format of its messages")
                        .with_hint("set format to debezium, canal, maxwell or connect")
                },
            )?;
        if self.broker.registry.is_some() && !matches!(format, Format::Debezium | Format::Connect) {
            return Err(Error::usage(format!("{format} events are JSON, and the source has a registry")).with_hint(
                "for Avro, set format to debezium or connect. For this topic, add a source without a registry",
            ));
        }
        let (mut target, mut before) = loader.look_up(|catalog| self.resolve(catalog))?;
        let mut stream = self.resume(consumer, &target.plan, &before, bounds)?;
        let mut partitions = Partitions::new(&stream, bounds.clone(), bounded_at);
        loop {
            let known = known(&target);
            let mut reader = Reader {
                loader,
                options: self.options,
                consumer,
                decoder: MessageDecoder {
                    events: Decoder::new(format, &known),
                    registry: self.broker.registry.as_ref(),
                    avro: &mut self.avro,
                },
                start: &target.plan.start,
            };
            let (events, ending) = partitions.next_batch(&mut reader)?;
            partitions.move_cursor(&mut stream);
            let quietly = self.options.is_following || ending == Ending::Unsettled;
            self.store(loader, &before, &mut stream, events, ending, quietly)?;
            if ending != Ending::Full || self.failed || loader.is_stopping() {
                return Ok(ending);
            }
            (target, before) = loader.look_up(|catalog| self.resolve(catalog))?;
            if before.offsets != stream.offsets {
                return Err(self.moved());
            }
            stream = before.clone();
        }
    }

    fn moved(&self) -> Error {
        Error::failed(format!("another command has moved the offsets of {}", self.table.name)).transient()
    }

    /// With `quietly`, a batch without events makes no run.
    fn store(
        &mut self,
        loader: &dyn Loader,
        before: &Stream,
        stream: &mut Stream,
        mut events: Vec<Event>,
        ending: Ending,
        quietly: bool,
    ) -> Result<()> {
        let mut open_run = self.open_run.take();
        let extraction = Extraction::new(&self.table, self.topic(), RunKind::Log, |run| {
            if Stream::of(run.checkpoint()?, &run.table()?)? != *before {
                return Err(self.moved());
            }
            if !(quietly && events.is_empty()) {
                open_run = stream.store(run, std::mem::take(&mut events).into(), Channel::Topic, open_run.as_ref())?;
            }
            stream.catching_up.take_if(|_| ending == Ending::AtBounds);
            Extracted::up_to(&stream.checkpoint())
        });
        let reports = loader.load_each(&mut [extraction])?;
        (self.open_run, self.full, self.failed) =
            (open_run, false, reports.iter().any(|report| report.error.is_some()));
        Ok(())
    }
}

impl Source for Topic {
    fn kind(&self) -> SourceKind {
        SourceKind::Stream
    }

    fn label(&self) -> Option<String> {
        Some(self.broker.label())
    }

    fn failed_run(&self, table: &SourceTable) -> (String, RunKind) {
        (table.name.clone(), RunKind::Log)
    }

    fn lag(&mut self, _: &SourceTable, checkpoint: &Checkpoint) -> Result<Lag> {
        if checkpoint.origin != EVENTS {
            return Ok(Lag::default());
        }
        let Stream { topic, offsets, .. } = checkpoint.parsed()?.cursor;
        let unread =
            |(partition, (first, end)): (i32, (i64, i64))| (end - offsets.get(&partition).unwrap_or(&first)).max(0);
        let messages: i64 = Consumer::connect(&self.broker, &topic)?.bounds()?.into_iter().map(unread).sum();
        Ok(Lag { messages: Some(messages.cast_unsigned()), ..Lag::default() })
    }

    fn read(&mut self, loader: &dyn Loader) -> Result<()> {
        let consumer = self.consumer.take().map_or_else(|| Consumer::connect(&self.broker, self.topic()), Ok)?;
        // What is unsettled at first has settled by the last look.
        for _ in 0..=SKEW.num_seconds() {
            let (bounded_at, bounds) = (time::now(), consumer.bounds()?);
            if self.caught_up.as_ref().is_some_and(|(reached, at)| *reached == bounds && at.elapsed() < HEARTBEAT) {
                break;
            }
            let ending = self.read_to(loader, &consumer, &bounds, bounded_at)?;
            self.caught_up = (ending == Ending::AtBounds).then(|| (bounds, Instant::now()));
            if ending != Ending::Unsettled || self.failed || loader.is_stopping() {
                break;
            }
            std::thread::sleep(Duration::from_secs(1));
        }
        self.consumer = Some(consumer);
        Ok(())
    }

    fn tables(&self) -> Vec<&SourceTable> {
        if self.failed { vec![] } else { vec![&self.table] }
    }

    fn retries(&self) -> u8 {
        self.broker.retries
    }
}
