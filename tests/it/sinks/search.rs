//! The search sink. The ignored tests need the OpenSearch that `make test-search` starts.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use itertools::Itertools;
use serde_json::{Value, json};

use super::{TABLE, load};
use crate::lake::relay::{self, Treatment};
use crate::lake::schedules::{NAMES, Schedule, TABLES};
use crate::project::{Project, setting};

/// The indexes that are one test's own, by the start of their names.
#[derive(Clone)]
pub(crate) struct Search {
    pub(crate) url: String,
    prefix: String,
}

impl Search {
    pub(crate) fn new() -> Self {
        let prefix = std::iter::repeat_with(fastrand::lowercase).take(12).chain(['-']).collect();
        Self { url: std::env::var("ANNALS_TEST_SEARCH").unwrap(), prefix }
    }

    /// A sink of every table, at the server's url or a relay's.
    pub(crate) fn section(&self, url: &str) -> String {
        let url = url.replace("http://", "opensearch://");
        format!("[sinks.search]\nurl = '{url}'\nindex_prefix = '{}'\ntables = ['*']\n", self.prefix)
    }

    /// A project with day 1 of `t` loaded.
    fn started(&self, url: &str) -> Project {
        let project = Project::new();
        load(project.write("annals.toml", format!("{TABLE}{}", self.section(url))), 1, "id,v 1,A 2,X").expect(0, "");
        project
    }

    /// `line` is a method and a path, in which `~` stands for the prefix, as it does in the body.
    #[track_caller]
    fn call(&self, line: &str, body: Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let request = format!("{line} HTTP/1.0\r\ncontent-type: application/json\r\ncontent-length: LENGTH\r\n\r\n");
        let (request, body) = (request.replace('~', &self.prefix), body.replace('~', &self.prefix));
        let answer = relay::exchange(&self.url, &(request.replace("LENGTH", &body.len().to_string()) + &body));
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        assert!(head["HTTP/1.x ".len()..].starts_with('2'), "{line}: {answer}");
        serde_json::from_str(body).unwrap()
    }

    /// The hits of a query, by their ids.
    fn hits(&self, table: &str, query: Value) -> BTreeMap<String, Value> {
        let answer =
            self.call(&format!("POST /~{table}/_search"), json!({"query": query, "size": 10_000, "version": true}));
        answer["hits"]["hits"]
            .as_array()
            .unwrap()
            .iter()
            .map(|hit| (hit["_id"].as_str().unwrap().into(), hit.clone()))
            .collect()
    }

    fn all(&self, table: &str) -> BTreeMap<String, Value> {
        self.hits(table, json!({"match_all": {}}))
    }

    /// The documents of `t`, as "1A 2X".
    pub(crate) fn rows(&self) -> String {
        self.all("t").iter().map(|(id, hit)| format!("{id}{}", hit["_source"]["v"].as_str().unwrap_or("_"))).join(" ")
    }

    pub(crate) fn indexes(&self) -> usize {
        self.call("GET /~*/_settings", Value::Null).as_object().unwrap().len()
    }

    /// A relay that treats the bulk requests as `treat` says, which is given the number and the text of each.
    fn relay(&self, treat: impl Fn(usize, &str) -> Treatment + Send + Sync + 'static) -> String {
        let count = AtomicUsize::new(0);
        relay::start(&self.url, move |request| match request.lines().next().unwrap_or_default().contains("/_bulk") {
            true => treat(count.fetch_add(1, Relaxed), request),
            false => Treatment::Forward,
        })
    }
}

