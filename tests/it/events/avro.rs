//! Avro on Kafka, against fastavro and a stand-in for the registry. `debezium` has what Confluent's own serializer writes.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use itertools::Itertools;
use serde_json::json;

use super::cluster::{Kafka, Sent};
use super::registry::Registry;
use super::{START, timeline};
use crate::lake::relay::{self, Treatment};
use crate::logs::stories;
use crate::project::{Outcome, Project};

/// After it, `send(key, value)` prints a message, and `framed(schema, datum)` is its key or its value.
const PRODUCER: &str = "
import datetime as dt, decimal, io, json, urllib.request, uuid, fastavro
def call(path, body=None, method=None):
    return json.load(urllib.request.urlopen(urllib.request.Request(REGISTRY + path, body and json.dumps(body).encode(), method=method)))
def framed(schema, datum, whole=None, **more):
    number = call(f'/subjects/{uuid.uuid4()}/versions', {'schema': json.dumps(schema), **more})['id']
    fastavro.schemaless_writer(out := io.BytesIO(), whole or schema, datum)
    return b'\\0' + number.to_bytes(4, 'big') + out.getvalue()
def record(name='Row', /, **fields):
    return {'type': 'record', 'name': name, 'fields': [{'name': name, 'type': kind} for name, kind in fields.items()]}
def logical(kind, name, /, **more):
    return {'type': kind, 'logicalType': name, **more}
def send(key, value):
    key = framed(record('Key', id='int'), {'id': key}) if isinstance(key, int) else key
    print(key.hex(), value.hex() if value else '')
ROW = record(id='int', v='string')
";

fn python(project: &Project, registry: &Registry, script: &str) -> String {
    project.python(&format!("REGISTRY = '{}'{PRODUCER}{script}", registry.url)).unwrap()
}

/// Sends what a script prints to one partition, a second apart from the second `first` on.
fn produce(kafka: &Kafka, project: &Project, registry: &Registry, first: i64, script: &str) {
    let bytes = |text: &str| hex::decode(text).unwrap();
    let sent = |(line, second): (&str, i64)| {
        let (key, value) = line.split_once(' ').unwrap();
        Sent::of_bytes(0, bytes(key), (!value.is_empty()).then(|| bytes(value)), START + second * 1000)
    };
    kafka.send("t", python(project, registry, script).lines().zip(first..).map(sent));
}

fn source(kafka: &Kafka, registry: &str, table: &str) -> String {
    kafka.source_with(registry, &format!("format = 'connect'\n{table}"))
}

/// The columns of `t_current` that start with `c_`, as "name type value", of the row with this id.
fn cells(project: &Project, id: u8) -> String {
    project
        .query(&format!(
            "SELECT string_agg(concat_ws(' ', name[3:], data_type, value), '; ' ORDER BY column_index)
         FROM (UNPIVOT (SELECT COLUMNS('^c_')::VARCHAR FROM t_current WHERE id = {id}) ON COLUMNS(*))
         JOIN duckdb_columns() ON table_name = 't_current' AND column_name = name"
        ))
        .trim_matches('"')
        .replace("\"\"", "\"")
}

