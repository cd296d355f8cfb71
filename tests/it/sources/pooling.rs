//! Through PgBouncer in transaction mode, where the application gets the very connection that annals has used.

use super::{MODES, assert_mirrored, colors, repaint};
use crate::database::{Kind, Session, Source};
use crate::server::Pooler;

/// All that a session can leave behind. The pooler itself sets `application_name`, for each client that has one.
const STATE: &str = "SELECT pg_backend_pid(), (SELECT string_agg(name || '=' || setting, ' ' ORDER BY name) FROM pg_settings
                                               WHERE name <> 'application_name' AND source <> 'default'),
                            (SELECT count(*) FROM pg_prepared_statements), (SELECT count(*) FROM pg_cursors WHERE name <> ''),
                            (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()), pg_my_temp_schema()";

#[test]
fn every_mode_works_through_a_pooler_and_leaves_nothing_in_it() {
    for mode in MODES[..5].iter().map(|(mode, _)| *mode).chain(["log"]) {
        for source in Source::on_postgres() {
            let pooler = Pooler::before(&source);
            let mut application = Session::open(&pooler.url, Kind::Postgres);
            let before = application.select(STATE);
            colors(&source, if ["log", "trigger"].contains(&mode) { "snapshot" } else { mode }, "");
            source.reconfigure(&source.url, &pooler.url);
            if ["log", "trigger"].contains(&mode) {
                source.reconfigure("'snapshot'", &format!("'{mode}'")).ok("capture install");
            }
            let init = format!("init {} --config new.toml", pooler.url);
            for (step, command) in
                ["run", "run", "check --source", "status", &init, "run --full", "run"].iter().enumerate()
            {
                source.ok(command);
                assert_eq!(application.select(STATE), before, "{mode}: {command}");
                application.execute(&repaint(1, &format!("c{step}")));
                application.execute("INSERT INTO t_color (color) VALUES ('New')");
            }
            source.reconfigure("[tables", "statement_timeout = '20s'\n[tables").ok("run");
            assert_mirrored(&source);
            source
                .reconfigure("from = 't_color'", "from = 't_color'\ntypes = { color = 'integer' }")
                .run("run --full")
                .expect(2, "cannot hold");
            // The pooler replaces a connection that is left in a transaction.
            let without_pid = |state: &str| state.split_once(',').unwrap().1.to_owned();
            assert_eq!(without_pid(&application.select(STATE)), without_pid(&before), "{mode}: a failure");
        }
    }
}
