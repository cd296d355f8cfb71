//! One index, as the server has it, and the calls that are not for writing documents.

use std::collections::{BTreeMap, HashMap};

use annals_core::error::{Error, Result};
use itertools::Itertools;
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::documents::{Field, ID_FIELD};
use crate::http::{Service, encoded};

/// Its key in the mapping's `_meta`.
const RECORD: &str = "annals";
const PAGE: usize = 2000;
const IDS_A_QUERY: usize = 10_000;
/// How long the server keeps a search between two pages.
const SCROLL: &str = "5m";
/// The settings that the server gives an index, or that bar writing to it, by their starts.
const NOT_INHERITED: [&str; 8] = [
    "index.uuid",
    "index.creation_date",
    "index.provided_name",
    "index.version.",
    "index.history.",
    "index.resize.",
    "index.routing.allocation.initial_recovery",
    "index.blocks.",
];

/// What annals keeps in an index's mapping. Later releases must read it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    /// The id of the warehouse that it follows.
    pub(super) warehouse: String,
    pub(super) table: String,
    pub(super) position: String,
    pub(super) withheld: String,
    pub(super) fields: Vec<Field>,
    /// No document has a higher one.
    pub(super) version: i64,
    /// The documents are just the rows at that position.
    pub(super) is_complete: bool,
}

#[derive(Deserialize)]
pub(super) struct Index {
    /// Its own, and not an alias's.
    #[serde(skip)]
    pub(super) name: String,
    #[serde(default)]
    aliases: Map<String, Value>,
    #[serde(default)]
    mappings: Map<String, Value>,
    #[serde(default)]
    settings: Map<String, Value>,
}

#[derive(Deserialize)]
struct Page {
    _scroll_id: Option<String>,
    hits: Hits,
}

#[derive(Deserialize)]
struct Hits {
    total: Total,
    #[serde(default)]
    hits: Vec<Hit>,
}

#[derive(Deserialize)]
struct Total {
    value: usize,
}

#[derive(Deserialize)]
struct Hit {
    _id: String,
    _source: Option<Box<RawValue>>,
}