#[test]
#[ignore = "it needs OpenSearch"]
fn each_index_has_its_tables_current_rows_after_each_step() {
    let (search, project) = (Search::new(), &Project::new());
    let mut schedule = Schedule::new(project.write("annals.toml", format!("{TABLES}{}", search.section(&search.url))));
    // A document lacks a column that was added after it was written, and 2.0 is 2.
    let values = |row: &Value| -> BTreeMap<String, Value> {
        let given = row.as_object().unwrap().iter().filter(|(name, value)| !value.is_null() && *name != "_annals_id");
        given.map(|(name, value)| (name.clone(), value.as_f64().map_or(value.clone(), Value::from))).collect()
    };
    for number in 0..setting("LAKE_STEPS", 11) {
        schedule.step(number);
        for table in NAMES {
            let held = project.json(&format!("sql 'FROM {table}_current'"));
            let held: BTreeMap<_, _> =
                held.as_array().unwrap().iter().map(|row| (row["id"].to_string(), values(row))).collect();
            let found: BTreeMap<_, _> =
                search.all(table).into_iter().map(|(id, hit)| (id, values(&hit["_source"]))).collect();
            assert_eq!(found, held, "{table}");
        }
    }
    assert_eq!(search.indexes(), NAMES.len());
    // The column had whole numbers at first.
    assert_eq!(search.hits("versions", json!({"range": {"due": {"gt": 0, "lt": 1}}})).keys().join(" "), "7");
}

