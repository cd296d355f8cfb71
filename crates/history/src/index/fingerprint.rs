//! Hashes of rows, a column at a time.
//!
//! A row's fingerprint is the sum of its values' XXH3 hashes, each seeded by the recipe, the column and its type.
//! NULL adds nothing. So NULL, empty text and column boundaries all differ, a new column leaves old fingerprints
//! valid, and one made by another recipe or under another type just fails to match.

use std::hint::black_box;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StringViewArray};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Int32Type};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::table::Column;

const RECIPE: &str = "annals-1";

/// A column's values as bytes.
pub(crate) struct Cells {
    nulls: Option<NullBuffer>,
    bytes: Buffer,
    layout: CellEncoding,
    seed: u64,
}

enum CellEncoding {
    Fixed(usize),
    /// Each bit stands for a byte of 0 or 1.
    Bits(BooleanBuffer),
    Variable(OffsetBuffer<i32>),
    Views(StringViewArray),
    /// Each row's place in a dictionary.
    Coded(ScalarBuffer<i32>, StringArray),
}

impl Cells {
    /// `array` must have the layout of the column's type, or be packed text.
    pub(crate) fn new(column: &Column, array: &ArrayRef) -> Self {
        Self::known_as(&format!("{} {}", column.id, column.column_type), array)
    }

    /// The same for a column that is not stored, and that `identity` tells from all others.
    pub(crate) fn known_as(identity: &str, array: &ArrayRef) -> Self {
        let (bytes, layout) = match array.data_type() {
            DataType::Utf8 => {
                let texts = array.as_string::<i32>();
                (texts.values().clone(), CellEncoding::Variable(texts.offsets().clone()))
            }
            DataType::Binary => {
                let blobs = array.as_binary::<i32>();
                (blobs.values().clone(), CellEncoding::Variable(blobs.offsets().clone()))
            }
            DataType::Utf8View => (Buffer::default(), CellEncoding::Views(array.as_string_view().clone())),
            DataType::Dictionary(..) => {
                let coded = array.as_dictionary::<Int32Type>();
                (
                    Buffer::default(),
                    CellEncoding::Coded(coded.keys().values().clone(), coded.values().as_string().clone()),
                )
            }
            DataType::Boolean => (Buffer::default(), CellEncoding::Bits(array.as_boolean().values().clone())),
            primitive => {
                let (data, width) = (array.to_data(), primitive.primitive_width().unwrap_or(1));
                (
                    data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width),
                    CellEncoding::Fixed(width),
                )
            }
        };
        let seed = xxh3_64(format!("{RECIPE} {identity}").as_bytes());
        Self { nulls: array.nulls().filter(|nulls| nulls.null_count() > 0).cloned(), bytes, layout, seed }
    }

    #[inline(always)]
    pub(crate) fn get(&self, row: usize) -> Option<&[u8]> {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| match &self.layout {
            CellEncoding::Fixed(width) => &self.bytes[row * width..][..*width],
            CellEncoding::Bits(bits) => &[0, 1][usize::from(bits.value(row))..][..1],
            CellEncoding::Variable(offsets) => &self.bytes[offsets[row] as usize..offsets[row + 1] as usize],
            CellEncoding::Views(texts) => texts.value(row).as_bytes(),
            CellEncoding::Coded(codes, dictionary) => dictionary.value(codes[row] as usize).as_bytes(),
        })
    }

    fn add_to(&self, hashes: &mut [u64]) {
        // A width known at compile time lets XXH3 drop its branches on length.
        match &self.layout {
            CellEncoding::Fixed(4) => self.add(hashes, self.bytes.as_chunks::<4>().0.iter()),
            CellEncoding::Fixed(8) => self.add(hashes, self.bytes.as_chunks::<8>().0.iter()),
            CellEncoding::Fixed(16) => self.add(hashes, self.bytes.as_chunks::<16>().0.iter()),
            CellEncoding::Fixed(width) => self.add(hashes, self.bytes.chunks_exact(*width)),
            CellEncoding::Bits(bits) => {
                let known = [self.hash(&[0]), self.hash(&[1])];
                self.add_with(hashes, bits.iter(), |bit| known[usize::from(bit)]);
            }
            CellEncoding::Variable(offsets) => {
                self.add(hashes, offsets.windows(2).map(|span| &self.bytes[span[0] as usize..span[1] as usize]));
            }
            CellEncoding::Views(texts) => self.add(hashes, texts.bytes_iter()),
            CellEncoding::Coded(codes, dictionary) if dictionary.len() < codes.len() => {
                let known: Vec<_> =
                    (0..dictionary.len()).map(|code| self.hash(dictionary.value(code).as_bytes())).collect();
                self.add_with(hashes, codes.iter(), |code| known[*code as usize]);
            }
            CellEncoding::Coded(codes, dictionary) => {
                self.add_with(hashes, codes.iter(), |code| self.hash(dictionary.value(*code as usize).as_bytes()));
            }
        }
    }

    fn add(&self, hashes: &mut [u64], values: impl Iterator<Item = impl AsRef<[u8]>>) {
        let seed = self.seed;
        // Left to itself, the compiler hashes two numbers at once, and SSE2 multiplies them more slowly.
        self.add_with(
            hashes,
            values,
            #[inline(always)]
            |value| black_box(xxh3_64_with_seed(value.as_ref(), seed)),
        );
    }

    fn add_with<T>(&self, hashes: &mut [u64], values: impl Iterator<Item = T>, hash: impl Fn(T) -> u64) {
        let nulls = self.nulls.as_ref();
        for (row, (sum, value)) in hashes.iter_mut().zip(values).enumerate() {
            if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                *sum = sum.wrapping_add(hash(value));
            }
        }
    }

    #[inline(always)]
    fn hash(&self, value: &[u8]) -> u64 {
        xxh3_64_with_seed(value, self.seed)
    }
}

pub(crate) fn fingerprint(columns: &[Cells], row: usize) -> u64 {
    columns.iter().filter_map(|column| Some(column.hash(column.get(row)?))).fold(0, u64::wrapping_add)
}

pub(crate) fn fingerprints<'a>(columns: impl IntoIterator<Item = &'a Cells>, rows: usize) -> Vec<u64> {
    let mut hashes = vec![0; rows];
    for column in columns {
        column.add_to(&mut hashes);
    }
    hashes
}
