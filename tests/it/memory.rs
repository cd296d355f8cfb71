//! What does not fit in memory is done another way, and that changes no result.

use itertools::Itertools;
use serde_json::json;

use crate::database::Source;
use crate::project::{Project, counts, skips_long_tests};

/// The history, the rejects and the counts, with the default budget and with one that splits the keys many ways.
fn whole_and_in_shares(play: impl Fn(&Source, &str)) {
    let [whole, shared] = ["", "ANNALS_INDEX_BYTES=1500"].map(|budget| {
        let project = Source::sqlite();
        play(&project, budget);
        [
            "SELECT * EXCLUDE (version_id, valid_from, valid_to) FROM t ORDER BY ALL",
            "SELECT line, reason FROM _annals.rejects ORDER BY ALL",
            "SELECT status, read, inserted, updated, deleted, unchanged, rejected FROM _annals.runs ORDER BY run",
        ]
        .map(|sql| project.query(sql))
    });
    assert_eq!(shared, whole);
}

/// Text keys are shared out by their hashes, and integers by their range.
const KEY_PREFIXES: [&str; 2] = ["key-", ""];

#[test]
fn snapshots_with_duplicates_bad_rows_and_a_scope() {
    for key in KEY_PREFIXES {
        whole_and_in_shares(|project, budget| {
            let load = |day: u32, more: &str, flags: &str| {
                let row = |id: u32| format!("{key}{id},r{},{}\n", id % 3, if id.is_multiple_of(10) { day } else { 0 });
                let ids = (day * 7..300 + day * 5).filter(|id| flags.is_empty() || id % 3 == 1);
                project.write("file.csv", format!("id,region,n\n{}{more}", ids.map(row).join("")));
                project.ok(&format!(
                    "{budget} load t file.csv --key id --types n=int --on-bad-row quarantine --as-of 2024-01-0{day} {flags}"
                ));
            };
            load(1, "", "");
            let bad = ["101,r2,0", "102,r0,5", "8,r2,x", "9,r0,0,0", "999,r0,1", "999,r0,2", "1,r0,x", "250,r0,x"];
            load(3, &bad.map(|row| format!("{key}{row}\n")).concat(), "");
            load(2, "", "");
            load(4, "", "--scope region");
            assert_eq!(project.query("SELECT rejected FROM _annals.runs WHERE run = 2"), "8");
        });
    }
}

#[test]
fn a_key_scan() {
    for (key, key_type) in KEY_PREFIXES.into_iter().zip(["TEXT", "INTEGER"]) {
        whole_and_in_shares(|project, budget| {
            project.execute(&format!(
                "CREATE TABLE t (id {key_type} PRIMARY KEY, at TIMESTAMP);
                 WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 300) INSERT INTO t SELECT '{key}' || i, '2024-01-01 10:00:00' FROM n"
            ));
            project.configure("[tables.t]\ncapture = 'timestamp'\nupdated = 'at'");
            project.ok("run");
            project.execute(
                "DELETE FROM t WHERE id LIKE '%7'; INSERT INTO t SELECT '-' || id, at FROM t WHERE id LIKE '%3'",
            );
            project.ok(&format!("{budget} run"));
            assert_eq!(project.query("SELECT inserted, deleted FROM _annals.runs WHERE run = 2"), "30,30");
        });
    }
}

#[test]
fn shares_of_integer_keys_meet_without_a_gap_at_either_end_of_their_type() {
    let (least, most) = (i128::from(i64::MIN), i128::from(i64::MAX));
    for (rows, budget) in [(40, 100), (5000, 10_000)] {
        for first in [least, -20, most - 2 * rows - 1] {
            let project = Project::new();
            // Day 2 fills every gap, and has a key beyond each end.
            for (day, places) in [(1, (1..2 * rows).step_by(2)), (2, (0..2 * rows + 2).step_by(1))] {
                let row = |place: i128| format!("{},{}\n", first + place, if place == 7 { day } else { 0 });
                let rows = places.filter(|place| day == 1 || *place != 33).map(row).join("");
                project.write("file.csv", format!("id,n\n{rows}"));
                project.ok(&format!("ANNALS_INDEX_BYTES={budget} load t file.csv --key id --as-of 2024-01-0{day}"));
            }
            let counts = project.query("SELECT inserted, updated, deleted, unchanged FROM _annals.runs WHERE run = 2");
            assert_eq!(counts, format!("{},1,1,{}", rows + 2, rows - 2), "from {first}");
        }
    }
}

