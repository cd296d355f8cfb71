//! The old rows of the keys that changed are found by a sieve, whose form depends on how the keys lie.

use serde_json::json;

use crate::project::{Project, counts, skips_long_tests};

#[test]
fn changes_are_found_in_any_range_of_integers() {
    if skips_long_tests() {
        return;
    }
    let (least, most) = (i128::from(i64::MIN), i128::from(i64::MAX));
    for (first, step, key_type) in [
        (-100, 1, "tinyint"),
        (-100, 63, "int"),
        (-100, 1 << 20, "int"),
        (least, 1, "bigint"),
        (most - 200, 1, "bigint"),
        (least, (most - least) / 200, "bigint"),
        (most - 100, 1, "ubigint"),
    ] {
        let project = Project::new();
        let load = |day: u32, flags: &str, rows: &mut dyn Iterator<Item = (i128, u32)>| {
            let rows: String = rows.map(|(place, n)| format!("{},{n}\n", first + place * step)).collect();
            let line = format!("load t file.csv --key id --types id={key_type} --as-of 2024-01-0{day} {flags}");
            counts(&project.write("file.csv", format!("id,n\n{rows}")).json(&line))
        };
        load(1, "", &mut (0..200).map(|place| (place, 0)));
        let second = load(2, "", &mut (1..=200).map(|place| (place, u32::from(place % 64 < 2 || place == 199))));
        assert_eq!(second, json!([1, 8, 1]), "{key_type} from {first} by {step}");
        let third = load(3, "--delta", &mut [(0, 2), (1, 2), (100, 0), (200, 2)].into_iter());
        assert_eq!(third, json!([1, 2, 0]), "{key_type} from {first} by {step}");
        assert_eq!(project.query("SELECT count(*), count(DISTINCT id), sum(n) FROM t_current"), "201,201,13");
    }
}

/// So many rows are staged and stored on one thread.
#[test]
fn a_large_change_is_stored_after_another_is_refused() {
    let project = Project::new();
    let rows = |n: u32| (0..20_000).map(|id| format!("{id},{n}\n")).collect::<String>();
    project.write("annals.toml", "[sources.files]\npath = '.'\n[tables.a]\nkey = ['id']\n[tables.b]\nkey = ['id']");
    for table in ["a", "b"] {
        project.write(&format!("{table}/2024-01-01.csv"), format!("id,n\n{}", rows(1)));
    }
    project.ok("run");
    project.write("a/2024-01-02.csv", format!("id,n\n{}7,3\n", rows(2)));
    project.write("b/2024-01-02.csv", format!("id,n\n{}", rows(2))).run("run").expect(3, "id");
    let totals = |table| project.query(&format!("SELECT count(*), sum(n) FILTER (is_current) FROM {table}"));
    assert_eq!([totals("a"), totals("b")], ["20000,20000", "40000,40000"]);
}
