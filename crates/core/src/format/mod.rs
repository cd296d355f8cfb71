//! The formats of files that hold rows.

mod avro;
pub mod delimited;
mod ipc;
pub mod joined;
mod json;
pub mod parquet;
mod typed;
mod xlsx;

use itertools::Itertools;

use self::joined::Joined;
use self::typed::TypedFile;
use crate::config::{Format, Plan};
use crate::error::{Error, Result};
use crate::file::{PartFile, Plain, format_by_name, unknown_format};
use crate::input::Input;

/// Makes a copy of a Parquet file through another reader and writer.
pub type Rewrite = fn(&Plain) -> Result<Plain>;

/// Opens files as one input. Without a `format`, each goes by its name.
pub fn open(label: &str, parts: &[PartFile], format: Option<Format>, plan: &Plan) -> Result<Box<dyn Input>> {
    open_or_rewrite(label, parts, format, plan, None)
}

/// The same, with a second try for a Parquet file that cannot be opened.
pub fn open_or_rewrite(
    label: &str,
    parts: &[PartFile],
    format: Option<Format>,
    plan: &Plan,
    rewrite: Option<Rewrite>,
) -> Result<Box<dyn Input>> {
    let (mut inputs, mut is_sparse) = (Vec::new(), true);
    for part in parts {
        for file in part.file.contents()? {
            let format = format.or_else(|| format_by_name(&file.name)).ok_or_else(|| unknown_format(&file.label))?;
            is_sparse &= matches!(format, Format::Json | Format::Jsonl);
            inputs.push((open_one(file, format, plan, rewrite)?, &part.partition));
        }
    }
    let has_partitions =
        !joined::partition_columns(&parts.iter().map(|part| &part.partition).collect_vec(), plan).is_empty();
    match inputs.pop_if(|_| parts.len() == 1 && !has_partitions) {
        Some((only, _)) if inputs.is_empty() => Ok(only),
        last => Ok(Box::new(Joined::new(label, inputs.into_iter().chain(last).collect(), is_sparse, plan)?)),
    }
}

fn open_one(file: Plain, format: Format, plan: &Plan, rewrite: Option<Rewrite>) -> Result<Box<dyn Input + Send>> {
    Ok(match format {
        Format::Csv | Format::Tsv | Format::Text => Box::new(delimited::Delimited::open(file, format, plan)?),
        Format::Json | Format::Jsonl => Box::new(json::Json::open(file, plan, format == Format::Jsonl)?),
        Format::Parquet => Box::new(parquet::Parquet::open(file, rewrite)?),
        Format::Arrow => Box::new(TypedFile::open(file, ipc::IPC)?),
        Format::Avro => Box::new(TypedFile::open(file, avro::AVRO)?),
        Format::Xlsx => Box::new(xlsx::Xlsx::open(&file, plan)?),
        events => {
            return Err(Error::usage(format!("{events} events are changes, and not a table's rows"))
                .with_hint("use `annals load`"));
        }
    })
}
