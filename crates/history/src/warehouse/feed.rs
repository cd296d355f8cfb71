//! Rows from Rust as a table function, which DuckDB inserts on all cores. An appender uses one.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use annals_core::error::{self, Result};
use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use duckdb::core::{DataChunkHandle, LogicalTypeHandle, LogicalTypeId};
use duckdb::vtab::{BindInfo, InitInfo, TableFunctionInfo, VTab, to_duckdb_logical_type};

use super::{Warehouse, vectors};

pub(super) const FUNCTION: &str = "_annals_feed";
/// The size of DuckDB's vectors.
const CHUNK_ROWS: usize = 2048;
/// Sixteen chunks a thread may be waiting, so one of long values has fewer rows.
const CHUNK_BYTES: usize = 1 << 20;

pub(super) struct Feed {
    columns: Vec<(String, DataType)>,
    chunks: Mutex<Option<Receiver<RecordBatch>>>,
}

/// A table function is given no state but its arguments, so it finds its feed here by number.
static FEEDS: Mutex<BTreeMap<i64, Arc<Feed>>> = Mutex::new(BTreeMap::new());

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl VTab for Feed {
    type BindData = Arc<Self>;
    type InitData = ();

    fn parameters() -> Option<Vec<LogicalTypeHandle>> {
        Some(vec![LogicalTypeId::Bigint.into()])
    }

    fn bind(bind: &BindInfo) -> Result<Arc<Self>, Box<dyn Error>> {
        let feed = locked(&FEEDS).get(&bind.get_parameter(0).to_int64()).cloned().ok_or("there is no such feed")?;
        for (name, data_type) in &feed.columns {
            bind.add_result_column(name, to_duckdb_logical_type(data_type)?);
        }
        Ok(feed)
    }

    fn init(init: &InitInfo) -> Result<(), Box<dyn Error>> {
        init.set_max_threads(u16::MAX.into());
        Ok(())
    }

    fn func(call: &TableFunctionInfo<Self>, output: &mut DataChunkHandle) -> Result<(), Box<dyn Error>> {
        let next = locked(&call.get_bind_data().chunks).as_ref().and_then(|chunks| chunks.recv().ok());
        match next {
            Some(chunk) => vectors::fill(output, &chunk)?,
            None => output.set_len(0),
        }
        Ok(())
    }
}

impl Warehouse {
    /// Runs `statement` on the relation that it is given, whose rows `produce` sends from another thread, in any order.
    pub fn feed(
        &self,
        columns: Vec<(String, DataType)>,
        statement: impl FnOnce(&str) -> String,
        produce: impl FnOnce(&dyn Fn(RecordBatch) -> Result<()>) -> Result<()> + Send,
    ) -> Result<()> {
        static NUMBERS: AtomicI64 = AtomicI64::new(0);
        let (number, (sender, chunks)) = (NUMBERS.fetch_add(1, Relaxed), sync_channel(16 * self.threads));
        let feed = Arc::new(Feed { columns, chunks: Mutex::new(Some(chunks)) });
        locked(&FEEDS).insert(number, feed.clone());
        let stopped = || error::Error::failed("storing the rows stopped");
        let send = move |rows: RecordBatch| {
            let count = rows.num_rows();
            let step = (CHUNK_BYTES * count / rows.get_array_memory_size().max(1)).clamp(1, CHUNK_ROWS);
            let chunk = |start: usize| rows.slice(start, step.min(count - start));
            (0..count).step_by(step).try_for_each(|start| sender.send(chunk(start))).map_err(|_| stopped())
        };
        std::thread::scope(|scope| {
            let producer = scope.spawn(move || produce(&send));
            let statement = statement(&format!("{FUNCTION}({number})"));
            let stored = self.unordered(|| self.execute(&statement));
            // If the statement failed, this lets the producer go.
            locked(&feed.chunks).take();
            locked(&FEEDS).remove(&number);
            stored.and(producer.join().map_err(error::Error::of_panic)?)
        })
    }
}
