//! Avro's object container files: a header with the schema, then blocks of records, each followed by the header's marker.
//!
//! arrow-avro decodes the records. Its own reader of blocks takes a file that was cut off for a whole one, never returns
//! from a block whose count is too low, and unpacks without a limit.

use std::io::{BufRead, BufReader, Read};

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::{DECIMAL256_MAX_PRECISION, SchemaRef};
use arrow::error::ArrowError;
use arrow_avro::compression::CompressionCodec;
use arrow_avro::reader::{Decoder, DecoderMode, HeaderInfo, ReaderBuilder, read_header_info};
use arrow_avro::schema::{AvroSchema, SchemaStore};
use serde_json::Value;

use super::typed::{Batches, TypedFormat};
use crate::error::{Error, Result};
use crate::file::{LONGEST_ROW, Plain};
use crate::input::{BATCH_BYTES, BATCH_ROWS};
use crate::panics::decoding;

pub(super) const AVRO: TypedFormat = TypedFormat { name: "Avro container", read };
/// Writers end a block at about 64 KB, but never within a record.
const LARGEST_BLOCK: u64 = 4 * LONGEST_ROW as u64;

type Fault = Box<dyn std::error::Error + Send + Sync>;

struct Container {
    input: Box<dyn BufRead + Send>,
    codec: Option<CompressionCodec>,
    marker: [u8; 16],
    decoder: Decoder,
    wanted: Option<Vec<usize>>,
    /// The one that is being read, unpacked, and how far that has come.
    block: Vec<u8>,
    offset: usize,
    records_left: u64,
}

fn read(file: &Plain, wanted: Option<Vec<usize>>) -> Result<Batches> {
    let mut input = Box::new(BufReader::new(file.open()?));
    let header = decoding(|| read_header_info(&mut input)).map_err(|error| AVRO.damaged(file, error))?;
    let (codec, marker) = (header.compression().map_err(|error| AVRO.damaged(file, error))?, header.sync());
    let decoder = decoding(|| decoder(&header)).map_err(|error| {
        Error::refused(format!("{} has a schema that annals cannot read ({error})", file.label))
            .with_hint("write its rows as records, of a type that does not contain itself")
    })?;
    Ok(Box::new(Container { input, codec, marker, decoder, wanted, block: Vec::new(), offset: 0, records_left: 0 }))
}

fn decoder(header: &HeaderInfo) -> Result<Decoder, Fault> {
    let (mut schema, mut schemas) = (serde_json::from_str(&header.writer_schema()?.json_string)?, SchemaStore::new());
    cap_precision(&mut schema);
    let fingerprint = schemas.register(AvroSchema::new(schema.to_string()))?;
    let builder = ReaderBuilder::new().with_writer_schema_store(schemas).with_active_fingerprint(fingerprint);
    Ok(builder.with_decoder_mode(DecoderMode::UnframedDatum).with_batch_size(BATCH_ROWS).build_decoder()?)
}

/// BigQuery declares a BIGNUMERIC with one digit more than Arrow allows, though its values fit Arrow's 256 bits.
fn cap_precision(schema: &mut Value) {
    match schema {
        Value::Array(types) => types.iter_mut().for_each(cap_precision),
        Value::Object(attributes) => {
            if let Some(precision) = attributes.get_mut("precision")
                && precision.as_u64() > Some(DECIMAL256_MAX_PRECISION.into())
            {
                *precision = DECIMAL256_MAX_PRECISION.into();
            }
            attributes.values_mut().for_each(cap_precision);
        }
        _ => {}
    }
}

impl Container {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>, Fault> {
        let mut bytes = 0;
        while !self.decoder.batch_is_full() && bytes < BATCH_BYTES {
            if self.records_left > 0 {
                let length = self.decoder.decode(&self.block[self.offset..])?;
                (self.offset, self.records_left, bytes) = (self.offset + length, self.records_left - 1, bytes + length);
            } else if self.offset < self.block.len() {
                return Err("a block has more records than it counts".into());
            } else if self.input.fill_buf()?.is_empty() {
                break;
            } else {
                self.next_block()?;
            }
        }
        Ok(match (self.decoder.flush()?, &self.wanted) {
            (Some(rows), Some(wanted)) => Some(rows.project(wanted)?),
            (rows, _) => rows,
        })
    }

    fn next_block(&mut self) -> Result<(), Fault> {
        let (count, size, mut marker) = (self.length()?, self.length()?, [0; 16]);
        let packed = within_limit((&mut self.input).take(size))?;
        if self.input.read_exact(&mut marker).is_err() || marker != self.marker {
            return Err("a block lacks its end".into());
        }
        let block = match self.codec {
            None => packed,
            Some(CompressionCodec::Deflate) => within_limit(flate2::read::DeflateDecoder::new(&*packed))?,
            Some(CompressionCodec::ZStandard) => within_limit(zstd::Decoder::new(&*packed)?)?,
            Some(CompressionCodec::Bzip2) => within_limit(bzip2::read::BzDecoder::new(&*packed))?,
            Some(CompressionCodec::Snappy) => unsnap(&packed)?,
            Some(_) => return Err("its codec is none of deflate, snappy, zstandard and bzip2".into()),
        };
        (self.block, self.offset, self.records_left) = (block, 0, count);
        Ok(())
    }

    /// A long that cannot be negative: seven bits a byte, the lowest first, after one for the sign.
    fn length(&mut self) -> Result<u64, Fault> {
        let (mut bits, mut byte) = (0, [0]);
        for shift in (0..u64::BITS).step_by(7) {
            self.input.read_exact(&mut byte).map_err(|_| "a block lacks its end")?;
            bits |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 && bits & 1 == 0 {
                return Ok(bits >> 1);
            }
        }
        Err("a block has no valid length".into())
    }
}

fn within_limit(input: impl Read) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    input.take(LARGEST_BLOCK + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_BLOCK { Err(too_large()) } else { Ok(bytes) }
}

fn too_large() -> Fault {
    format!("a block is over the limit of {} MiB", LARGEST_BLOCK >> 20).into()
}

/// Such a block ends in the CRC-32 of what it unpacks to.
fn unsnap(block: &[u8]) -> Result<Vec<u8>, Fault> {
    let (packed, checksum) = block.split_last_chunk().ok_or("a block lacks its checksum")?;
    if snap::raw::decompress_len(packed)? as u64 > LARGEST_BLOCK {
        return Err(too_large());
    }
    let bytes = snap::raw::Decoder::new().decompress_vec(packed)?;
    if crc32fast::hash(&bytes) == u32::from_be_bytes(*checksum) {
        Ok(bytes)
    } else {
        Err("a block's checksum is wrong".into())
    }
}

impl Iterator for Container {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().map_err(|fault| ArrowError::AvroError(fault.to_string())).transpose()
    }
}

impl RecordBatchReader for Container {
    fn schema(&self) -> SchemaRef {
        self.decoder.schema()
    }
}
