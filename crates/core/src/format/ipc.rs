//! Arrow IPC, as a file, which Feather is too, or as a stream.

use std::io::BufReader;

use arrow::ipc::reader::{FileReader, StreamReader};

use super::typed::{Batches, TypedFormat};
use crate::error::Result;
use crate::file::Plain;
use crate::panics::decoding;

pub(super) const IPC: TypedFormat = TypedFormat { name: "Arrow IPC", read };
const FILE_MAGIC: &[u8] = b"ARROW1";
/// Without it, a stream that was cut between two batches would look whole.
const END_OF_STREAM: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];

fn read(file: &Plain, wanted: Option<Vec<usize>>) -> Result<Batches> {
    let (is_file, bytes) = (file.first_bytes(FILE_MAGIC.len())? == FILE_MAGIC, BufReader::new(file.open()?));
    if !is_file && file.last_bytes(END_OF_STREAM.len())? != END_OF_STREAM {
        return Err(IPC.damaged(file, "it lacks its end"));
    }
    let opened = decoding(|| match is_file {
        true => FileReader::try_new(bytes, wanted).map(|reader| Box::new(reader) as Batches),
        false => StreamReader::try_new(bytes, wanted).map(|reader| Box::new(reader) as _),
    });
    opened.map_err(|error| IPC.damaged(file, error))
}
