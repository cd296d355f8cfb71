//! What `normalize` and `hash` have done to a column's stored values.

use std::sync::Arc;

use annals_core::config::HashKey;
use annals_core::error::{Error, Result};
use annals_core::value::{ColumnType, Normalization, canonical_json};
use arrow::array::{ArrayRef, AsArray, StringArray};
use serde::{Deserialize, Serialize};

use super::{Column, Table};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Transform {
    pub normalization: Normalization,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hashing: Option<Hashing>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hashing {
    /// `HashKey::check_value`.
    pub key_check: String,
    /// The type that the column had before it was hashed. Later values are read as that too, so that `1.50` stays `1.5`.
    pub read_as: Option<ColumnType>,
}

/// What is stored for each value of a hashed column. `texts` are the canonical ones of values of the type `from`.
pub(crate) fn hashes(
    texts: StringArray,
    from: ColumnType,
    normalization: Normalization,
    key: &HashKey,
) -> Result<ArrayRef> {
    let by_value = |text: &str| match from {
        ColumnType::Json => canonical_json(text),
        ColumnType::Numeric if text.contains('.') => text.trim_end_matches('0').trim_end_matches('.').into(),
        _ => text.into(),
    };
    let texts: ArrayRef = Arc::new(texts.iter().map(|text| text.map(by_value)).collect::<StringArray>());
    Ok(Arc::new(key.hash_all(normalization.apply(&texts, ColumnType::Text)?.as_string())))
}

impl Table {
    /// The text that a column has for a value that a user gives. What is a hash already stays as it is.
    pub fn as_stored(&self, column: &Column, value: &str, key: impl FnOnce() -> Result<HashKey>) -> Result<String> {
        let Some(Transform { normalization, hashing }) = self.transforms.get(&column.id) else {
            return Ok(value.into());
        };
        let texts = StringArray::from(vec![value]);
        let stored = match hashing {
            Some(_) if value.is_empty() || HashKey::is_hash(value) => return Ok(value.into()),
            Some(hashing) => {
                let key = key()?;
                if key.check_value() != hashing.key_check {
                    return Err(Error::usage(format!("the column {} is hashed under another hash_key", column.name))
                        .with_hint("use the key that it was loaded with, or give the hash itself"));
                }
                hashes(texts, hashing.read_as.unwrap_or(ColumnType::Text), *normalization, &key)?
            }
            None => normalization.apply(&(Arc::new(texts) as ArrayRef), ColumnType::Text)?,
        };
        Ok(stored.as_string::<i32>().value(0).into())
    }
}
