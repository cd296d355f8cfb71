//! A SQL function that gives equal text for equal JSON values, however each is written.

use std::error::Error;
use std::sync::Arc;

use annals_core::error::Result;
use annals_core::value::canonical_json;
use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use duckdb::vscalar::{ArrowFunctionSignature, VArrowScalar};

/// It takes a VARCHAR, and gives one.
pub(crate) const FUNCTION: &str = "annals_json_value";

pub(super) struct JsonValue;

impl VArrowScalar for JsonValue {
    type State = ();

    fn invoke((): &(), input: RecordBatch) -> Result<ArrayRef, Box<dyn Error>> {
        let texts = cast(input.column(0), &DataType::Utf8)?;
        Ok(Arc::new(texts.as_string::<i32>().iter().map(|text| text.map(canonical_json)).collect::<StringArray>()))
    }

    fn signatures() -> Vec<ArrowFunctionSignature> {
        vec![ArrowFunctionSignature::exact(vec![DataType::Utf8], DataType::Utf8)]
    }
}