#[test]
fn plain_rows_keep_their_logical_types() {
    let Some(registry) = &Registry::start(&[]) else { return };
    let (kafka, project) = (&Kafka::start(), &Project::new());
    let script = "
at, price = dt.datetime(2024, 3, 1, 10, 0, 0, 250000), logical('bytes', 'decimal', precision=9, scale=2)
columns = dict(
    price=(['null', price], decimal.Decimal('-12.50')),
    fixed=(logical('fixed', 'decimal', name='F', size=20, precision=45, scale=1), decimal.Decimal('7.5')),
    day=(logical('int', 'date'), dt.date(1, 1, 1)),
    clock=(logical('int', 'time-millis'), at.time()),
    instant=(logical('long', 'timestamp-millis'), at.replace(tzinfo=dt.UTC)),
    local=(logical('long', 'local-timestamp-micros'), at),
    nanos=(logical('long', 'timestamp-nanos'), 1),
    uuid=(logical('string', 'uuid'), uuid.UUID(int=1)),
    span=(logical('fixed', 'duration', name='D', size=12), bytes([14, 0, 0, 0, 2, 0, 0, 0, 220, 5, 0, 0])),
    big=(logical('bytes', 'big-decimal'), bytes([2, 123, 4])),
    unknown=(logical('long', 'furlongs'), -2**63),
    ratio=('float', 0.1),
    none=('double', float('-inf')),
    bytes=('bytes', b'\\0\\xff'),
    mood=({'type': 'enum', 'name': 'Mood', 'symbols': ['sad', 'glad']}, 'glad'),
    either=(['null', 'long', 'string'], 5),
    days=({'type': 'array', 'items': ['null', logical('int', 'date')]}, [at.date(), None]),
    tags=({'type': 'map', 'values': 'boolean'}, {'a\"': True}),
    list=(record('Item', price=price, next=['null', 'Item']), {'price': decimal.Decimal('1.50'), 'next': {'price': decimal.Decimal(2), 'next': None}}),
)
schema = record(id='int', **{f'c_{name}': kind for name, (kind, _) in columns.items()})
send(1, framed(schema, {'id': 1} | {f'c_{name}': value for name, (_, value) in columns.items()}))";
    produce(kafka, project, registry, 1, script);
    project.write("annals.toml", source(kafka, &registry.url, "timezone = 'Asia/Tokyo'")).ok("run");
    let expected = r#"price DECIMAL(9,2) -12.50; fixed DECIMAL(38,1) 7.5; day DATE 0001-01-01; clock TIME 10:00:00.25;
        instant TIMESTAMP WITH TIME ZONE 2024-03-01 10:00:00.25+00; local TIMESTAMP 2024-03-01 10:00:00.25;
        nanos TIMESTAMP_NS 1970-01-01 00:00:00.000000001; uuid UUID 00000000-0000-0000-0000-000000000001;
        span VARCHAR 1 year 2 mons 2 days 00:00:01.5; big DECIMAL(38,2) 1.23; unknown BIGINT -9223372036854775808;
        ratio FLOAT 0.1; none DOUBLE -inf; bytes BLOB \x00\xFF; mood VARCHAR glad; either VARCHAR 5;
        days JSON ["2024-03-01",null]; tags JSON {"a\"":true}; list JSON {"price":1.50,"next":{"price":2.00,"next":null}}"#;
    assert_eq!(cells(project, 1), expected.lines().map(str::trim).join(" "));
}

#[test]
fn a_topic_may_change_its_schema_and_its_encoding_midway() {
    let Some(registry) = &Registry::start(&[]) else { return };
    let (kafka, project) = (&Kafka::start(), &Project::new());
    let script = r#"
send(b'{"id": 1}', b'{"id": 1, "v": "A"}')
send(2, framed(ROW, {'id': 2, 'v': 'X'}))
send(1, framed(record(v=['null', 'string'], id='long', c_added='double'), {'id': 1, 'v': 'B', 'c_added': 0.5}))
send(2, None)
mood = {'type': 'enum', 'name': 'Mood', 'namespace': 'shared', 'symbols': ['Y']}
call('/subjects/a%2Fmood/versions', {'schema': json.dumps(mood)})
references = [{'name': 'shared.Mood', 'subject': 'a/mood', 'version': 1}]
send(3, framed(record(id='int', v='shared.Mood'), {'id': 3, 'v': 'Y'}, record(id='int', v=mood), references=references))
send((3).to_bytes(8, 'big'), framed([record('Other', n='int'), ROW], {'id': 3, 'v': 'Z'}))
send(4, framed('null', None, schemaType='JSON') + b'{"id": 4, "v": "J"}')"#;
    produce(kafka, project, registry, 1, script);
    project.write("annals.toml", source(kafka, &registry.url, "")).ok("run");
    assert_eq!(timeline(project), "1A[1-3) 1B[3-) 2X[2-4) 3Y[5-6) 3Z[6-) 4J[7-)");
    assert_eq!(cells(project, 1), "added DOUBLE 0.5");
}

