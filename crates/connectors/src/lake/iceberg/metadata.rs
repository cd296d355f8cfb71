//! A table's metadata, and a commit's changes to it: as a request to a catalog, or applied to the file.

use annals_core::value::ColumnType;
use itertools::Itertools;
use serde_json::{Value, json};

use super::manifests::{list_path, snapshot_id};
use crate::lake::files::columns::LakeSchema;
use crate::lake::files::state::State;
use crate::storage::tag::Tag;

/// The entry of a snapshot's summary that names its state.
const STATE: &str = "annals-state";
/// The property of a table that annals has made.
const MAKER: &str = "written-by";
/// Partition fields are numbered from the next id on.
const NO_PARTITION_ID: i32 = 999;

fn entries<'a>(metadata: &'a Value, name: &str) -> &'a [Value] {
    metadata[name].as_array().map_or(&[], Vec::as_slice)
}

/// `None` unless annals has made the current snapshot.
pub(super) fn state_of(metadata: &Value) -> Option<Tag> {
    let current =
        entries(metadata, "snapshots").iter().find(|it| it["snapshot-id"] == metadata["current-snapshot-id"])?;
    Tag::within(current["summary"][STATE].as_str()?)
}

pub(super) fn is_ours(metadata: &Value) -> bool {
    metadata["properties"][MAKER] == "annals"
}

pub(super) fn is_new_and_ours(metadata: &Value) -> bool {
    is_ours(metadata) && entries(metadata, "snapshots").is_empty()
}

/// What a table without a snapshot starts from. Its columns may have changed since the catalog made it.
pub(super) fn blank_schema(metadata: &Value, wanted: &LakeSchema) -> LakeSchema {
    let is_same = entries(metadata, "schemas").iter().any(|schema| has_columns(schema, wanted));
    let last_id = if is_same { 0 } else { metadata["last-column-id"].as_i64().unwrap_or_default() as i32 };
    LakeSchema { columns: vec![], last_id }
}

fn has_columns(schema: &Value, wanted: &LakeSchema) -> bool {
    let essence = |schema: &Value| {
        let field = |field: &Value| {
            (field["id"].clone(), field["name"].clone(), field["type"].as_str().map(|it| it.replace(' ', "")))
        };
        entries(schema, "fields").iter().map(field).collect_vec()
    };
    essence(schema) == essence(&schema_json(wanted, 0))
}

fn schema_json(schema: &LakeSchema, id: i64) -> Value {
    let fields = schema.columns.iter().map(|column| {
        json!({"id": column.id, "name": column.name, "required": false, "type": type_name(column.column_type)})
    });
    json!({"type": "struct", "schema-id": id, "fields": fields.collect_vec()})
}

fn type_name(column_type: ColumnType) -> String {
    match column_type {
        ColumnType::Decimal { precision, scale } => return format!("decimal({precision}, {scale})"),
        ColumnType::Boolean => "boolean",
        ColumnType::Integer { bits: 32, .. } => "int",
        ColumnType::Integer { .. } => "long",
        ColumnType::Float => "float",
        ColumnType::Double => "double",
        ColumnType::Date => "date",
        ColumnType::Timestamp => "timestamp",
        ColumnType::TimestampTz => "timestamptz",
        ColumnType::Blob => "binary",
        _ => "string",
    }
    .into()
}

/// The request that has a catalog make a table.
pub(super) fn creation(name: &str, location: &str, schema: &LakeSchema) -> Value {
    let properties = json!({MAKER: "annals", "format-version": "2"});
    json!({"name": name, "location": location, "schema": schema_json(schema, 0), "properties": properties})
}

pub(super) struct Commit<'a> {
    /// The metadata so far.
    base: &'a Value,
    next: &'a State,
    pub(super) schema: Value,
    is_new_schema: bool,
    snapshot: Value,
    /// The ids of the snapshots that can no longer be read.
    expired: Vec<Value>,
}