#[test]
fn a_table_that_is_copied_for_want_of_memory_to_delete_from_it_has_the_same_history() {
    let [deleted, copied] = ["", "ANNALS_DELETE_BYTES=0"].map(|budget| {
        let project = Project::new();
        for day in 1..=5 {
            let row = |id: u32| format!("{id},\"{{\"\"n\"\":{}}}\"\n", day / (1 + id % 3));
            project.write(&format!("2024-01-0{day}.csv"), format!("id,v\n{}", (day..30 + day).map(row).join("")));
        }
        project.write("dated.csv", "id,v,at\n9,{},2024-01-06\n9,[],2024-01-07\n");
        let steps = [
            "load t 2024-01-01.csv 2024-01-03.csv 2024-01-05.csv --key id --types v=json",
            "load t 2024-01-02.csv",
            "load t 2024-01-04.csv",
            "undo 5 --yes",
            "load t dated.csv --delta --time at",
            "prune t --before 2024-01-03 --yes",
        ];
        steps.map(|step| {
            let log = project.ok(&format!("{budget} {step} -vv")).stderr;
            assert_eq!(log.contains("AS FROM _annals.t1_"), !budget.is_empty(), "{step}");
            project.ok("check");
            project.query("SELECT * EXCLUDE (version_id), typeof(v) FROM t ORDER BY ALL")
        })
    });
    assert_eq!(copied, deleted);
}

#[test]
fn a_first_load_finds_a_repeated_key_among_more_integers_than_it_checks_at_once() {
    if skips_long_tests() {
        return;
    }
    let project = Project::new();
    // The second range starts at 2^28.
    for (more, code) in [(" UNION ALL SELECT 268435456, 1", 3), ("", 0)] {
        let keys = format!("SELECT 32 * n AS id, 0 AS v FROM range(8388620) r(n) UNION ALL SELECT 268435455, 0{more}");
        export(&project, "t.parquet", &keys);
        let log = project.run("load t t.parquet --key id -vv").expect(code, "").stderr;
        assert_eq!(log.matches("bitstring_agg").count(), 2);
    }
}

#[test]
fn the_limits_reach_duckdb_and_a_wrong_one_is_refused() {
    let project = Project::new();
    project
        .write("annals.toml", "memory_limit = '512MiB'\nthreads = 1")
        .write("a.csv", "id\n1\n")
        .ok("load t a.csv --key id");
    assert_eq!(project.query("SELECT current_setting('memory_limit'), current_setting('threads')"), "512.0 MiB,1");
    project.write("annals.toml", "memory_limit = '4'").run("show t").expect(2, "write it as 500MB");
}

#[test]
fn a_first_load_finds_a_repeated_key_in_any_range_of_integers() {
    let (least, most) = (i128::from(i64::MIN), i128::from(u64::MAX));
    for (first, last, key_type) in
        [(-2, 7, "int"), (1, 1 << 40, "bigint"), (least, least + 9, "bigint"), (most - 9, most, "ubigint")]
    {
        let (project, load) = (Project::new(), format!("load t file.csv --key id --types id={key_type}"));
        project.write("file.csv", format!("id,n\n{first},1\n{last},2\n{first},3\n")).run(&load).expect(3, "id");
        project.write("file.csv", format!("id,n\n{first},1\n{last},2\n")).ok(&load);
        assert_eq!(project.query("SELECT sum(n) FROM t"), project.query("SELECT 3"));
    }
}

#[test]
fn the_index_of_a_small_table_and_of_a_larger_one_find_the_same_changes() {
    let (least, most) = (i128::from(i64::MIN), i128::from(u64::MAX));
    for rows in [40, 5000] {
        for (first, step, key_type) in [(-20, 1, "int"), (least, 1 << 51, "bigint"), (most - 6000, 1, "ubigint")] {
            let project = Project::new();
            for (day, places) in [(1, 0..rows), (2, 2..rows + 3)] {
                let row = |place: i128| format!("{},{}\n", first + place * step, if place == 7 { day } else { 0 });
                project.write("file.csv", format!("id,n\n{}", places.map(row).collect::<String>()));
                project.ok(&format!("load t file.csv --key id --types id={key_type} --as-of 2024-01-0{day}"));
            }
            let counts = project.query("SELECT inserted, updated, deleted FROM _annals.runs WHERE run = 2");
            assert_eq!(counts, "3,1,2", "{rows} keys of {key_type}");
        }
    }
}

/// The keys that were deleted, or not live at a late snapshot's time, are stored beside those that the index must hold.
#[test]
fn the_index_of_a_larger_table_has_the_live_keys_alone_whatever_their_fingerprints() {
    if skips_long_tests() {
        return;
    }
    for fingerprint in ["fingerprint", "NULL", "0", "if(c1 % 2 = 0, NULL, fingerprint)"] {
        let project = Project::new();
        let load = |day: u32, ids: std::ops::Range<u32>| {
            let rows: String = ids.map(|id| format!("{id},{}\n", if id == 500 { day } else { 0 })).collect();
            project.write("file.csv", format!("id,n\n{rows}"));
            project.ok(&format!("load t file.csv --key id --as-of 2024-01-0{day}"));
            let warehouse = duckdb::Connection::open(project.path("warehouse.duckdb")).unwrap();
            warehouse.execute_batch(&format!("UPDATE _annals.t1_open SET fingerprint = {fingerprint}")).unwrap();
        };
        load(1, 0..6000);
        load(3, 100..6010);
        load(4, 90..5000);
        load(2, 5..6003);
        let counts =
            project.query("SELECT inserted, updated, deleted, unchanged FROM _annals.runs WHERE run > 1 ORDER BY run");
        assert_eq!(counts, "10,1,100,5899\n10,1,1010,4899\n3,1,5,5994", "{fingerprint}");
        assert_eq!(project.query("SELECT count(*), min(id), max(id) FROM t_as_of('2024-01-02')"), "5998,5,6002");
    }
}

