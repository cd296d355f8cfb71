//! The Postgres sink. `LAKE_SEED` and `LAKE_STEPS` pick its random schedule too.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use itertools::Itertools;

use super::{TABLE, load};
use crate::database::{Kind, Session, Source};
use crate::lake::schedules::{NAMES, Schedule, TABLES, VIEWS};
use crate::logs::{Follower, eventually};
use crate::project::{Project, setting};
use crate::server::Pooler;
use crate::sources::types::examples;

/// A sink of every table, into the schema `history`.
pub(crate) fn section(url: &str) -> String {
    format!("[sinks.bi]\nurl = '{url}'\nschema = 'history'\ntables = ['*']\n")
}

/// A project with a sink into its database, and with day 1 of `t` loaded. `settings` are that table's.
fn started(settings: &str) -> Option<Source> {
    let database = Source::on_postgres().next()?;
    load(database.write("annals.toml", format!("{TABLE}{settings}\n{}", section(&database.url))), 1, "id,v 1,A 2,X")
        .expect(0, "");
    Some(database)
}

/// Each relation has the same columns and rows in the sink as in the warehouse. It may be a function's call.
#[track_caller]
pub(crate) fn assert_copied(database: &Source, relations: &[impl AsRef<str>]) {
    let (warehouse, mut session) = (duckdb::Connection::open_in_memory().unwrap(), database.session());
    let attach = format!("ATTACH '{}' AS held (READ_ONLY); USE held", database.path("warehouse.duckdb").display());
    warehouse.execute_batch(&format!("SET TimeZone = 'UTC'; {attach}")).unwrap();
    let held = |sql: &str| -> Vec<String> {
        warehouse.prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).sorted().collect()
    };
    session.execute("SET TimeZone = 'UTC'; SET search_path = history");
    for relation in relations.iter().map(AsRef::as_ref) {
        let columns = held(&format!("SELECT column_name FROM (DESCRIBE FROM {relation})"));
        let keys = format!("SELECT DISTINCT jsonb_object_keys(to_jsonb(r) - '_annals_id') FROM {relation} r");
        let cells = columns.iter().map(|column| format!("coalesce(\"{column}\"::text, '~')")).join(" || '|' || ");
        let rows = format!("SELECT {cells} FROM {relation}");
        let copied = session.select(&rows).lines().map(String::from).sorted().collect_vec();
        assert_eq!(copied, held(&rows), "{relation}: {columns:?}");
        assert!(copied.is_empty() || session.select(&keys).lines().sorted().eq(&columns), "{relation}");
    }
}

/// The transactions that wrote a table's rows. It changes if any is written again.
fn writers(database: &Source, table: &str) -> String {
    database.select(&format!("SELECT string_agg(xmin::text, ' ' ORDER BY ctid) FROM history.{table}"))
}

/// Whether the text is among the bytes of any table or index in the schema, or in its statistics.
fn has_trace(database: &Source, text: &str) -> bool {
    let sql = format!(
        "SELECT bool_or(position('{text}' IN pg_read_binary_file(pg_relation_filepath(oid))) > 0)
                OR EXISTS (SELECT FROM pg_stats s WHERE schemaname = 'history' AND s::text LIKE '%{text}%')
         FROM pg_class WHERE relnamespace = 'history'::regnamespace AND relkind IN ('r', 'i')"
    );
    database.execute("CHECKPOINT").select(&sql) == "t"
}

#[test]
fn every_strategys_tables_view_and_function_are_the_warehouses_after_each_step() {
    let Some(database) = &Source::on_postgres().last() else { return };
    let mut schedule = Schedule::new(database.write("annals.toml", format!("{TABLES}{}", section(&database.url))));
    let past = NAMES.iter().filter(|name| **name != "latest");
    let as_of = past.cartesian_product(["2024-01-24", "2024-01-27 12:00:00", "2024-02-01 01:00:00+02"]);
    let relations = VIEWS.map(String::from).into_iter().chain(NAMES.map(|name| format!("{name}_current")));
    let relations = relations.chain(as_of.map(|(name, time)| format!("{name}_as_of('{time}')"))).collect_vec();
    for number in 0..setting("LAKE_STEPS", 14) {
        schedule.step(number);
        assert_copied(database, &relations);
    }
    let before = VIEWS.map(|view| writers(database, view));
    database.ok("publish").expect(0, "The sink bi is up to date");
    assert_eq!(VIEWS.map(|view| writers(database, view)), before);
    assert!(has_trace(database, "owner") && !schedule.forgotten.is_empty());
    assert!(!schedule.forgotten.iter().any(|id| has_trace(database, &format!("owner{id}x"))));
    let refusal = database.session().attempt("SELECT * FROM history.versions_as_of('2024-01-23')").unwrap_err();
    assert!(refusal.to_string().contains("the history of versions is pruned up to 2024-01-24"), "{refusal}");
}

