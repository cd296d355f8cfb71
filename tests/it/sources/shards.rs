//! Several databases in one table.

use super::{MODES, colors, repaint, section};
use crate::database::{Kind, Source};
use crate::logs::{Follower, eventually};
use crate::project::is_thorough;

const BOTH: &str = "source = ['db', 'us']\nsource_column = 'shard'";

/// The first source's project gets the config.
fn configure(first: &Source, second_url: &str, mode: &str) {
    let second = format!("[sources.us]\nurl = '{second_url}'\ntimezone = 'UTC'\nretries = 0\n");
    first.configure(&(second + &section("t_color", mode, BOTH)));
}

#[track_caller]
fn assert_mirrored(first: &Source, second: &Source, mode: &str) {
    for (name, shard) in [("db", first), ("us", second)] {
        let stored = first.query(&format!("SELECT id, color FROM t_color_current WHERE shard = '{name}' ORDER BY id"));
        assert_eq!(
            stored,
            shard.select("SELECT id, color FROM t_color ORDER BY id"),
            "{mode}: {name} of {}",
            shard.url
        );
    }
}

#[test]
fn each_mode_keeps_the_shards_apart_and_one_that_is_down_ends_no_key() {
    for (mode, _) in MODES.into_iter().step_by(if is_thorough() { 1 } else { 4 }) {
        let has_mode = |source: &Source| mode != "log" || source.kind != Kind::Sqlite;
        for (first, second) in Source::all().zip(Source::all()).filter(|(first, _)| has_mode(first)).take(3) {
            colors(&first, "snapshot", "");
            colors(&second, "snapshot", "");
            configure(&first, &second.url, mode);
            if ["trigger", "log"].contains(&mode) {
                first.ok("capture install");
            }
            first.ok("run");
            let change = |shard: &Source, id: u32, color: &str| {
                shard.execute(&format!(
                    "DELETE FROM t_color WHERE id = {id}; INSERT INTO t_color (color) VALUES ('{color}')"
                ));
                if mode != "sequence" {
                    shard.execute(&repaint(1, color));
                }
            };
            change(&first, 2, "Grey");
            change(&second, 3, "Pink");
            first.ok("run");
            assert_mirrored(&first, &second, mode);

            change(&first, 3, "Teal");
            configure(&first, &format!("{}_missing", second.url), mode);
            first.run("run").expect(1, "(us)");
            assert_mirrored(&first, &second, mode);
            first.run("status --max-age 1h").expect(3, "the last run of t_color (us) has failed");

            change(&second, 4, "Plum");
            configure(&first, &second.url, mode);
            first.ok("run");
            assert_mirrored(&first, &second, mode);
            assert_eq!(
                first.query("SELECT count(*) FROM t_color"),
                if mode == "sequence" { "12" } else { "16" },
                "{mode}"
            );
            assert_eq!(first.query("SELECT sum(repaired) FROM _annals.runs"), "0", "{mode}");
            first.ok("check --source");
            first.ok("status --max-age 1h");
        }
    }
}

#[test]
fn a_table_of_one_database_becomes_a_shard_and_keeps_its_history() {
    for mode in ["snapshot", "trigger"] {
        let (first, second) = (Source::sqlite(), Source::sqlite());
        colors(&first, mode, "");
        colors(&second, mode, "");
        first.ok("run");
        first.execute(&repaint(1, "Grey")).ok("run");
        configure(&first, &second.url, mode);
        first.run("run").expect(2, "--fill 'shard=");
        first.ok("alter t_color --key shard,id --fill shard=db --yes");
        first.execute("DELETE FROM t_color WHERE id = 2").ok("run");
        assert_mirrored(&first, &second, mode);
        assert_eq!(first.query("SELECT shard, count(*) FROM t_color GROUP BY ALL ORDER BY ALL"), "db,5\nus,4");
        assert_eq!(first.json("history t_color db 1")[1]["color"], "Grey");
        first.ok("check");
    }
}

#[test]
fn a_follower_reads_the_log_of_each() {
    for (first, second) in Source::on_servers().zip(Source::on_servers()).take(2) {
        colors(&first, "snapshot", "");
        colors(&second, "snapshot", "");
        configure(&first, &second.url, "log");
        first.ok("capture install");
        first.ok("run");
        let follower = Follower::start(&first, "");
        for (shard, color) in [(&first, "Grey"), (&second, "Pink"), (&first, "Teal")] {
            shard.execute(&repaint(1, color));
            eventually("it has the change", || {
                first.query(&format!("SELECT count(*) FROM t_color WHERE color = '{color}'")) == "1"
            });
        }
        follower.stop().expect(0, "");
        assert_mirrored(&first, &second, "log");
    }
}
