//! Writing and deleting documents by the bulk API, which answers for each of them apart.

use annals_core::error::{Error, Result, counted};
use annals_core::failpoint;
use annals_core::retry::with_retries;
use itertools::Itertools;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::documents::Document;
use crate::http::{BUSY_RETRIES, Service, encoded};

const MOST_ITEMS: usize = 5000;
const MOST_BYTES: usize = 5 << 20;

pub(super) struct Bulk<'a> {
    server: &'a Service,
    path: String,
    /// That of every item. The server turns away an earlier delivery's, however late it arrives, and takes a repeat.
    version: i64,
    pending: Vec<Item>,
    pending_bytes: usize,
    refused: Refused,
}

struct Item {
    id: String,
    /// Its lines of the request.
    lines: String,
}

/// The documents that an index has refused.
#[derive(Default)]
pub(super) struct Refused {
    pub(super) count: u64,
    /// Its id, and the reason.
    first: Option<(String, String)>,
}

#[derive(Deserialize)]
struct BulkAnswer {
    items: Vec<ItemAnswer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum ItemAnswer {
    Index(Outcome),
    Delete(Outcome),
}

#[derive(Deserialize)]
struct Outcome {
    status: u16,
    /// A delete of what is not there has none.
    error: Option<Value>,
}

impl<'a> Bulk<'a> {
    pub(super) fn new(server: &'a Service, index: &str, version: i64) -> Self {
        let path = format!("{}/_bulk?filter_path=items.*.status,items.*.error,error", encoded(index));
        Self { server, path, version, pending: Vec::new(), pending_bytes: 0, refused: Refused::default() }
    }

    pub(super) fn put(&mut self, Document { id, source }: Document) -> Result<()> {
        self.push(Item { lines: format!("{}\n{source}\n", self.action("index", &id)), id })
    }

    pub(super) fn delete(&mut self, id: String) -> Result<()> {
        self.push(Item { lines: format!("{}\n", self.action("delete", &id)), id })
    }

    pub(super) fn finish(mut self) -> Result<Refused> {
        self.flush().map(|()| self.refused)
    }

    fn action(&self, kind: &str, id: &str) -> Value {
        json!({kind: {"_id": id, "version": self.version, "version_type": "external_gte"}})
    }

    fn push(&mut self, item: Item) -> Result<()> {
        self.pending_bytes += item.lines.len();
        self.pending.push(item);
        if self.pending.len() < MOST_ITEMS && self.pending_bytes < MOST_BYTES { Ok(()) } else { self.flush() }
    }

    /// It gives up only once the server has taken none of the items for a while.
    fn flush(&mut self) -> Result<()> {
        let mut items = std::mem::take(&mut self.pending);
        self.pending_bytes = 0;
        while !items.is_empty() {
            let count = items.len();
            let sent = with_retries(BUSY_RETRIES, || {
                items = self.send(std::mem::take(&mut items))?;
                match items.len() {
                    0 => Ok(()),
                    left => Err(self
                        .server
                        .fault(&format!("is too busy to take {}", counted(left as u64, "document")))
                        .transient()),
                }
            });
            if sent.is_err() && (items.is_empty() || items.len() == count) {
                return sent;
            }
        }
        failpoint::at("search-written");
        Ok(())
    }

    /// Returns the items that are to be sent again.
    fn send(&mut self, mut items: Vec<Item>) -> Result<Vec<Item>> {
        let body = items.iter().map(|item| &item.lines).join("");
        let answer = self.server.send(Method::POST, &self.path, "application/x-ndjson", body.into())?;
        if answer.status == StatusCode::PAYLOAD_TOO_LARGE {
            if let [only] = &items[..] {
                self.refused.add(&only.id, "it is larger than a request may be".into());
                return Ok(vec![]);
            }
            let second = items.split_off(items.len() / 2);
            return [items, second].into_iter().map(|half| self.send(half)).flatten_ok().collect();
        }
        let answers = self.server.parsed::<BulkAnswer>(&answer)?.items;
        if answers.len() != items.len() {
            return Err(self.server.fault(&format!("answers for {} of {} documents", answers.len(), items.len())));
        }
        let mut again = Vec::new();
        for (item, ItemAnswer::Index(outcome) | ItemAnswer::Delete(outcome)) in items.into_iter().zip(answers) {
            let Some(error) = outcome.error else { continue };
            let causes = std::iter::successors(Some(&error), |error| error.get("caused_by"));
            let reason = causes.filter_map(|cause| cause["reason"].as_str()).join(": ");
            match StatusCode::from_u16(outcome.status).unwrap_or_default() {
                status if status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error() => again.push(item),
                StatusCode::BAD_REQUEST | StatusCode::CONFLICT => self.refused.add(&item.id, reason),
                status => return Err(self.server.fault(&format!("answers {status}: {reason}"))),
            }
        }
        Ok(again)
    }
}

impl Refused {
    fn add(&mut self, id: &str, reason: String) {
        self.count += 1;
        self.first.get_or_insert_with(|| (id.into(), reason));
    }

    pub(super) fn into_result(self, index: &str) -> Result<()> {
        let Some((id, reason)) = self.first else { return Ok(()) };
        let count = counted(self.count, "document");
        Err(Error::failed(format!(
            "the index {index} has refused {count}, and taken the others. Of {id:?} it says: {reason}"
        ))
        .with_hint("change the index's mapping, or the row"))
    }
}
