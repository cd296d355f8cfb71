//! The published Parquet, read by pyarrow, Polars and DuckDB, and by annals while the warehouse is busy.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::project::{Project, listed, skips_long_tests, stock_python};

const STRATEGIES: [&str; 5] = ["new-row", "overwrite", "new-column", "change-table", "history-table"];

/// Prints how many tables every reader found just as the warehouse holds them.
const COMPARE: &str = r#"
import glob, json, duckdb, polars, pyarrow.parquet as pq
db = duckdb.connect("warehouse.duckdb", read_only=True)
db.sql("SET TimeZone = 'UTC'")
tables = json.load(open("out/manifest.json"))["tables"]
def same(a, b): assert len(a) == len(b) and all(a.count(row) == b.count(row) for row in a), (a, b)
for name, listing in tables.items():
    held, pattern = db.sql(f'FROM "{name}"').fetch_arrow_table().to_pylist(), f"out/{name}/**/*.parquet"
    same(held, pq.read_table(f"out/{name}").to_pylist())
    same(held, pq.read_table(glob.glob(pattern, recursive=True)).to_pylist())
    same(held, pq.read_table(["out/" + file["path"] for file in listing["files"]]).to_pylist())
    same(held, polars.read_parquet(pattern).to_dicts())
    same(held, db.sql(f"FROM '{pattern}'").fetch_arrow_table().to_pylist())
print(len(tables))
"#;

fn shop() -> Project {
    let project = Project::new();
    project.write("annals.toml", "publish = 'out'");
    project.write("2024-01-01.csv", "id,city,due\n1,Oslo,1.5\n2,Lima,\n3,Secretville,7\n");
    project.write("2024-02-01.csv", "id,city,due\n1,Bergen,1.5\n3,Secretburg,7\n");
    project.write("2024-03-01.csv", "id,city,due\n1,Riga,2.25\n3,Secretburg,7\n4,Quito,0\n");
    project.write("2024-04-01.csv", "id,city,due,tier\n1,Riga,2.25,gold\n4,Quito,0,\n");
    project
}

fn manifest(project: &Project) -> Value {
    serde_json::from_slice(&fs::read(project.path("out/manifest.json")).unwrap()).unwrap()
}

fn generations(project: &Project) -> Vec<u64> {
    let number = |path: std::path::PathBuf| path.file_name()?.to_str()?.parse().ok();
    listed(&project.path("out/_annals")).into_iter().filter_map(number).collect()
}

#[test]
fn readers_find_what_the_warehouse_holds_after_each_kind_of_change() {
    if skips_long_tests() {
        return;
    }
    let project = shop();
    let compare = || project.python(COMPARE).inspect(|tables| assert_eq!(tables, "7\n"));
    for each_table in [
        "load {} 2024-01-01.csv 2024-03-01.csv --key id --strategy {}",
        "load {} 2024-02-01.csv",
        "load {} 2024-04-01.csv",
    ] {
        STRATEGIES.iter().for_each(|table| drop(project.ok(&each_table.replace("{}", table))));
        compare();
    }
    for run in 16..=20 {
        project.ok(&format!("undo {run} --yes"));
    }
    compare();
    STRATEGIES.iter().for_each(|table| drop(project.ok(&format!("forget {table} 3 --yes"))));
    compare();
    project.ok("prune --before 2024-02-15 --yes");
    compare();
    assert_eq!(project.query("SELECT city FROM 'out/new-row/**/*.parquet' ORDER BY 1"), "Bergen\nQuito\nRiga");
}

#[test]
fn every_type_survives() {
    let project = Project::new();
    let values = "1 AS id, true AS b, 255::UTINYINT AS u8, 18446744073709551615::UBIGINT AS u64, 0.1::FLOAT AS f, 1e300::DOUBLE AS d,
        '99999999999999999999999999999999999.999'::DECIMAL(38, 3) AS n, DATE '0001-01-01' AS day, TIME '23:59:59.999999' AS clock,
        TIMESTAMP '2024-01-01 00:00:00.000001' AS stamp, TIMESTAMPTZ '2024-01-01 00:00:00+05' AS instant, '' AS empty, '\\x00\\xFF'::BLOB AS bytes";
    project.write("seed.csv", "id\n1\n").ok("load seed seed.csv --key id");
    project.query(&format!("COPY (SELECT {values}, uuid() AS u) TO '2024-01-01.parquet'"));
    project.ok("load t 2024-01-01.parquet --key id");
    project.ok("publish out");
    project.python(COMPARE).inspect(|tables| assert_eq!(tables, "2\n"));
    assert_eq!(project.query("SELECT typeof(u) FROM 'out/t/**/*.parquet'"), "VARCHAR");
}

