//! A star schema on a polled table: facts that find their dimension, in SQL and from dbt.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::database::Source;
use crate::project::{Outcome, in_repository, stock_python};

const JOINED: &str = "SELECT count(c.id) FROM orders_current o LEFT JOIN customers c ON c.id = o.customer_id
                      AND c.valid_from <= o.placed_at AND o.placed_at < coalesce(c.valid_to, 'infinity')";

/// Each order is older than its customer's last update.
fn shop(source: &Source) {
    source.execute(
        "CREATE TABLE customers (id INTEGER PRIMARY KEY, tier VARCHAR(9), created_at TIMESTAMP NULL, updated_at TIMESTAMP NULL);
         CREATE TABLE stores (id INTEGER PRIMARY KEY, create_date DATE, last_update TIMESTAMP NULL);
         CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER, amount INTEGER, placed_at TIMESTAMP NULL);
         INSERT INTO customers VALUES (1, 'gold', '2023-01-01 10:00:00', '2024-06-01 00:00:00'), (2, 'basic', '2023-05-01 00:00:00', '2023-09-01 00:00:00');
         INSERT INTO stores VALUES (1, '2022-01-01', '2024-01-01 00:00:00');
         INSERT INTO orders VALUES (1, 1, 10, '2023-01-01 10:00:00'), (2, 1, 20, '2024-01-01 00:00:00'), (3, 2, 5, '2023-06-01 00:00:00')",
    );
}

/// Runs `init`, and gives the source the zone that the test's times are in.
fn init(source: &Source) -> String {
    source.ok(&format!("init '{}'", source.url));
    let config = std::fs::read_to_string(source.path("annals.toml")).unwrap();
    let config = regex::Regex::new("(?m)^timezone = .*").unwrap().replace(&config, "timezone = 'UTC'").into_owned();
    source.write("annals.toml", &config);
    config
}

#[test]
fn after_init_and_run_every_fact_finds_its_customer() {
    for source in Source::all() {
        shop(&source);
        assert!(init(&source).contains("first_version = \"created\"  # assumes"));
        source.ok("run");
        source.execute("INSERT INTO customers VALUES (3, 'new', '2024-02-01 00:00:00', NOW); INSERT INTO orders VALUES (4, 3, 1, '2024-03-01 00:00:00')");
        source.ok("run");
        assert_eq!(source.query(JOINED), "4", "{}", source.url);
        assert_eq!(source.query("SELECT count(*) FROM customers_as_of('2023-02-01'), stores_as_of('2022-01-01')"), "1");
    }
}

#[test]
fn without_first_version_the_time_before_the_first_poll_is_refused() {
    let source = Source::sqlite();
    shop(&source);
    let with = |more: &str| {
        source
            .configure(&format!("[tables.customers]\ncapture = 'timestamp'\nupdated = 'updated_at'\n{more}"))
            .ok("run")
    };
    with("");
    source.ok("publish");
    source.run("show customers --as-of 2024-01-01").expect(2, "first_version");
    source.run("sql \"FROM customers_as_of('2024-01-01')\"").expect(2, "first_version");
    let reader = duckdb::Connection::open_in_memory().unwrap();
    let published = format!(
        "ATTACH '{}' AS h (READ_ONLY); FROM h.customers_as_of('2024-01-01')",
        source.path("published/history.duckdb").display()
    );
    assert!(reader.execute_batch(&published).unwrap_err().to_string().contains("first_version"));
    assert_eq!(source.query("SELECT count(*) FROM customers_as_of(now())"), "2");
    for (start, rows) in [("observed", "1"), ("beginning", "2")] {
        with(&format!("first_version = '{start}'"));
        assert_eq!(source.query("SELECT count(*) FROM customers_as_of('2024-01-01')"), rows);
    }
}

/// `None` without the Python that has dbt.
fn dbt(source: &Source, line: &str) -> Option<Outcome> {
    let mut command = Command::new(Path::new(stock_python()?.get_program()).with_file_name("dbt"));
    let project = in_repository("examples/dbt");
    command
        .args(line.split(' '))
        .arg("--project-dir")
        .arg(&project)
        .arg("--profiles-dir")
        .arg(&project)
        .current_dir(source.path(""));
    command.envs([("DBT_TARGET_PATH", source.path("target")), ("DBT_LOG_PATH", source.path("logs"))]);
    Some(Outcome::of(command.envs([("DO_NOT_TRACK", "1"), ("DBT_SEND_ANONYMOUS_USAGE_STATS", "false")])).expect(0, ""))
}

#[test]
fn dbt_builds_a_star_while_a_run_holds_the_warehouse() {
    let source = Source::sqlite();
    shop(&source);
    source.write("annals.toml", format!("publish = 'published'\n{}", init(&source))).ok("run");
    source.execute("UPDATE customers SET tier = 'gold', updated_at = NOW WHERE id = 2").ok("run");

    let mut command =
        source.execute("DELETE FROM orders WHERE id = 1").command("ANNALS_FAILPOINT=before-commit:wait run orders");
    let mut run = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(run.stderr.take().unwrap()).lines();
    assert!(said.any(|line| line.unwrap().contains("waiting at")));
    let built = dbt(&source, "build");
    source.run("runs --wait 0").expect(4, "is held by");
    assert!(run.wait().unwrap().success());
    if built.is_some() {
        let star = "import duckdb; db = duckdb.connect('star.duckdb')\n\
                    print(db.sql('SELECT tier, sum(amount) FROM fct_orders JOIN dim_customers USING (customer_key) GROUP BY 1 ORDER BY 1').fetchall())\n\
                    print(db.sql('FROM customers_at_year_end ORDER BY 1').fetchall())";
        assert_eq!(source.python(star).unwrap(), "[('basic', 5), ('gold', 30)]\n[(1, 'gold'), (2, 'basic')]\n");
        // Between runs, the warehouse itself serves too.
        assert!(dbt(&source, "build --target warehouse").unwrap().stdout.contains("ERROR=0"));
    }
}

#[test]
fn an_imported_dbt_snapshot_keeps_its_columns() {
    let source = Source::sqlite();
    let snapshot = "CREATE TABLE t AS SELECT id, v, md5(v) AS dbt_scd_id, start AS dbt_updated_at, start AS dbt_valid_from, stop AS dbt_valid_to
                    FROM (VALUES (1, 'A', TIMESTAMP '2024-01-01', TIMESTAMP '2024-01-02'), (1, 'B', '2024-01-02', '9999-12-31')) v (id, v, start, stop)";
    duckdb::Connection::open(source.path("dbt.duckdb")).unwrap().execute_batch(snapshot).unwrap();
    let page = std::fs::read_to_string(in_repository("docs/star-schema.md")).unwrap();
    let settings = page
        .split("```toml\n")
        .map(|block| block.split("```").next().unwrap())
        .find(|block| block.contains("dbt_scd_id"))
        .unwrap();
    source
        .write("annals.toml", settings.replace("customers", "t"))
        .ok("import t --from dbt.duckdb --layout dbt --key id");
    let names = source.query("SELECT column_name FROM (DESCRIBE t) ORDER BY 1");
    assert_eq!(names, "dbt_scd_id\ndbt_updated_at\ndbt_valid_from\ndbt_valid_to\nid\nv");
    assert_eq!(source.query("SELECT v, day(dbt_updated_at) FROM t WHERE dbt_valid_to = '9999-12-31'"), "B,2");
}
