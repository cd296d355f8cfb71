//! Spark reads a file to the values that annals does, or refuses it by name.

use std::io::Write;

use super::{Twins, shared_cluster};
use crate::project::{Project, counts};

fn gzipped(text: &str) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(vec![], flate2::Compression::fast());
    packer.write_all(text.as_bytes()).unwrap();
    packer.finish().unwrap()
}

fn parquet(project: &Project, name: &str, query: &str) {
    let engine = duckdb::Connection::open_in_memory().unwrap();
    engine
        .execute_batch(&format!("SET TimeZone = 'UTC'; COPY ({query}) TO '{}'", project.path(name).display()))
        .unwrap();
}

#[test]
#[ignore = "needs Spark"]
fn text_gets_the_same_types_and_values() {
    let twins =
        Twins::new("key = ['编号']\ntimezone = 'America/Chicago'\ntypes = { real = 'float', flag = 'boolean' }");
    let header = r#"编号,"it's `a` ""${x}"" \",zip,big,price,double,real,day,local,instant,yes,flag,nothing"#;
    let rows = [
        r#"1,"a,""b"" \",007,9223372036854775807,0.10,1.5e-300,0.1,0001-01-01,2024-11-03 01:30,2024-11-03 01:30:00,true,Y,"#,
        r#"2,5" disk,12,-1,-12.345,NaN,16777216,2024-02-29,2024-01-01T00:00:00.000001,2024-03-10 02:30:00,FALSE,0,"""#,
        r#"3,"'${x}' 湖",,0,7,0.30000000000000004,,,2024-01-01,2024-06-01T12:00:00+05:30"#,
    ];
    twins.write(
        "2024-01-10.csv",
        format!("\u{feff}Report\r\n\r\n{header}\r\n{}\r\n,,\r\n{header}\r\n", rows.join("\r\n")),
    );
    twins.run("load t 2024-01-10.csv").expect(0, "1 short row padded with NULLs, the first on line 6");
    let wider = "1,a,7,9223372036854775808,0.12345,2,1,2024-01-01 10:00:00,2024-01-01 00:00:00Z,,true,n,5";
    twins.write("2024-01-20.csv.gz", gzipped(&format!("{header}\n{wider}\n{}\n", rows[1])));
    twins.run("load t 2024-01-20.csv.gz").expect(0, "widens the column big");
    twins.run("undo 2 --yes").expect(0, "");
}

#[test]
#[ignore = "needs Spark"]
fn bad_rows_get_the_same_verdicts() {
    let twins = Twins::new("key = ['id']\ntypes = { n = 'decimal(4,1)' }");
    twins
        .write("2024-01-10.csv", "id;n;v\n1;1,5;A\n2;2,50;B\n3;3;C\n4;4;D\n5;5;E\n")
        .run("load t 2024-01-10.csv")
        .expect(0, "");
    twins.write(
        "2024-01-20.csv",
        "id;n;v\n1;1,55;A\n2;1000;B\n;3;C\n4;4;D;surplus\n5;5;F\n5;5;G\n6;6;H\n6;6;H\nTotal;21;\n",
    );
    twins
        .run("load t 2024-01-20.csv")
        .expect(3, "line 2: \"1,55\" does not fit the column n, which is DECIMAL(4,1) (the first of 5");
    twins.run("load t 2024-01-20.csv --on-bad-row quarantine").expect(0, "7 bad rows kept");
    twins
        .write("cut.csv", "id;n;v\n1;1;A\n2;2")
        .run("load t cut.csv --as-of 2024-02-01")
        .expect(3, "stops in mid-row: line 3 has 2 of 3");
    twins
        .write("doubt.csv", "id;n;v\n1;1;A\n2;2,500;B\n")
        .run("load t doubt.csv --as-of 2024-02-01")
        .expect(3, "can be read two ways");
}

