//! A checkpoint: all the actions that make up a version, as Parquet.

use std::sync::Arc;

use annals_core::error::{OrFail, Result};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::ReaderBuilder;
use parquet::arrow::ArrowWriter;
use serde_json::Value;

const DOING: &str = "cannot write a checkpoint";

pub(super) fn encode(actions: &[Value]) -> Result<Vec<u8>> {
    let schema = Arc::new(schema());
    let mut decoder =
        ReaderBuilder::new(schema.clone()).with_batch_size(actions.len()).build_decoder().or_fail(DOING)?;
    let batch = decoder.serialize(actions).and_then(|()| decoder.flush()).or_fail(DOING)?;
    let mut writer = ArrowWriter::try_new(Vec::new(), schema, None).or_fail(DOING)?;
    batch.iter().try_for_each(|batch| writer.write(batch)).and_then(|()| writer.into_inner()).or_fail(DOING)
}

fn schema() -> Schema {
    let of = |data_type: DataType| move |name: &str| Field::new(name, data_type.clone(), true);
    let (text, int, long, flag) = (of(DataType::Utf8), of(DataType::Int32), of(DataType::Int64), of(DataType::Boolean));
    let list = |name: &str| Field::new_list(name, text("element"), true);
    let map =
        |name: &str| Field::new_map(name, "key_value", text("key").with_nullable(false), text("value"), false, true);
    let record = |name: &str, fields: Vec<Field>| Field::new_struct(name, fields, true);
    let vector =
        vec![text("storageType"), text("pathOrInlineDv"), int("offset"), int("sizeInBytes"), long("cardinality")];
    let file = |own: Vec<Field>| {
        let shared = [
            text("path"),
            map("partitionValues"),
            long("size"),
            flag("dataChange"),
            record("deletionVector", vector.clone()),
        ];
        shared.into_iter().chain(own).collect()
    };
    let format = record("format", vec![text("provider"), map("options")]);
    Schema::new(vec![
        record(
            "protocol",
            vec![int("minReaderVersion"), int("minWriterVersion"), list("readerFeatures"), list("writerFeatures")],
        ),
        record(
            "metaData",
            vec![
                text("id"),
                text("name"),
                text("description"),
                format,
                text("schemaString"),
                list("partitionColumns"),
                map("configuration"),
                long("createdTime"),
            ],
        ),
        record("add", file(vec![long("modificationTime"), text("stats"), map("tags")])),
        record("remove", file(vec![long("deletionTimestamp"), flag("extendedFileMetadata")])),
        record("txn", vec![text("appId"), long("version"), long("lastUpdated")]),
    ])
}
