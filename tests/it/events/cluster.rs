//! librdkafka's mock cluster, which annals reaches over TCP.

use std::time::Duration;

use itertools::Itertools;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::{Value, json};

use super::START;

pub(super) const PARTITIONS: i32 = 4;

pub(crate) struct Kafka {
    pub(crate) cluster: MockCluster<'static, DefaultProducerContext>,
    config: ClientConfig,
}

pub(super) struct Sent {
    partition: i32,
    key: Vec<u8>,
    value: Option<Vec<u8>>,
    millis: i64,
    pub(super) header: Option<&'static str>,
}

impl Sent {
    pub(super) fn new(partition: i32, key: String, value: Option<String>, millis: i64) -> Self {
        Self::of_bytes(partition, key.into(), value.map(Into::into), millis)
    }

    pub(super) fn of_bytes(partition: i32, key: Vec<u8>, value: Option<Vec<u8>>, millis: i64) -> Self {
        Self { partition, key, value, millis, header: None }
    }
}

impl Kafka {
    /// `t` has several partitions, and `out` one.
    pub(crate) fn start() -> Self {
        let cluster = MockCluster::new(2).unwrap();
        cluster.create_topic("t", PARTITIONS, 1).and_then(|()| cluster.create_topic("out", 1, 1)).unwrap();
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", cluster.bootstrap_servers());
        Self { cluster, config }
    }

    pub(crate) fn source(&self, table: &str) -> String {
        format!(
            "[sources.bus]\nurl = 'kafka://{}'\nconnect_timeout = '5s'\nretries = 0\n[tables.t]\ncapture = 'events'\n{table}",
            self.cluster.bootstrap_servers()
        )
    }

    /// The same with a Schema Registry.
    pub(super) fn source_with(&self, registry: &str, table: &str) -> String {
        self.source(table).replacen("retries", &format!("registry = '{registry}'\nretries"), 1)
    }

    /// Each message is its key's `id`, which decides its partition, its time in seconds, and its value.
    pub(super) fn produce(&self, messages: impl IntoIterator<Item = (i64, i64, Option<String>)>) {
        let sent = |(id, second, value)| {
            Sent::new(id as i32 % PARTITIONS, json!({"id": id}).to_string(), value, START + second * 1000)
        };
        self.send("t", messages.into_iter().map(sent));
    }

    pub(super) fn send(&self, topic: &str, messages: impl IntoIterator<Item = Sent>) {
        let mut config = self.config.clone();
        // The mock keeps 5 MB of each partition, as it was sent.
        let producer: BaseProducer =
            config.set("compression.type", "zstd").set("queue.buffering.max.messages", "1000000").create().unwrap();
        for Sent { partition, key, value, millis, header } in messages {
            let headers = header.map(|key| OwnedHeaders::new().insert(Header { key, value: Some("") }));
            let record = BaseRecord::to(topic).key(&key).partition(partition).timestamp(millis);
            producer.send(BaseRecord { payload: value.as_deref(), headers, ..record }).unwrap();
        }
        producer.flush(Duration::from_secs(60)).unwrap();
    }

    pub(crate) fn produce_events(&self, events: &[Value]) {
        let id = |event: &Value| event["after"]["id"].as_i64().or(event["before"]["id"].as_i64()).unwrap_or(0);
        let second = |event: &Value| (event["source"]["ts_ms"].as_i64().unwrap() - START) / 1000;
        self.produce(events.iter().map(|event| (id(event), second(event), Some(event.to_string()))));
    }

    /// The key and the value of each message in a topic of one partition. A tombstone's value is empty.
    pub(super) fn messages(&self, topic: &str) -> Vec<[Vec<u8>; 2]> {
        let consumer: BaseConsumer = self.config.clone().set("group.id", "test").create().unwrap();
        let (_, end) = consumer.fetch_watermarks(topic, 0, Duration::from_secs(60)).unwrap();
        let mut partitions = TopicPartitionList::new();
        partitions
            .add_partition_offset(topic, 0, Offset::Beginning)
            .and_then(|()| consumer.assign(&partitions))
            .unwrap();
        let messages = consumer.iter().map(Result::unwrap).take(end as usize);
        messages.map(|message| [message.key(), message.payload()].map(|part| part.unwrap_or_default().into())).collect()
    }

    /// What `out` has: each message's change, key and value.
    pub(crate) fn sent(&self) -> String {
        let parsed =
            |bytes: Vec<u8>| if bytes.is_empty() { Value::Null } else { serde_json::from_slice(&bytes).unwrap() };
        let shown = self.messages("out").into_iter().map(|message| {
            let [key, value] = message.map(parsed);
            format!("{}{}{}", value["change"].as_str().unwrap_or("~"), key["id"], value["v"].as_str().unwrap_or(""))
        });
        shown.collect_vec().join(" ")
    }
}
