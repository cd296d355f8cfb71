//! The schema that Kafka Connect has for an Avro schema, as far as the types of a row's columns go.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use itertools::Itertools;
use serde_json::{Value, json};

use super::schema::{Kind, Logical, NodeId, Schema};

/// The fields in which a Debezium envelope has its rows.
const ROWS: [&str; 2] = ["before", "after"];

/// Any other record than the message and its rows is a column of JSON, whose fields need no types.
pub(super) fn schema(schema: &Schema, root: NodeId) -> Value {
    let with_fields = |id, field: &dyn Fn(&str, NodeId) -> Value| {
        let mut described = of_value(schema, id);
        if let Some(Kind::Record(fields)) = only_branch(schema, id).map(|id| &schema.nodes[id].kind) {
            let has_values = |(_, id): &&(String, NodeId)| !matches!(schema.nodes[*id].kind, Kind::Null);
            let named = |(name, id): &(String, NodeId)| {
                let mut described = field(name, *id);
                described["field"] = json!(name);
                described
            };
            described["fields"] = fields.iter().filter(has_values).map(named).collect();
        }
        described
    };
    with_fields(root, &|name, id| match ROWS.contains(&name) {
        true => with_fields(id, &|_, column| of_value(schema, column)),
        false => of_value(schema, id),
    })
}

/// What a value is if it is not null. `None` for a union that leaves a choice.
fn only_branch(schema: &Schema, id: NodeId) -> Option<NodeId> {
    let Kind::Union(branches) = &schema.nodes[id].kind else { return Some(id) };
    branches.iter().copied().filter(|branch| !matches!(schema.nodes[*branch].kind, Kind::Null)).exactly_one().ok()
}

fn of_value(schema: &Schema, id: NodeId) -> Value {
    let Some(own) = only_branch(schema, id) else { return json!({"type": "string"}) };
    let node = &schema.nodes[own];
    let plain = match node.kind {
        Kind::Boolean => "boolean",
        Kind::Int => "int32",
        Kind::Long => "int64",
        Kind::Float => "float",
        Kind::Double => "double",
        Kind::Bytes | Kind::Fixed(_) => "bytes",
        Kind::Null | Kind::String | Kind::Enum(_) | Kind::Union(_) => "string",
        Kind::Array(_) => "array",
        Kind::Map(_) => "map",
        Kind::Record(_) => "struct",
    };
    let mut described = node.logical.map_or_else(|| json!({"type": plain}), of_logical);
    described["optional"] = json!(own != id);
    for name in ["type", "name", "parameters", "default"] {
        if let Some(value) = node.attributes.get(&format!("connect.{name}")) {
            described[name] = value.clone();
        }
    }
    match node.kind {
        // Items of several types stay as they are written.
        Kind::Array(items) if only_branch(schema, items).is_some() => described["items"] = of_value(schema, items),
        // Avro writes a default's bytes as a character each.
        Kind::Bytes => {
            if let Some(Value::String(default)) = described.get_mut("default") {
                *default = BASE64_STANDARD.encode(default.chars().map(|byte| byte as u8).collect_vec());
            }
        }
        _ => {}
    }
    described
}

/// The type of Connect's or Debezium's that is stored as this one should be. Each takes a value as text too.
fn of_logical(logical: Logical) -> Value {
    let (kind, name) = match logical {
        Logical::Decimal { precision, scale } => {
            let parameters = json!({"scale": scale.to_string(), "connect.decimal.precision": precision.to_string()});
            return json!({"type": "bytes", "name": "Decimal", "parameters": parameters});
        }
        Logical::BigDecimal => ("struct", "VariableScaleDecimal"),
        Logical::Uuid => ("string", "Uuid"),
        Logical::Date => ("int32", "Date"),
        Logical::Time { .. } => ("int64", "MicroTime"),
        Logical::Timestamp { unit: 1, .. } => ("int64", "NanoTimestamp"),
        Logical::Timestamp { is_local: true, .. } => ("int64", "MicroTimestamp"),
        Logical::Timestamp { is_local: false, .. } => ("string", "ZonedTimestamp"),
        Logical::Duration => ("string", "Interval"),
    };
    json!({"type": kind, "name": name})
}
