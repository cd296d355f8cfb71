//! Avro container files that fastavro has written, as snapshots.

use serde_json::json;

use crate::project::{Project, counts};

/// After it, `write(name, fields, rows)` makes a file of several blocks.
const WRITER: &str = "
import datetime as dt, decimal, uuid, fastavro
def write(file, fields, rows, codec='null'):
    schema = {'type': 'record', 'name': 'Row', 'fields': [{'name': name, 'type': kind} for name, kind in fields.items()]}
    with open(file, 'wb') as out:
        fastavro.writer(out, schema, rows, codec, sync_interval=1000, sync_marker=b'-' * 16)
def logical(kind, name, **more):
    return {'type': kind, 'logicalType': name, **more}
PLAIN, ROWS = {'id': 'long', 'v': ['null', 'string']}, [{'id': n, 'v': f'é{n}' if n % 3 else None} for n in range(9000)]
";

#[test]
fn each_codec_gives_the_same_rows_and_a_later_schema_its_columns() {
    let project = Project::new();
    let script = "
for codec in 'null', 'deflate', 'snappy', 'zstandard', 'bzip2', 'xz':
    write(f'{codec}.avro', PLAIN, ROWS, codec)
write('later.avro', {'added': 'double', 'v': PLAIN['v'], 'id': 'int'}, [row | {'added': 0.5} for row in ROWS[:8999]])
write('none.avro', PLAIN, [])";
    let Some(_) = project.python(&format!("{WRITER}{script}")) else { return };
    assert_eq!(counts(&project.json("load t null.avro --key id")), json!([9000, 0, 0]));
    assert_eq!(project.query("SELECT count(v), max(v) FILTER (id = 8999) FROM t"), "6000,é8999");
    for codec in ["deflate", "snappy", "zstandard", "bzip2"] {
        assert_eq!(project.json(&format!("load t {codec}.avro"))["runs"][0]["unchanged"], 9000, "{codec}");
    }
    project.run("load t xz.avro").expect(3, "its codec is none of");
    project.run("load t none.avro").expect(3, "--allow-mass-delete");
    assert_eq!(counts(&project.json("load t later.avro --ignore added")), json!([0, 0, 1]));
}

#[test]
fn logical_and_nested_types_arrive() {
    let project = Project::new();
    let script = "
at = dt.datetime(2024, 3, 1, 10, 0, 0, 250000)
columns = dict(
    id=('int', 1),
    price=(logical('bytes', 'decimal', precision=9, scale=2), decimal.Decimal('-12.50')),
    huge=(logical('bytes', 'decimal', precision=77, scale=38), decimal.Decimal('5' * 39 + '.' + '1' * 38)),
    day=(logical('int', 'date'), at.date()),
    clock=(logical('int', 'time-millis'), at.time()),
    instant=(logical('long', 'timestamp-millis'), at.replace(tzinfo=dt.UTC)),
    local=(logical('long', 'local-timestamp-micros'), at),
    uuid=(['null', logical('string', 'uuid')], uuid.UUID(int=1)),
    bytes=({'type': 'fixed', 'name': 'Two', 'size': 2}, b'ab'),
    mood=({'type': 'enum', 'name': 'Mood', 'symbols': ['sad', 'glad']}, 'glad'),
    either=(['null', 'long', 'string'], 5),
    neither=(['long', 'null', 'string'], None),
    tags=({'type': 'map', 'values': {'type': 'array', 'items': ['int', 'boolean']}}, {'a': [1, True]}),
)
write('t.avro', {name: kind for name, (kind, _) in columns.items()}, [{name: value for name, (_, value) in columns.items()}])";
    let Some(_) = project.python(&format!("{WRITER}{script}")) else { return };
    project.ok("load t t.avro --key id");
    assert_eq!(
        project.query("SELECT string_agg(column_type, ' ') FROM (DESCRIBE t_current)"),
        "\"INTEGER DECIMAL(9,2) VARCHAR DATE TIME TIMESTAMP WITH TIME ZONE TIMESTAMP UUID BLOB VARCHAR JSON JSON JSON\""
    );
    assert_eq!(
        project.query("SELECT COLUMNS(*)::VARCHAR FROM t_current"),
        r#"1,-12.50,555555555555555555555555555555555555555.11111111111111111111111111111111111111,2024-03-01,10:00:00.25,2024-03-01 10:00:00.25+00,2024-03-01 10:00:00.25,00000000-0000-0000-0000-000000000001,ab,glad,5,,"{""a"":[1,true]}""#
    );
}

#[test]
fn a_file_that_is_cut_off_or_miscounted_is_refused() {
    let project = Project::new();
    let Some(_) = project.python(&format!("{WRITER}write('t.avro', PLAIN, ROWS[:400])")) else { return };
    let whole = std::fs::read(project.path("t.avro")).unwrap();
    let first_block = whole.windows(16).position(|bytes| bytes == [b'-'; 16]).unwrap() + 16;
    let counting = |change: i8| {
        let mut bytes = whole.clone();
        bytes[first_block] = bytes[first_block].wrapping_add_signed(2 * change);
        bytes
    };
    let cut =
        [20, first_block + 1, whole.len() / 2, whole.len() - 16, whole.len() - 1].map(|end| whole[..end].to_vec());
    for bytes in cut.into_iter().chain([counting(-1), counting(1), b"id\n1\n".into()]) {
        project
            .write("t.avro", bytes)
            .run("load t t.avro --key id")
            .expect(3, "t.avro is not a whole Avro container file");
    }
}

#[test]
fn a_type_that_contains_itself_and_a_time_beyond_its_day_are_refused() {
    let project = Project::new();
    let script = "
write('list.avro', {'id': 'int', 'next': ['null', 'Row']}, [{'id': 1}])
write('late.avro', {'id': 'int', 'at': logical('int', 'time-millis')}, [{'id': 1, 'at': 86_400_001}])
import pyarrow as pa, pyarrow.feather, pyarrow.parquet
rows = pa.table({'id': [1], 'at': pa.array([-1], pa.time64('us'))})
pa.feather.write_feather(rows, 'early.arrow'), pa.parquet.write_table(rows, 'early.parquet')";
    let Some(_) = project.python(&format!("{WRITER}{script}")) else { return };
    project.run("load t list.avro --key id").expect(3, "does not contain itself");
    for file in ["late.avro", "early.arrow", "early.parquet"] {
        project
            .run(&format!("load t {file} --key id"))
            .expect(3, "column at: a time of day is below 0 or over 24 hours");
    }
}
