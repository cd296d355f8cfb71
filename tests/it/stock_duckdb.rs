//! An analyst's own DuckDB reads the warehouse. `STOCK_PYTHON` names a Python with DuckDB 1.4 from PyPI.

use crate::project::{Outcome, Project, stock_python};

const ANALYST: &str = r#"
import sys, duckdb
assert duckdb.__version__.startswith("1.4."), duckdb.__version__
db = duckdb.connect(sys.argv[1], read_only=True)
db.sql("SET TimeZone = 'America/Los_Angeles'")
for query in sys.argv[2:]:
    print(db.sql(query).fetchall())
"#;

#[test]
fn duckdb_1_4_reads_every_strategy() {
    let Some(mut analyst) = stock_python() else { return };
    let project = Project::new();
    project.write("2024-01-01.csv", "id,v,p\n1,A,1.5\n").write("2024-01-02.csv", "id,v,p\n1,B,2.5\n");
    let tables = [
        ("r", "new-row --punch-through p"),
        ("o", "type1"),
        ("c", "type3"),
        ("a", "type3 --layout append"),
        ("x", "change-table"),
        ("h", "type4"),
    ];
    for (table, strategy) in tables {
        project.ok(&format!("load {table} 2024-01-01.csv 2024-01-02.csv --key id --strategy {strategy}"));
    }
    for day in [2, 1] {
        project.ok(&format!("load late 2024-01-0{day}.csv --key id --first-version beginning --current v"));
    }
    // The first releases of 1.4 cannot read these as later versions store them.
    let nested = "SELECT count(*) FROM (SELECT sql FROM duckdb_views() WHERE NOT internal
                      UNION ALL SELECT macro_definition FROM duckdb_functions() WHERE NOT internal) WHERE sql LIKE '%(WITH %'";
    assert_eq!(project.query(nested), "0");
    let asked = [
        ("SELECT v FROM r_as_of('2024-01-01 23:59:59')", "[('A',)]"),
        ("SELECT v FROM r_as_of(DATE '2024-01-02')", "[('B',)]"),
        ("SELECT v FROM r_as_of(TIMESTAMP '2024-01-01 20:00')", "[('A',)]"),
        ("SELECT v FROM r_as_of(TIMESTAMPTZ '2024-01-01 20:00')", "[('B',)]"),
        ("SELECT v FROM r_as_of('2024-01-02T00:30:00+01:00')", "[('A',)]"),
        ("SELECT v FROM h_as_of(now())", "[('B',)]"),
        ("SELECT v, is_current FROM r ORDER BY valid_from", "[('A', False), ('B', True)]"),
        (
            "SELECT v, v_current, year(timezone('UTC', valid_from)) FROM late_known_at(now()) ORDER BY 1",
            "[('A', 'B', 1), ('B', 'B', 2024)]",
        ),
        (
            "SELECT v FROM late_known_at((SELECT min(finished_at) FROM _annals.runs WHERE table_name = 'late'))",
            "[('B',)]",
        ),
        ("SELECT count(*) FROM r_known_at(now()), c_known_at(now()), x_known_at(now()), h_known_at(now())", "[(16,)]"),
        ("SELECT v FROM o", "[('B',)]"),
        ("SELECT v, v_previous FROM c", "[('B', 'A')]"),
        ("SELECT v, v_2 FROM a", "[('A', 'B')]"),
        ("SELECT old_value, new_value FROM x_changes WHERE attribute = 'p'", "[('1.5', '2.5')]"),
        ("SELECT count(*) FROM h_history, h_current", "[(2,)]"),
        ("SELECT count(*) FROM _annals.columns", "[(21,)]"),
    ];

    analyst.args(["-c", ANALYST]).arg(project.path("warehouse.duckdb")).args(asked.map(|(query, _)| query));
    assert_eq!(
        Outcome::of(&mut analyst).expect(0, "").stdout.lines().collect::<Vec<_>>(),
        asked.map(|(_, answer)| answer)
    );
}
