//! `-v`, `-vv` and `--log-format json`.

use serde_json::{Value, json};

use crate::database::Source;
use crate::project::Project;

#[test]
fn each_level_adds_to_the_log_and_leaves_the_results_alone() {
    let project = Project::new();
    project.write("t.csv", "id,v\n1,private\n");
    let [quiet, runs, statements] = ["", "-v", "-vv"]
        .map(|level| project.ok(&format!("load t t.csv --key id --as-of 2024-01-01 --dry-run --output csv {level}")));
    assert_eq!([&runs.stdout, &statements.stdout], [&quiet.stdout; 2]);
    let has = |word| [&quiet, &runs, &statements].map(|outcome| outcome.stderr.contains(word));
    assert_eq!(
        [has("run ended"), has("SELECT"), has("private")],
        [[false, true, true], [false, false, true], [false; 3]]
    );
}

#[test]
fn with_json_every_line_of_stderr_is_json() {
    let project = Project::new();
    project.write("t.csv", "id,v\n1,A\n,B\n");
    let log = |flags: &str| -> Vec<Value> {
        let stderr = project.run(&format!("load t t.csv --key id --log-format json {flags}")).stderr;
        stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let refusal = log("").remove(0);
    assert_eq!([&refusal["level"], &refusal["exit_code"]], [&json!("ERROR"), &json!(3)]);
    assert!(refusal["hint"].as_str().unwrap().contains("quarantine"));

    let lines = log("--on-bad-row quarantine -v");
    let ended = lines.iter().find(|line| line["message"] == "run ended").unwrap();
    assert_eq!([&ended["table"], &ended["inserted"]], [&json!("t"), &json!(1)]);
    assert!(lines.iter().any(|line| line["level"] == "WARN"));
}

#[test]
fn no_password_is_logged() {
    for source in Source::on_servers() {
        let url = source.execute("CREATE TABLE t (id INTEGER PRIMARY KEY)").user("GRANT SELECT ON t TO USER");
        let log = source.configure_at(&url, "[tables.t]").ok("run -vv").stderr;
        assert!(log.contains("127.0.0.1") && !log.contains(":pass"), "{log}");
    }
}