impl<'a> Commit<'a> {
    pub(super) fn new(base: &'a Value, before: &State, next: &'a State) -> Self {
        let schemas = entries(base, "schemas");
        let known =
            schemas.iter().find(|schema| has_columns(schema, &next.schema)).and_then(|it| it["schema-id"].as_i64());
        let unused = schemas.iter().filter_map(|schema| schema["schema-id"].as_i64()).max().map_or(0, |last| last + 1);
        let schema_id = known.unwrap_or(unused);
        let marks = next.files.iter().filter_map(|file| file.marks).collect_vec();
        let only_adds = before
            .files
            .iter()
            .all(|file| next.files.iter().any(|kept| (kept.tag, kept.marks) == (file.tag, file.marks)));
        let mut snapshot = json!({
            "snapshot-id": snapshot_id(next, next.version()),
            "sequence-number": next.version(),
            "timestamp-ms": next.committed_at.timestamp_millis(),
            "manifest-list": format!("{}/{}", next.location, list_path(next)),
            "schema-id": schema_id,
            "summary": {
                "operation": if only_adds { "append" } else { "overwrite" },
                "total-data-files": next.files.len().to_string(),
                "total-records": next.files.iter().map(|file| file.rows).sum::<u64>().to_string(),
                "total-files-size": next.files.iter().map(|file| file.bytes).chain(marks.iter().map(|it| it.bytes)).sum::<u64>().to_string(),
                "total-delete-files": marks.len().to_string(),
                "total-position-deletes": marks.iter().map(|marks| marks.rows).sum::<u64>().to_string(),
                "total-equality-deletes": "0",
                STATE: next.tag,
            },
        });
        if before.version() > 0 {
            snapshot["parent-snapshot-id"] = base["current-snapshot-id"].clone();
        }
        let is_expired = |old: &&Value| old["sequence-number"].as_u64() < Some(next.oldest_version());
        let expired =
            entries(base, "snapshots").iter().filter(is_expired).map(|old| old["snapshot-id"].clone()).collect();
        Self {
            base,
            next,
            schema: schema_json(&next.schema, schema_id),
            is_new_schema: known.is_none(),
            snapshot,
            expired,
        }
    }

    /// The body of a catalog's commit.
    pub(super) fn request(&self) -> Value {
        let Self { base, schema, snapshot, .. } = self;
        let mut updates = Vec::new();
        if self.is_new_schema {
            updates.push(json!({"action": "add-schema", "schema": schema, "last-column-id": self.next.schema.last_id}));
        }
        if base["current-schema-id"] != schema["schema-id"] {
            updates.push(json!({"action": "set-current-schema", "schema-id": schema["schema-id"]}));
        }
        updates.push(json!({"action": "add-snapshot", "snapshot": snapshot}));
        updates.push(json!({"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": snapshot["snapshot-id"]}));
        // Some catalogs take only one snapshot an update.
        updates.extend(self.expired.iter().map(|id| json!({"action": "remove-snapshots", "snapshot-ids": [id]})));
        let requirements = json!([
            {"type": "assert-table-uuid", "uuid": base["table-uuid"]},
            {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": snapshot["parent-snapshot-id"]},
            {"type": "assert-current-schema-id", "current-schema-id": base["current-schema-id"]},
        ]);
        json!({"requirements": requirements, "updates": updates})
    }

    /// The table's next metadata file.
    pub(super) fn applied(&self) -> Value {
        let Self { base, next, schema, snapshot, .. } = self;
        let kept = entries(base, "snapshots").iter().filter(|old| !self.expired.contains(&old["snapshot-id"]));
        let snapshots = kept.chain([snapshot]).collect_vec();
        let log =
            snapshots.iter().map(|it| json!({"snapshot-id": it["snapshot-id"], "timestamp-ms": it["timestamp-ms"]}));
        let schemas = entries(base, "schemas").iter().chain(self.is_new_schema.then_some(schema));
        json!({
            "format-version": 2,
            "table-uuid": next.table,
            "location": next.location,
            "last-sequence-number": next.version(),
            "last-updated-ms": snapshot["timestamp-ms"],
            "last-column-id": next.schema.last_id,
            "current-schema-id": schema["schema-id"],
            "schemas": schemas.collect_vec(),
            "default-spec-id": 0,
            "partition-specs": [{"spec-id": 0, "fields": []}],
            "last-partition-id": NO_PARTITION_ID,
            "default-sort-order-id": 0,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "properties": {MAKER: "annals"},
            "current-snapshot-id": snapshot["snapshot-id"],
            "refs": {"main": {"snapshot-id": snapshot["snapshot-id"], "type": "branch"}},
            "snapshot-log": log.collect_vec(),
            "snapshots": snapshots,
            "metadata-log": [],
        })
    }
}
