//! Types and spellings of the values in files.

use serde_json::json;

use crate::project::{Project, counts};

fn write_parquet(project: &Project, name: &str, query: &str) {
    let copy = format!("COPY ({query}) TO '{}'", project.path(name).display());
    duckdb::Connection::open_in_memory().unwrap().execute_batch(&copy).unwrap();
}

fn types(project: &Project) -> String {
    project.query("SELECT string_agg(column_type, ' ') FROM (DESCRIBE t_current)").replace('"', "")
}

#[test]
fn types_come_from_the_whole_file_and_lose_nothing() {
    let project = Project::new();
    let early: String = (2..20_000).map(|id| format!("{id},1,1,2024-01-01,true,1\n")).collect();
    project
        .write("a.csv", format!("id,zip,price,day,ok,code\n{early}1,007,1.25,2024-01-01 10:00:00,false,none\n"))
        .ok("load t a.csv --key id");
    assert_eq!(types(&project), "BIGINT VARCHAR DECIMAL(18,2) TIMESTAMP BOOLEAN VARCHAR");
    assert_eq!(project.query("FROM t_current WHERE id = 1"), "1,007,1.25,2024-01-01 10:00:00,false,none");
}

#[test]
fn another_spelling_of_the_same_file_is_no_change() {
    let project = Project::new();
    project
        .write("a.csv", "id,price,day,note\n1,1.5,2024-01-31,café\n2,1200.25,2024-02-03,\n")
        .ok("load t a.csv --key id");
    let utf16: Vec<u8> = "\u{feff}id\tprice\tday\tnote\n1\t1.5\t2024-01-31\tcafé\n2\t1200.25\t2024-02-03\t\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let spellings: [&[u8]; 5] = [
"id, price, day, note\n1, 1.5, 2024-01-31, \"café\"\n2, 1200.25, 2024-02-03, \n".as_bytes(),
        "\u{feff}Price list\r\n\r\n ID ;Note;Day;PRICE\r\n2;\"\";03.02.2024;1.200,25\r\n;;;\r\n1;café;31.01.2024;1,50\r\n".as_bytes(),
        "\"id\",\"price\",\"day\",\"note\"\n\"1\",\"1.500\",\"1/31/2024\",\"café\"\n\"2\",\"1,200.25\",\"2/3/2024\"\n".as_bytes(),
        "id|price|day|note\n1|1.5|2024-01-31|café\n1|1.5|2024-01-31|café\n2|1200.25|2024-02-03|".as_bytes(),
        &utf16,
    ];
    for spelling in spellings {
        assert_eq!(
            counts(&project.write("b.csv", spelling).json("load t b.csv")),
            json!([0, 0, 0]),
            "{}",
            String::from_utf8_lossy(spelling)
        );
    }
}

#[test]
fn what_is_ambiguous_or_broken_is_refused_with_its_line_and_setting() {
    let project = Project::new();
    project.write("a.csv", "id,day,price\n1,2024-04-03,1.50\n").ok("load t a.csv --key id");
    let refused = |content: &[u8], said| project.write("b.csv", content).run("load t b.csv").expect(3, said);
    refused(b"id,day,price\n1,03/04/2024,1.50\n", "--date-format");
    assert_eq!(counts(&project.json("load t b.csv --date-format %d/%m/%Y")), json!([0, 0, 0]));
    refused(b"id,day,price\n1,2024-04-03,free\n", "--types");
    refused(b"id,day,price\n1,2024-04-03,1.5\n,2024-04-03,2\n", "line 3: the key (id) is empty");
    refused(b"id,day,price\n1,2024-04-03,1,5\n", "line 2");
    refused(b"id,day,price,note\n1,2024-04-03,1.5,caf\xe9\n", "encoding");
    project.run("load t b.csv --encoding latin1 --on-schema-change fail").expect(3, "adds the column note");
    assert_eq!(project.query("SELECT count(*) FROM t"), "1");
}

#[test]
fn duplicates_are_picked_by_latest_by_or_quarantined() {
    let project = Project::new();
    project.write("a.csv", "id,v,rank\n1,A,1\n2,B,1\n").ok("load t a.csv --key id");
    project.write("b.csv", "id,v,rank\n1,A,1\n1,C,2\n2,B,1\n").run("load t b.csv").expect(3, "(lines 2 and 3)");
    assert_eq!(project.json("load t b.csv --on-bad-row quarantine")["runs"][0]["rejected"], 2);
    assert_eq!(project.query("SELECT line FROM _annals.rejects ORDER BY line"), "2\n3");
    assert_eq!(project.query("SELECT v FROM t_current ORDER BY id"), "A\nB");
    project.ok("load t b.csv --latest-by rank");
    assert_eq!(project.query("SELECT v FROM t_current ORDER BY id"), "C\nB");
}

const EVERY_TYPE: &str = "SELECT 1 AS id, true AS a, 255::UTINYINT AS b, 18446744073709551615::UBIGINT AS c, 1.1::FLOAT AS d, 1e300 AS e,
    -0.50::DECIMAL(2,2) AS f, 1234567890123456789012345678.0000000001 AS g, DATE '0001-01-01' AS h, TIME '23:59:59.25' AS i,
    TIMESTAMP 'infinity' AS j, TIMESTAMP_NS '2024-01-01 00:00:00.000000001' AS k, TIMESTAMPTZ '2024-01-01 00:00:00.5+02' AS l,
    UUID '0e8400e2-9b41-44d4-a716-446655440000' AS m, 'nan'::DOUBLE AS n, 1e-7 AS o";

#[test]
fn parquet_values_arrive_exact() {
    let project = Project::new();
    let query = format!("{EVERY_TYPE}, '\\x00\\xFF'::BLOB AS p, '' AS q");
    write_parquet(&project, "a.parquet", &query);
    project.ok("load t a.parquet --key id");
    assert_eq!(project.query("SELECT count(*) FROM (FROM t_current INTERSECT FROM 'a.parquet')"), "1");
    assert_eq!(
        types(&project),
        project.query("SELECT string_agg(column_type, ' ') FROM (DESCRIBE 'a.parquet')").replace('"', "")
    );
    assert_eq!(counts(&project.json("load t a.parquet")), json!([0, 0, 0]));
}

/// Stored values become text in SQL, and incoming ones in Rust.
#[test]
fn turning_every_type_into_text_makes_no_version() {
    let project = Project::new();
    write_parquet(&project, "a.parquet", EVERY_TYPE);
    project.ok("load t a.parquet --key id");
    let as_text: String = ('a'..='o').map(|column| format!(" --types {column}=text")).collect();
    assert_eq!(counts(&project.json(&format!("load t a.parquet{as_text}"))), json!([0, 0, 0]));
    assert_eq!(types(&project), format!("INTEGER{}", " VARCHAR".repeat(15)));
}

#[test]
fn a_csv_of_the_table_loads_back_as_no_change() {
    let project = Project::new();
    write_parquet(&project, "a.parquet", EVERY_TYPE);
    project.ok("load t a.parquet --key id");
    assert_eq!(counts(&project.write("b.csv", project.csv("show t")).json("load t b.csv")), json!([0, 0, 0]));
}
