//! An Avro schema, with the attributes in which Kafka Connect keeps its own types.
//!
//! apache-avro drops those from a primitive type, and Debezium's dates and times are primitives that have no others.

use std::collections::HashMap;

use serde_json::{Map, Value};

/// A place in `Schema::nodes`. A named type may contain itself.
pub(super) type NodeId = usize;

pub(super) struct Schema {
    pub(super) nodes: Vec<Node>,
    pub(super) root: NodeId,
}

pub(super) struct Node {
    pub(super) kind: Kind,
    /// Only if Connect has not named the type, whose own forms then hold.
    pub(super) logical: Option<Logical>,
    /// Those whose names start with `connect.`.
    pub(super) attributes: Map<String, Value>,
}

pub(super) enum Kind {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum(Vec<String>),
    Array(NodeId),
    Map(NodeId),
    Union(Vec<NodeId>),
    Record(Vec<(String, NodeId)>),
}

/// A unit is in nanoseconds.
#[derive(Clone, Copy)]
pub(super) enum Logical {
    Decimal {
        precision: u64,
        scale: i32,
    },
    /// Each value has its own scale.
    BigDecimal,
    Uuid,
    Date,
    Time {
        unit: i64,
    },
    Timestamp {
        unit: i64,
        is_local: bool,
    },
    Duration,
}

#[derive(Default)]
struct Parser {
    nodes: Vec<Node>,
    /// By their full names.
    named: HashMap<String, NodeId>,
}

impl Schema {
    /// The last text is the schema. The others have named types that it refers to, each after those that it needs.
    pub(super) fn parse(texts: &[String]) -> Result<Self, String> {
        let (mut parser, mut root) = (Parser::default(), None);
        for text in texts {
            root = Some(parser.node(&serde_json::from_str(text).map_err(|_| "is not JSON")?, "")?);
        }
        Ok(Self { root: root.ok_or("is empty")?, nodes: parser.nodes })
    }

    /// What a datum may be: the branches if it is a union, and else just its type.
    pub(super) fn roots(&self) -> &[NodeId] {
        match &self.nodes[self.root].kind {
            Kind::Union(branches) => branches,
            _ => std::slice::from_ref(&self.root),
        }
    }
}

impl Parser {
    fn node(&mut self, definition: &Value, namespace: &str) -> Result<NodeId, String> {
        let kind = match definition {
            Value::Array(branches) => {
                Kind::Union(branches.iter().map(|it| self.node(it, namespace)).collect::<Result<_, _>>()?)
            }
            Value::Object(_) if !definition["type"].is_string() => return self.node(&definition["type"], namespace),
            _ => match definition.as_str().or(definition["type"].as_str()).ok_or("has a type without a name")? {
                "null" => Kind::Null,
                "boolean" => Kind::Boolean,
                "int" => Kind::Int,
                "long" => Kind::Long,
                "float" => Kind::Float,
                "double" => Kind::Double,
                "bytes" => Kind::Bytes,
                "string" => Kind::String,
                "array" => Kind::Array(self.node(&definition["items"], namespace)?),
                "map" => Kind::Map(self.node(&definition["values"], namespace)?),
                "record" | "error" | "enum" | "fixed" if definition.is_object() => {
                    return self.named_node(definition, namespace);
                }
                name => {
                    let found = self.named.get(&full_name(name, namespace)).or(self.named.get(name));
                    return found.copied().ok_or_else(|| format!("does not define the type {name}"));
                }
            },
        };
        self.nodes.push(Node::new(kind, definition));
        Ok(self.nodes.len() - 1)
    }

    fn named_node(&mut self, definition: &Value, namespace: &str) -> Result<NodeId, String> {
        let name = definition["name"].as_str().ok_or("has a type without a name")?;
        let (name, id) = (full_name(name, definition["namespace"].as_str().unwrap_or(namespace)), self.nodes.len());
        let lacks = |part: &str| format!("gives {name} no valid {part}");
        self.named.insert(name.clone(), id);
        self.nodes.push(Node::new(Kind::Null, definition));
        let kind = match definition["type"].as_str() {
            Some("fixed") => {
                Kind::Fixed(serde::Deserialize::deserialize(&definition["size"]).map_err(|_| lacks("size"))?)
            }
            Some("enum") => {
                Kind::Enum(serde::Deserialize::deserialize(&definition["symbols"]).map_err(|_| lacks("symbols"))?)
            }
            _ => {
                let (namespace, mut fields) = (name.rsplit_once('.').unwrap_or_default().0, Vec::new());
                for field in definition["fields"].as_array().ok_or_else(|| lacks("fields"))? {
                    let name = field["name"].as_str().ok_or_else(|| lacks("fields"))?;
                    fields.push((name.into(), self.node(&field["type"], namespace)?));
                }
                Kind::Record(fields)
            }
        };
        self.nodes[id] = Node::new(kind, definition);
        Ok(id)
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.into() } else { format!("{namespace}.{name}") }
}

impl Node {
    fn new(kind: Kind, definition: &Value) -> Self {
        let all = definition.as_object().into_iter().flatten();
        let attributes: Map<_, _> = all
            .filter(|(name, _)| name.starts_with("connect."))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        let logical = if attributes.contains_key("connect.name") { None } else { Logical::of(&kind, definition) };
        Self { kind, logical, attributes }
    }
}

impl Logical {
    /// As the specification asks, one that is unknown or invalid is ignored.
    fn of(kind: &Kind, definition: &Value) -> Option<Self> {
        let name = definition["logicalType"].as_str()?;
        let (name, unit) = [("-millis", 1_000_000), ("-micros", 1000), ("-nanos", 1)]
            .into_iter()
            .find_map(|(suffix, unit)| Some((name.strip_suffix(suffix)?, Some(unit))))
            .unwrap_or((name, None));
        Some(match (name, kind, unit) {
            ("decimal", Kind::Bytes | Kind::Fixed(_), None) => Self::Decimal {
                precision: definition["precision"].as_u64()?,
                scale: definition["scale"].as_u64().unwrap_or(0).try_into().ok()?,
            },
            ("big-decimal", Kind::Bytes, None) => Self::BigDecimal,
            ("uuid", Kind::String | Kind::Fixed(16), None) => Self::Uuid,
            ("date", Kind::Int, None) => Self::Date,
            ("time", Kind::Int | Kind::Long, Some(unit @ 1000..)) => Self::Time { unit },
            ("timestamp", Kind::Long, Some(unit)) => Self::Timestamp { unit, is_local: false },
            ("local-timestamp", Kind::Long, Some(unit)) => Self::Timestamp { unit, is_local: true },
            ("duration", Kind::Fixed(12), None) => Self::Duration,
            _ => return None,
        })
    }
}
