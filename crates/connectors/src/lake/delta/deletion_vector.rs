//! A file with one deletion vector: a version, the vector's size, the vector, and its checksum.

use annals_core::error::{Error, OrFail, Result};
use roaring::{RoaringBitmap, RoaringTreemap};
use serde_json::{Value, json};

use crate::lake::files::state::Marks;

const FILE_VERSION: u8 = 1;
/// Starts a vector in Roaring's portable format for 64 bits.
const MAGIC: [u8; 4] = 1_681_511_377u32.to_le_bytes();
/// The bytes of the file before the vector, and after it.
const HEAD: usize = 5;
const TAIL: usize = 4;

pub(super) fn encode(rows: &RoaringBitmap) -> Result<Vec<u8>> {
    let mut vector = MAGIC.to_vec();
    RoaringTreemap::from_bitmaps([(0, rows.clone())])
        .serialize_into(&mut vector)
        .or_fail("cannot write a deletion vector")?;
    let [size, checksum] = [vector.len() as u32, crc32fast::hash(&vector)].map(u32::to_be_bytes);
    Ok([&[FILE_VERSION], &size[..], &vector, &checksum].concat())
}

pub(super) fn decode(file: &[u8]) -> Result<RoaringBitmap> {
    let read = || {
        let (vector, checksum) = file.get(HEAD..)?.split_last_chunk::<TAIL>()?;
        let rows = RoaringTreemap::deserialize_from(vector.strip_prefix(&MAGIC)?).ok()?;
        let (_, rows) = rows.bitmaps().next()?;
        (crc32fast::hash(vector).to_be_bytes() == *checksum).then(|| rows.clone())
    };
    read().ok_or_else(|| {
        Error::failed("a deletion vector is damaged").with_hint("delete it, to have the table written anew")
    })
}

/// How an action names the vector.
pub(super) fn descriptor(marks: Marks) -> Value {
    json!({
        "storageType": "u",
        "pathOrInlineDv": z85::encode(marks.tag.0.as_bytes()),
        "offset": size_of_val(&FILE_VERSION),
        "sizeInBytes": marks.bytes - (HEAD + TAIL) as u64,
        "cardinality": marks.rows,
    })
}