#[test]
fn a_message_that_cannot_be_read_is_a_bad_row_and_a_registry_that_fails_loses_none() {
    let Some(registry) = &Registry::start(&[]) else { return };
    let (kafka, project, is_down) = (&Kafka::start(), &Project::new(), Arc::new(AtomicBool::new(true)));
    let script = "
send(1, good := framed(ROW, {'id': 1, 'v': 'A'}))
for bad in good[:-1], good + b'x', b'\\0\\0\\0\\1\\0abc', framed('null', None, schemaType='PROTOBUF'):
    send(1, bad)
send(1, framed(record(id='int', v=['null', 'Row']), {'id': 1, 'v': None})[:5] + b'\\2\\2' * 100000)
send(1, framed(ROW, {'id': 1, 'v': 'B'}))";
    produce(kafka, project, registry, 1, script);
    project
        .write("annals.toml", kafka.source("format = 'connect'\nkey = ['id']"))
        .run("run")
        .expect(3, "set its source's registry");
    project.write("annals.toml", source(kafka, &registry.url, "")).run("run").expect(3, "partition 0 at offset 1");

    let down = is_down.clone();
    let relay =
        relay::start(
            &registry.url,
            move |_| if down.load(Relaxed) { Treatment::Answer(404, "") } else { Treatment::Forward },
        );
    project
        .write("annals.toml", source(kafka, &relay, "on_bad_row = 'quarantine'"))
        .run("run")
        .expect(1, "the Schema Registry at");
    is_down.store(false, Relaxed);
    project.ok("run");
    assert_eq!(stories(project, "t"), "1:AB");
    let reasons = project.query("SELECT regexp_extract(reason, ', and (.*)', 1) FROM _annals.rejects ORDER BY reason");
    let expected = ["is no datum", "is no datum", "the registry lacks", "is in PROTOBUF", "over the limit"];
    assert!(reasons.lines().zip_eq(expected).all(|(reason, words)| reason.contains(words)), "{reasons}");
}

fn sink(kafka: &Kafka, registry: &str) -> String {
    let servers = kafka.cluster.bootstrap_servers();
    format!(
        "[tables.t]\nkey = ['id']\nsink = 'bus'\ntopic = 'out'\n[sinks.bus]\nurl = 'kafka://{servers}'\nregistry = '{registry}'\n"
    )
}

/// Each message of `out` as fastavro reads it: the id of its key's schema, its key, and its value's fields but the time.
fn consumed(kafka: &Kafka, project: &Project, registry: &Registry) -> String {
    let script = format!(
        "
def read(message):
    schema = call(f'/schemas/ids/{{int.from_bytes(message[1:5])}}')['schema']
    return fastavro.schemaless_reader(io.BytesIO(bytes(message[5:])), json.loads(schema))
for key, value in {}:
    assert key[0] == 0 and (not value or value[0] == 0 and read(value)['changed_at'].tzinfo)
    print(key[4], read(key), *(f'{{name}}={{it}}' for name, it in (read(value) if value else {{}}).items() if name != 'changed_at'))",
        json!(kafka.messages("out"))
    );
    python(project, registry, &script)
}

#[test]
fn fastavro_reads_what_is_sent_and_so_does_annals() {
    let Some(registry) = &Registry::start(&[]) else { return };
    let (kafka, project) = (&Kafka::start(), &Project::new());
    let row = r#"SELECT 1::INTEGER AS id, true AS c_flag, 18446744073709551615::UBIGINT AS c_huge, -1.25::DECIMAL(9, 2) AS c_price,
                        0.5::FLOAT AS c_ratio, DATE '2024-03-01' AS c_day, TIME '10:00:00.5' AS c_clock, TIMESTAMP '2024-03-01 10:00:00' AS c_local,
                        TIMESTAMPTZ '2024-03-01 10:00:00+02' AS c_instant, '00000000-0000-0000-0000-000000000001'::UUID AS c_uuid,
                        '\xFF'::BLOB AS c_bytes, 'é' AS c_text, '[1]'::JSON AS tags, 7::UTINYINT AS "1 größe", NULL::DOUBLE AS "none""#;
    let copy = format!("COPY ({row}) TO '{}'", project.path("t.parquet").display());
    duckdb::Connection::open_in_memory().unwrap().execute_batch(&copy).unwrap();
    project.write("annals.toml", sink(kafka, &registry.url)).ok("load t t.parquet");
    assert_eq!(
        consumed(kafka, project, registry),
        "1 {'id': 1} change=+I id=1 c_flag=True c_huge=18446744073709551615 c_price=-1.25 c_ratio=0.5 c_day=2024-03-01 \
         c_clock=10:00:00.500000 c_local=2024-03-01 10:00:00 c_instant=2024-03-01 08:00:00+00:00 \
         c_uuid=00000000-0000-0000-0000-000000000001 c_bytes=b'\\xff' c_text=é tags=[1] _1_gr__e=7 none=None\n"
    );
    let copy = &Project::new();
    copy.write("annals.toml", source(kafka, &registry.url, "from = 'out'")).ok("run");
    assert_eq!(cells(copy, 1), cells(project, 1).replace("UBIGINT", "DECIMAL(20,0)"));
}

