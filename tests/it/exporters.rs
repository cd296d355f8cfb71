//! One awkward table, as the real tools export it. Whichever comes first, the others are no change.

use std::process::Command;

use itertools::Itertools;
use regex::Regex;
use serde_json::{Value, json};

use crate::database::{Kind, Source};
use crate::project::{Outcome, Project, counts};

const TABLE: &str =
    "CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT, qty BIGINT, price DECIMAL(30,4), day DATE, note TEXT)";
/// `None` is NULL.
const ROWS: [[Option<&str>; 6]; 7] = [
    [Some("1"), Some("Ada"), Some("3"), Some("1.5"), Some("2024-01-31"), Some("line one\nline two")],
    [Some("2"), Some("\"Best\" shop"), None, Some("-0.0001"), Some("9999-12-31"), Some(r"C:\temp\new")],
    [Some("3"), None, Some("9007199254740993"), None, Some("0001-01-01"), None],
    [Some("4"), Some("Doe, J; TV 32\""), Some("-9223372036854775807"), Some("1234567890.1234"), None, Some("a\tb")],
    [Some("5"), Some("NA"), Some("0"), Some("2.125"), Some("1582-10-15"), Some("ends in \\")],
    [Some("6"), Some("007"), Some("1"), Some("1000"), Some("2262-04-12"), Some("it's \\\"so\\\"\r\nŁukasz 東京")],
    [Some("7"), Some(" padded "), Some("2"), Some("0.1"), Some("1970-01-01"), Some(r"\N")],
];

const FRAMES: &str = r#"
import datetime, decimal, duckdb, json, pandas, polars, pyarrow
kinds = [int, str, int, decimal.Decimal, datetime.date.fromisoformat, str]
columns = [[None if cell is None else kind(cell) for cell in column] for kind, column in zip(kinds, zip(*json.load(open('rows'))))]
types = [pyarrow.int64(), pyarrow.string(), pyarrow.int64(), pyarrow.decimal128(30, 4), pyarrow.date32(), pyarrow.string()]
table = pyarrow.table([pyarrow.array(*column) for column in zip(columns, types)], ['id', 'name', 'qty', 'price', 'day', 'note'])
frame = table.to_pandas(types_mapper=pandas.ArrowDtype)
frame.to_csv('out/pandas.csv')
frame.to_csv('out/pandas.tsv.bz2', sep='\t', index=False)
frame.to_csv('out/pandas.csv.zip', index=False, na_rep='NULL')
frame.iloc[[6, 0, 2, 1, 3, 5, 4]].to_parquet('out/pandas.parquet')
frame.to_feather('out/pandas.feather')
frame = polars.from_arrow(table)
frame.write_csv('out/polars.csv')
frame.write_parquet('out/polars.parquet')
frame.write_ndjson('out/polars.jsonl')
frame.write_ipc('out/polars.arrow', compression='zstd')
frame.write_ipc_stream('out/polars.arrows')
for name, options in [('csv', ''), ('csv.zst', ''), ('json', '(ARRAY)'), ('parquet', ''), ('parts', '(FORMAT csv, PER_THREAD_OUTPUT)')]:
    duckdb.sql(f"COPY (FROM \"table\") TO 'out/duckdb.{name}' {options}")
"#;

