//! The Spark engine, mostly beside DuckDB's: the same commands must say the same and leave the same history.
//!
//! The ignored tests need the cluster that `make test-spark` starts.

mod faults;
mod inputs;
mod storage;

use serde_json::{Value, json};

use crate::model::random::{World, date};
use crate::project::{Outcome, Project, in_repository, setting};
use crate::scenarios;

/// The section that sends a project's jobs to the running cluster.
pub(crate) fn shared_cluster() -> String {
    let socket = std::env::var("ANNALS_TEST_SPARK").unwrap();
    format!("[spark]\nsubmit = {}\n", json!(["python3", in_repository("tests/shared_spark.py"), socket]))
}

/// Two projects with the same files and a table `t`, which is on Spark in one of them.
struct Twins {
    duckdb: Project,
    spark: Project,
}

impl Twins {
    fn new(settings: &str) -> Self {
        let twins = Self { duckdb: Project::new(), spark: Project::new() };
        twins.duckdb.write("annals.toml", format!("[tables.t]\n{settings}"));
        twins.spark.write("annals.toml", format!("{}[tables.t]\nengine = 'spark'\n{settings}", shared_cluster()));
        twins
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        self.duckdb.write(name, &content);
        self.spark.write(name, &content);
        self
    }

    #[track_caller]
    fn run(&self, line: &str) -> Outcome {
        let [duckdb, spark] = [&self.duckdb, &self.spark].map(|project| project.run(&format!("{line} --output csv")));
        assert_eq!((spark.code, &spark.stderr, &spark.stdout), (duckdb.code, &duckdb.stderr, &duckdb.stdout), "{line}");
        assert_eq!(contents(&self.spark), contents(&self.duckdb), "{line}");
        spark
    }
}

/// The views of `t` with their types, and the rejects.
fn contents(project: &Project) -> Vec<Value> {
    let listed = "sql \"SELECT table_name FROM information_schema.tables WHERE table_schema = 'main' ORDER BY 1\"";
    let views = if project.path("warehouse.duckdb").exists() { project.json(listed) } else { return vec![] };
    let queries = views.as_array().unwrap().iter().map(|view| view["table_name"].as_str().unwrap()).flat_map(|view| {
        [
            format!("SELECT COLUMNS(lambda name: name <> 'version_id') FROM {view} ORDER BY ALL"),
            format!("DESCRIBE {view}"),
        ]
    });
    let queries = queries.chain(["FROM _annals.rejects ORDER BY ALL".into()]);
    queries.map(|sql| project.json(&format!("sql {}", shlex::try_quote(&sql).unwrap()))).collect()
}

#[test]
#[ignore = "needs Spark"]
fn the_scenarios_of_files_give_their_expected_history() {
    scenarios::play_all("scenarios", Some(&shared_cluster()));
}

/// `SPARK_SCHEDULES` and `SPARK_SEED` (the first) set the size.
#[test]
#[ignore = "needs Spark"]
fn random_loads_and_undos_give_what_they_give_in_duckdb() {
    let first: u64 = setting("SPARK_SEED", 0);
    for seed in first..first + setting("SPARK_SCHEDULES", 3) {
        let mut world = World::new(seed, 200, 6);
        let strategy = ["new-row", "history-table", "overwrite"][seed as usize % 3];
        let role =
            world.rng.choice(["", "overwrite = ['w']", "punch_through = ['w']", "on_new_column = 'fill'"]).unwrap();
        let twins = Twins::new(&format!("key = ['id']\non_bad_row = 'quarantine'\nstrategy = '{strategy}'\n{role}"));
        for step in 1..=7 {
            let line = if step > 2 && world.rng.u8(..4) == 0 {
                let runs = twins
                    .duckdb
                    .query("SELECT run FROM _annals.runs WHERE status = 'loaded' AND kind <> 'undo' ORDER BY 1");
                let run = if strategy == "overwrite" {
                    runs.lines().last()
                } else {
                    world.rng.choice(Vec::from_iter(runs.lines()))
                };
                format!("undo {} --yes", run.unwrap_or("1"))
            } else {
                let load = world.load();
                twins.write("input.csv", &load.csv);
                let flags = load.snapshot.map_or("--delta --time at --deleted gone".into(), |snapshot| {
                    format!("--as-of {} {}", date(snapshot.day), snapshot.regions.map_or("", |_| "--scope region"))
                });
                format!("load t input.csv --allow-mass-delete {flags}")
            };
            println!("seed {seed}: {line}");
            if twins.run(&line).stderr.contains("--replace") {
                twins.run(&format!("{line} --replace")).expect(0, "");
            }
        }
        twins.spark.ok("check");
        storage::assert_published_as_queried(&twins.spark, "warehouse.spark");
    }
}

#[test]
#[ignore = "needs Spark"]
fn a_column_that_comes_to_be_ignored_leaves_as_it_does_in_duckdb() {
    let twins = Twins::new("key = ['id']");
    twins.write("2024-01-01.csv", "id,ssn\n1,a\n").write("2024-01-02.csv", "id,ssn\n1,b\n");
    twins.run("load t 2024-01-01.csv 2024-01-02.csv").expect(0, "");
    twins.run("load t 2024-01-02.csv --as-of 2024-01-03 --ignore ssn").expect(0, "--drop-column ssn");
    assert_eq!(twins.spark.query("SELECT * EXCLUDE (valid_from, version_id) FROM t"), "1,,true");
    storage::assert_published_as_queried(&twins.spark, "warehouse.spark");
    twins.spark.run("alter t --drop-column ssn --yes").expect(2, "engine = \"duckdb\"");
}