#[test]
fn what_is_read_from_postgres_is_the_same_in_its_sink() {
    for database in Source::on_postgres() {
        let (setup, types) = examples(Kind::Postgres);
        let columns = types.iter().enumerate().map(|(at, [declared, ..])| format!("c{at} {declared}")).join(", ");
        let values = types.iter().map(|[_, value, ..]| value).join(", ");
        database.session().execute_as_it_is(&format!(
            "{setup} CREATE TABLE t (id INTEGER PRIMARY KEY, {columns}); INSERT INTO t VALUES (1, {values}), (2{})",
            ", NULL".repeat(types.len())
        ));
        database.configure(&format!("[tables.t]\n{}", section(&database.url))).ok("run");
        let (before, mut native) = (writers(&database, "t"), 0);
        for (at, [declared, value, stored, _]) in types.iter().enumerate() {
            let compared = match &**stored {
                "VARCHAR" => format!("format('%s', own.c{at}) = format('%s', copy.c{at})"),
                "JSON" => format!("to_jsonb(own.c{at}) IS NOT DISTINCT FROM copy.c{at}"),
                _ if declared == "money" => format!("own.c{at}::numeric IS NOT DISTINCT FROM copy.c{at}"),
                _ => format!("own.c{at} IS NOT DISTINCT FROM copy.c{at}"),
            };
            native += usize::from(stored != "VARCHAR");
            let sql = format!(
                "SET TimeZone = 'UTC'; SELECT count(*) FROM t own JOIN history.t copy USING (id) WHERE {compared}"
            );
            assert_eq!(database.select(&sql), "2", "{declared} {value}");
        }
        let typed =
            "SELECT count(*) FROM information_schema.columns WHERE table_name = 't_current' AND data_type <> 'text'";
        assert_eq!(database.select(typed), (1 + native).to_string());
        // Postgres gives each value back as it was sent, so a comparison finds nothing to mend.
        database.ok("publish");
        assert_eq!(writers(&database, "t"), before);
    }
}

#[test]
fn types_and_names_that_postgres_lacks_get_the_nearest() {
    let Some(database) = &Source::on_postgres().next() else { return };
    let long = "é".repeat(40);
    let row = format!(
        r#"SELECT 1 AS id, 255::UTINYINT AS tiny, 18446744073709551615::UBIGINT AS huge, -0.00005::DECIMAL(38, 37) AS small,
                  100000000::DECIMAL(38, 1) AS round, '-infinity'::DATE AS never, '2024-01-01 10:00:00.5'::TIMESTAMP_NS AS coarse,
                  '2024-01-01 10:00:00.123456789'::TIMESTAMP_NS AS fine, 'a' || chr(0) AS nul, 7 AS xmin, 8 AS "a""; --'",
                  '["\u0000", "\\u0000"]'::JSON AS escapes, 1 AS "{long}1", 2 AS "{long}2""#
    );
    let copy = format!("COPY ({row}) TO '{}'", database.path("t.parquet").display());
    duckdb::Connection::open_in_memory().unwrap().execute_batch(&copy).unwrap();
    database.write("annals.toml", section(&database.url)).ok("load \"It's\" t.parquet --key id");
    assert_eq!(
        database.select("SELECT * FROM history.\"It's_as_of\"(now())"),
        "1,255,18446744073709551615,-0.0000500000000000000000000000000000000,100000000.0,-infinity,2024-01-01 10:00:00.5,\
         2024-01-01 10:00:00.123456789,a\u{fffd},7,8,[\"\u{fffd}\", \"\\\\u0000\"],1,2"
    );
    let types =
        "SELECT pg_typeof(tiny), pg_typeof(huge), pg_typeof(coarse), pg_typeof(fine), xmin_ FROM history.\"It's\"";
    assert_eq!(database.select(types), "smallint,numeric,timestamp without time zone,text,7");
    let before = writers(database, "\"It's\"");
    database.ok("publish");
    assert_eq!(writers(database, "\"It's\""), before);
}