/// Returns the names of the exports, which are in the folder `out`.
fn export(project: &Project) -> Option<Vec<String>> {
    let (postgres, mariadb) = (Source::on_postgres().next()?, Source::on_mysql().next()?);
    let sqlite = Source::sqlite();
    for source in [&postgres, &mariadb, &sqlite] {
        let escaped = |text: &str| if source.is_mysql() { text.replace('\\', r"\\") } else { text.into() };
        let literal =
            |cell: &Option<&str>| cell.map_or("NULL".into(), |text| format!("'{}'", escaped(text).replace('\'', "''")));
        let rows = ROWS.iter().map(|row| format!("({})", row.iter().map(literal).join(", "))).join(", ");
        source.session().execute_as_it_is(&format!("{TABLE}; INSERT INTO t VALUES {rows}"));
    }
    assert_eq!(mariadb.kind, Kind::MariaDb);
    let port = url::Url::parse(&mariadb.url).unwrap().port().unwrap();
    let client = format!(
        "mariadb --no-defaults --default-character-set=utf8mb4 -h 127.0.0.1 -P {port} -u root {}",
        mariadb.name
    );
    let (psql, sqlite3) =
        (format!("psql -X {}", postgres.url), format!("sqlite3 {}", sqlite.path("source.db").display()));
    for (name, line) in [
        ("psql.csv", format!("{psql} -c 'COPY t TO STDOUT (FORMAT csv, HEADER)'")),
        ("psql-csv.csv", format!("{psql} --csv -c 'TABLE t'")),
        ("psql.tsv", format!("{psql} -c 'COPY t TO STDOUT (HEADER)'")),
        ("psql-bare.tsv", format!("{psql} -c 'COPY t TO STDOUT'")),
        ("mariadb.tsv", format!("{client} --batch -e 'SELECT * FROM t'")),
        ("sqlite3.csv", format!("{sqlite3} -csv -header 'SELECT * FROM t'")),
    ] {
        let words = shlex::split(&line).unwrap();
        let exported = Outcome::of(Command::new(&words[0]).args(&words[1..])).expect(0, "");
        project.write(&format!("out/{name}"), exported.stdout);
    }
    project.write("rows", json!(ROWS).to_string()).python(FRAMES)?;
    let names = crate::project::listed(&project.path("out"));
    Some(names.iter().map(|path| path.file_name().unwrap().to_str().unwrap().into()).collect())
}

/// Loads a file, and adds the first setting that each refusal names.
fn load_by_hints(project: &Project, table: &str, file: &str, night: usize) -> Value {
    let setting = Regex::new(r"--(format|null|header|quote|escape|delimiter) ('[^']*'|[^ .]*[^ .,])").unwrap();
    let mut line = format!("load {table} out/{file} --key id --as-of 2024-01-{night:02} --output json");
    loop {
        let outcome = project.run(&line);
        if outcome.code == Some(0) {
            eprintln!("{line}\n{}", outcome.stderr);
            return serde_json::from_str(&outcome.stdout).unwrap();
        }
        let hint = outcome.stderr.split_once("hint:").unwrap().1;
        let named = setting.find(hint).map(|found| found.as_str()).filter(|named| !line.contains(named));
        line += &format!(" {}", named.unwrap_or_else(|| panic!("no setting mends {line}: {outcome:#?}")));
    }
}

#[test]
fn the_exports_of_real_tools_make_no_false_version() {
    let project = Project::new();
    let Some(files) = export(&project) else { return };
    assert_eq!(files.len(), 21);
    let stored = |table: &str| {
        let texts = "id::VARCHAR, name, qty::VARCHAR, rtrim(rtrim(price::VARCHAR, '0'), '.'), day::VARCHAR, note";
        let rows = project.json(&format!("sql \"SELECT to_json([{texts}]) AS cells FROM {table} ORDER BY id\""));
        let cells = |row: &Value| serde_json::from_str::<Value>(row["cells"].as_str().unwrap()).unwrap();
        Value::from_iter(rows.as_array().unwrap().iter().map(cells))
    };
    for (table, first) in [("a", "psql.csv"), ("b", "mariadb.tsv"), ("c", "polars.parquet")] {
        assert_eq!(counts(&load_by_hints(&project, table, first, 1)), json!([ROWS.len(), 0, 0]), "{first}");
        for (night, file) in (2..).zip(&files) {
            assert_eq!(counts(&load_by_hints(&project, table, file, night)), json!([0, 0, 0]), "{file} after {first}");
        }
        assert_eq!(stored(table), json!(ROWS), "{first}");
    }
}
