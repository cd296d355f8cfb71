//! Reads a topic's partitions from given offsets. It joins no group, and commits nothing to the broker.

use std::time::{Duration, Instant};

use annals_core::error::{Error, Result};
use annals_core::value::time::Time;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message as _, Offset, TopicPartitionList};

use super::broker::Broker;
use super::client::{self, Context, is_transient};
use super::{Bounds, Message, Offsets};

const USUAL: [(&str, &str); 3] =
    [("group.id", "annals"), ("fetch.wait.max.ms", "50"), ("fetch.queue.backoff.ms", "50")];
const FIXED: [(&str, &str); 4] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
    ("auto.offset.reset", "error"),
];

impl ConsumerContext for Context {}

pub(crate) struct Consumer {
    client: BaseConsumer<Context>,
    servers: String,
    topic: String,
    patience: Duration,
}

impl Consumer {
    pub(crate) fn connect(broker: &Broker, topic: &str) -> Result<Self> {
        let (client, servers) = (client::create(broker, &USUAL, &FIXED)?, broker.servers.clone());
        Ok(Self { client, servers, topic: topic.into(), patience: broker.timeout })
    }

    fn answer<T>(&self, answer: KafkaResult<T>) -> Result<T> {
        answer.map_err(|error| {
            // Polling hands over the reasons.
            (0..64).for_each(|_| drop(self.client.poll(Duration::ZERO)));
            self.client.context().fault(&self.servers, &error)
        })
    }

    pub(crate) fn bounds(&self) -> Result<Bounds> {
        let metadata = self.answer(self.client.fetch_metadata(Some(&self.topic), self.patience))?;
        let mut bounds = Bounds::new();
        for topic in metadata.topics() {
            if let Some(code) = topic.error().map(RDKafkaErrorCode::from) {
                return self.answer(Err(KafkaError::MetadataFetch(code))).map_err(|error| error.about(&self.topic));
            }
            for id in topic.partitions().iter().map(|partition| partition.id()) {
                bounds.insert(id, self.answer(self.client.fetch_watermarks(&self.topic, id, self.patience))?);
            }
        }
        Ok(bounds)
    }

    /// The cluster's id, once `bounds` has been answered. An old broker has none.
    pub(crate) fn cluster(&self) -> Option<String> {
        self.client.client().fetch_cluster_id(Duration::ZERO)
    }

    /// The first offset at or after a time. `None` both if there is none and if the broker cannot tell.
    pub(crate) fn offset_at(&self, partition: i32, time: Time) -> Result<Option<i64>> {
        let asked = self.list([(partition, time.timestamp_millis().max(0))])?;
        let found = self.answer(self.client.offsets_for_times(asked, self.patience))?;
        Ok(found.elements().first().and_then(|found| found.offset().to_raw()).filter(|offset| *offset >= 0))
    }

    fn list(&self, offsets: impl IntoIterator<Item = (i32, i64)>) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            self.answer(list.add_partition_offset(&self.topic, partition, Offset::Offset(offset)))?;
        }
        Ok(list)
    }

    /// Hands over the messages of each partition in `offsets`, and moves that past them, until the partition is at its
    /// bound or `take` returns false. Returns the partitions that were left before their bounds.
    pub(crate) fn read(
        &self,
        offsets: &mut Offsets,
        bounds: &Bounds,
        mut take: impl FnMut(Message) -> bool,
    ) -> Result<Vec<i32>> {
        let mut ends: Offsets = bounds.iter().map(|(id, (_, end))| (*id, *end)).collect();
        ends.retain(|id, end| offsets.get(id).is_some_and(|next| next < end));
        if !ends.is_empty() {
            self.answer(self.client.assign(&self.list(ends.keys().map(|id| (*id, offsets[id])))?))?;
        }
        let (mut heard, mut cut_short) = (Instant::now(), Vec::new());
        while !ends.is_empty() {
            match self.client.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => {
                    let (partition, offset) = (message.partition(), message.offset());
                    heard = Instant::now();
                    let Some(end) = ends.get(&partition).copied() else { continue };
                    offsets.insert(partition, offset + 1);
                    let at = message.timestamp().to_millis().and_then(Time::from_timestamp_millis);
                    let (key, value, key_change) = (message.key(), message.payload(), key_change(&message));
                    if !take(Message { partition, offset, at, key, value, key_change }) || offset + 1 >= end {
                        ends.remove(&partition);
                        cut_short.extend((offset + 1 < end).then_some(partition));
                    }
                }
                // The last offsets may be a transaction's markers, or belong to one that is open.
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    let positions = self.answer(self.client.position())?;
                    let position =
                        positions.find_partition(&self.topic, partition).and_then(|own| own.offset().to_raw());
                    if let Some((end, position)) = ends.remove(&partition).zip(position) {
                        offsets.entry(partition).and_modify(|next| *next = position.min(end).max(*next));
                    }
                }
                // librdkafka looks the group up, though no partition is read through it.
                Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::GroupAuthorizationFailed)))
                    if heard.elapsed() <= self.patience => {}
                Some(Err(error)) if !is_transient(&error) => return self.answer(Err(error)),
                _ if heard.elapsed() > self.patience => {
                    return Err(Error::failed(format!(
                        "Kafka at {} sent nothing for {:?}",
                        self.servers, self.patience
                    ))
                    .transient());
                }
                _ => {}
            }
        }
        self.answer(self.client.unassign()).map(|()| cut_short)
    }
}

fn key_change(message: &BorrowedMessage) -> i8 {
    // A tombstone has the headers of its delete.
    let headers = message.headers().filter(|_| message.payload().is_some());
    let half = |name| match name {
        "__debezium.newkey" => Some(-1),
        "__debezium.oldkey" => Some(1),
        _ => None,
    };
    headers.and_then(|headers| headers.iter().find_map(|header| half(header.key))).unwrap_or(0)
}
