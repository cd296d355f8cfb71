//! `first_version`, `open_end`, `column_names` and `current`, in the views and in the sinks.

use crate::altering::load_days;
use crate::database::Source;
use crate::lake::{FORMATS, Readers, local_sink};
use crate::project::Project;
use crate::sinks::postgres::{assert_copied, section};

const ALL: &str = "first_version = 'created'\ncreated = 'born'\ntimezone = 'Asia/Tokyo'\nopen_end = '9999-12-31'\ncurrent = ['v']\n\
                   column_names = { valid_from = 'From', valid_to = 'to', version_id = 'sk', changed_at = 'at' }\n";
const DAYS: [&str; 3] = [
    "id,v,born 1,A,2023-06-01T09:00 2,X,",
    "id,v,born 1,B,2023-06-01T09:00 2,X, 3,N,2024-01-02T05:00",
    "id,v,born 1,C,2023-06-01T09:00 3,N,2024-01-02T05:00",
];

fn short(project: &Project, sql: &str) -> String {
    project.query(sql).replace(":00:00+00", "").replace('\n', "; ")
}

#[test]
fn they_change_only_the_views_and_can_be_set_and_unset_without_new_rows() {
    let project = Project::new();
    let with = |settings: &str| {
        project.write("annals.toml", format!("[sources.in]\npath = 'in'\n[tables.t]\nkey = ['id']\n{settings}"))
    };
    for (day, rows) in (1..).zip(DAYS) {
        with("").write(&format!("in/t_2024-01-0{day}.csv"), rows.replace(' ', "\n"));
    }
    project.ok("run");
    let plain = project.csv("sql 'FROM t ORDER BY ALL'");

    with(ALL).ok("run");
    assert_eq!(
        short(&project, "SELECT id, v, v_current, \"From\", \"to\", is_current FROM t ORDER BY sk"),
        short(&project, "SELECT id, v, v_current, \"From\", \"to\", is_current FROM t_known_at(now()) ORDER BY sk")
    );
    assert_eq!(
        short(&project, "SELECT id, v, v_current, \"From\", \"to\" FROM t ORDER BY ALL"),
        "1,A,C,2023-06-01 00,2024-01-02 00; 1,B,C,2024-01-02 00,2024-01-03 00; 1,C,C,2024-01-03 00,9999-12-31 00; \
         2,X,X,2024-01-01 00,2024-01-03 00; 3,N,N,2024-01-01 20,9999-12-31 00"
    );
    assert_eq!(short(&project, "SELECT id, v FROM t_as_of('2023-07-01')"), "1,A");
    project.ok("check");

    with("first_version = 'beginning'").ok("run");
    assert_eq!(
        short(&project, "SELECT id, min(valid_from) FROM t GROUP BY id ORDER BY id"),
        "1,0001-01-01 00; 2,0001-01-01 00; 3,2024-01-02 00"
    );
    with("").ok("run");
    assert_eq!(project.csv("sql 'FROM t ORDER BY ALL'"), plain);
    assert_eq!(
        project.json("run")["runs"].as_array().unwrap().iter().filter(|run| run["status"] == "loaded").count(),
        0
    );
}

#[test]
fn the_first_load_is_the_earliest_and_a_prune_moves_no_later_version() {
    let project = Project::new();
    let from_the_beginning = |relation: &str| {
        short(&project, &format!("SELECT id, v FROM {relation} WHERE year(valid_from) = 1 ORDER BY id"))
    };
    load_days(&project, "--key id --first-version beginning", 2, &["id,v 1,B 2,X 3,P"]);
    let before = chrono::Utc::now().to_rfc3339();
    load_days(&project, "", 1, &["id,v 1,A 3,P"]);
    assert_eq!(
        [from_the_beginning("t"), from_the_beginning(&format!("t_known_at('{before}')"))],
        ["1,A; 3,P", "1,B; 2,X; 3,P"]
    );
    project.ok("prune t --before 2024-01-02 --yes");
    assert_eq!(from_the_beginning("t"), "3,P");
}

#[test]
fn a_creation_time_may_be_text_or_a_number_as_sqlite_has_them() {
    for born in ["'2023-06-01 09:00'", "'2023-06-01T02:00:00+02:00'", "1685577600", "1685577600000", "2460096.875"] {
        let source = Source::sqlite();
        source.execute(&format!("CREATE TABLE t (id INTEGER PRIMARY KEY, born); INSERT INTO t VALUES (1, {born})"));
        source.configure("[tables.t]\nfirst_version = 'created'\ncreated = 'born'\ntimezone = 'Asia/Tokyo'").ok("run");
        assert_eq!(short(&source, "SELECT valid_from FROM t"), "2023-06-01 00", "{born}");
        let in_1_4 = "import duckdb; db = duckdb.connect('warehouse.duckdb'); print(*db.sql('SELECT epoch(valid_from) FROM t').fetchone())";
        assert!(source.python(in_1_4).is_none_or(|read| read == "1685577600.0\n"), "{born}");
    }
}