/// For a few changes to a table of many versions, annals lowers DuckDB's limit to what the fetch of old rows needs.
#[test]
fn a_few_changes_to_a_large_table_have_memory_enough_however_wide_its_rows() {
    if skips_long_tests() {
        return;
    }
    let numbers = (0..60).map(|n| format!("CAST(nullif(hash(id + {n}) % 1000, 7) AS BIGINT) AS n{n}")).join(", ");
    let long_texts = "if(id < 2048, repeat(md5(id::TEXT), 600), 'short') AS text";
    for (columns, rows) in [(numbers.as_str(), 125_000), (long_texts, 20_000)] {
        let project = Project::new();
        export(&project, "all.parquet", &format!("SELECT id, 0 AS day, {columns} FROM range({rows}) t(id)"));
        export(&project, "few.parquet", &format!("SELECT id, 1 AS day, {columns} FROM range(0, {rows}, 1000) t(id)"));
        project.ok("load t all.parquet --key id --as-of 2024-01-01");
        pretend_many_versions(&project);
        for threads in [1, 4] {
            let load = "load -vv t few.parquet --delta --as-of 2024-01-02 --dry-run --output json";
            let outcome =
                project.write("annals.toml", format!("threads = {threads}")).run(load).expect(0, "duckdb_memory()");
            assert_eq!(counts(&serde_json::from_str(&outcome.stdout).unwrap()), json!([0, rows / 1000, 0]));
        }
    }
}

/// A large table's widest row is looked up on a second connection, which does not see what the run does to columns.
#[test]
fn a_large_table_is_measured_again_only_if_its_texts_change() {
    let source = Source::sqlite();
    source.execute(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER, at TIMESTAMP DEFAULT NOW); INSERT INTO t (v) VALUES (1), (2)",
    );
    source.configure("[tables.t]\ncapture = 'timestamp'\nupdated = 'at'").ok("run");
    pretend_many_versions(&source);
    let measures = |change| source.execute(change).ok("run -vv").stderr.matches("SELECT list_aggr").count();
    assert_eq!(measures("UPDATE t SET v = 3, at = NOW WHERE id = 1"), 1);
    assert_eq!(measures("ALTER TABLE t ADD w TEXT; UPDATE t SET v = 'four', w = 'new', at = NOW WHERE id = 1"), 2);
    assert_eq!(source.query("SELECT id, v, w FROM t ORDER BY id, valid_from"), "1,1,\n1,3,\n1,four,new\n2,2,");
}

fn export(project: &Project, name: &str, query: &str) {
    let copy = format!("COPY ({query}) TO '{}'", project.path(name).display());
    duckdb::Connection::open_in_memory().unwrap().execute_batch(&copy).unwrap();
}

fn pretend_many_versions(project: &Project) {
    let warehouse = duckdb::Connection::open(project.path("warehouse.duckdb")).unwrap();
    warehouse.execute_batch("UPDATE _annals.tables SET next_version_id = 2000000").unwrap();
}

#[test]
fn many_quarantined_rows_are_all_kept() {
    let project = Project::new();
    let row = |id: u32| if id.is_multiple_of(4) { format!("{id},{id}\n") } else { format!("{id},bad {id}\n") };
    project.write("t.csv", format!("id,n\n{}", (0..16_000).map(row).join("")));
    for day in [1, 2] {
        project.ok(&format!("load t t.csv --key id --types n=int --on-bad-row quarantine --as-of 2024-01-0{day}"));
    }
    let kept = "SELECT count(*), count(DISTINCT line) FROM _annals.rejects WHERE record LIKE '%bad ' || (line - 2) || '\"%' GROUP BY run";
    assert_eq!(project.query(kept), "12000,12000\n12000,12000");
}

#[test]
fn running_out_of_memory_names_the_setting() {
    let project = Project::new();
    project.write("annals.toml", "memory_limit = '200MB'").write("t.csv", "id,v\n1,a\n").ok("load t t.csv --key id");
    let said =
        project.run("sql 'SELECT len(list(i)) FROM range(100000000) t(i)'").expect(1, "raise memory_limit").stderr;
    assert!(!said.contains("SET"), "{said}");
}

/// DuckDB takes 2,048 rows at once when it commits, and these have 260 MB.
#[test]
fn running_out_of_memory_in_the_commit_names_the_setting_and_changes_nothing() {
    if skips_long_tests() {
        return;
    }
    let project = Project::new();
    let rows = "SELECT n AS id, repeat(md5(n::TEXT), 4000) AS v FROM range(2048) r(n)";
    export(&project, "t.parquet", rows);
    project.write("annals.toml", "memory_limit = '200MB'");
    let said = project.run("load t t.parquet --key id").expect(1, "raise memory_limit").stderr;
    assert!(!said.contains("SET"), "{said}");
    project.write("annals.toml", "memory_limit = '2GB'");
    assert_eq!(counts(&project.json("load t t.parquet --key id")), json!([2048, 0, 0]));
}
