//! A topic's messages as events, whether they are JSON or Avro.

use annals_core::change::event::Event;
use annals_core::error::Result;
use annals_core::input::log_position::LogPosition;

use super::Message;
use crate::avro::Transcoder;
use crate::avro::registry::SchemaRegistry;
use crate::events::Decoder;

pub(super) struct MessageDecoder<'a> {
    pub(super) events: Decoder<'a>,
    pub(super) registry: Option<&'a SchemaRegistry>,
    pub(super) avro: &'a mut Transcoder,
}

impl MessageDecoder<'_> {
    /// As `Decoder::decode`. It fails only if the registry does.
    pub(super) fn decode(&mut self, message: &Message, deleted: &mut Option<u64>) -> Result<Option<Event>> {
        let log_position = LogPosition::Offset(message.partition, message.offset);
        let Some(registry) = self.registry else {
            return Ok(self.events.decode(log_position, message.key, message.value, deleted));
        };
        let key = message.key.map(|key| self.avro.key(registry, key)).transpose()?;
        Ok(match message.value.map(|value| self.avro.value(registry, value)).transpose()?.transpose() {
            Ok(value) => self.events.decode(log_position, key.as_deref(), value.as_deref(), deleted),
            Err(bad) => {
                *deleted = None;
                Some(Event { log_position, ..Event::of(vec![bad]) })
            }
        })
    }
}