#[test]
fn a_lookup_by_key_and_time_uses_an_index_and_takes_a_time_for_utc() {
    let Some(database) = &started("") else { return };
    let rows = (1..=3000).map(|id| format!(" {id},B")).join("");
    load(database, 2, &format!("id,v{rows}")).expect(0, "");
    database.execute("ANALYZE history.t");
    for relation in ["t_current", "t_as_of('2024-01-01')", "t_as_of(now())"] {
        let plan = database.select(&format!("EXPLAIN SELECT v FROM history.{relation} WHERE id = 1"));
        assert!(plan.contains("_key") && !plan.contains("Seq Scan") && !plan.contains("Function Scan"), "{plan}");
    }
    let times = "'2024-01-01 23:00'|TIMESTAMP '2024-01-01 23:00'|DATE '2024-01-01'|'2024-01-02 01:00+02'|'2024-01-02'\
                 |TIMESTAMPTZ '2024-01-01 23:00'";
    let at = |time| {
        database.select(&format!(
            "SET TimeZone = 'America/Los_Angeles'; SELECT v FROM history.t_as_of({time}) WHERE id = 1"
        ))
    };
    assert_eq!(times.split('|').map(at).join(""), "AAAABB");
}

#[test]
fn a_reader_sees_a_run_whole_or_not_at_all() {
    let Some(database) = &started("strategy = 'history-table'") else { return };
    let seen = "SELECT (SELECT string_agg(v, '' ORDER BY id) FROM history.t), count(*) FROM history.t_history";
    let line = |day| format!("load t t.csv --as-of 2024-01-0{day}");
    let mut command = database
        .write("t.csv", "id,v\n1,B\n2,Y\n")
        .command(&format!("ANNALS_FAILPOINT=postgres-written:wait {}", line(2)));
    let mut writer = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(writer.stderr.take().unwrap()).lines();
    assert!(said.any(|line| line.unwrap().contains("waiting at")));
    assert_eq!(database.select(seen), "AX,2");
    assert!(writer.wait().unwrap().success());
    assert_eq!(database.select(seen), "BY,4");

    // It is killed after the commit, and the next command writes nothing again.
    assert_eq!(
        database
            .write("t.csv", "id,v\n1,C\n2,Y\n")
            .run(&format!("ANNALS_FAILPOINT=postgres-committed {}", line(3)))
            .code,
        None
    );
    let before = writers(database, "t_history");
    database.ok(&line(3));
    assert_eq!((database.select(seen), writers(database, "t_history")), ("CY,5".into(), before));

    // A table that is filled anew is not empty for a transaction that began earlier.
    let mut earlier = database.session();
    earlier.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    database.ok("forget t 2 --yes");
    assert_eq!(earlier.select(seen), "C,3");
}

#[test]
fn what_annals_did_not_make_is_left_alone() {
    let Some(database) = &Source::on_postgres().next() else { return };
    database.execute("CREATE SCHEMA history").write("annals.toml", format!("{TABLE}{}", section(&database.url)));
    let foreign = [
        ("TABLE history.t", "AS SELECT 7", "history.t"),
        ("VIEW history.t_current", "AS SELECT 7", "history.t_current"),
        ("FUNCTION history.t_as_of(anycompatible)", "RETURNS int LANGUAGE sql AS 'SELECT 7'", "history.t_as_of(1)"),
    ];
    for (object, definition, read) in foreign {
        database.execute(&format!("CREATE {object} {definition}"));
        load(database, 1, "id,v 1,A").expect(2, "that annals did not make");
        database.run("publish --replace").expect(2, "that annals did not make");
        assert_eq!(database.select(&format!("SELECT * FROM {read}")), "7");
        database.execute(&format!("DROP {object}"));
    }
    database.ok("publish");
    // Nor is a table taken for annals's own because it has the place of one.
    database.execute("DROP TABLE history.t CASCADE; CREATE TABLE history.t AS SELECT 7");
    load(database, 2, "id,v 1,B").expect(2, "that annals did not make");
    database.execute("ALTER TABLE history.t RENAME TO mine").ok("publish");
    assert_copied(database, &["t", "t_current"]);
    assert_eq!(database.select("SELECT * FROM history.mine"), "7");

    let other = Project::new();
    load(other.write("annals.toml", format!("{TABLE}{}", section(&database.url))), 1, "id,v 5,Z")
        .expect(2, "another warehouse");
    assert_copied(database, &["t"]);
    other.ok("publish --replace");
    assert_eq!(database.select("SELECT * FROM history.t_current"), "5,Z");
}

