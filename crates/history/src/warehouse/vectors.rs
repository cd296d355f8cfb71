//! Reads and fills DuckDB's vectors in place. The duckdb crate's safe ways call into DuckDB for every value, which
//! took a tenth of a first load and a quarter of fetching old rows. No other file may have `unsafe`.
#![expect(unsafe_code)]

use std::error::Error;
use std::ffi::c_char;

use annals_core::error::Result;
use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use duckdb::core::{DataChunkHandle, FlatVector, LogicalTypeId};
use duckdb::ffi::{
    self, duckdb_string_t, duckdb_string_t__bindgen_ty_1 as Cell,
    duckdb_string_t__bindgen_ty_1__bindgen_ty_1 as Pointer, duckdb_string_t__bindgen_ty_1__bindgen_ty_2 as Inlined,
};
use duckdb::vtab::arrow::write_arrow_array_to_vector;

type Outcome = Result<(), Box<dyn Error>>;

/// The longest text that a `duckdb_string_t` holds in itself.
const INLINE: usize = 12;

/// Gives each row's verdict on the 64-bit integers in the first columns of `input`. None may be NULL.
pub(super) fn judge<const COLUMNS: usize>(
    input: &DataChunkHandle,
    mut verdicts: FlatVector,
    verdict: impl Fn([u64; COLUMNS]) -> bool,
) -> Outcome {
    let (rows, columns): (_, [_; COLUMNS]) = (input.len(), std::array::from_fn(|column| input.flat_vector(column)));
    let is_wide =
        |column: &FlatVector| matches!(column.logical_type().id(), LogicalTypeId::UBigint | LogicalTypeId::Bigint);
    if !columns.iter().all(is_wide) || verdicts.logical_type().id() != LogicalTypeId::Boolean {
        return Err("the function takes 64-bit integers".into());
    }
    // SAFETY: a scalar function is given flat vectors of `rows` values, and these have the widths just checked.
    let (columns, verdicts) = unsafe {
        (columns.each_ref().map(|column| column.as_slice_with_len(rows)), verdicts.as_mut_slice_with_len::<u8>(rows))
    };
    for row in 0..rows {
        verdicts[row] = verdict(std::array::from_fn(|column| columns[column][row])).into();
    }
    Ok(())
}

/// `rows` must have the chunk's columns, and no more rows than fit.
pub(super) fn fill(chunk: &mut DataChunkHandle, rows: &RecordBatch) -> Outcome {
    if rows.num_columns() != chunk.num_columns() {
        return Err("the rows have other columns than their table".into());
    }
    for (column, array) in rows.columns().iter().enumerate() {
        // SAFETY: the chunk is live, and has this column.
        let mut vector = unsafe { ffi::duckdb_data_chunk_get_vector(chunk.get_ptr(), column as u64) };
        match array.as_string_opt() {
            Some(texts) => fill_texts(chunk.flat_vector(column), vector, texts)?,
            None => write_arrow_array_to_vector(array, &mut vector)?,
        }
    }
    chunk.set_len(rows.num_rows());
    Ok(())
}

/// The vector is given all the texts as one, and so owns the memory into which each then points.
fn fill_texts(mut vector: FlatVector, raw: ffi::duckdb_vector, texts: &StringArray) -> Outcome {
    if vector.logical_type().id() != LogicalTypeId::Varchar || texts.len() > vector.capacity() {
        return Err("the texts do not fit their column".into());
    }
    let offsets = texts.value_offsets();
    let all = &texts.values()[offsets[0] as usize..offsets[texts.len()] as usize];
    // SAFETY: it is a VARCHAR vector with room for the texts, and Arrow has checked that they are UTF-8.
    let (cells, copy) = unsafe {
        ffi::duckdb_unsafe_vector_assign_string_element_len(raw, 0, all.as_ptr().cast(), all.len() as u64);
        let cells = vector.as_mut_ptr::<duckdb_string_t>();
        (cells, if all.len() > INLINE { (*cells).value.pointer.ptr } else { std::ptr::null_mut() })
    };
    for (row, span) in offsets.windows(2).enumerate() {
        let start = (span[0] - offsets[0]) as usize;
        let text = &all[start..(span[1] - offsets[0]) as usize];
        let length = text.len() as u32;
        let value = match text.first_chunk::<4>().filter(|_| text.len() > INLINE) {
            Some(prefix) => {
                let (prefix, ptr) = (prefix.map(|byte| byte as c_char), copy.wrapping_add(start));
                Cell { pointer: Pointer { length, prefix, ptr } }
            }
            None => Cell {
                inlined: Inlined { length, inlined: padded(&all[start..], text.len()).map(|byte| byte as c_char) },
            },
        };
        // SAFETY: the row is within the vector.
        unsafe { cells.add(row).write(duckdb_string_t { value }) };
    }
    texts.nulls().iter().for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| vector.set_null(row)));
    Ok(())
}

/// The first `length` bytes, and then zeros. A mask is faster than a copy whose length varies.
fn padded(bytes: &[u8], length: usize) -> [u8; INLINE] {
    let mut window = [0; 16];
    match bytes.first_chunk() {
        Some(ahead) => window = (u128::from_le_bytes(*ahead) & ((1 << (8 * length)) - 1)).to_le_bytes(),
        None => window[..length].copy_from_slice(&bytes[..length]),
    }
    std::array::from_fn(|at| window[at])
}