#[test]
fn a_wrong_one_is_refused() {
    let project = Project::new();
    load_days(&project, "--key id", 1, &["id,v,v_current 1,A,x"]);
    for (flags, said) in [
        ("--first-version created", "set created"),
        ("--first-version created --created born", "born"),
        ("--open-end 2020-01-01", "not a time in the future"),
        ("--column-names valid_form=a", "did you mean"),
        ("--column-names valid_to=valid_from", "two columns"),
        ("--column-names valid_to=", "Only is_current"),
        ("--column-names valid_to=v", "clashes"),
        ("--current v", "clashes"),
        ("--current tier", "tier"),
    ] {
        project.run(&format!("load t t.csv --as-of 2024-01-01 {flags}")).expect(2, said);
    }
}

#[test]
fn a_published_folder_has_them_under_every_strategy() {
    for (strategy, view) in
        [("new-row", "t"), ("history-table", "t_history"), ("change-table", "t_changes"), ("new-column", "t")]
    {
        let project = Project::new();
        project
            .write("annals.toml", format!("publish = 'out'\n[tables.t]\nkey = ['id']\nstrategy = '{strategy}'\n{ALL}"));
        load_days(&project, "", 1, &DAYS[..2]);
        project.write("t.csv", DAYS[2].replace(' ', "\n") + "\n").ok("load t t.csv --as-of 2024-03-01");
        for relation in [view, "t_current", "t_as_of('2023-07-01')", "t_as_of('2024-02-01')"] {
            let rows = format!("SELECT string_agg(CAST(r AS VARCHAR), ' ' ORDER BY r) FROM {relation} r");
            let rows_in = |file: &str| -> String {
                let reader = duckdb::Connection::open_in_memory().unwrap();
                reader
                    .execute_batch(&format!("ATTACH '{}' AS h (READ_ONLY); USE h", project.path(file).display()))
                    .unwrap();
                reader.query_row(&rows, [], |row| row.get(0)).unwrap()
            };
            assert_eq!(rows_in("out/history.duckdb"), rows_in("warehouse.duckdb"), "{strategy}: {relation}");
        }
        let in_1_4 = "import duckdb; db = duckdb.connect('out/history.duckdb', True); print(*db.sql(\"FROM t_as_of('2023-07-01')\").fetchone()[:2])";
        assert!(project.python(in_1_4).is_none_or(|read| read == "1 A\n"), "{strategy}");
        assert!(!project.path("out").join(view).join("9999-12").exists());
    }
}

#[test]
fn postgres_follows_when_they_are_set_and_unset() {
    let Some(database) = &Source::on_postgres().next() else { return };
    let with = |settings: &str| {
        database.write("annals.toml", format!("[tables.t]\nkey = ['id']\n{settings}{}", section(&database.url)))
    };
    for (day, (settings, rows)) in (1..).zip([("", 0), (ALL, 1), (ALL, 2), ("", 2)]) {
        load_days(with(settings), "", day, &[DAYS[rows]]);
        assert_copied(database, &["t", "t_current", "t_as_of('2023-07-01')", "t_as_of('2024-01-02')"]);
    }
}

#[test]
fn so_does_a_lake() {
    let Some(readers) = Readers::start() else { return };
    let (project, sinks) = (Project::new(), FORMATS.map(local_sink).concat());
    for (day, (settings, rows)) in (1..).zip([("", 0), (ALL, 1), (ALL, 2), ("first_version = 'beginning'\n", 2)]) {
        load_days(
            project.write("annals.toml", format!("[tables.t]\nkey = ['id']\n{settings}{sinks}")),
            "",
            day,
            &[DAYS[rows]],
        );
        readers.compare_local(&project, &["t"]);
    }
}

#[test]
fn polars_reads_published_json_as_text() {
    let project = Project::new();
    project
        .write("annals.toml", "publish = 'out'")
        .write("t.jsonl", r#"{"id": 1, "doc": {"a": [1]}}"#)
        .ok("load t t.jsonl --key id");
    let Some(read) = project.python("import polars; print(repr(polars.read_parquet('out/t/*/*.parquet')['doc'][0]))")
    else {
        return;
    };
    assert_eq!(read.replace(' ', ""), "'{\"a\":[1]}'\n");
}
