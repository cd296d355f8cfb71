//! Damage is noticed, a backup is restored, and a fault in annals is told as one.

use std::fs;

use itertools::Itertools;

use crate::erasing::search::traces;
use crate::project::{Project, skips_long_tests};

const HINT: &str = "`annals restore FILE`";
/// DuckDB's three headers come before its blocks.
const HEADERS: usize = 3 * 4096;
const BLOCK: usize = 256 << 10;

fn nights() -> Project {
    let project = Project::new();
    project.write("annals.toml", "publish = 'out'");
    project
        .write("2024-01-01.csv", "id,v,ssn\n1,a,Hidden1\n2,Hidden2,x\n")
        .write("2024-01-02.csv", "id,v,ssn\n1,b,Hidden1\n2,Hidden2,x\n");
    project.ok("load t 2024-01-01.csv --key id");
    project.ok("backup copy.duckdb");
    project
}

#[test]
fn damage_to_any_block_that_holds_data_fails_check() {
    if skips_long_tests() {
        return;
    }
    let project = nights();
    for night in 1..3 {
        project.query(&format!(
            "COPY (SELECT range AS id, md5(concat(id, id % 3 = {night})) AS v, if(id % 4999 = 0, repeat(v, 999), NULL) AS long, hash(id) AS n
                   FROM range(30000)) TO '2024-01-0{night}.parquet'"
        ));
        project.ok(&format!("load big 2024-01-0{night}.parquet --key id"));
    }
    let bad_rows =
        (0..9000_u64).map(|id| format!("{id},{:x}\n", xxhash_rust::xxh3::xxh3_128(&id.to_le_bytes()))).join("");
    project
        .write("bad.csv", format!("id,n\n{bad_rows}"))
        .ok("load bad bad.csv --key id --types n=int --on-bad-row quarantine");
    let tables = project.query("SELECT table_name FROM duckdb_tables()");
    let of_table = |table| {
        format!(
            "SELECT unnest(list_append(additional_block_ids, block_id)) AS id FROM pragma_storage_info('_annals.{table}') UNION "
        )
    };
    let blocks = project.query(&format!(
        "FROM ({} SELECT block_id FROM pragma_metadata_info() WHERE len(free_list) < total_blocks) WHERE id >= 0",
        tables.lines().map(of_table).format("")
    ));
    let sound = fs::read(project.path("warehouse.duckdb")).unwrap();
    let places = blocks.lines().map(|id| HEADERS + id.parse::<usize>().unwrap() * BLOCK + fastrand::usize(..BLOCK));
    let (places, mut queries_failed) = (places.chain([20, 4200, 8300]).collect_vec(), 0);
    assert!(places.len() > 12);
    for place in places {
        let mut damaged = sound.clone();
        damaged[place] ^= 1;
        project.write("warehouse.duckdb", damaged).run("check").expect(1, HINT);
        let query = project.run("sql 'SELECT max(hash(b)) FROM big b'");
        if query.code != Some(0) {
            query.expect(1, HINT);
            queries_failed += 1;
        }
    }
    assert!(queries_failed > 5);
    for length in [sound.len() / 2, 100, 0] {
        project.write("warehouse.duckdb", &sound[..length]).run("check").expect(1, HINT);
    }
    project.run("restore copy.duckdb --yes").expect(0, "cannot be read, so repeat each `forget`");
    project.ok("check");
    assert!(project.query("SELECT v FROM t WHERE id = 1") == "a" && !project.path("out/big").exists());
}

#[test]
fn a_backup_is_restored_beside_a_killed_runs_log_even_if_that_is_killed_too() {
    if skips_long_tests() {
        return;
    }
    for point in ["", "logs-removed", "replaced", "file-published"] {
        let project = nights();
        project.run("ANNALS_FAILPOINT=generation-switched load t 2024-01-02.csv");
        assert!(project.path("warehouse.duckdb.wal").exists());
        if point.is_empty() {
            fs::copy(project.path("copy.duckdb"), project.path("warehouse.duckdb")).unwrap();
            project.run("load t 2024-01-02.csv").expect(1, HINT);
        } else {
            assert_eq!(project.run(&format!("ANNALS_FAILPOINT={point} restore copy.duckdb --yes")).code, None);
        }
        project.ok("restore copy.duckdb --yes");
        assert_eq!(project.query("SELECT v FROM (FROM t UNION ALL FROM 'out/t/*/*.parquet') WHERE id = 1"), "a\na");
        assert_eq!(project.json("load t 2024-01-02.csv")["runs"][0]["updated"], 1);
    }
}