#[test]
fn what_users_have_added_outlasts_new_and_widened_columns() {
    let Some(database) = &started("") else { return };
    let reader =
        database.user("GRANT USAGE ON SCHEMA history TO USER; GRANT SELECT ON history.t, history.t_current TO USER");
    database.execute(
        "CREATE INDEX mine ON history.t (v); ALTER TABLE history.t ADD note text; CREATE PUBLICATION everything FOR ALL TABLES;
         ALTER VIEW history.t_current SET (security_barrier); CREATE VIEW public.report AS SELECT * FROM history.t_current;
         ALTER DEFAULT PRIVILEGES IN SCHEMA history GRANT SELECT ON TABLES TO PUBLIC",
    );
    let unchanged = || database.select("SELECT xmin FROM history.t WHERE id = 2");
    let before = unchanged();
    load(database, 2, "id,n,v 1,1,B 2,,X").expect(0, "");
    assert_eq!((unchanged(), database.select("SELECT * FROM report ORDER BY id")), (before, "1,B\n2,X".into()));

    load(database, 3, "id,n,v 1,1.5,B 2,,X")
        .expect(1, "view public.report depends on")
        .expect(1, "annals drops nothing of yours");
    database.execute("DROP VIEW report").ok("publish");
    let read = Session::open(&reader, Kind::Postgres).select(
        "SELECT n, (SELECT n FROM history.t_as_of('2024-01-02') WHERE id = 1) FROM history.t_current WHERE id = 1",
    );
    assert_eq!(read, "1.5,1.0");
    let kept = "SELECT to_regclass('history.mine'), (SELECT count(note) FROM history.t), reloptions,
                       has_table_privilege('public', oid, 'SELECT')
                FROM pg_class WHERE relname = 't_current'";
    assert_eq!(database.select(kept), "history.mine,0,{security_barrier=true},f");
}

#[test]
fn what_users_have_damaged_is_mended() {
    let Some(database) = &started("strategy = 'change-table'") else { return };
    let all = ["t", "t_changes", "t_current", "t_as_of('2024-01-01')"];
    let noticed_by_a_night = [
        "TRUNCATE history.t_changes",
        "DROP TABLE history.t",
        "DROP VIEW history.t_current CASCADE",
        "ALTER TABLE history.t DROP v",
    ];
    for (day, damage) in (2..).zip(noticed_by_a_night) {
        load(database.execute(damage), day, &format!("id,v 1,A{day} 2,X")).expect(0, "");
        assert_copied(database, &all);
    }
    database.execute(
        "UPDATE history.t SET v = NULL WHERE id = 2; INSERT INTO history.t_changes SELECT * FROM history.t_changes WHERE id = 2;
         DELETE FROM history._annals_t_versions WHERE id = 1",
    );
    database.ok("publish");
    assert_copied(database, &all);
}

#[test]
fn a_table_that_has_left_the_sink_only_loses_what_is_erased() {
    let Some(database) = &started("") else { return };
    load(database.reconfigure("['*']", "[]"), 2, "id,v 1,B 2,X").expect(0, "");
    assert_eq!(database.select("SELECT * FROM history.t_current ORDER BY id"), "1,A\n2,X");
    database.ok("forget t 2 --yes");
    assert_eq!(database.select("SELECT * FROM history.t_current"), "1,B");
}

