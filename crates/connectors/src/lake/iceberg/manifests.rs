//! A snapshot's manifests. Each commit writes one for all its data files and one for all its position deletes, so a
//! reader opens three small files however many commits there have been.

use std::collections::{HashMap, HashSet};

use annals_core::error::{OrFail, Result};
use annals_core::value::ColumnType;
use apache_avro::types::Value as Avro;
use apache_avro::{Codec, DeflateSettings, Schema, Writer};
use itertools::Itertools;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::lake::files::log::Pending;
use crate::lake::files::state::{DataFile, State};
use crate::lake::files::statistics::Bound;
use crate::storage::tag::Tag;

/// The ids of the two columns of position deletes.
pub(super) const FILE_PATH_ID: i32 = 2_147_483_546;
pub(super) const POSITION_ID: i32 = 2_147_483_545;
const MANIFEST_SCHEMA: &str = include_str!("manifest_entry.avsc");
const LIST_SCHEMA: &str = include_str!("manifest_file.avsc");
const DOING: &str = "cannot write a manifest";

/// What a manifest lists. The numbers are Iceberg's.
#[derive(Clone, Copy)]
enum Content {
    Data = 0,
    Deletes = 1,
}

/// What a snapshot has done with a file. The numbers are Iceberg's.
#[derive(Clone, Copy, PartialEq)]
enum Status {
    Existing = 0,
    Added = 1,
    Deleted = 2,
}

struct Entry {
    status: Status,
    tag: Tag,
    rows: u64,
    /// Its `data_file`.
    file: Value,
}

/// Positive, and another in each table.
pub(super) fn snapshot_id(state: &State, version: u64) -> u64 {
    xxh3_64_with_seed(state.table.0.as_bytes(), version) >> 1
}

/// These names are those of Iceberg's own writer, which some catalogs insist on.
pub(super) fn list_path(state: &State) -> String {
    format!("metadata/snap-{}-1-{}.avro", snapshot_id(state, state.version()), state.tag)
}

pub(super) fn deletes_path(tag: Tag) -> String {
    format!("data/{tag}-deletes.parquet")
}

/// The manifests and their list. `schema` is the table's.
pub(super) fn write(before: &State, next: &State, schema: &Value) -> Result<Pending> {
    let (mut files, mut listed) = (Pending::new(), Vec::new());
    let (version, snapshot) = (next.version(), snapshot_id(next, next.version()));
    for (content, name) in [(Content::Data, "data"), (Content::Deletes, "deletes")] {
        let entries = entries(before, next, content);
        if entries.is_empty() {
            continue;
        }
        let record = |entry: &Entry| {
            let by = if entry.status == Status::Existing { entry.tag.version() } else { version };
            json!({
                "status": entry.status as i32,
                "snapshot_id": snapshot_id(next, by),
                "sequence_number": entry.tag.version(),
                "file_sequence_number": entry.tag.version(),
                "data_file": entry.file,
            })
        };
        let about = json!({"schema": schema, "schema-id": schema["schema-id"], "partition-spec": [], "partition-spec-id": 0, "content": name});
        let bytes = encode(MANIFEST_SCHEMA, about, entries.iter().map(record))?;
        let path = format!("metadata/{}-m{}.avro", next.tag, content as i32);
        let live = entries.iter().filter(|entry| entry.status != Status::Deleted);
        let mut summary = json!({
            "manifest_path": format!("{}/{path}", next.location),
            "manifest_length": bytes.len(),
            "partition_spec_id": 0,
            "content": content as i32,
            "sequence_number": version,
            "min_sequence_number": live.map(|entry| entry.tag.version()).min().unwrap_or(version),
            "added_snapshot_id": snapshot,
            "partitions": [],
        });
        for (status, name) in [(Status::Added, "added"), (Status::Existing, "existing"), (Status::Deleted, "deleted")] {
            let rows = entries.iter().filter(|entry| entry.status == status).map(|entry| entry.rows);
            summary[format!("{name}_files_count")] = rows.clone().count().into();
            summary[format!("{name}_rows_count")] = rows.sum::<u64>().into();
        }
        files.push((path, bytes));
        listed.push(summary);
    }
    let parent = (before.version() > 0).then(|| snapshot_id(before, before.version()));
    let about = json!({"snapshot-id": snapshot, "parent-snapshot-id": parent, "sequence-number": version});
    files.push((list_path(next), encode(LIST_SCHEMA, about, listed)?));
    Ok(files)
}

