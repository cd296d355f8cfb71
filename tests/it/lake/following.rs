//! A lake beside a database: runs that take further batches, and repairs that join an earlier run.

use super::{assert_up_to_date, files, local_sink};
use crate::database::Source;
use crate::logs::{Follower, eventually};

#[test]
fn each_batch_of_a_followed_log_is_appended_once() {
    let Some(source) = &Source::on_postgres().next() else { return };
    source
        .execute("CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER); INSERT INTO t SELECT generate_series(1, 100), 0");
    source.execute("CREATE TABLE u (id INTEGER PRIMARY KEY); INSERT INTO u SELECT generate_series(1, 100)");
    let tables = "[tables.t]\ncapture = 'log'\n[tables.u]\ncapture = 'log'\nstrategy = 'overwrite'\n";
    source.configure(&format!("{tables}{}", local_sink("delta"))).ok("capture install");
    source.ok("run");
    let follower = Follower::start(source, "--every 100ms");
    for batch in 1..=4 {
        source.execute(&format!("UPDATE t SET v = {batch} WHERE id = 1; DELETE FROM u WHERE id = {batch}"));
        eventually("the lake has it", || files(source, "delta/t/_delta_log/*.json").len() > batch);
    }
    follower.stop().expect(0, "");
    assert_up_to_date(source);
    assert_eq!(source.query("SELECT count(*) FROM _annals.runs WHERE table_name = 't' AND updated = 4"), "1");
    // A batch ends one version and begins one.
    assert_eq!(source.query("SELECT count(*) FROM 'delta/t/data/*.parquet'"), "108");
}

#[test]
fn a_repair_reaches_it() {
    let source = &Source::sqlite();
    source
        .execute("CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'A'), (2, 'B'), (3, 'C')");
    source.configure(&format!("[tables.t]\ncapture = 'sequence'\nsequence = 'id'\n{}", local_sink("delta"))).ok("run");
    source.execute("UPDATE t SET v = 'Z' WHERE id = 1; INSERT INTO t VALUES (4, 'D')");
    assert_eq!(source.json("run")["runs"][0]["repaired"], 1);
    assert_up_to_date(source);
}
