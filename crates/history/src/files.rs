//! Opens input files for the engine that is to read them.

use annals_core::config::{EngineKind, Format, Plan};
use annals_core::error::Result;
use annals_core::file::{PartFile, Plain};
use annals_core::input::Input;

use crate::engine::spark::export::Export;
use crate::warehouse::parquet::read_parquet;
use crate::warehouse::{Limits, Warehouse};

/// The parts as one input. Without a `format`, each goes by its name.
pub fn open(label: &str, parts: &[PartFile], format: Option<Format>, plan: &Plan) -> Result<Box<dyn Input>> {
    match plan.engine() {
        EngineKind::Spark => Ok(Box::new(Export::open(label, parts, format, plan)?)),
        EngineKind::Duckdb => annals_core::format::open_or_rewrite(label, parts, format, plan, Some(rewritten)),
    }
}

/// A copy of the file as DuckDB writes it.
fn rewritten(file: &Plain) -> Result<Plain> {
    let (engine, copy) = (Warehouse::bare(Limits::default())?, Plain::spooled(&file.label, |_| Ok(()))?);
    engine.write_parquet(&format!("FROM {}", engine.lossless(&read_parquet([&file.path])?)?), &copy.path).map(|_| copy)
}