#[test]
fn it_follows_each_alter() {
    let Some(database) = &started("") else { return };
    load(database, 2, "id,v 1,B 2,X").expect(0, "");
    database
        .write("annals.toml", section(&database.url))
        .ok("alter t --rename-column v=w --key w,id --strategy type4 --yes");
    assert_copied(database, &["t", "t_history", "t_current", "t_as_of('2024-01-01')"]);
    database.ok("alter t --rename-to u --keyless --strategy overwrite --yes");
    database.write("u.csv", "id,w\n1,B\n1,B\n2,X\n").ok("load u u.csv --as-of 2024-01-03");
    assert_copied(database, &["u", "u_current"]);
    let names = "SELECT string_agg(table_name, ' ' ORDER BY table_name COLLATE \"C\") FROM information_schema.tables
                 WHERE table_schema = 'history'";
    assert_eq!(database.select(names), "_annals_sink u u_current");
}

#[test]
fn it_logs_in_as_a_source_does_and_shows_no_password() {
    let Some(database) = &Source::on_postgres().next() else { return };
    let run = |url: &str| {
        database.write("annals.toml", format!("{TABLE}{}", section(url))).write("t.csv", "id\n1\n");
        let outcome = database.run("PASSWORD='hid/d@en' -vv load t t.csv --as-of 2024-01-01");
        assert!(!(outcome.stderr.clone() + &outcome.stdout).contains("hid"), "{outcome:?}");
        outcome
    };
    let url = database.user("").replace(":pass@127.0.0.1", ":${PASSWORD}@localhost") + "?sslmode=verify-full";
    run(&url).expect(1, "certificate");
    run(&url.replace("${PASSWORD}", "hid/d@en")).expect(2, "the url of sink \"bi\" cannot be read");
    let url = format!("{url}&sslrootcert={}", std::env::var("ANNALS_TEST_CERTIFICATE").unwrap());
    run(&url).expect(1, "permission denied");
    database.execute(&format!("CREATE SCHEMA history; GRANT USAGE, CREATE ON SCHEMA history TO {}", database.name));
    run(&url).expect(0, "");
    assert_copied(database, &["t"]);
}

#[test]
fn its_url_may_be_a_variable_and_lead_through_a_pooler() {
    let Some(database) = &Source::on_postgres().next() else { return };
    let pooler = Pooler::before(database);
    database
        .write("annals.toml", format!("{TABLE}sink = 'bi'\n[sinks.bi]\nurl = '${{BI}}'\n"))
        .write("u.csv", "id\n1\n");
    load(database, 1, "id,v 1,A").expect(2, "${BI}, which is not set");
    database.ok(&format!("BI={} load u u.csv --key id", pooler.url));
    assert_eq!(database.select("SELECT id, v, to_regclass('u') FROM t_current"), "1,A,");
    database.write("t.csv", "id,v\n1,A\n2,X\n").ok(&format!("BI={} load t t.csv", pooler.url));
    database.run("forget t 2 --yes").expect(2, "the sink bi is not").expect(2, "${BI}, which is not set");
    database.ok(&format!("BI={} publish", pooler.url));
    assert_eq!(database.select("SELECT id, v FROM t"), "1,A");
    let mut pooled = Session::open(&pooler.url, Kind::Postgres);
    assert_eq!(pooled.select("SELECT current_setting('lock_timeout'), count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"), "0,0");
}

#[test]
fn it_follows_a_log_and_goes_back_with_a_restored_warehouse() {
    let Some(database) = &Source::on_postgres().next() else { return };
    database.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER); INSERT INTO t VALUES (1, 0), (2, 0)");
    database.configure(&format!("[tables.t]\ncapture = 'log'\n{}", section(&database.url))).ok("capture install");
    database.ok("run");
    database.ok("backup before.duckdb");
    let follower = Follower::start(database, "--every 100ms");
    for batch in 1..=3 {
        database.execute(&format!("UPDATE t SET v = {batch} WHERE id = 1"));
        eventually("the sink has it", || database.select("SELECT sum(v) FROM history.t_current") == batch.to_string());
    }
    follower.stop().expect(0, "");
    assert_copied(database, &["t"]);
    database.ok("restore before.duckdb --yes");
    assert_eq!(database.select("SELECT count(*), sum(v) FROM history.t"), "2,0");
}