#[test]
#[ignore = "it needs OpenSearch"]
fn values_are_searched_by_their_types_and_any_key_or_name_will_do() {
    let (search, project) = (Search::new(), &Project::new());
    let rows = r#"SELECT *, 18446744073709551615::UBIGINT AS huge, 12345678901234567890.5::DECIMAL(38, 1) AS exact, 'x'::BLOB AS bytes,
                         '2024-01-01 10:00:00.5+02'::TIMESTAMPTZ AS seen, '{"a": 1}'::JSON AS tags, 1 AS price, 2 AS "price.1", 3 AS _id
                  FROM (VALUES ('a/b c', 'Red Fox', 1.5::DOUBLE, DATE '2024-03-01'), ('', NULL, 'nan', 'infinity'),
                               (repeat('k', 600), 'x', 0, '0500-01-01 (BC)')) v (id, name, ratio, day)"#;
    let copy = format!("COPY ({rows}) TO '{}'", project.path("t.parquet").display());
    duckdb::Connection::open_in_memory().unwrap().execute_batch(&copy).unwrap();
    project.write("annals.toml", search.section(&search.url)).ok("load 'My Table' t.parquet --key id");
    let found = |query| search.hits("my_table", query).into_keys().join("|");
    assert_eq!(found(json!({"match": {"name": "fox"}})), "a/b c");
    assert_eq!(found(json!({"term": {"name.keyword": "Red Fox"}})), "a/b c");
    assert_eq!(found(json!({"range": {"day": {"gte": "2024-01-01"}}})), "a/b c");
    assert_eq!(found(json!({"range": {"ratio": {"gt": 1}}})), "a/b c");
    let everywhere = [
        ("huge", json!(u64::MAX)),
        ("seen", json!("2024-01-01T08:00:00.5Z")),
        ("price_1", json!(2)),
        ("_id_", json!(3)),
    ];
    for (field, value) in everywhere {
        assert_eq!(search.hits("my_table", json!({"term": {field: value}})).len(), 3, "{field}");
    }
    let before = search.all("my_table");
    project.ok("publish");
    assert_eq!(search.all("my_table"), before);

    project.write("pairs.csv", "a,b\n1,\n1,x\n").ok("load pairs pairs.csv --key a,b");
    assert_eq!(search.all("pairs").keys().join(" "), r#"["1","x"] ["1",null]"#);
}

#[test]
#[ignore = "it needs OpenSearch"]
fn a_request_that_arrives_again_or_late_puts_no_old_row_over_a_new_one() {
    let (search, sent) = (Search::new(), Arc::new(Mutex::new(Vec::<String>::new())));
    let requests = sent.clone();
    let project = &search.started(&search.relay(move |number, request| {
        requests.lock().unwrap().push(request.into());
        if number.is_multiple_of(2) { Treatment::LoseAnswer(None) } else { Treatment::Forward }
    }));
    load(project, 2, "id,v 1,B 3,Y").expect(0, "");
    load(project, 3, "id,v 1,C 2,Z").expect(0, "");
    project.ok("undo 3 --yes");
    let sent = sent.lock().unwrap();
    assert_eq!(sent.len(), 8);
    for request in sent.iter().rev() {
        assert!(relay::exchange(&search.url, request).contains(r#"{"items":"#));
        search.call("POST /~t/_refresh", Value::Null);
        assert_eq!(search.rows(), "1B 3Y");
    }
}

#[test]
#[ignore = "it needs OpenSearch"]
fn it_waits_while_the_server_is_busy_and_sends_less_if_that_is_too_much() {
    let (search, has_waited) = (Search::new(), Arc::new(AtomicBool::new(false)));
    let (server, waited) = (search.clone(), has_waited.clone());
    // Under this block, the server answers 429 for each item.
    let block =
        move |is_set| drop(server.call("PUT /~t/_settings", json!({"index.blocks.read_only_allow_delete": is_set})));
    let project = &search.started(&search.relay(move |number, request| {
        match number {
            0 => return Treatment::Answer(429, r#"{"error": {"reason": "rejected"}}"#),
            1 => block(true),
            3 => {
                block(false);
                waited.store(true, Relaxed);
            }
            _ if request.matches("version_type").count() > 2 => return Treatment::Answer(413, ""),
            _ => {}
        }
        Treatment::Forward
    }));
    assert!(has_waited.load(Relaxed) && search.rows() == "1A 2X");
    load(project, 2, "id,v 1,B 3,B 4,B 5,B").expect(0, "");
    assert_eq!(search.rows(), "1B 3B 4B 5B");
}

#[test]
#[ignore = "it needs OpenSearch"]
fn a_refused_document_is_reported_until_it_is_taken_and_a_users_mapping_stays() {
    let (search, project) = (Search::new(), &Project::new());
    let analysis = json!({"analyzer": {"own": {"type": "custom", "tokenizer": "keyword", "filter": ["lowercase"]}}});
    let properties = json!({"v": {"type": "text", "analyzer": "own"}, "n": {"type": "byte"}});
    let mappings = json!({"_meta": {"owner": "sales"}, "properties": properties});
    search.call("PUT /~t", json!({"settings": {"analysis": analysis}, "mappings": mappings, "aliases": {"~shop": {}}}));
    project.write("annals.toml", format!("{TABLE}{}", search.section(&search.url)));
    for _ in 0..2 {
        load(project, 1, "id,v,n,m 1,A,1,1 2,X,1000,1 3,Y,1,1")
            .expect(1, "has refused 1 document")
            .expect(1, "\"2\"")
            .expect(1, "out of range");
        assert_eq!(search.rows(), "1A 3Y");
    }
    load(project, 2, "id,v,n,m 1,A,1,1 2,X-Z,100,1").expect(0, "");
    assert_eq!(search.rows(), "1A 2X-Z");

    // A column widens, and the command is killed before the new index has taken the old one's place.
    let widened = "load t t.csv --as-of 2024-01-03";
    project.write("t.csv", "id,v,n,m\n1,B,1,1.5\n2,X-Z,100,1\n");
    assert_eq!(project.run(&format!("ANNALS_FAILPOINT=search-rebuilt {widened}")).code, None);
    assert_eq!((search.rows(), search.indexes()), ("1A 2X-Z".into(), 2));
    project.ok(widened);
    assert_eq!((search.rows(), search.indexes()), ("1B 2X-Z".into(), 1));
    assert_eq!(search.hits("shop", json!({"term": {"v": "x-z"}})).len(), 1);
    let mappings =
        search.call("GET /~t/_mapping", Value::Null).as_object().unwrap().values().next().unwrap()["mappings"].clone();
    let kept = ["/_meta/owner", "/properties/n/type", "/properties/m/type"].map(|path| mappings.pointer(path).unwrap());
    assert_eq!(kept, ["sales", "byte", "double"]);
}

#[test]
#[ignore = "it needs OpenSearch"]
fn what_is_erased_is_not_even_a_deleted_document() {
    let search = Search::new();
    let project = &search.started(&search.url);
    let index = || search.call("GET /~t/_settings", Value::Null).as_object().unwrap().keys().join("");
    for (erasure, rows) in [("forget t 2", "1A"), ("alter t --drop-column v", "1_")] {
        let before = index();
        project.ok(&format!("{erasure} --yes"));
        assert!(index() != before && search.indexes() == 1);
        assert_eq!(search.rows(), rows);
    }
}

#[test]
#[ignore = "it needs OpenSearch"]
fn damage_is_mended_and_what_is_another_writers_is_left_alone() {
    let search = Search::new();
    let project = &search.started(&search.url);
    let changes = [
        ("DELETE /~t/_doc/1?refresh", Value::Null),
        ("PUT /~t/_doc/9?refresh", json!({"v": "Z"})),
        ("DELETE /~t", Value::Null),
    ];
    for (line, body) in changes {
        search.call(line, body);
        load(project, 1, "id,v 1,A 2,X").expect(0, "");
        assert_eq!(search.rows(), "1A 2X");
    }
    search.call("POST /~t/_update/1?refresh", json!({"doc": {"v": "Z"}}));
    project.ok("publish");
    assert_eq!(search.rows(), "1A 2X");

    search.call("PUT /~u/_doc/1", json!({"v": "mine"}));
    project.run("load u t.csv --key id").expect(2, "has documents that annals did not write");
    assert_eq!(search.all("u").values().map(|hit| &hit["_source"]).collect_vec(), [&json!({"v": "mine"})]);
    let other = Project::new();
    load(other.write("annals.toml", format!("{TABLE}{}", search.section(&search.url))), 1, "id,v 5,Z")
        .expect(2, "another warehouse");
    assert_eq!(search.rows(), "1A 2X");
    other.ok("publish --replace");
    assert_eq!(search.rows(), "5Z");
}

#[test]
#[ignore = "it needs OpenSearch"]
fn a_table_of_several_pages_and_requests_arrives_whole() {
    let search = Search::new();
    let project = &search.started(&search.url);
    let rows = |ids: std::ops::Range<u32>, value| ids.map(|id| format!(" {id},{value}")).join("");
    let count =
        |value: &str| search.call("POST /~t/_count", json!({"query": {"term": {"v.keyword": value}}}))["count"].clone();
    load(project, 2, &format!("id,v{}", rows(0..12_000, "B"))).expect(0, "");
    load(project, 3, &format!("id,v{}", rows(5000..13_000, "C"))).expect(0, "");
    assert_eq!([count("B"), count("C")], [0, 8000]);
    project.ok("undo 3 --yes");
    assert_eq!([count("B"), count("C")], [12_000, 0]);
}

#[test]
#[ignore = "it needs OpenSearch"]
fn an_index_follows_a_new_name_and_a_new_key_or_none() {
    let search = Search::new();
    let project = &search.started(&search.url);
    project.ok("alter t --key v,id --yes");
    assert_eq!(search.all("t").keys().join(" "), r#"["A","1"] ["X","2"]"#);
    project.ok("alter t --rename-to u --keyless --yes");
    project.write("u.csv", "id,v\n1,A\n1,A\n3,Y\n").ok("load u u.csv --as-of 2024-01-02");
    let values = search.all("u").into_values().map(|hit| hit["_source"]["v"].to_string()).sorted().join("");
    assert_eq!((values, search.indexes()), (r#""A""A""Y""#.into(), 1));
}

#[test]
fn its_credentials_reach_the_server_and_no_message() {
    let (project, heard) = (&Project::new(), Arc::new(Mutex::new(String::new())));
    let request = heard.clone();
    let server = relay::start("", move |text| {
        *request.lock().unwrap() = text.into();
        Treatment::Answer(401, r#"{"error": {"reason": "hid/d@en and ZXRsOmhpZC9kQGVu will not do"}}"#)
    });
    let with_password = server.replace("http://", "elasticsearch://etl:${SECRET}@");
    let with_key = server.replace("http://", "elasticsearch+http://") + "'\napi_key = '${SECRET}";
    for (url, header) in [(with_password, "Basic ZXRsOmhpZC9kQGVu"), (with_key, "ApiKey hid/d@en")] {
        project
            .write("annals.toml", format!("{TABLE}sink = 'search'\n[sinks.search]\nurl = '{url}'"))
            .write("t.csv", "id\n1\n");
        let outcome = project.run("SECRET=hid/d@en -vv load t t.csv --as-of 2024-01-01").expect(1, "401 Unauthorized");
        assert!(heard.lock().unwrap().contains(&format!("authorization: {header}\r\n")));
        let said = outcome.stderr + &outcome.stdout;
        assert!(!said.contains("hid") && !said.contains(header.split(' ').nth(1).unwrap()), "{said}");
    }
}
