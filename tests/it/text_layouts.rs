//! Text is the same however a file lays it out, and whichever way it takes into the warehouse.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use parquet::basic::Encoding;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use serde_json::json;

use crate::project::{Project, counts, skips_long_tests};

const ROWS: usize = 9000;

fn texts(text: impl Fn(usize) -> Option<String>) -> ArrayRef {
    Arc::new((0..ROWS).map(text).collect::<StringArray>())
}

fn write(project: &Project, columns: Vec<(&str, ArrayRef)>, properties: WriterPropertiesBuilder) {
    let rows = RecordBatch::try_from_iter(columns).unwrap();
    let file = File::create(project.path("t.parquet")).unwrap();
    let mut writer = ArrowWriter::try_new(file, rows.schema(), Some(properties.build())).unwrap();
    writer.write(&rows).unwrap();
    writer.close().unwrap();
}

#[test]
fn every_encoding_gives_the_same_fingerprints_and_changes() {
    if skips_long_tests() {
        return;
    }
    let plain = || WriterProperties::builder().set_dictionary_enabled(false);
    let layouts = [
        (DataType::Utf8, plain()),
        (DataType::Utf8, plain().set_encoding(Encoding::DELTA_BYTE_ARRAY)),
        (DataType::Utf8, WriterProperties::builder()),
        // The writer gives up on this dictionary midway.
        (DataType::Utf8, WriterProperties::builder().set_dictionary_page_size_limit(4096)),
        (DataType::LargeUtf8, WriterProperties::builder()),
        (DataType::Utf8View, plain()),
        (DataType::Dictionary(DataType::Int16.into(), DataType::Utf8.into()), WriterProperties::builder()),
        (DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()), plain()),
    ];
    for (layout, properties) in layouts {
        let project = Project::new();
        let load = |day: usize| {
            let today = |row: usize, id: usize| day == 3 && row == id;
            let town = |row: usize| [None, Some(""), Some("Å"), Some("a town with a long name")][row % 4];
            let columns = [
                ("id", texts(|row| (!today(row, 8)).then(|| format!("key-{row}")))),
                ("town", texts(|row| town(row + usize::from(today(row, 4) || today(row, 5))).map(Into::into))),
                ("note", texts(|row| (row % 7 > 0).then(|| format!("{row}{}", "é".repeat(row % 11))))),
                ("never", texts(|_| None)),
                ("gone", texts(|row| Some(today(row, 6).to_string()))),
            ];
            write(
                &project,
                columns.map(|(name, array)| (name, cast(&array, &layout).unwrap())).into(),
                properties.clone(),
            );
            let flags = "--key id --deleted gone --on-bad-row quarantine";
            counts(&project.json(&format!("load t t.parquet {flags} --as-of 2024-01-0{day}")))
        };
        // A fingerprint that failed to match would be stored in place of the old one.
        let fingerprints = || project.query("SELECT sum(fingerprint) FROM _annals.t1_open");
        assert_eq!(load(1), json!([ROWS, 0, 0]), "{layout}");
        let before = fingerprints();
        assert_eq!((load(2), fingerprints()), (json!([0, 0, 0]), before), "{layout}");
        assert_eq!(load(3), json!([0, 2, 2]), "{layout}");
        let changed = "SELECT id, '<' || town || '>', note FROM t WHERE valid_from > '2024-01-02' ORDER BY id";
        assert_eq!(project.query(changed), "key-4,<>,4éééé\nkey-5,<Å>,5ééééé", "{layout}");
        let rejected = "SELECT record ->> 'note' FROM _annals.rejects";
        assert_eq!(project.query(rejected), "8éééééééé", "{layout}");
    }
}

/// DuckDB holds up to 12 bytes inside a vector, and compares texts by all 12, or by a long one's first 4.
#[test]
fn a_first_load_keeps_text_of_every_length() {
    let project = Project::new();
    let start = |length: usize| "é\0bcdefghijklmnopqrstuvwxyz".chars().take(length).collect::<String>();
    let columns = vec![
        ("id", Arc::new(Int64Array::from_iter_values(0..ROWS as i64)) as ArrayRef),
        ("varied", texts(|row| (row % 29 < 28).then(|| start(row % 29)))),
        ("rare", texts(|row| (row % 2048 == 2047).then(|| start(10 + row / 2048)))),
        ("long", texts(|row| Some(if row % 4000 == 0 { "long ".repeat(60_000) } else { String::new() }))),
    ];
    write(&project, columns, WriterProperties::builder());
    project.ok("load t t.parquet --key id");
    let file = format!("FROM '{}'", project.path("t.parquet").display());
    let db = duckdb::Connection::open(project.path("warehouse.duckdb")).unwrap();
    let same = format!("SELECT count(*), count(DISTINCT varied) FROM (FROM t_current INTERSECT ALL {file})");
    assert_eq!(db.query_row(&same, [], |row| row.try_into()), Ok((ROWS, 28)));
}

/// A line without quotes is split without the parser, unless it straddles two reads.
#[test]
fn quotes_and_line_ends_change_neither_values_nor_line_numbers() {
    if skips_long_tests() {
        return;
    }
    for (end, quote_every) in ["\n", "\r\n", "\r"].into_iter().cartesian_product([1, 2, 1000]) {
        let line = |row: usize| {
            let quote = if row.is_multiple_of(quote_every) { "\"" } else { "" };
            format!("{row},{quote}é{}{quote},,{quote}{row} a{quote}{end}", "x".repeat(row % 700))
        };
        let (project, rows) = (Project::new(), (1..=ROWS).map(line).join(""));
        project
            .write("t.csv", format!("id,long,empty,short{end}{rows}"))
            .ok("load t t.csv --key id --as-of 2024-01-01");
        let same = "long = 'é' || repeat('x', id % 700) AND empty IS NULL AND short = id || ' a'";
        assert_eq!(project.query(&format!("SELECT count(*) FROM t WHERE {same}")), ROWS.to_string(), "{end:?}");

        project.write("t.csv", format!("id,long,empty,short{end}{rows}7,é,,other{end}"));
        project.run("load t t.csv --as-of 2024-01-02").expect(3, &format!("lines 8 and {}", ROWS + 2));
    }
}

#[test]
fn a_short_row_widens_a_new_column_whatever_was_stored_on_the_way() {
    let project = Project::new();
    // Chicago's clocks skipped the first time, so it would not come back from a column with zones.
    project.write("t.csv", "id,at,v\n1,2024-03-10 02:30:00,a\n2,2024-06-01T12:00:00+05:30\n");
    project.ok("load t t.csv --key id --timezone America/Chicago");
    assert_eq!(project.query("SELECT count(*), max(\"at\") FROM t"), "2,2024-06-01 06:30:00+00");
}