#[test]
fn a_change_between_numbers_that_duckdb_hashes_alike_is_published() {
    let project = shop();
    project.write("a.csv", "id,n\n1,0\n").ok("load t a.csv --key id --types 'n=decimal(38,0)' --as-of 2024-01-01");
    project.write("b.csv", "id,n\n1,5\n").ok("load t b.csv --as-of 2024-02-01");
    project.write("a.csv", "id,n\n1,-1\n").ok("load t a.csv --as-of 2024-01-01 --replace");
    assert_eq!(project.query("SELECT n FROM 'out/t/*/*.parquet' ORDER BY n"), "-1\n5");
}

#[test]
fn a_value_is_published_once_where_a_view_has_every_version() {
    let project = shop();
    for table in ["new-row", "overwrite"] {
        project.ok(&format!("load {table} 2024-01-01.csv 2024-03-01.csv --key id --strategy {table}"));
    }
    let files = |value| {
        let all = "read_parquet('out/_annals/2/**/*.parquet', union_by_name = true, filename = true) p";
        project.query(&format!("SELECT count(*) FROM {all} WHERE p::VARCHAR LIKE '%{value}%'"))
    };
    assert_eq!([files("Oslo"), files("Riga")], ["1", "2"]);
}

#[test]
fn a_tool_that_holds_the_file_of_views_blocks_no_run_and_sees_each() {
    let project = shop();
    for table in STRATEGIES {
        project.ok(&format!("load {table} 2024-01-01.csv --key id --strategy {table}"));
    }
    let script = format!(
        r#"
import duckdb, shutil, subprocess
db = duckdb.connect()
db.sql("ATTACH 'out/history.duckdb' AS h (READ_ONLY)")
cities = lambda source: print(*[city for city, in db.sql(f"SELECT city FROM h.{{source}} WHERE id = 1").fetchall()], end=" ")
for table in {STRATEGIES:?}:
    subprocess.run([{annals:?}, "load", table, "2024-02-01.csv"], check=True, capture_output=True)
    cities(f'"{{table}}_current"')
    if table != "overwrite": cities(f""" "{{table}}_as_of"('2024-01-31')""")
shutil.move("out", "moved")
db.sql("SET VARIABLE annals_folder = 'moved'")
cities("overwrite")
"#,
        annals = env!("CARGO_BIN_EXE_annals")
    );
    project
        .python(&script)
        .inspect(|cities| assert_eq!(*cities, format!("Bergen Oslo Bergen {}Bergen ", "Bergen Oslo ".repeat(3))));
}

#[test]
fn only_the_files_that_changed_are_written() {
    let project = shop();
    let inode = |partition: &str| fs::metadata(project.path(&format!("out/t/{partition}/data.parquet"))).unwrap().ino();
    project.ok("load t 2024-01-01.csv 2024-02-01.csv --key id --types 'due=decimal(9,2)'");
    let (february, current) = (inode("2024-02"), inode("current"));
    project.ok("load t 2024-03-01.csv");
    assert!(inode("2024-02") == february && inode("current") != current);
    assert_eq!(project.json("publish"), json!([{"table": "t", "rows": 7, "files": 3, "written": 0}]));
    assert_eq!(generations(&project), [1, 2]);

    project.ok("load t 2024-04-01.csv");
    assert_ne!(inode("2024-02"), february, "a new column is in every file");
    assert_eq!(generations(&project), [2, 3]);
    project.ok("undo 3 --dry-run");
    assert_eq!(manifest(&project)["generation"], 3);
}

#[test]
fn an_analyst_holds_the_files_open_throughout_runs() {
    let project = shop();
    project.ok("load t 2024-01-01.csv --key id");
    let path = project.path("out/t/current/data.parquet");
    let (mut held, before) = (File::open(&path).unwrap(), fs::read(&path).unwrap());
    project.ok("load t 2024-02-01.csv");
    project.ok("load t 2024-03-01.csv");
    let mut after = Vec::new();
    held.read_to_end(&mut after).unwrap();
    assert!(after == before && fs::read(path).unwrap() != before);
}

