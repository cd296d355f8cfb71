//! A set of numbers that DuckDB consults while it scans, so that it decodes the other columns of few rows.
//! It stands in for DuckDB's Bloom filter, which `connect` turns off.

use std::error::Error;
use std::sync::{Arc, PoisonError, RwLock};

use annals_core::error::{self, Result};
use arrow::datatypes::DataType;
use duckdb::core::{DataChunkHandle, LogicalTypeId};
use duckdb::vscalar::{ScalarFunctionSignature, VScalar};
use duckdb::vtab::arrow::WritableVector;
use itertools::Itertools;

use super::{Warehouse, vectors};

pub(super) const FUNCTION: &str = "_annals_sieve";
/// Of so many rows, a scan decodes most pages anyway.
pub(crate) const MOST_NUMBERS: usize = 4 << 20;
/// A row that passes by mistake has its neighbours decoded too, so even a few numbers get a wide filter.
const FEWEST_WORDS: usize = 4096;
/// Numbers that lie this close get a bit each, in 8 MiB at most. Ids are mostly stored in order, so a scan then reads
/// the bits in order too.
const WIDEST_EXACT: u64 = 1 << 26;

#[derive(Clone, Default)]
pub(super) struct SemiJoinFilter(Arc<RwLock<FilterBits>>);

#[derive(Default)]
struct FilterBits {
    words: Vec<u64>,
    /// If there is one, each number from this one on has a bit of its own. Otherwise the words are a Bloom filter.
    least: Option<u64>,
}

impl FilterBits {
    fn of(numbers: &[u64]) -> Self {
        let range = numbers.iter().map(|number| number.cast_signed()).minmax().into_option();
        if let Some((least, greatest)) = range.filter(|(least, greatest)| greatest.abs_diff(*least) < WIDEST_EXACT) {
            let mut words = vec![0; greatest.abs_diff(least) as usize / 64 + 1];
            for offset in numbers.iter().map(|number| number.wrapping_sub(least.cast_unsigned())) {
                words[offset as usize / 64] |= 1 << (offset % 64);
            }
            return Self { words, least: Some(least.cast_unsigned()) };
        }
        let mut words = vec![0; (numbers.len() * 2 / 3).next_power_of_two().max(FEWEST_WORDS)];
        for number in numbers {
            let (word, bits) = place(*number, words.len().ilog2());
            words[word] |= bits;
        }
        Self { words, least: None }
    }
}

/// The word that a number falls in, and the three bits that it sets there. There are two to the power of `size` words.
fn place(number: u64, size: u32) -> (usize, u64) {
    let hash = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bit = |shift: u32| 1 << ((hash >> shift) & 63);
    ((hash >> (64 - size)) as usize, bit(23) | bit(29) | bit(35))
}

impl VScalar for SemiJoinFilter {
    type State = Self;

    fn invoke(
        Self(filter): &Self,
        input: &mut DataChunkHandle,
        output: &mut dyn WritableVector,
    ) -> Result<(), Box<dyn Error>> {
        let filter = filter.read().unwrap_or_else(PoisonError::into_inner);
        let (words, size) = (filter.words.as_slice(), filter.words.len().max(FEWEST_WORDS).ilog2());
        let has = |word: usize, bits: u64| words.get(word).is_some_and(|word| word & bits == bits);
        match filter.least {
            Some(least) => vectors::judge(input, output.flat_vector(), |[number]| {
                let offset = number.wrapping_sub(least);
                has((offset / 64) as usize, 1 << (offset % 64))
            }),
            None => vectors::judge(input, output.flat_vector(), |[number]| {
                let (word, bits) = place(number, size);
                has(word, bits)
            }),
        }
    }

    fn signatures() -> Vec<ScalarFunctionSignature> {
        let taking =
            |number: LogicalTypeId| ScalarFunctionSignature::exact(vec![number.into()], LogicalTypeId::Boolean.into());
        vec![taking(LogicalTypeId::UBigint), taking(LogicalTypeId::Bigint)]
    }
}

impl Warehouse {
    /// A condition that holds if all of `values` are among `numbers`, and seldom otherwise. Each value must be a
    /// BIGINT or UBIGINT from one column, and never NULL. It lasts until the next call.
    pub fn semi_join_filter(&self, numbers: &[u64], values: impl IntoIterator<Item = String>) -> String {
        if numbers.len() > MOST_NUMBERS {
            return "true".into();
        }
        *self.semi_join.0.write().unwrap_or_else(PoisonError::into_inner) = FilterBits::of(numbers);
        annals_core::sql::all(values.into_iter().map(|value| format!("{FUNCTION}({value})")))
    }

    /// The numbers for a filter, from a query whose columns are BIGINT or UBIGINT.
    pub fn numbers(&self, sql: &str) -> Result<Vec<u64>> {
        let mut numbers = Vec::new();
        self.stream(&format!("{sql} LIMIT {MOST_NUMBERS} + 1"), |batch| {
            for column in batch.columns() {
                match column.data_type() {
                    DataType::Int64 | DataType::UInt64 => {
                        numbers.extend(&column.to_data().buffer::<u64>(0)[..column.len()]);
                    }
                    other => return Err(error::Error::failed(format!("a semi-join filter takes no {other}"))),
                }
            }
            Ok(())
        })?;
        Ok(numbers)
    }
}
