//! Keeps the JSON Schemas in schemas/ true to the types. `UPDATE_SCHEMAS=1 make test ONLY=schemas` rewrites them.

use std::path::Path;

use annals_core::config::Config;
use annals_core::report::RunReport;
use schemars::{JsonSchema, schema_for};

/// What the commands that change history print with `--output json`.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct Runs {
    runs: Vec<RunReport>,
}

#[test]
fn the_published_schemas_are_current() {
    for (name, schema) in [("config", schema_for!(Config)), ("runs", schema_for!(Runs))] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("schemas/{name}.schema.json"));
        let text = format!("{:#}\n", schema.as_value());
        if std::env::var_os("UPDATE_SCHEMAS").is_some() {
            std::fs::write(&path, &text).unwrap();
        }
        assert_eq!(std::fs::read_to_string(path).unwrap(), text);
    }
}
