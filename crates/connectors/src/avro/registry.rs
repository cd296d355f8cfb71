//! A client of Confluent's Schema Registry, for the three calls that reading and writing a topic take.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use annals_core::config::expand_url;
use annals_core::error::Result;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::http::{Service, encoded};

const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";
/// The registry's own code, which tells a missing schema from a wrong url.
const SCHEMA_NOT_FOUND: u32 = 40403;
/// It bounds the recursion, whatever a server answers.
const MOST_REFERENCES: usize = 500;

pub(crate) struct SchemaRegistry(Service);

/// What an id stands for.
pub(super) struct Registered {
    /// AVRO, JSON or PROTOBUF.
    pub(super) language: String,
    /// Those of the schemas that it refers to, each after those that it needs, and then its own.
    pub(super) texts: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
struct Reference {
    subject: String,
    version: i64,
}

impl SchemaRegistry {
    /// `url` is as the config has it. Nothing is connected to yet.
    pub(crate) fn new(url: &str, folder: &Path, timeout: Duration) -> Result<Self> {
        Service::new("the Schema Registry", &expand_url(url.trim())?, folder, timeout).map(Self)
    }

    /// `None` if it has no such id.
    pub(super) fn schema(&self, id: u32) -> Result<Option<Registered>> {
        let answer = self.0.call(Method::GET, &format!("schemas/ids/{id}"), None)?;
        if answer.status == StatusCode::NOT_FOUND && answer.json()["error_code"] == SCHEMA_NOT_FOUND {
            return Ok(None);
        }
        let (entry, mut texts) = (self.0.parsed::<Entry>(&answer)?, Vec::new());
        let language = entry.schema_type.clone().unwrap_or_else(|| "AVRO".into());
        self.gather(entry, &mut HashSet::new(), &mut texts)?;
        Ok(Some(Registered { language, texts }))
    }

    fn gather(&self, entry: Entry, seen: &mut HashSet<Reference>, texts: &mut Vec<String>) -> Result<()> {
        for reference in entry.references.into_iter().flatten() {
            // A subject that has been deleted still serves the schemas that refer to it.
            let path = format!("subjects/{}/versions/{}?deleted=true", encoded(&reference.subject), reference.version);
            if seen.len() < MOST_REFERENCES && seen.insert(reference) {
                self.gather(self.0.ask(Method::GET, &path, None)?, seen, texts)?;
            }
        }
        texts.push(entry.schema);
        Ok(())
    }

    /// Returns its id, which is the same each time.
    pub(super) fn register(&self, subject: &str, schema: &Value) -> Result<u32> {
        #[derive(Deserialize)]
        struct Accepted {
            id: u32,
        }
        let (path, body) = (format!("subjects/{}/versions", encoded(subject)), json!({"schema": schema.to_string()}));
        let answer = self.0.send(Method::POST, &path, CONTENT_TYPE, body.to_string().into())?;
        if answer.status == StatusCode::CONFLICT {
            return Err(self.0.refusal(&answer).with_hint(format!(
                "a column has got a type that the subject's earlier schemas do not allow. Set the compatibility of \
                 {subject} to NONE, or give the table another topic"
            )));
        }
        self.0.parsed::<Accepted>(&answer).map(|accepted| accepted.id)
    }
}
