//! A Bloom filter that DuckDB applies while it scans, so that it decodes the other columns of few rows.
//! It stands in for DuckDB's own, which `connect` turns off.

use std::error::Error;
use std::sync::{Arc, PoisonError, RwLock};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, UInt8Type, UInt64Type};
use duckdb::vscalar::{ArrowFunctionSignature, VArrowScalar};

use super::Warehouse;
use crate::error::Result;

pub(super) const FUNCTION: &str = "_annals_sieve";
/// Of so many rows, a scan decodes most pages anyway.
pub(crate) const MOST_NUMBERS: usize = 4 << 20;

#[derive(Clone, Default)]
pub(super) struct Sieve(Arc<RwLock<Vec<u64>>>);

/// The word that a number falls in, and the four bits that it sets there.
fn place(number: u64, words: usize) -> (usize, u64) {
    let product = u128::from(number) * 0x9e37_79b9_7f4a_7c15;
    let hash = (product >> 64) as u64 ^ product as u64;
    let bit = |shift: u32| 1 << ((hash >> shift) & 63);
    ((((hash >> 32) * words as u64) >> 32) as usize, bit(0) | bit(6) | bit(12) | bit(18))
}

impl VArrowScalar for Sieve {
    type State = Self;

    fn invoke(Self(words): &Self, input: RecordBatch) -> Result<Arc<dyn Array>, Box<dyn Error>> {
        let words = words.read().unwrap_or_else(PoisonError::into_inner);
        let passes = |number| {
            let (word, bits) = place(number, words.len());
            u8::from(words.get(word).is_some_and(|word| word & bits == bits))
        };
        // Not booleans, which the duckdb crate hands over one at a time.
        Ok(Arc::new(input.column(0).as_primitive::<UInt64Type>().unary::<_, UInt8Type>(passes)))
    }

    fn signatures() -> Vec<ArrowFunctionSignature> {
        vec![ArrowFunctionSignature::exact(vec![DataType::UInt64], DataType::UInt8)]
    }
}

impl Warehouse {
    /// A condition that holds if all of `values` are among `numbers`, and seldom otherwise. Each value must be a
    /// UBIGINT from one column. It lasts until the next call.
    pub(crate) fn sieve(&self, numbers: &[u64], values: impl IntoIterator<Item = String>) -> String {
        if numbers.len() > MOST_NUMBERS {
            return "true".into();
        }
        let mut words = vec![0; numbers.len() / 2 + 1];
        for number in numbers {
            let (word, bits) = place(*number, words.len());
            words[word] |= bits;
        }
        *self.sieve.0.write().unwrap_or_else(PoisonError::into_inner) = words;
        crate::sql::all(values.into_iter().map(|value| format!("{FUNCTION}({value}) = 1")))
    }

    /// The numbers for a sieve, from a query whose columns are UBIGINT.
    pub(crate) fn numbers(&self, sql: &str) -> Result<Vec<u64>> {
        let mut numbers = Vec::new();
        self.stream(&format!("{sql} LIMIT {MOST_NUMBERS} + 1"), |batch| {
            batch.columns().iter().for_each(|column| numbers.extend(column.as_primitive::<UInt64Type>().values()));
            Ok(())
        })?;
        Ok(numbers)
    }
}
