//! A table's current rows as documents, and the mapping that they need.

use annals_core::error::Result;
use annals_core::row::{Heading, Row, ValueKind, rows_as_text};
use annals_core::sink::{TableViews, View};
use annals_core::value::ColumnType::{self, *};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use crate::field_names::field_names;

/// Holds the id of a document's row. The warehouse tells by those which rows have gone.
pub(super) const ID_FIELD: &str = "_annals_id";
/// What a document may not have. They are those of both servers.
const METADATA_FIELDS: &str = "_id _index _type _source _routing _version _seq_no _primary_term _field_names _ignored \
    _ignored_source _nested_path _doc_count _tier _size _tsid _feature _data_stream_timestamp _index_mode _inference_fields";
/// In bytes. The server refuses a whole request for a longer one, and for an empty one.
const LONGEST_ID: usize = 512;
/// As the server's own mapping of text has it.
const LONGEST_KEYWORD: u16 = 256;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Field {
    pub(super) name: String,
    pub(super) field_type: FieldType,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum FieldType {
    Boolean,
    Long,
    UnsignedLong,
    Double,
    Date,
    Keyword,
    Text,
    /// It is only kept in the source.
    Bytes,
}

impl FieldType {
    /// Each is the widest of its kind, since an index must be made anew for another.
    fn of(column_type: ColumnType) -> Self {
        match column_type {
            Boolean => Self::Boolean,
            Integer { bits: 64, signed: false } => Self::UnsignedLong,
            Integer { .. } | Decimal { precision: ..=18, scale: 0 } => Self::Long,
            Decimal { .. } | Float | Double => Self::Double,
            Date | Timestamp | TimestampNs | TimestampTz => Self::Date,
            Time | ColumnType::Duration | Uuid => Self::Keyword,
            Blob => Self::Bytes,
            Unknown | Numeric | Json | Text => Self::Text,
        }
    }

    /// NaN, infinity and a date BC stay in the source, and are not indexed.
    pub(super) fn mapping(self) -> Value {
        match self {
            Self::Double | Self::Date => json!({"type": self, "ignore_malformed": true}),
            Self::Text => {
                json!({"type": self, "fields": {"keyword": {"type": "keyword", "ignore_above": LONGEST_KEYWORD}}})
            }
            Self::Bytes => json!({"type": "keyword", "index": false, "doc_values": false}),
            _ => json!({"type": self}),
        }
    }
}

pub(super) struct Document {
    /// Its key's value, or a JSON array of the texts of a compound key's. Without a key, it is its row's id.
    pub(super) id: String,
    pub(super) source: String,
}

pub(super) struct Documents<'a> {
    view: &'a dyn View,
    types: Vec<ColumnType>,
    /// One for each of the view's columns, and then `ID_FIELD`.
    pub(super) fields: Vec<Field>,
    /// The positions of the key's.
    key: Vec<usize>,
}

impl<'a> Documents<'a> {
    pub(super) fn of(table: &'a TableViews) -> Result<Self> {
        let (names, types): (Vec<_>, Vec<_>) = table.current.columns()?.into_iter().unzip();
        let own = field_names(&names.iter().map(String::as_str).collect_vec(), legal_name);
        let fields = own.into_iter().zip(&types).map(|(name, it)| Field { name, field_type: FieldType::of(*it) });
        Ok(Self {
            view: &*table.current,
            fields: fields.chain([Field { name: ID_FIELD.into(), field_type: FieldType::Long }]).collect(),
            key: table.key.iter().filter_map(|part| names.iter().position(|name| name == part)).collect(),
            types,
        })
    }

    /// Hands over those of the rows with these ids, which must be rising, or else all.
    pub(super) fn read(&self, ids: Option<&[i64]>, take: &mut dyn FnMut(Document) -> Result<()>) -> Result<()> {
        let mut headings = Vec::new();
        self.view.read(&self.types, ids, &mut |rows| {
            let mut ids = rows.ids.iter();
            rows_as_text(&rows.batch, false, |row| {
                if headings.is_empty() {
                    let kinds = row.headings.iter().map(|heading| heading.kind).chain([ValueKind::Number]);
                    headings.extend(
                        self.fields.iter().zip(kinds).map(|(it, kind)| Heading { name: it.name.clone(), kind }),
                    );
                }
                let id = ids.next().map(i64::to_string);
                let cells = &row.cells.iter().copied().chain([id.as_deref()]).collect_vec();
                take(Document { id: self.id_of(cells), source: Row { headings: &headings, cells, marks: "" }.json() })
            })
        })
    }

    fn id_of(&self, cells: &[Option<&str>]) -> String {
        let id = match self.key[..] {
            [] => cells[self.types.len()].unwrap_or_default().into(),
            [only] => cells[only].unwrap_or_default().into(),
            _ => Value::from_iter(self.key.iter().map(|at| cells[*at])).to_string(),
        };
        if (1..=LONGEST_ID).contains(&id.len()) { id } else { format!("#{:032x}", xxh3_128(id.as_bytes())) }
    }
}

/// A dot would make an object of what comes before it, which another column may be called.
fn legal_name(column: &str) -> String {
    match METADATA_FIELDS.split_whitespace().chain([ID_FIELD]).any(|name| name == column) {
        true => format!("{column}_"),
        false => column.replace('.', "_"),
    }
}
