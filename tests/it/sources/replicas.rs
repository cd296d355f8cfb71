//! Standbys, replicas and subscribers get their rows late, and without firing ordinary triggers.

use std::thread;

use super::transactions::{BARE, PAST_ALL_ROUNDING};
use super::{OFF, colors, repaint, versions};
use crate::database::{Kind, Source};
use crate::logs::{eventually, stories};
use crate::server::Server;

/// The stamps have a zone, so that the window is no wider than it must be.
fn stamped(source: &Source) {
    let zoned = if source.is_mysql() { "TIMESTAMP(6)" } else { "timestamptz" };
    source.execute(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, v text, at {zoned} NULL); INSERT INTO t VALUES (1, 'A', '2020-01-01')"
    ));
    source.configure(&format!("[tables.t]\ncapture = 'timestamp'\nupdated = 'at'\n{BARE}"));
}

fn read_from(source: &Source, primary: &Server, replica: &Server) {
    source.reconfigure(&primary.url(), &replica.url());
}

#[test]
fn a_late_commit_is_kept_on_a_standby() {
    let Some(mut primary) = Server::started(Kind::Postgres, "") else { return };
    let source = primary.source();
    stamped(&source);
    let standby = primary.replica("");
    read_from(&source, &primary, &standby);
    let run = || {
        standby.catch_up_with(&primary);
        source.ok("run");
    };
    run();
    // The first has written when the runs come, and the second has only begun.
    for (before, after) in [("UPDATE t SET v = 'B', at = NOW", ""), ("SELECT 1", "UPDATE t SET v = 'C', at = NOW;")] {
        let mut writer = source.session();
        writer.execute(&format!("BEGIN; {before}"));
        thread::sleep(PAST_ALL_ROUNDING);
        source.execute("CREATE TEMPORARY TABLE later ()");
        run();
        run();
        writer.execute(&format!("{after} COMMIT"));
        run();
    }
    assert_eq!(stories(&source, "t"), "1:ABC");
}

#[test]
fn a_mariadb_replica_is_captured_or_refused_with_the_fix() {
    let Some(mut primary) = Server::started(Kind::MariaDb, "") else { return };
    let [polled, triggered, logged] = [(); 3].map(|()| primary.source());
    stamped(&polled);
    colors(&triggered, "snapshot", OFF);
    stamped(&logged);
    let mut replica = primary.replica("");
    triggered.reconfigure("'snapshot'", "'trigger'");
    logged.configure(&format!("[tables.t]\ncapture = 'log'\n{OFF}"));
    [&polled, &triggered, &logged].into_iter().for_each(|source| read_from(source, &primary, &replica));

    polled.ok("run");
    replica.session().execute("STOP SLAVE");
    polled.execute("UPDATE t SET v = 'B', at = NOW");
    thread::sleep(PAST_ALL_ROUNDING);
    polled.ok("run");
    replica.session().execute("START SLAVE");
    replica.catch_up_with(&primary);
    polled.ok("run");
    assert_eq!(stories(&polled, "t"), "1:AB");

    triggered.ok("capture install");
    triggered.ok("run");
    triggered.execute(&repaint(1, "Grey"));
    replica.catch_up_with(&primary);
    triggered.run("run").expect(0, "replica");
    assert_eq!(versions(&triggered, 1), "Black Grey");

    logged.run("run").expect(1, "log_slave_updates");
    replica.stop();
    replica.options += " --log-slave-updates";
    replica.start();
    logged.ok("run");
    logged.execute("UPDATE t SET v = 'B'; UPDATE t SET v = 'C'");
    replica.catch_up_with(&primary);
    logged.ok("run");
    assert_eq!(stories(&logged, "t"), "1:ABC");
}

#[test]
fn triggers_fire_on_a_logical_subscriber() {
    let Some(server) = Server::started(Kind::Postgres, "") else { return };
    let (publisher, source) = (server.source(), server.source());
    colors(&publisher, "snapshot", "");
    colors(&source, "trigger", BARE);
    source.ok("run");
    let mut session = publisher.session();
    session.execute("CREATE PUBLICATION colors FOR TABLE t_color");
    session.execute("SELECT pg_create_logical_replication_slot('colors', 'pgoutput')");
    source.execute(&format!(
        "CREATE SUBSCRIPTION colors CONNECTION '{}' PUBLICATION colors WITH (create_slot = false, copy_data = false)",
        publisher.url
    ));
    publisher.execute(&repaint(1, "Grey")).execute(&repaint(1, "Teal"));
    eventually("the subscriber has it", || source.select("SELECT color FROM t_color WHERE id = 1") == "Teal");
    assert_eq!(source.ok("run").stderr, "");
    assert_eq!(versions(&source, 1), "Black Grey Teal");
}