#[test]
#[ignore = "needs Spark"]
fn exports_get_the_same_verdicts() {
    let twins = Twins::new("key = ['id']\ndelimiter = '~'");
    twins.write("2024-01-10/0.csv", "~id~zip~n\n--~--~--~--\n0~1~007~NULL~\n").write("2024-01-10/_SUCCESS", "");
    twins
        .write("2024-01-10/1.csv", "~id~zip~n\n--~--~--~--\n\u{feff}~id~zip~n\n1~2~010~12\n")
        .write("2024-01-10/2.csv", "");
    for project in [&twins.duckdb, &twins.spark] {
        project.run("load t 2024-01-10").expect(0, "NULL in the column n was read as NULL");
    }
    for (rows, code, said) in [
        ("1~7~NULL\n2~10~12\n", 3, "lost leading zeros"),
        ("1~007~\n2~010~1", 3, "does not end in a line break"),
        ("1~007~$1\n2~010~$12\n", 3, "does not fit"),
        ("1~007~\n2~010~12\nEnd\n", 3, "--skip-footer 1"),
    ] {
        twins.write("2024-01-20.csv", format!("id~zip~n\n{rows}")).run("load t 2024-01-20.csv").expect(code, said);
    }
    twins.write("2024-01-20.csv", "id~zip~n\n1~007~\n?~010~12\n");
    twins.run("load t 2024-01-20.csv --on-bad-row quarantine --types id=bigint").expect(0, "ends no key");
    twins.write("2024-01-15.csv", "id~zip~n\n1~007~\n2~010~12\n3~011~\n").run("load t 2024-01-15.csv").expect(0, "");
    assert_eq!(twins.spark.query("SELECT count(*) FROM t_current"), "3");
}

#[test]
#[ignore = "needs Spark"]
fn parquet_keeps_its_types() {
    let twins = Twins::new("key = ['id', 'part']\nignore = ['list', 'uuid']");
    let query = |more: &str| {
        format!(
            r"SELECT i::INTEGER AS id, nullif(i % 2, 0)::TINYINT AS part, {more}, i / 3 AS double, i::FLOAT AS float, i > 1 AS flag,
                     '\xFF'::BLOB AS blob, DATE '1500-03-01' AS day, TIMESTAMP '1500-03-01 10:00:00.5' AS local,
                     TIMESTAMPTZ '2024-01-01 10:00:00+02' AS instant, [i] AS list, uuid() AS uuid FROM range(1, 5000) r(i)"
        )
    };
    for project in [&twins.duckdb, &twins.spark] {
        parquet(project, "2024-01-10.parquet", &query("1.5::DECIMAL(9, 2) AS \" a.b\", i AS n"));
        parquet(
            project,
            "2024-01-20.parquet",
            &query("if(i = 7, 2.125, 1.5)::DECIMAL(18, 3) AS \"A.B\", i::VARCHAR AS n"),
        );
    }
    twins.run("load t 2024-01-10.parquet 2024-01-20.parquet").expect(0, "widens the column a.b");
    assert_eq!(twins.spark.query("SELECT count(*) FROM t"), "5000");
}

#[test]
#[ignore = "needs Spark"]
fn what_spark_cannot_read_is_refused_by_name() {
    let project = Project::new();
    project.write("annals.toml", format!("{}[tables.t]\nengine = 'spark'\nkey = ['id']", shared_cluster()));
    let texts: [(&[u8], _, _); 6] = [
        (b"id,v\n1,A\n2,\xe9\n", 3, "line 3: the text is not UTF-8"),
        (b"id,v\n1,\"A\nB\"\n", 3, "line 2 ends inside a quoted field"),
        (
            b"id,v\n1,2024-01-30\n2,31.01.2024\n",
            3,
            "line 3: the Spark engine does not read \"31.01.2024\" in the column v",
        ),
        (b"id,v\n1,\"say \\\"hi\\\" now\"\n", 3, "or has a quote out of place"),
        (b"id,v\n1,10:30:00\n", 2, "the column v is TIME"),
        (b"id, v\n1, A\n", 3, "a space after each delimiter"),
    ];
    for (text, code, said) in texts {
        project.write("in.csv", text).run("load t in.csv --on-bad-row quarantine").expect(code, said);
    }
    project.write("in.json", "[]").run("load t in.json").expect(2, "does not support the format json");
    for (value, said) in [("uuid()", "has a type"), ("TIMESTAMP_NS '2024-01-01 00:00:00.000000001'", "has nanoseconds")]
    {
        parquet(&project, "in.parquet", &format!("SELECT 1 AS id, {value} AS v"));
        project.run("load t in.parquet").expect(3, &format!("the column v {said}"));
    }
    parquet(
        &project,
        "in.parquet",
        "SELECT 4294967295::UINTEGER AS id, TIMESTAMP_NS '1960-01-01 00:00:00.000001' AS v, '[1]'::JSON AS j",
    );
    assert_eq!(counts(&project.json("load t in.parquet"))[0], 1);
    assert_eq!(project.query("FROM t_current"), "4294967295,1960-01-01 00:00:00.000001,[1]");
}
