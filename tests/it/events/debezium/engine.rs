//! The real Debezium, run by tests/debezium/Engine.java against a source.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use super::super::registry::Registry;
use crate::database::{Kind, Source};
use crate::logs::eventually;
use crate::project::{in_repository, left_out, stock_python};

/// Each line is a setting, after the connectors that take it.
const NEEDED: &str = "
    both name=test
    both topic.prefix=shop
    both offset.storage=org.apache.kafka.connect.storage.MemoryOffsetBackingStore
    both database.hostname=127.0.0.1
    both database.password=
    both flatten.delete.tombstone.handling.mode=rewrite
    postgres connector.class=io.debezium.connector.postgresql.PostgresConnector
    postgres plugin.name=pgoutput
    postgres flatten.add.fields=op,source.ts_ms,source.txId,source.lsn
    mysql connector.class=io.debezium.connector.mysql.MySqlConnector
    mysql schema.history.internal=io.debezium.relational.history.MemorySchemaHistory
    mysql flatten.add.fields=op,source.ts_ms,source.file,source.pos,source.row";

/// A message's key and its value, which is empty in a tombstone.
pub(super) type Message = (String, String);

pub(super) struct Engine {
    process: Child,
    output: PathBuf,
    log: PathBuf,
    /// It has the schemas of the Avro renditions.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code, reason = "only a topic is read with it"))]
    pub(super) registry: Registry,
}

/// The folder of Debezium's jars. `None` without it, or without the Python that runs a registry.
pub(super) fn jars() -> Option<String> {
    let jars = std::env::var("DEBEZIUM").ok();
    if jars.is_none() {
        left_out("Debezium, since DEBEZIUM does not name a folder that scripts/fetch-debezium.sh has filled");
    }
    stock_python().and(jars)
}

/// The settings that docs/events.md gives.
pub(super) fn documented(kind: Kind) -> Vec<String> {
    let page = fs::read_to_string(in_repository("docs/events.md")).unwrap();
    let block = page.split_once("```properties\n").unwrap().1.split_once("```").unwrap().0;
    let other = if kind == Kind::Postgres { "# MySQL" } else { "# Postgres" };
    let own = block.split("\n\n").filter(|part| !part.starts_with(other)).flat_map(str::lines);
    own.filter(|line| !line.starts_with('#')).map(|line| line.replace("value.converter.", "converter.")).collect()
}

impl Engine {
    /// `number` tells it from the source's other engines. The source must have a table `marks` with a row.
    pub(super) fn start(jars: &str, source: &Source, number: u8, settings: &[String]) -> Self {
        let (url, name) = (url::Url::parse(&source.url).unwrap(), &source.name);
        let (connector, own) = match source.kind {
            Kind::Postgres => {
                ("postgres", format!("database.dbname={name} slot.name={name}_{number} publication.name=p{number}"))
            }
            _ => ("mysql", format!("database.include.list={name} database.server.id={number}")),
        };
        let needed = NEEDED.lines().filter_map(|line| line.trim().split_once(' '));
        let needed = needed.filter(|(taker, _)| ["both", connector].contains(taker)).map(|(_, setting)| setting);
        let [output, log] = ["out", "log"].map(|kind| source.path(&format!("debezium-{number}.{kind}")));
        let registry = Registry::start(&[]).unwrap();
        let process = Command::new("java")
            .args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Duser.timezone=UTC", "-cp", &format!("{jars}/*")])
            .arg(in_repository("tests/debezium/Engine.java"))
            .args(needed.chain(own.split(' ')).chain(settings.iter().map(String::as_str)))
            .args([format!("database.port={}", url.port().unwrap()), format!("database.user={}", url.username())])
            .arg(format!("avro.schema.registry.url={}", registry.url))
            .stdin(Stdio::piped())
            .stdout(File::create(&output).unwrap())
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        Self { process, output, log, registry }
    }

    /// Waits until it has printed so many rows of `marks`.
    pub(super) fn await_marks(&mut self, count: usize) {
        eventually("Debezium has caught up", || {
            assert!(self.process.try_wait().unwrap().is_none(), "{}", fs::read_to_string(&self.log).unwrap());
            self.messages("rewritten", "marks").len() >= count
        });
    }

    /// `rendition` is one of those in Engine.java.
    pub(super) fn messages(&self, rendition: &str, table: &str) -> Vec<Message> {
        let output = fs::read(&self.output).unwrap();
        let message = |line: &str| match line.split('\t').collect::<Vec<_>>()[..] {
            [own, topic, key, value] if own == rendition && topic.ends_with(&format!(".{table}")) => {
                Some((key.into(), value.into()))
            }
            _ => None,
        };
        String::from_utf8_lossy(&output).lines().filter_map(message).collect()
    }
}

impl Drop for Engine {
    /// Waiting closes its stdin, which ends it.
    fn drop(&mut self) {
        self.process.wait().unwrap();
    }
}