/// The nearest name that an index can have.
pub(super) fn index_name(wanted: &str) -> String {
    let name = wanted.to_lowercase().replace(|c: char| c.is_whitespace() || r#"\/*?"<>|,#:"#.contains(c), "_");
    if name.starts_with(['_', '-', '+', '.']) { format!("t{name}") } else { name }
}

/// Whether the server gives no answer at all.
pub(super) fn is_away(server: &Service) -> bool {
    server.call(Method::HEAD, "", None).is_err()
}

impl Index {
    /// Those of a name, of an alias, or of a start with `*` after it.
    pub(super) fn all(server: &Service, pattern: &str) -> Result<Vec<Self>> {
        let answer = server.call(Method::GET, &format!("{}?flat_settings=true", encoded(pattern)), None)?;
        if answer.status == StatusCode::NOT_FOUND && answer.json()["error"]["type"] == "index_not_found_exception" {
            return Ok(vec![]);
        }
        let found: BTreeMap<String, Self> = server.parsed(&answer)?;
        Ok(found.into_iter().map(|(name, index)| Self { name, ..index }).collect())
    }

    /// The server's templates apply to it.
    pub(super) fn create(server: &Service, name: &str, record: &Record) -> Result<Self> {
        Self::create_as(server, name, &json!({"mappings": {"_meta": {RECORD: record}}}))
    }

    /// An empty one with the settings and the mapping of this one, but for the fields that are not in `record` as they
    /// were `before`. One that a user has given another type keeps that.
    pub(super) fn create_successor(
        &self,
        server: &Service,
        name: &str,
        before: &Record,
        record: &Record,
    ) -> Result<Self> {
        let mut mappings = self.mappings.clone();
        mappings.insert("_meta".into(), self.meta_with(record));
        if let Some(Value::Object(properties)) = mappings.get_mut("properties") {
            for was in before.fields.iter().filter(|was| !record.fields.contains(was)) {
                let is_own = properties.get(&was.name).is_some_and(|it| it["type"] == was.field_type.mapping()["type"]);
                if is_own || record.fields.iter().all(|now| now.name != was.name) {
                    properties.remove(&was.name);
                }
            }
        }
        let mut settings = self.settings.clone();
        settings.retain(|name, _| !NOT_INHERITED.iter().any(|start| name.starts_with(start)));
        Self::create_as(server, name, &json!({"settings": settings, "mappings": mappings}))
    }

    fn create_as(server: &Service, name: &str, definition: &Value) -> Result<Self> {
        let answer = server.call(Method::PUT, &encoded(name), Some(definition))?;
        // It may be there from a request whose answer was lost.
        Self::all(server, name)?.pop().ok_or_else(|| server.refusal(&answer))
    }

    /// `None` if annals has never written to it.
    pub(super) fn record(&self) -> Result<Option<Record>> {
        let stored = self.mappings.get("_meta").and_then(|meta| meta.get(RECORD));
        stored.map(Record::deserialize).transpose().map_err(|_| {
            Error::failed(format!("the _meta of the index {} is damaged, or was written by a newer annals", self.name))
                .with_hint("upgrade annals, or delete the index to have it written anew")
        })
    }

    /// Also maps the record's fields, but for those that the index has, as it may from a template.
    pub(super) fn save(&self, server: &Service, record: &Record) -> Result<()> {
        let is_mapped = |field: &Field| self.mappings.get("properties").is_some_and(|it| it.get(&field.name).is_some());
        let added = record.fields.iter().filter(|field| !is_mapped(field));
        let added: Map<_, _> = added.map(|field| (field.name.clone(), field.field_type.mapping())).collect();
        let mapping = json!({"_meta": self.meta_with(record), "properties": added});
        server.ask::<Value>(Method::PUT, &self.path("_mapping"), Some(&mapping)).map(drop)
    }

    fn meta_with(&self, record: &Record) -> Value {
        let mut meta = self.mappings.get("_meta").cloned().unwrap_or_default();
        meta[RECORD] = json!(record);
        meta
    }

    /// Lets searches see all that has been written.
    pub(super) fn refresh(&self, server: &Service) -> Result<()> {
        server.ask::<Value>(Method::POST, &self.path("_refresh"), None).map(drop)
    }

    /// Of the documents at its last refresh.
    pub(super) fn count(&self, server: &Service) -> Result<u64> {
        #[derive(Deserialize)]
        struct Count {
            count: u64,
        }
        server.ask::<Count>(Method::GET, &self.path("_count"), None).map(|answer| answer.count)
    }

    /// The documents of the rows with these ids, by their own ids. Without `ids` it has all, each with a digest of its
    /// source.
    pub(super) fn documents(&self, server: &Service, ids: Option<&[i64]>) -> Result<HashMap<String, Option<u64>>> {
        let queries = match ids {
            Some(ids) => ids.chunks(IDS_A_QUERY).map(|some| json!({"terms": {ID_FIELD: some}})).collect(),
            None => vec![json!({"match_all": {}})],
        };
        let mut found = HashMap::new();
        for query in queries {
            self.scroll(
                server,
                json!({"query": query, "_source": ids.is_none(), "size": PAGE, "sort": "_doc"}),
                |hit| {
                    found.insert(hit._id, hit._source.map(|source| xxh3_64(source.get().as_bytes())));
                },
            )?;
        }
        Ok(found)
    }

    fn scroll(&self, server: &Service, search: Value, mut take: impl FnMut(Hit)) -> Result<()> {
        let start = self.path(&format!("_search?scroll={SCROLL}&allow_partial_search_results=false"));
        let mut page: Page = server.ask(Method::POST, &start, Some(&search))?;
        let mut left = page.hits.total.value;
        while !page.hits.hits.is_empty() {
            left = left.saturating_sub(page.hits.hits.len());
            page.hits.hits.drain(..).for_each(&mut take);
            if left > 0 {
                let next = json!({"scroll": SCROLL, "scroll_id": page._scroll_id});
                page = server.ask(Method::POST, "_search/scroll", Some(&next))?;
            }
        }
        server.call(Method::DELETE, "_search/scroll", Some(&json!({"scroll_id": page._scroll_id})))?;
        // A page whose answer was lost does not come again.
        if left > 0 { Err(server.fault("has left documents out of a search").transient()) } else { Ok(()) }
    }

    /// In one step, deletes `old`, and gives this one its aliases and `name`.
    pub(super) fn replace(&self, server: &Service, old: &Self, name: &str) -> Result<()> {
        let mut aliases = old.aliases.clone();
        aliases.entry(name).or_insert_with(|| json!({}));
        let add = |(alias, mut definition): (String, Value)| {
            (definition["index"], definition["alias"]) = (json!(self.name), json!(alias));
            json!({"add": definition})
        };
        let actions = [json!({"remove_index": {"index": old.name}})].into_iter().chain(aliases.into_iter().map(add));
        server.ask::<Value>(Method::POST, "_aliases", Some(&json!({"actions": actions.collect_vec()}))).map(drop)
    }

    pub(super) fn delete(&self, server: &Service) -> Result<()> {
        match server.call(Method::DELETE, &encoded(&self.name), None)? {
            answer if answer.status == StatusCode::NOT_FOUND => Ok(()),
            answer => server.parsed::<Value>(&answer).map(drop),
        }
    }

    fn path(&self, endpoint: &str) -> String {
        format!("{}/{endpoint}", encoded(&self.name))
    }
}
