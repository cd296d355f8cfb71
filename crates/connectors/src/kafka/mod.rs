//! Kafka, by librdkafka: reading a topic's partitions, and sending to a topic.

#[cfg(not(feature = "kafka"))]
mod absent;
pub(crate) mod broker;
#[cfg(feature = "kafka")]
mod client;
#[cfg(feature = "kafka")]
mod consumer;
mod decoding;
mod partitions;
#[cfg(feature = "kafka")]
mod producer;
mod sink;
mod topic;
mod witness;

use annals_core::value::time::Time;
use std::collections::BTreeMap;

#[cfg(not(feature = "kafka"))]
pub(crate) use absent::{Consumer, Producer};
#[cfg(feature = "kafka")]
pub(crate) use {consumer::Consumer, producer::Producer};

/// The next offset to read, by partition.
pub(crate) type Offsets = BTreeMap<i32, i64>;

/// By partition: the first offset that the broker has, and the one after its last.
pub(crate) type Bounds = BTreeMap<i32, (i64, i64)>;

pub(crate) struct Message<'a> {
    pub partition: i32,
    pub offset: i64,
    pub at: Option<Time>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// By Debezium's headers: -1 for the delete that begins a change of key, 1 for the insert that ends it, else 0.
    pub key_change: i8,
}
