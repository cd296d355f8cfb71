//! What the real Debezium writes, against what annals reads from the same tables itself.
//!
//! One connector has its default settings, and another those that docs/events.md gives. `DEBEZIUM_SEED` picks the workload.

mod engine;
mod workload;

use std::hash::{DefaultHasher, Hash, Hasher};

use itertools::Itertools;
use serde_json::Value;

use self::engine::{Engine, Message};
use self::workload::TABLES;
use crate::database::{Kind, Source};
use crate::project::{Outcome, Project};
use crate::server::Server;
use crate::sources::types::examples;

/// Types and values beyond fixtures/types.
const POSTGRES: [(&str, &str); 17] = [
    ("date", "'infinity'"),
    ("date", "'12345-01-02'"),
    ("timestamp(3)", "'infinity'"),
    ("timestamp", "'200000-12-31 23:59:59'"),
    ("timestamptz", "'0500-01-01 00:00:00+00 BC'"),
    ("numeric(5,2)[]", "'{1.25,NULL,2.5}'"),
    ("numeric[]", "'{1.25,2.5}'"),
    ("date[]", "'{2024-01-01,infinity}'"),
    ("timestamp[]", "'{2024-01-01 10:00:00.5}'"),
    ("timestamptz[]", "'{2024-01-01 10:00:00+00}'"),
    ("time[]", "'{10:00:00.5}'"),
    ("bytea[]", r"ARRAY['\x00ff'::bytea]"),
    ("jsonb[]", r#"ARRAY['{"a":1}'::jsonb]"#),
    ("point", "'(1,2.5)'"),
    ("bit(4)", "'0101'"),
    ("interval", "'-1 year 1 day -00:00:00.5'"),
    ("text DEFAULT 'x'", "NULL"),
];
const MYSQL: [(&str, &str); 4] = [
    ("time(6)", "'100:00:00.25'"),
    ("time", "'01:02:03'"),
    ("date", "'0099-01-01'"),
    ("varchar(5) DEFAULT 'x'", "NULL"),
];

#[test]
fn from_postgres() {
    let Some((jars, source)) = engine::jars().zip(Source::on_postgres().next()) else { return };
    // As docs/events.md lists them.
    let always = "1.50e-40, '10:00:00.5+05:30', '{{1,NULL},{3,4}}', bit varying, pair";
    let by_default = "interval, DEFAULT";
    compare(&jars, &source, &POSTGRES, [always, by_default]);
}

#[test]
fn from_mysql() {
    let Some((jars, server)) = engine::jars().and_then(|jars| Some((jars, Server::mysql()?))) else { return };
    compare(&jars, &server.source(), &MYSQL, ["", "bigint unsigned, time(6), '0099-01-01', DEFAULT"]);
}

/// `lost` names the values that every connector garbles, and those that only the default one does.
fn compare(jars: &str, source: &Source, more: &[(&str, &str)], lost: [&str; 2]) {
    let (setup, examples) = examples(source.kind);
    let types = examples
        .iter()
        .map(|[declared, value, ..]| (declared.as_str(), value.as_str()))
        .chain(more.iter().copied())
        .collect_vec();
    let columns = types.iter().enumerate().map(|(at, (declared, _))| format!("c{at} {declared}")).join(", ");
    let row = |id| format!("INSERT INTO typed VALUES ({id}, {})", types.iter().map(|(_, value)| value).join(", "));
    let mut session = source.session();
    session.execute_as_it_is(&format!("{setup} CREATE TABLE typed (id INTEGER PRIMARY KEY, {columns}); {}", row(1)));
    source.execute("CREATE TABLE marks (id INTEGER PRIMARY KEY); INSERT INTO marks VALUES (1)");
    workload::create(source);
    source.configure(&format!(
        "[tables.typed]\n{}",
        TABLES.map(|table| format!("[tables.{table}]\ncapture = 'log'\n")).concat()
    ));
    source.ok("capture install");
    source.ok("run");

    let mut engines =
        [Engine::start(jars, source, 1, &[]), Engine::start(jars, source, 2, &engine::documented(source.kind))];
    engines.iter_mut().for_each(|engine| engine.await_marks(1));
    // This one is streamed, so the snapshots are over.
    source.execute("INSERT INTO marks VALUES (2)");
    engines.iter_mut().for_each(|engine| engine.await_marks(2));
    let seed = std::env::var("DEBEZIUM_SEED").map_or(1, |seed| seed.parse().unwrap());
    session.execute_as_it_is(&row(2));
    workload::play(source, seed);
    source.execute("INSERT INTO marks VALUES (3)").ok("run");
    engines.iter_mut().for_each(|engine| engine.await_marks(3));
    let [default, documented] = &engines;

    for (engine, lost) in [(default, lost.join(", ")), (documented, lost[0].into())] {
        let is_lost = |example: &String| lost.split(", ").any(|lost| !lost.is_empty() && example.contains(lost));
        let (garbled, warnings) = garbled(source, &engine.messages("schemas", "typed"), &types);
        assert_eq!(garbled.iter().filter(|example| !is_lost(example)).join("\n"), "");
        assert!(
            lost.split(", ").all(|lost| lost.is_empty() || garbled.iter().any(|example| example.contains(lost))),
            "{lost}: {garbled:#?}"
        );
        assert!(warnings.contains("replace.null.with.default"), "{warnings}");
        for (rendition, format) in [("bare", "debezium"), ("flat", "connect"), ("rewritten", "connect")] {
            let project = Project::new();
            let warnings = load(&project, &engine.messages(rendition, "typed"), format).expect(0, "").stderr;
            assert_eq!(
                (project.query("SELECT count(*) FROM t_current"), warnings.contains("types = ")),
                ("2".into(), rendition == "bare")
            );
        }
    }
    // By default no truncate is sent, and MySQL's transactions cannot be told.
    let whole_by_default: &[&str] = if source.kind == Kind::Postgres { &["plain", "shifted"] } else { &["plain"] };
    for (engine, table) in
        whole_by_default.iter().map(|table| (default, *table)).chain(TABLES.map(|table| (documented, table)))
    {
        let expected = history(source, table);
        assert!(expected.lines().count() > 40, "{expected}");
        assert_eq!(loaded(&engine.messages("bare", table), "debezium"), expected, "{table} without schemas");
        redeliver_and_split(&engine.messages("schemas", table), &expected, seed);
    }
    assert_ne!(loaded(&default.messages("schemas", "altered"), "debezium"), history(source, "altered"));
    assert_eq!(loaded(&default.messages("rewritten", "plain"), "connect"), history(source, "plain"));
    let project = Project::new();
    load(&project, &default.messages("flat", "plain"), "connect --ignore big").expect(0, "");
    assert_eq!(project.query("FROM t_current ORDER BY id"), source.select("SELECT id, v FROM plain ORDER BY id"));

    // Confluent's converter has no setting yet that keeps NULL in a column with a default, as the documented one does.
    #[cfg(feature = "kafka")]
    for (engine, table) in [(default, "typed"), (default, "plain"), (documented, "altered")] {
        for (json, avro, format) in [("schemas", "avro", "debezium"), ("flat", "avro flat", "connect")] {
            // A flattened row does not say which key it had before, so a large value cannot follow it.
            let ignored = if format == "connect" && table != "typed" { "ignore = ['big']" } else { "" };
            let settings = format!("format = '{format}'\n{ignored}");
            let [twin, read] = [json, avro]
                .map(|rendition| from_a_topic(&engine.messages(rendition, table), &settings, &engine.registry.url));
            assert!(
                twin.len() > 4 && twin == read,
                "{table} as {avro}: {:#?}",
                twin.iter().zip(&read).find(|(a, b)| a != b)
            );
        }
    }
}

/// The columns, their types, and each value of each version, that some messages make. Each is JSON, or else in hex.
#[cfg(feature = "kafka")]
fn from_a_topic(messages: &[Message], settings: &str, registry: &str) -> Vec<String> {
    use super::cluster::{Kafka, Sent};
    let (kafka, project) = (Kafka::start(), Project::new());
    let bytes = |text: &String| if text.starts_with('{') { text.clone().into() } else { hex::decode(text).unwrap() };
    let sent = |((key, value), millis): (&Message, i64)| {
        Sent::of_bytes(0, bytes(key), (!value.is_empty()).then(|| bytes(value)), millis)
    };
    kafka.send("t", messages.iter().zip(super::START..).map(sent));
    project.write("annals.toml", kafka.source_with(registry, settings)).ok("run");
    let cells = "UNPIVOT (SELECT COLUMNS(* EXCLUDE version_id)::VARCHAR FROM t ORDER BY id, valid_from) ON COLUMNS(* EXCLUDE (id, valid_from))";
    let types = "SELECT column_name, column_type FROM (DESCRIBE t)";
    [types, &format!("FROM ({cells}) ORDER BY ALL")]
        .map(|sql| project.query(sql))
        .join("\n")
        .lines()
        .map(Into::into)
        .collect()
}

/// The file takes several pages on the disk. A topic's messages stay in memory.
fn load(project: &Project, messages: &[Message], format: &str) -> Outcome {
    let lines = messages.iter().map(|(key, value)| format!("{key}\t{value}\n")).join("");
    project.write("events.txt", lines).run(&format!("ANNALS_SPOOL_BYTES=20000 load t events.txt --format {format}"))
}

fn loaded(messages: &[Message], format: &str) -> String {
    let project = Project::new();
    load(&project, messages, format).expect(0, "");
    history(&project, "t")
}

/// Each key's versions in order, and whether a delete follows each.
fn history(project: &Project, table: &str) -> String {
    project.query(&format!(
        "SELECT * EXCLUDE (big, valid_from, valid_to, version_id, is_current), left(big, 6), length(big),
                valid_to IS DISTINCT FROM lead(valid_from) OVER (PARTITION BY id ORDER BY valid_from)
         FROM {table} ORDER BY id, valid_from"
    ))
}

/// The examples that were streamed as another value than annals reads itself, and the load's warnings.
fn garbled(source: &Source, messages: &[Message], types: &[(&str, &str)]) -> (Vec<String>, String) {
    let project = Project::new();
    let warnings = load(&project, messages, "debezium").expect(0, "").stderr;
    let read = |project: &Project, table| {
        project.json(&format!("sql 'SELECT COLUMNS(*)::VARCHAR FROM {table}_current WHERE id = 2'"))[0].clone()
    };
    let (own, streamed) = (read(source, "typed"), read(&project, "t"));
    let by_value = |text: &Value| {
        text.as_str()
            .filter(|text| text.starts_with(['[', '{']))
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or(text.clone())
    };
    let differing = types.iter().enumerate().filter_map(|(at, (declared, value))| {
        let (own, streamed) = (&own[format!("c{at}")], &streamed[format!("c{at}")]);
        (by_value(own) != by_value(streamed)).then(|| format!("{declared} {value}: {streamed} for {own}"))
    });
    (differing.collect(), warnings)
}

/// The history stays the same if stretches of the messages come again, and if their keys pick their partitions.
fn redeliver_and_split(messages: &[Message], expected: &str, seed: u64) {
    let (mut random, project) = (fastrand::Rng::with_seed(seed), Project::new());
    load(&project, messages, "debezium").expect(0, "");
    assert_eq!(history(&project, "t"), expected);
    let versions = |project: &Project| project.query("SELECT id, v, valid_from, valid_to FROM t ORDER BY ALL");
    let first = versions(&project);
    let mut stretch = || {
        let start = random.usize(..messages.len());
        &messages[start..=random.usize(start..messages.len())]
    };
    for _ in 0..3 {
        load(&project, stretch(), "debezium").expect(0, "");
    }
    assert_eq!(versions(&project), first);

    let partition = |(key, _): &Message| {
        let mut hasher = DefaultHasher::new();
        (seed, key).hash(&mut hasher);
        (hasher.finish() % 4) as i32
    };
    let again = stretch().iter().skip_while(|(_, value)| value.is_empty());
    let repeated = messages.iter().chain(again).cloned().collect_vec();
    let printed = Project::new();
    load(&printed, &repeated.iter().cloned().sorted_by_key(partition).collect_vec(), "debezium").expect(0, "");
    assert_eq!(versions(&printed), first);

    #[cfg(feature = "kafka")]
    {
        use super::cluster::{Kafka, Sent};
        let (kafka, project) = (Kafka::start(), Project::new());
        let sent = |message: &Message| {
            let value = Some(message.1.clone()).filter(|value| !value.is_empty());
            Sent::new(partition(message), message.0.clone(), value, super::START)
        };
        kafka.send("t", repeated.iter().map(sent));
        project.write("annals.toml", kafka.source("format = 'debezium'")).ok("run");
        assert_eq!(history(&project, "t"), expected);
    }
}