#[test]
fn the_next_run_repairs_an_interrupted_or_damaged_publish() {
    let project = shop();
    project.ok("load t 2024-01-01.csv 2024-02-01.csv --key id");
    project
        .write("out/_annals/2/t/current/data.parquet", "half a fi")
        .write("out/_annals/2/t/1999-01/data.parquet", "");
    fs::write(project.path("out/t/2024-02/data.parquet"), "").unwrap();
    fs::remove_file(project.path("out/t")).unwrap();
    assert_eq!(project.json("load t 2024-02-01.csv")["runs"][0]["status"], "skipped");
    assert_eq!(project.query("SELECT count(*) FROM 'out/t/**/*.parquet'"), "5");
}

#[test]
fn forget_reaches_every_folder_and_leaves_no_older_generation() {
    let project = shop();
    project.ok("load t 2024-01-01.csv --key id");
    project.ok("load t 2024-02-01.csv");
    project.ok("publish 'other [1]'");
    let traces = || {
        project.query("SELECT count(*) FROM read_parquet('o*/_annals/[0-9]*/**/*.parquet', union_by_name = true) p WHERE p::VARCHAR LIKE '%Secret%'")
    };
    assert_ne!(traces(), "0");
    project.ok("forget t 3 --yes");
    assert_eq!(traces(), "0");
    assert_eq!(generations(&project).len(), 1);
}

#[test]
fn a_publish_that_fails_leaves_the_load_and_other_peoples_files() {
    let project = shop();
    project.write("out/t/notes.txt", "mine");
    let failed = project.run("load t 2024-01-01.csv --key id --output csv").expect(2, "out/t is in the way");
    assert!(failed.stdout.contains("1,t,loaded") && failed.stdout.contains("(publish),failed"));
    fs::rename(project.path("out/t"), project.path("out/mine")).unwrap();
    project.ok("publish");
    project.run("load t 2024-01-01.csv --key id --warehouse other.duckdb").expect(2, "history of another warehouse");

    project.ok("load '../x*' 2024-01-01.csv --key id");
    assert!(
        project.path("out/%2E.%2Fx%2A/current/data.parquet").exists() && project.path("out/mine/notes.txt").exists()
    );
}

/// Another process that holds the warehouse for writing until its stdin closes.
fn hold(project: &Project) -> Option<Child> {
    let script = "import duckdb, sys; db = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()";
    let mut python = stock_python()?;
    python.args(["-c", script]).arg(project.path("warehouse.duckdb")).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut holder = python.spawn().unwrap();
    BufReader::new(holder.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    Some(holder)
}

#[test]
fn the_read_commands_use_the_published_copy_while_the_warehouse_is_busy() {
    let project = shop();
    project.write("annals.toml", "");
    for table in STRATEGIES {
        project.ok(&format!("load {table} 2024-01-01.csv 2024-02-01.csv --key id --strategy {table}"));
    }
    // The second fills a new column in place.
    project.ok("load filled 2024-03-01.csv 2024-04-01.csv --key id --on-new-column fill");
    let Some(mut holder) = hold(&project) else { return };
    project.run("show new-row --wait 0").expect(4, "is held by");
    holder.wait().unwrap();

    project.ok("publish 'copy [*]'");
    let lines = [
        "show new-row --as-of 2024-01-15 --where 'id > 1'",
        "history change-table 1",
        "changes filled --from 2023-01-01 --mode retract",
        "changes filled",
        "changes new-row --run 1",
        "history filled 1",
        "show overwrite",
        "changes history-table --from 2023-01-01 --mode retract",
        r#"sql 'FROM "new-column", "change-table_changes" ORDER BY ALL'"#,
        r#"sql "FROM \"new-row_as_of\"('2024-01-01') ORDER BY ALL""#,
    ];
    let direct = lines.map(|line| project.csv(line));
    let mut holder = hold(&project).unwrap();
    let from_copy =
        lines.map(|line| project.run(&format!("{line} --output csv")).expect(0, "this is the published copy").stdout);
    assert_eq!(from_copy, direct);
    project.run("changes overwrite --wait 0").expect(4, "is held by");
    project.run("sql 'CREATE TABLE mine (x INT)'").expect(2, "can only read");
    project.run("sql 'FROM _annals.rejects'").expect(2, "rejects");
    holder.wait().unwrap();
}
