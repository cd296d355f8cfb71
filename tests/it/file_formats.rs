//! JSON, xlsx, gzip and stdin, and the limits on all files.

use std::fs::File;
use std::io::Write;
use std::process::Stdio;

use flate2::{Compression, write::GzEncoder};
use itertools::Itertools;
use serde_json::json;

use crate::project::{Outcome, Project, counts};

const CSV: &str = "id,zip,price,day,ok,名称\n1,007,1.5,2024-01-31,true,\"北京\nx\"\n2,1234,1200.25,2024-02-03,false,\n";
const LINES: &str = r#"{"id": 1, "zip": "007", "price": 15e-1, "day": "2024-01-31", "ok": true, "名称": "\u5317京\nx"}

{"ok": false, "ID": 2, "zip": "1234", "price": 1200.250, "day": "2024-02-03"}"#;

fn gzipped(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// The file gives the CSV's table when it comes first, and no change when it comes second.
#[track_caller]
fn same_as_csv(project: &Project, file: &str) {
    let name = format!("t{}", fastrand::u32(..));
    project.write("clean.csv", CSV).ok(&format!("load {name}a clean.csv --key id"));
    let loaded = project.ok(&format!("load {name}b {file} --key id"));
    let table = |suffix| {
        project.query(&format!("SELECT *, typeof(COLUMNS(* EXCLUDE (price))) FROM {name}{suffix}_current ORDER BY id"))
    };
    assert_eq!((table("b"), loaded.stderr), (table("a"), String::new()), "{file}");
    assert_eq!(counts(&project.json(&format!("load {name}a {file}"))), json!([0, 0, 0]), "{file}");
    project.run(&format!("diff clean.csv {file} --key id")).expect(0, "0 new, 0 changed, 0 deleted, 2 unchanged");
}

#[test]
fn json_and_gzip_give_the_table_that_csv_does() {
    let (project, array) =
        (Project::new(), format!("[\r\n  {}\r\n]\r\n", LINES.replace("\n\n", ",\r\n").replace(", ", ",\n    ")));
    let utf16: Vec<u8> = format!("\u{feff}{array}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, bytes) in [
        ("a.jsonl", LINES.into()),
        ("a.json", LINES.replace("2024-01-31", "31.01.2024").into()),
        ("fenced.csv", format!("```csv\n{CSV}```\n").into()),
        ("b.JSON", array.into_bytes()),
        ("c.json", utf16),
        ("a.ndjson.gz", gzipped(LINES)),
        ("a.csv.gz", [gzipped(&CSV[..10]), gzipped(&CSV[10..])].concat()),
    ] {
        same_as_csv(project.write(name, bytes), name);
    }
}

#[test]
fn stdin_takes_every_format() {
    let project = Project::new();
    project.write("clean.csv", CSV).ok("load t clean.csv --key id");
    for (bytes, command) in [
        (CSV.into(), "load t -"),
        (gzipped(LINES), "load t - --format jsonl"),
        (CSV.into(), "diff clean.csv - --key id"),
    ] {
        let piped = File::open(project.write("piped", bytes).path("piped")).unwrap();
        Outcome::of(project.command(command).stdin(piped)).expect(0, "");
    }
    assert_eq!(project.query("SELECT count(*) FROM t"), "2");
    let piped = File::open(project.write("piped", "id,zip\n1,2,3\n").path("piped")).unwrap();
    Outcome::of(project.command("load t -").stdin(piped)).expect(3, "stdin, line 2");
}

#[test]
fn a_pipe_given_by_its_name_is_sent_to_stdin() {
    let project = Project::new();
    for command in ["load t /dev/stdin --format csv --key id", "diff /dev/stdin - --format csv --key id"] {
        Outcome::of(project.command(command).stdin(Stdio::piped())).expect(2, "give - as the file");
    }
    assert!(!project.path("warehouse.duckdb").exists());
}

#[test]
fn json_keeps_what_csv_cannot() {
    let project = Project::new();
    for (day, value, nested) in [
        (1, "null", r#"{"b": [1.10, 9007199254740993], "a": "é"}"#),
        (2, "\"\"", r#"{"a":"\u00e9","b":[1.10,9007199254740993]}"#),
        (3, "\"null\"", r#"{"a": "é", "b": [1.10, 9007199254740993]}"#),
    ] {
        project.write("t.json", format!(r#"[{{"id": 1, "v": {value}, "code": "12", "n": {nested}}}]"#));
        project.ok(&format!("load t t.json --key id --as-of 2024-01-0{day}"));
    }
    assert_eq!(project.query("SELECT v FROM t ORDER BY valid_from"), "\n\"\"\nnull");
    assert_eq!(
        project.query("SELECT DISTINCT typeof(code), replace(n, '\"', '') FROM t"),
        "VARCHAR,\"{a:é,b:[1.10,9007199254740993]}\""
    );
}

#[test]
fn a_damaged_or_oversized_file_is_refused_by_name() {
    let project = Project::new();
    project.write("a.csv", "id,v\n1,A\n").ok("load t a.csv --key id");
    let deep = format!("{{\"id\": 1, \"v\": {}1{}}}", "[".repeat(100_000), "]".repeat(100_000));
    let wide = format!("id,{}\n1\n", (0..5000).map(|at| format!("c{at}")).join(","));
    let long = gzipped(format!("id,v\n1,\"{}", "x".repeat(129 << 20)));
    let cases: [(&str, &[u8], &str); 16] = [
        ("a.json", b"", "is empty"),
        ("a.jsonl", b"\n", "is empty"),
        ("a.jsonl", b"{\"id\": 1, \"v\": NaN}\n", "NaN"),
        ("a.json", b"[]", "has no live rows"),
        ("a.json", b"[{\"id\": 1},\n", "stops in mid-row"),
        ("a.json", b"[{\"id\": 1},\n{\"id\": 2,\n oops}]", "line 3: this is not JSON"),
        ("a.json", b"[1, 2]", "expected an object"),
        ("a.json", b"{\"id\": 1, \"v\": \"caf\xe9\"}", "--encoding"),
        ("a.jsonl", b"{\"id\": 1}\n{\"id\": 2", "stops in mid-row"),
        ("a.jsonl", b"{\"id\": 1}\noops\n", "line 2: it is not a JSON object"),
        ("a.jsonl", b"{\"id\": 1, \"id\": 2}\n", "twice"),
        ("a.jsonl", deep.as_bytes(), "limit of 100"),
        ("a.csv", wide.as_bytes(), "limit of 4096 columns"),
        ("a.csv.gz", &long, "limit of 128 MiB"),
        ("a.csv.gz", &gzipped(CSV)[..40], "not a whole gzip file"),
        ("a.csv", b"id,v\n1,A\nTotal,1\n", "line 3: \"Total\" looks like a total"),
    ];
    for (name, bytes, said) in cases {
        project.write(name, bytes).run(&format!("load t {name}")).expect(3, said).expect(3, name);
    }
    // It is the first row of a batch.
    let rows: String = (0..8192).map(|id| format!("{id},A\n")).collect();
    project
        .write("a.csv", format!("id,v\n{rows}Total,1\n"))
        .run("load t a.csv")
        .expect(3, "line 8194: \"Total\" looks like");
    project.write("a.xlsx", "id,v\n1,A\n").run("load t a.xlsx").expect(3, "not a whole xlsx file");
    assert_eq!(project.query("SELECT count(*) FROM t WHERE is_current"), "1");
}

const WORKBOOKS: &str = r#"
import datetime, openpyxl, zipfile
def save(name, sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)
header = ['id', 'zip', 'price', 'day', 'ok', '名称']
rows = [[1, '007', 1.5, datetime.date(2024, 1, 31), True, '北京\nx'], [2, 1234, 1200.25, datetime.datetime(2024, 2, 3), False]]
save('plain.xlsx', {'Sheet': [header] + rows})
save('titled.xlsx', {'Notes': [['Prices, by day']], 'Data': [[], ['Price list'], [], header, rows[0], [], rows[1]], 'Empty': []})
save('indented.xlsx', {'Sheet': [[None, None] + row for row in [header] + rows]})
save('two.xlsx', {'Old': [header, rows[0]], 'New': [header] + rows})
save('formula.xlsx', {'Sheet': [['id', 'v'], [1, '=1+1']]})
save('keyless.xlsx', {'Sheet': [[], header, rows[0], [], [None, 'x']]})
save('times.xlsx', {'Sheet': [['id', 'a', 'b', 'c'], [1, datetime.datetime(2024, 1, 2, 3, 4, 5, 600000), datetime.time(23, 59), datetime.timedelta(hours=30)]]})
with zipfile.ZipFile('large.xlsx', 'w', zipfile.ZIP_DEFLATED) as archive:
    archive.writestr('xl/sharedStrings.xml', 'x')
    archive.filelist[0].file_size = 3 << 30
"#;

#[test]
fn a_workbook_gives_the_table_that_csv_does() {
    let project = Project::new();
    let Some(_) = project.python(WORKBOOKS) else { return };
    for file in ["plain.xlsx", "titled.xlsx", "indented.xlsx", "two.xlsx --sheet new"] {
        same_as_csv(&project, file);
    }
    for (file, said) in [
        ("two.xlsx", "name one of \"Old\", \"New\" with --sheet"),
        ("formula.xlsx", "row 2: a formula has never been calculated"),
        ("keyless.xlsx", "row 5: the key (id) is empty"),
        ("large.xlsx", "limit of 2 GiB"),
    ] {
        project.run(&format!("load t {file} --key id")).expect(3, said);
    }
    project.ok("load t times.xlsx --key id");
    assert_eq!(project.query("FROM t_current"), "1,2024-01-02 03:04:05.6,23:59:00,30:00:00");
}

#[test]
fn a_folder_has_files_of_any_format_and_legacy_chinese() {
    let project = Project::new();
    project.write("annals.toml", "[sources.drop]\npath = 'drop'\n[tables.t]\nkey = ['编号']\nencoding = 'gbk'");
    let gbk = |text| encoding_rs::GBK.encode(text).0.into_owned();
    project.write("drop/t-2024-01-01.tsv.gz", gzipped(gbk("编号\t城市\n1\t北京\n")));
    project.write("drop/t-2024-01-02.jsonl", gbk("{\"编号\": 1, \"城市\": \"上海\"}\n")).ok("run");
    assert_eq!(project.query("SELECT 城市, valid_from::DATE FROM t ORDER BY 2"), "北京,2024-01-01\n上海,2024-01-02");
}