fn entries(before: &State, next: &State, content: Content) -> Vec<Entry> {
    let of = |state: &State| {
        let types: HashMap<_, _> = state.schema.columns.iter().map(|column| (column.id, column.column_type)).collect();
        state.files.iter().filter_map(|file| entry(state, file, content, &types)).collect_vec()
    };
    let mut entries = of(next);
    entries.iter_mut().filter(|entry| entry.tag.version() == next.version()).for_each(|new| new.status = Status::Added);
    let live: HashSet<_> = entries.iter().map(|entry| entry.tag).collect();
    for mut gone in of(before).into_iter().filter(|entry| !live.contains(&entry.tag)) {
        // Its bounds may be values that have been erased.
        (gone.status, gone.file["lower_bounds"], gone.file["upper_bounds"]) =
            (Status::Deleted, Value::Null, Value::Null);
        entries.push(gone);
    }
    entries
}

/// `None` if the file has no such content.
fn entry(state: &State, file: &DataFile, content: Content, types: &HashMap<i32, ColumnType>) -> Option<Entry> {
    let url = format!("{}/{}", state.location, file.path());
    let pair = |key: i32, value: Value| json!({"key": key, "value": value});
    let (tag, path, rows, bytes, mut fields) = match content {
        Content::Data => {
            let bounds = |side: usize| {
                let each = file.statistics.iter().filter_map(|own| {
                    Some(pair(own.column, bound_bytes(&own.bounds.as_ref()?[side], *types.get(&own.column)?).into()))
                });
                each.collect_vec()
            };
            let statistics = json!({
                "value_counts": file.statistics.iter().map(|own| pair(own.column, file.rows.into())).collect_vec(),
                "null_value_counts": file.statistics.iter().map(|own| pair(own.column, own.nulls.into())).collect_vec(),
                "lower_bounds": bounds(0),
                "upper_bounds": bounds(1),
            });
            (file.tag, url, file.rows, file.bytes, statistics)
        }
        Content::Deletes => {
            // Equal bounds tell a reader the one data file that they are for.
            let (marks, bounds) = (file.marks?, [pair(FILE_PATH_ID, url.into_bytes().into())]);
            let path = format!("{}/{}", state.location, deletes_path(marks.tag));
            (marks.tag, path, marks.rows, marks.bytes, json!({"lower_bounds": bounds, "upper_bounds": bounds}))
        }
    };
    (fields["content"], fields["file_path"], fields["file_format"]) =
        ((content as i32).into(), path.into(), "PARQUET".into());
    (fields["partition"], fields["record_count"], fields["file_size_in_bytes"]) =
        (json!({}), rows.into(), bytes.into());
    Some(Entry { status: Status::Existing, tag, rows, file: fields })
}

/// In the specification's binary form for a single value.
fn bound_bytes(bound: &Bound, column_type: ColumnType) -> Vec<u8> {
    match (bound, column_type) {
        (Bound::Text(text), _) => text.as_bytes().into(),
        (Bound::Number(number), ColumnType::Decimal { .. }) => num_bigint::BigInt::from(*number).to_signed_bytes_be(),
        (Bound::Number(number), _) => number.to_le_bytes()[..column_type.arrow().primitive_width().unwrap_or(1)].into(),
    }
}

/// An Avro file. `about` is an object of its metadata.
fn encode(schema: &str, mut about: Value, records: impl IntoIterator<Item = Value>) -> Result<Vec<u8>> {
    let schema = Schema::parse_str(schema).or_fail(DOING)?;
    // A file without compression names no codec, and pyiceberg then assumes one.
    let mut writer =
        Writer::with_codec(&schema, Vec::new(), Codec::Deflate(DeflateSettings::default())).or_fail(DOING)?;
    about["format-version"] = 2.into();
    for (key, value) in about.as_object().into_iter().flatten() {
        writer
            .add_user_metadata(key.clone(), value.as_str().map_or_else(|| value.to_string(), Into::into))
            .or_fail(DOING)?;
    }
    for record in records {
        let record = Avro::try_from(record).and_then(|record| record.resolve(&schema)).or_fail(DOING)?;
        writer.append_value(record).or_fail(DOING)?;
    }
    writer.into_inner().or_fail(DOING)
}