#[test]
fn its_subjects_stay_compatible_as_columns_come_and_a_key_keeps_its_bytes() {
    let Some(registry) = &Registry::start(&[]) else { return };
    let (kafka, project) = (&Kafka::start(), &Project::new());
    let load = |day: u8, rows: &str, more: &str| {
        project
            .write("t.csv", rows.replace(' ', "\n") + "\n")
            .run(&format!("load t t.csv --as-of 2024-01-0{day} {more}"))
    };
    project.write("annals.toml", sink(kafka, &registry.url));
    load(1, "id,n 1, 2,", "--types id=integer").expect(0, "");
    load(2, "id,n,v 1,5,A", "--types id=bigint").expect(0, "");
    load(3, "id,n,v 1,5.5,A", "").expect(1, "Set the compatibility of out-value to NONE");
    python(project, registry, "call('/config/out-value', {'compatibility': 'NONE'}, 'PUT')");
    project.ok("publish");
    let expected = "1 {'id': 1} change=+I id=1
        1 {'id': 2} change=+I id=2
        1 {'id': 1} change=+U id=1 n=5 v=A
        1 {'id': 2} change=-D id=2 n=None v=None
        1 {'id': 2}
        1 {'id': 1} change=+U id=1 n=5.5 v=A";
    assert_eq!(consumed(kafka, project, registry).trim(), expected.lines().map(str::trim).join("\n"));
}

#[test]
fn a_registry_is_reached_by_tls_with_a_login_that_no_message_shows() {
    let (kafka, project) = (&Kafka::start(), &Project::new());
    let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost \
                -addext basicConstraints=CA:FALSE -keyout key.pem -out cert.pem";
    let [certificate, key] = ["cert.pem", "key.pem"].map(|name| project.path(name).display().to_string());
    let start = |_| {
        Outcome::of(Command::new("openssl").args(make.split_whitespace()).current_dir(project.path(""))).expect(0, "");
        Registry::start(&[&certificate, &key, "etl:hid/d@en"])
    };
    let Some(registry) = crate::project::stock_python().and_then(start) else { return };
    let run = |password: &str, parameters: &str| {
        let url = registry.url.replace("://", "://etl:${PASSWORD}@") + parameters;
        project.write("annals.toml", sink(kafka, &url)).write("t.csv", "id\n1\n");
        let outcome = project.run(&format!("PASSWORD={password} -vv load t t.csv --as-of 2024-01-01"));
        assert!(!outcome.stderr.contains("hid") && !outcome.stdout.contains("hid"), "{outcome:?}");
        outcome
    };
    let files = "?sslrootcert=cert.pem&sslcert=cert.pem&sslkey=key.pem";
    run("hid/d@en", "").expect(1, "add ?sslrootcert=ca.pem");
    run("hid/d@en", "?sslrootcert=key.pem").expect(2, "it has no certificate");
    run("hid/d@en", "?password=hidden").expect(2, "a parameter that does not apply");
    run("hidden", files).expect(1, "401 Unauthorized");
    assert!(kafka.messages("out").is_empty());
    run("hid/d@en", files).expect(0, "");
    assert_eq!(kafka.messages("out").len(), 1);
}
