//! Transactions that are open while a run reads.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use super::{LONG_AGO, MODES, colors, repaint, versions};
use crate::database::{Kind, Source, on_each};
use crate::project::skips_long_tests;

/// Nothing but the watermark can find a late commit.
pub(super) const BARE: &str = "overlap = '0s'\ndeletes = 'ignore'\nverify = 'off'";
/// A window starts at a whole second, and MySQL allows two more for a running statement.
pub(super) const PAST_ALL_ROUNDING: Duration = Duration::from_millis(3100);

#[test]
fn an_update_left_open_across_runs_is_not_missed() {
    on_each(Source::by_every_client(), |source| {
        colors(source, "timestamp", BARE);
        source.execute(LONG_AGO).ok("run");
        let mut writer = source.session();
        writer.execute(&format!("BEGIN; {}", repaint(1, "Grey")));
        thread::sleep(PAST_ALL_ROUNDING);
        source.ok("run");
        source.ok("run");
        assert!(source.json("status")[0]["held_by"].is_string());
        writer.execute("COMMIT");
        source.ok("run");
        assert_eq!(versions(source, 1), "Black Grey");
    });
}

#[test]
fn an_id_that_commits_after_a_higher_one_is_not_missed() {
    on_each(Source::servers_by_every_client(), |source| {
        colors(source, "sequence", BARE);
        source.ok("run");
        let mut writer = source.session();
        writer.execute("BEGIN; INSERT INTO t_color (color) VALUES ('Late')");
        source.execute("INSERT INTO t_color (color) VALUES ('Early')").ok("run");
        writer.execute("COMMIT");
        source.ok("run");
        assert_eq!(source.query("SELECT id, color FROM t_color WHERE id > 4 ORDER BY id"), "5,Late\n6,Early");
    });
}

#[test]
fn a_statement_that_waits_on_a_table_lock_is_not_missed() {
    on_each(Source::servers_by_every_client().filter(Source::is_mysql), |source| {
        colors(source, "timestamp", BARE);
        source.execute(&format!("{LONG_AGO}; CREATE TABLE gate (id INTEGER); INSERT INTO gate VALUES (1)")).ok("run");
        let mut keeper = source.session();
        keeper.execute("LOCK TABLES gate WRITE");
        thread::scope(|scope| {
            scope.spawn(|| source.execute(&format!("{} AND id IN (SELECT id FROM gate)", repaint(1, "Grey"))));
            thread::sleep(PAST_ALL_ROUNDING);
            let outcome = source.run("run");
            keeper.execute("UNLOCK TABLES");
            outcome.expect(0, "");
        });
        source.ok("run");
        assert_eq!(versions(source, 1), "Black Grey");
    });
}

#[test]
fn a_prepared_transaction_holds_the_watermark() {
    on_each(Source::servers_by_every_client().filter(|source| source.kind == Kind::Postgres), |source| {
        colors(source, "timestamp", BARE);
        source.execute(LONG_AGO).ok("run");
        source.execute(&format!("BEGIN; {}; PREPARE TRANSACTION '{}'", repaint(1, "Grey"), source.name));
        thread::sleep(PAST_ALL_ROUNDING);
        source.ok("run");
        assert_eq!(source.json("status")[0]["held_by"], format!("the prepared transaction {}", source.name));
        source.execute(&format!("COMMIT PREPARED '{}'", source.name)).ok("run");
        assert_eq!(versions(source, 1), "Black Grey");
    });
}

#[test]
fn a_user_who_cannot_see_transactions_is_told_the_grant_once() {
    on_each(Source::servers_by_every_client(), |source| {
        colors(source, "timestamp", &format!("{BARE}\n{}", super::section("again", "timestamp", "")));
        let (user, postgres) = (&source.name, source.kind == Kind::Postgres);
        source.execute(&match postgres {
            true => format!("{LONG_AGO}; CREATE USER {user} PASSWORD 'p@ss'; GRANT SELECT ON t_color TO {user}"),
            false => format!("{LONG_AGO}; CREATE USER {user} IDENTIFIED BY 'p@ss'; GRANT SELECT ON t_color TO {user}"),
        });
        let config = std::fs::read_to_string(source.path("annals.toml")).unwrap();
        let owner = if postgres { "postgres" } else { "root" };
        let config = config.replace(&format!("{owner}@"), &format!("{user}:p%40ss@"));
        source.write("annals.toml", config.replace(&format!("Uid={owner}"), &format!("Uid={user};Pwd=p@ss")));
        let mut writer = source.session();
        writer.execute(&format!("BEGIN; {}", repaint(1, "Grey")));
        thread::sleep(PAST_ALL_ROUNDING);
        let grant = if postgres { "GRANT pg_read_all_stats" } else { "GRANT PROCESS" };
        assert_eq!(source.ok("run").stderr.matches(grant).count(), 1);
        writer.execute("COMMIT");
        source.ok("run");
        assert_eq!(source.query("SELECT color FROM again_current WHERE id = 1"), "Grey");
        assert_eq!(versions(source, 1), "Black Grey");
    });
}

fn write_at_random(source: &Source, seed: u64, stop: &AtomicBool) {
    let (mut rng, mut session) = (Rng::with_seed(seed), source.session());
    while !stop.load(Relaxed) {
        session.execute("BEGIN");
        let patient = rng.u8(..4) == 0;
        let done = (0..rng.u8(1..5)).all(|_| {
            let (id, color) = (rng.u32(1..120), format!("c{}", rng.u32(..)));
            let statement = match rng.u8(..10) {
                0 => format!("DELETE FROM t_color WHERE id = {id}"),
                1 | 2 => format!("INSERT INTO t_color (color) VALUES ('{color}')"),
                _ => repaint(id, &color),
            };
            // A deadlock or a busy file only ends this transaction.
            let done = session.attempt(&statement).is_ok();
            thread::sleep(Duration::from_millis(if patient { rng.u64(..1200) } else { 2 }));
            done
        });
        session.execute(if done && rng.u8(..4) > 0 { "COMMIT" } else { "ROLLBACK" });
        thread::sleep(Duration::from_millis(rng.u64(..if source.kind == Kind::Sqlite { 400 } else { 20 })));
    }
}

#[test]
fn after_concurrent_writers_one_more_run_equals_the_source() {
    if skips_long_tests() {
        return;
    }
    for (mode, _) in &MODES[..5] {
        on_each(Source::by_every_client(), |source| {
            colors(source, mode, "overlap = '0s'\nverify = 'off'");
            source
                .execute(&format!("INSERT INTO t_color (color) VALUES {}; {LONG_AGO}", ["('White')"; 96].join(", ")))
                .ok("run");
            let stop = AtomicBool::new(false);
            thread::scope(|scope| {
                for seed in 0..3 {
                    let stop = &stop;
                    scope.spawn(move || write_at_random(source, seed, stop));
                }
                let pause_and_run = |_| (thread::sleep(Duration::from_millis(400)), source.run("run")).1;
                let outcomes: Vec<_> = (0..8).map(pause_and_run).collect();
                stop.store(true, Relaxed);
                outcomes.into_iter().for_each(|outcome| drop(outcome.expect(0, "")));
            });
            source.ok("run");
            let expected = source.select("SELECT id, color FROM t_color ORDER BY id");
            assert_eq!(
                source.query("SELECT id, color FROM t_color_current ORDER BY id"),
                expected,
                "{mode} on {:?}",
                source.kind
            );
            assert!(expected.contains(",c"), "no writer committed");
            source.ok("check");
        });
    }
}
