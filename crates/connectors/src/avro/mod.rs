//! Avro in Confluent's framing: a zero byte, the id of a schema in a registry, and a datum of that schema.
//!
//! A message that is read becomes the JSON that Kafka Connect's own converter would have written, schema and all. So it
//! is decoded by the same code as its twin, and makes the same history.

mod connect;
mod datum;
pub(crate) mod registry;
mod schema;
pub(crate) mod writer;

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use annals_core::change::Change;
use annals_core::error::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use self::registry::{Registered, SchemaRegistry};
use self::schema::Schema;

const MAGIC: u8 = 0;

/// A message, or why it is a bad row.
pub(crate) type Json<'a> = Result<Cow<'a, [u8]>, Change>;

/// Turns one topic's messages into JSON. What is not in the framing is left as it is.
#[derive(Default)]
pub(crate) struct Transcoder {
    /// By id. A registry never changes what an id stands for.
    known: HashMap<u32, Writing>,
    /// The ids that keys seemed to have, and that the registry lacks. A key that is a bare number starts with a zero too.
    not_of_keys: HashSet<u32>,
}

/// How the messages of one id are written.
enum Writing {
    Avro(AvroWriting),
    Json,
    /// With the reason.
    Unreadable(String),
}

struct AvroWriting {
    schema: Schema,
    /// Connect's schema as JSON. If the messages are a union, each branch has its own.
    connect_schemas: Vec<String>,
}

/// The schema's id, and the datum.
fn unframed(message: &[u8]) -> Option<(u32, &[u8])> {
    let (id, datum) = message.strip_prefix(&[MAGIC])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), datum))
}

impl Transcoder {
    /// One that cannot be decoded is left as it is, since only a tombstone needs its key.
    pub(crate) fn key<'a>(&mut self, registry: &SchemaRegistry, key: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let Some((id, _)) = unframed(key).filter(|(id, _)| !self.not_of_keys.contains(id)) else {
            return Ok(key.into());
        };
        let json = self.value(registry, key)?;
        if !self.known.contains_key(&id) {
            self.not_of_keys.insert(id);
        }
        Ok(json.unwrap_or(key.into()))
    }

    /// It fails only if the registry does, which is no fault of the message.
    pub(crate) fn value<'a>(&mut self, registry: &SchemaRegistry, value: &'a [u8]) -> Result<Json<'a>> {
        let Some((id, datum)) = unframed(value) else { return Ok(Ok(value.into())) };
        if !self.known.contains_key(&id)
            && let Some(registered) = registry.schema(id)?
        {
            self.known.insert(id, Writing::of(registered));
        }
        let json = match self.known.get(&id) {
            Some(Writing::Avro(writing)) => writing.json(datum).map(Into::into),
            Some(Writing::Json) => Ok(datum.into()),
            Some(Writing::Unreadable(why)) => Err(why.clone()),
            None => Err("the registry lacks that".into()),
        };
        Ok(json.map_err(|why| Change::Bad {
            reason: format!("the message has the schema {id}, and {why}"),
            hint: "check that registry is the one that the topic's writers use, and that they write Avro",
            text: Some(BASE64_STANDARD.encode(value)),
        }))
    }
}

impl Writing {
    fn of(Registered { language, texts }: Registered) -> Self {
        match &*language {
            "AVRO" => AvroWriting::of(&texts).map_or_else(|why| Self::Unreadable(format!("that {why}")), Self::Avro),
            "JSON" => Self::Json,
            other => Self::Unreadable(format!("that is in {other}, which annals does not read")),
        }
    }
}

impl AvroWriting {
    fn of(texts: &[String]) -> Result<Self, String> {
        let schema = Schema::parse(texts)?;
        let connect_schemas = schema.roots().iter().map(|root| connect::schema(&schema, *root).to_string()).collect();
        Ok(Self { schema, connect_schemas })
    }

    fn json(&self, datum: &[u8]) -> Result<Vec<u8>, String> {
        let mut json = br#"{"payload":"#.to_vec();
        let branch = datum::write_json(&self.schema, datum, &mut json)?;
        json.extend([r#","schema":"#, &self.connect_schemas[branch], "}"].into_iter().flat_map(str::as_bytes));
        Ok(json)
    }
}

/// Takes the first line for a schema, and the rest for a datum of it. Returns whether they are.
pub fn fuzz(bytes: &[u8]) -> bool {
    let (schema, datum) = bytes.split_at(memchr::memchr(b'\n', bytes).map_or(0, |end| end + 1));
    AvroWriting::of(&[String::from_utf8_lossy(schema).into()]).and_then(|writing| writing.json(datum)).is_ok()
}
