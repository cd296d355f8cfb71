//! What stands in for the clients in a build without Kafka. Neither can be made.

use annals_core::error::{Error, Result};
use annals_core::value::time::Time;

use super::broker::Broker;
use super::{Bounds, Message, Offsets};

pub(crate) enum Consumer {}

pub(crate) enum Producer {}

fn absent() -> Error {
    Error::usage("this annals was built without Kafka")
        .with_hint("build it with `make build`, or with `cargo build --features kafka`")
}

impl Consumer {
    pub(crate) fn connect(_: &Broker, _topic: &str) -> Result<Self> {
        Err(absent())
    }

    pub(crate) fn bounds(&self) -> Result<Bounds> {
        match *self {}
    }

    pub(crate) fn cluster(&self) -> Option<String> {
        match *self {}
    }

    pub(crate) fn offset_at(&self, _partition: i32, _: Time) -> Result<Option<i64>> {
        match *self {}
    }

    pub(crate) fn read(&self, _: &mut Offsets, _: &Bounds, _: impl FnMut(Message) -> bool) -> Result<Vec<i32>> {
        match *self {}
    }
}

impl Producer {
    pub(crate) fn connect(_: &Broker) -> Result<Self> {
        Err(absent())
    }

    pub(crate) fn send(&self, _topic: &str, _key: &[u8], _value: Option<&[u8]>) -> Result<()> {
        match *self {}
    }

    pub(crate) fn flush(&self) -> Result<()> {
        match *self {}
    }
}
