//! A Bloom filter that DuckDB applies while it scans, so that it decodes the other columns of few rows.
//! It stands in for DuckDB's own, which `connect` turns off.

use std::error::Error;
use std::sync::{Arc, PoisonError, RwLock};

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use duckdb::core::{DataChunkHandle, LogicalTypeId};
use duckdb::vscalar::{ScalarFunctionSignature, VScalar};
use duckdb::vtab::arrow::WritableVector;

use super::{Table, Warehouse, vectors};
use crate::error::Result;

pub(super) const FUNCTION: &str = "_annals_sieve";
/// Of so many rows, a scan decodes most pages anyway.
pub(crate) const MOST_NUMBERS: usize = 4 << 20;
/// A row that passes by mistake has its neighbours decoded too, so even a few numbers get a wide sieve.
const FEWEST_WORDS: usize = 4096;

#[derive(Clone, Default)]
pub(super) struct Sieve(Arc<RwLock<Vec<u64>>>);

/// The word that a number falls in, and the three bits that it sets there. There are two to the power of `size` words.
fn place(number: u64, size: u32) -> (usize, u64) {
    let hash = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bit = |shift: u32| 1 << ((hash >> shift) & 63);
    ((hash >> (64 - size)) as usize, bit(23) | bit(29) | bit(35))
}

impl VScalar for Sieve {
    type State = Self;

    fn invoke(
        Self(words): &Self,
        input: &mut DataChunkHandle,
        output: &mut dyn WritableVector,
    ) -> Result<(), Box<dyn Error>> {
        let words = words.read().unwrap_or_else(PoisonError::into_inner);
        let (words, size) = (words.as_slice(), words.len().max(FEWEST_WORDS).ilog2());
        vectors::judge(input, output.flat_vector(), |number| {
            let (word, bits) = place(number, size);
            words.get(word).is_some_and(|word| word & bits == bits)
        })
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
    pub(crate) fn sieve(&self, numbers: &[u64], values: impl IntoIterator<Item = String>) -> String {
        if numbers.len() > MOST_NUMBERS {
            return "true".into();
        }
        let mut words = vec![0; (numbers.len() * 2 / 3).next_power_of_two().max(FEWEST_WORDS)];
        for number in numbers {
            let (word, bits) = place(*number, words.len().ilog2());
            words[word] |= bits;
        }
        *self.sieve.0.write().unwrap_or_else(PoisonError::into_inner) = words;
        crate::sql::all(values.into_iter().map(|value| format!("{FUNCTION}({value})")))
    }

    /// Deletes those of the table's open rows whose ids `query` gives as `row_id`.
    pub(crate) fn delete_open(&self, table: &Table, query: &str) -> Result<()> {
        // Without a sieve, DuckDB looks up the id of every row of the table among the query's.
        let is_likely = match self.is_on_spark() {
            true => "true".into(),
            false => self.sieve(&self.numbers(&format!("SELECT row_id::UBIGINT FROM ({query})"))?, ["rowid".into()]),
        };
        self.execute(&format!("DELETE FROM {} WHERE {is_likely} AND rowid IN ({query})", table.open()))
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
