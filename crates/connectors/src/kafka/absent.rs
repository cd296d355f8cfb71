//! What stands in for the clients in a build without Kafka. Neither can be made.

use annals_core::error::{Error, Result};
use annals_core::value::time::Time;

use super::broker::Broker;
use super::{Bounds, Message, Offsets};

pub enum Consumer {}

pub enum Producer {}

fn absent() -> Error {
    Error::usage("this annals was built without Kafka")
        .with_hint("build it with `make build`, or with cargo's --features kafka")
}

impl Consumer {
    pub fn connect(_: &Broker, _topic: &str) -> Result<Self> {
        Err(absent())
    }

    pub fn bounds(&self) -> Result<Bounds> {
        match *self {}
    }

    pub fn cluster(&self) -> Option<String> {
        match *self {}
    }

    pub fn offset_at(&self, _partition: i32, _: Time) -> Result<Option<i64>> {
        match *self {}
    }

    pub fn read(&self, _: &mut Offsets, _: &Bounds, _: impl FnMut(Message) -> bool) -> Result<Vec<i32>> {
        match *self {}
    }
}

impl Producer {
    pub fn connect(_: &Broker) -> Result<Self> {
        Err(absent())
    }

    pub fn send(&self, _topic: &str, _key: &str, _value: Option<&str>) -> Result<()> {
        match *self {}
    }

    pub fn flush(&self) -> Result<()> {
        match *self {}
    }
}
