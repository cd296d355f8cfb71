//! JSON, xlsx, Arrow, compression and stdin, and the limits on all files.

use std::fs::File;
use std::io::Write;
use std::process::Stdio;

use crate::project::{Outcome, Project, counts, skips_long_tests};
use flate2::{Compression, write::GzEncoder};
use itertools::Itertools;
use serde_json::json;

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
    if skips_long_tests() {
        return;
    }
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

#[test]
fn a_file_that_unpacks_too_far_or_is_cut_off_is_refused() {
    let (project, text) = (Project::new(), format!("id,v\n{}", "1,A\n".repeat(1 << 18)));
    let zstd = zstd::encode_all(text.as_bytes(), 1).unwrap();
    project.write("bomb.csv.zst", zstd.repeat(300)).run("load t bomb.csv.zst --key id").expect(3, "limit of 200 times");
    project
        .write("cut.csv.zst", &zstd[..zstd.len() - 2])
        .run("load t cut.csv.zst --key id")
        .expect(3, "not a whole zstd");
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    bzip2.write_all(CSV.as_bytes()).unwrap();
    let bzip2 = bzip2.finish().unwrap();
    project
        .write("cut.csv.bz2", &bzip2[..bzip2.len() - 2])
        .run("load t cut.csv.bz2 --key id")
        .expect(3, "not a whole bzip2");
    project
        .write("cut.csv.zip", b"PK\x03\x04 and no more")
        .run("load t cut.csv.zip --key id")
        .expect(3, "not a whole zip");
    same_as_csv(project.write("a.csv.bz2", bzip2), "a.csv.bz2");
}

#[test]
fn arrow_that_annals_writes_loads_back_unless_it_is_cut_off() {
    let project = Project::new();
    project.write("a.csv", CSV).ok("load t a.csv --key id");
    project.ok("show t --to-file file.arrow");
    let stream = project.command("show t --output arrow").output().unwrap().stdout;
    let file = std::fs::read(project.path("file.arrow")).unwrap();
    for (name, bytes) in [("stream.arrows", stream), ("file.arrow", file)] {
        same_as_csv(project.write(name, &bytes), name);
        project
            .write(name, &bytes[..bytes.len() - 8])
            .run(&format!("load t {name}"))
            .expect(3, "not a whole Arrow IPC");
    }
    project.write("changes", project.command("changes t --output arrow").output().unwrap().stdout);
    project.write("none", project.command("show t --where false --output arrow").output().unwrap().stdout);
    project.write("report", project.command("load t a.csv --output arrow").output().unwrap().stdout);
    let script = "import pyarrow.ipc as ipc
changes, none, report = (ipc.open_stream(name).read_all() for name in ['changes', 'none', 'report'])
print(changes.num_rows, '_annals_marks' in changes.column_names, none.num_rows, none.schema.field('day').type, report['unchanged'][0])";
    project.python(script).inspect(|printed| assert_eq!(printed, "2 False 0 date32[day] 2\n"));
}

#[test]
fn a_workbook_that_annals_writes_has_typed_cells_and_no_formula() {
    let project = Project::new();
    let rows = "id,text,price,day,at,ok\n1,=1+1,1.5,2024-01-31,2024-01-31 08:15:00.25,true\n\
                9007199254740993,007,,0001-01-01,2024-01-31 08:15:00.000001,false\n";
    project.write("a.csv", rows).ok("load t a.csv --key id");
    project.run("show t --to-file out.xlsx").expect(0, "Wrote 2 rows");
    assert_eq!(counts(&project.json("load t out.xlsx")), json!([0, 0, 0]));
    let script = "import openpyxl
print(*(''.join(cell.data_type for cell in row) for row in openpyxl.load_workbook('out.xlsx').active))";
    project.python(script).inspect(|printed| assert_eq!(printed, "ssssss nsnddb ssnssb\n"));
    project
        .run("sql \"SELECT repeat('x', 40000) AS long\" --to-file long.xlsx")
        .expect(3, "row 1, column long has more");
    assert!(!project.path("long.xlsx").exists());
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
