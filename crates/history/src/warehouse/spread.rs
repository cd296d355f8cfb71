//! Reads a column into an array, at the places that another column gives, on all of DuckDB's threads.
//! As a query's result it would be copied twice and put in place by one thread, which takes nearly twice as long.

use std::error::Error;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock};

use annals_core::error::{self, Result};
use duckdb::core::{DataChunkHandle, LogicalTypeId};
use duckdb::vscalar::{ScalarFunctionSignature, VScalar};
use duckdb::vtab::arrow::WritableVector;

use super::{Warehouse, vectors};

pub(super) const FUNCTION: &str = "_annals_spread";

#[derive(Clone, Default)]
pub(super) struct Spread(Arc<RwLock<Places>>);

#[derive(Default)]
struct Places {
    first: i64,
    values: Vec<AtomicU64>,
}

impl Spread {
    fn replace(&self, places: Places) -> Places {
        std::mem::replace(&mut self.0.write().unwrap_or_else(PoisonError::into_inner), places)
    }
}

impl VScalar for Spread {
    type State = Self;

    /// Says of each row whether it had a place.
    fn invoke(
        Self(places): &Self,
        input: &mut DataChunkHandle,
        output: &mut dyn WritableVector,
    ) -> Result<(), Box<dyn Error>> {
        let places = places.read().unwrap_or_else(PoisonError::into_inner);
        let (first, values) = (places.first.cast_unsigned(), places.values.as_slice());
        vectors::judge(input, output.flat_vector(), |[number, value]| {
            let place = usize::try_from(number.wrapping_sub(first)).ok().and_then(|place| values.get(place));
            place.inspect(|place| place.store(value.max(1), Relaxed)).is_some()
        })
    }

    fn signatures() -> Vec<ScalarFunctionSignature> {
        let pair = vec![LogicalTypeId::Bigint.into(), LogicalTypeId::UBigint.into()];
        vec![ScalarFunctionSignature::exact(pair, LogicalTypeId::Boolean.into())]
    }

    /// Or DuckDB could run it on a dictionary's entries in place of the rows.
    fn volatile() -> bool {
        true
    }
}

impl Warehouse {
    /// `query` gives a number and a UBIGINT in each row. Returns the latter for each of `count` numbers from `first`
    /// on. Zero stands for a number that no row has, so a row's own zero or NULL comes back as one.
    pub fn spread(&self, query: &str, first: i64, count: usize) -> Result<Vec<u64>> {
        // The compiler makes this conversion and the one back in place, so no page is touched before the scan.
        self.spread.replace(Places { first, values: vec![0; count].into_iter().map(AtomicU64::new).collect() });
        // In a WHERE clause, the function could run before the query's own conditions.
        let strays = self.count(&format!(
            "SELECT count(*) FILTER ({FUNCTION}(CAST(n AS BIGINT), coalesce(v, 0::UBIGINT)) IS NOT true) FROM ({query}) t(n, v)"
        ));
        let values = self.spread.replace(Places::default()).values;
        match strays? {
            0 => Ok(values.into_iter().map(AtomicU64::into_inner).collect()),
            _ => Err(error::Error::failed("a stored key is NULL, or outside the range that the warehouse gave")
                .with_hint("`annals check` shows whether the table is damaged")),
        }
    }
}