#[test]
fn restore_changes_nothing_unless_it_is_agreed_to_and_the_backup_is_sound() {
    let project = nights();
    project.ok("load t 2024-01-02.csv");
    let (before, backup) = ["warehouse.duckdb", "copy.duckdb"].map(|name| fs::read(project.path(name)).unwrap()).into();
    project.run("restore copy.duckdb").expect(2, "add --yes");
    project.run("restore copy.duckdb --dry-run").expect(0, "lacks 1 run made since");
    project.run("restore none.duckdb --yes").expect(2, "is no file");
    project.run("restore warehouse.duckdb --yes").expect(2, "is the warehouse itself");
    project.run("restore 2024-01-01.csv --yes").expect(1, "is no backup");
    for block in 0..backup.len() / BLOCK {
        let mut damaged = backup.clone();
        damaged[HEADERS + block * BLOCK + 100] ^= 1;
        let outcome = project.write("damaged.duckdb", damaged).run("restore damaged.duckdb --dry-run");
        if project.run("check --warehouse damaged.duckdb").code != Some(0) {
            outcome.expect(1, "othing was changed");
            project.run("restore damaged.duckdb --yes").expect(1, "othing was changed");
        }
    }
    assert!(fs::read(project.path("warehouse.duckdb")).unwrap() == before);
    project.ok("restore copy.duckdb --yes --warehouse new/place.duckdb --config /dev/null");
    assert!(fs::read(project.path("copy.duckdb")).unwrap() == backup);
    project.ok("check --warehouse new/place.duckdb");
}

#[test]
fn restore_waits_for_a_reader() {
    use std::io::{BufRead, BufReader};
    use std::process::Stdio;
    let project = nights();
    let mut reader = project.command("ANNALS_FAILPOINT=written-aside:wait show t --to-file t.json");
    let mut reader = reader.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(reader.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    project.run("restore copy.duckdb --yes --wait 0.2").expect(4, "is held by");
    assert!(reader.wait().unwrap().success());
}

#[test]
fn what_was_erased_since_the_backup_stays_erased() {
    let project = nights();
    project.ok("load younger 2024-01-01.csv --key id");
    for line in [
        "forget t 2",
        "forget younger 2",
        "alter t --drop-column ssn",
        "alter younger --drop-column ssn",
        "restore copy.duckdb",
    ] {
        project.ok(&format!("{line} --yes"));
    }
    project.ok("load t 2024-01-02.csv");
    project.ok("load younger 2024-01-02.csv");
    assert_eq!(project.query("SELECT v FROM (FROM t UNION ALL FROM younger) ORDER BY 1"), "a\nb\nb");
    assert!(traces(&[&project], &["Hidden"]).iter().all(|place| place.ends_with("copy.duckdb")));
    // A `forget` that was a mistake is lifted first.
    project.ok("forget t 2 --lift");
    project.ok("restore copy.duckdb --yes");
    assert_eq!(project.query("SELECT v FROM t WHERE id = 2"), "Hidden2");
}

#[test]
fn a_panic_in_a_worker_or_anywhere_else_is_told_as_a_bug() {
    let project = nights();
    for (point, table) in [("in-worker", "t"), ("in-worker", "first"), ("compared", "t")] {
        let outcome = project.run(&format!("ANNALS_FAILPOINT={point}:panic load {table} 2024-01-02.csv --key id"));
        assert!(!outcome.expect(1, "this is a bug in annals").stderr.contains("damaged"));
    }
    assert_eq!(project.json("load t 2024-01-02.csv")["runs"][0]["updated"], 1);
}
