//! Hashes of rows, a column at a time.
//!
//! A row's fingerprint is the sum of its values' XXH3 hashes, each seeded by the recipe, the column and its type.
//! NULL adds nothing. So NULL, empty text and column boundaries all differ, a new column leaves old fingerprints
//! valid, and one made by another recipe or under another type just fails to match.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::warehouse::Column;

const RECIPE: &str = "annals-1";

/// A column's values as bytes.
pub(super) struct Cells {
    nulls: Option<NullBuffer>,
    bytes: Buffer,
    layout: Layout,
    seed: u64,
}

enum Layout {
    Fixed(usize),
    Variable(OffsetBuffer<i32>),
}

impl Cells {
    /// `array` must have the layout of the column's type.
    pub(super) fn new(column: &Column, array: &ArrayRef) -> Self {
        let (bytes, layout) = match array.data_type() {
            DataType::Utf8 => {
                let texts = array.as_string::<i32>();
                (texts.values().clone(), Layout::Variable(texts.offsets().clone()))
            }
            DataType::Binary => {
                let blobs = array.as_binary::<i32>();
                (blobs.values().clone(), Layout::Variable(blobs.offsets().clone()))
            }
            DataType::Boolean => (array.as_boolean().values().iter().map(u8::from).collect(), Layout::Fixed(1)),
            primitive => {
                let (data, width) = (array.to_data(), primitive.primitive_width().unwrap_or(1));
                (data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width), Layout::Fixed(width))
            }
        };
        let seed = xxh3_64(format!("{RECIPE} {} {}", column.id, column.column_type).as_bytes());
        Self { nulls: array.nulls().filter(|nulls| nulls.null_count() > 0).cloned(), bytes, layout, seed }
    }

    pub(super) fn get(&self, row: usize) -> Option<&[u8]> {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| match &self.layout {
            Layout::Fixed(width) => &self.bytes[row * width..][..*width],
            Layout::Variable(offsets) => &self.bytes[offsets[row] as usize..offsets[row + 1] as usize],
        })
    }

    fn add_to(&self, hashes: &mut [u64]) {
        // A width known at compile time lets XXH3 drop its branches on length.
        match &self.layout {
            Layout::Fixed(1) => self.add(hashes, self.bytes.as_chunks::<1>().0.iter()),
            Layout::Fixed(4) => self.add(hashes, self.bytes.as_chunks::<4>().0.iter()),
            Layout::Fixed(8) => self.add(hashes, self.bytes.as_chunks::<8>().0.iter()),
            Layout::Fixed(16) => self.add(hashes, self.bytes.as_chunks::<16>().0.iter()),
            Layout::Fixed(width) => self.add(hashes, self.bytes.chunks_exact(*width)),
            Layout::Variable(offsets) => {
                self.add(hashes, offsets.windows(2).map(|span| &self.bytes[span[0] as usize..span[1] as usize]));
            }
        }
    }

    fn add(&self, hashes: &mut [u64], values: impl Iterator<Item = impl AsRef<[u8]>>) {
        for (row, (hash, value)) in hashes.iter_mut().zip(values).enumerate() {
            if self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                *hash = hash.wrapping_add(xxh3_64_with_seed(value.as_ref(), self.seed));
            }
        }
    }
}

pub(super) fn fingerprints<'a>(columns: impl IntoIterator<Item = &'a Cells>, rows: usize) -> Vec<u64> {
    let mut hashes = vec![0; rows];
    for column in columns {
        column.add_to(&mut hashes);
    }
    hashes
}
