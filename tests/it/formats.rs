//! A warehouse of every format opens whole, and takes further runs. fixtures/formats/make.sh makes each.

use std::io::Read;
use std::path::Path;

use crate::project::{Project, in_repository, listed};

pub(crate) fn unpacked(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap()).read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn a_warehouse_of_each_format_has_all_that_it_had() {
    let fixtures = listed(&in_repository("fixtures/formats"));
    let expected: Vec<_> = fixtures.iter().filter(|path| path.extension().unwrap() == "txt").collect();
    let current = Project::new();
    current.write("t.csv", "id\n1\n").ok("load t t.csv --key id");
    assert_eq!(
        current.query("SELECT version FROM _annals.format"),
        expected.len().to_string(),
        "a format has no fixture"
    );

    for expected in expected {
        let project = Project::new();
        project.write("warehouse.duckdb", unpacked(&expected.with_extension("duckdb.gz"))).ok("check");
        for section in std::fs::read_to_string(expected).unwrap().split("## ").skip(1) {
            let (name, rows) = section.split_once('\n').unwrap();
            let columns = rows.lines().next().unwrap().replace(',', "\", \"");
            assert_eq!(project.csv(&format!("sql 'SELECT \"{columns}\" FROM {name} ORDER BY ALL'")), rows, "{name}");
        }

        let report = project.write("t.csv", "id,v\n1,Z\n2,B\n").json("load flawed t.csv");
        assert_eq!(project.query("FROM flawed_current"), "1,Z");
        project.ok(&format!("undo {} --yes", report["runs"][0]["run"]));
        assert_eq!(project.query("FROM flawed_current"), "1,A");
        project.write("e.json", r#"{"type":"insert","ts":1704067200,"xid":1,"data":{"id":1,"v":"A"}}"#);
        assert_eq!(project.json("load events e.json --format maxwell")["runs"][0]["unchanged"], 1);
        for command in ["status", "publish", "check"] {
            project.ok(command);
        }
    }
}
