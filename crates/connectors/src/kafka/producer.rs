//! Sends messages in order, and tells whether every one has arrived.

use std::sync::PoisonError;
use std::time::Duration;

use annals_core::error::Result;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};

use super::broker::Broker;
use super::client::{self, Context};

impl ProducerContext for Context {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = outcome {
            self.undelivered.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(|| error.clone());
        }
    }
}

pub(crate) struct Producer {
    client: BaseProducer<Context>,
    servers: String,
}

impl Producer {
    pub(crate) fn connect(broker: &Broker) -> Result<Self> {
        let timeout = broker.timeout.as_millis().clamp(100, i32::MAX as u128).to_string();
        // That partitioner is the Java client's. Idempotence keeps a key's messages in order through retries.
        let usual =
            [("message.timeout.ms", &*timeout), ("partitioner", "murmur2_random"), ("enable.idempotence", "true")];
        Ok(Self { client: client::create(broker, &usual, &[("acks", "all")])?, servers: broker.servers.clone() })
    }

    pub(crate) fn send(&self, topic: &str, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let mut record = BaseRecord { payload: value, ..BaseRecord::to(topic).key(key) };
        loop {
            match self.client.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), unsent)) => record = unsent,
                Err((error, _)) => return Err(self.client.context().fault(&self.servers, &error)),
            }
            self.flush()?;
        }
    }

    /// Every message is delivered or given up within the time-out.
    pub(crate) fn flush(&self) -> Result<()> {
        while self.client.in_flight_count() > 0 {
            self.client.poll(Duration::from_millis(5));
        }
        let context = self.client.context();
        let undelivered = context.undelivered.lock().unwrap_or_else(PoisonError::into_inner).take();
        undelivered.map_or(Ok(()), |error| Err(context.fault(&self.servers, &error)))
    }
}
