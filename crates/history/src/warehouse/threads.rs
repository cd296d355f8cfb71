//! How many threads work at each step.
//!
//! With several in DuckDB, an insert of less than a row group is stored twice: by the thread that read it, and again
//! when the threads' rows are merged. With one, it is stored once, and no other thread spins while it waits.

use std::ops::Range;
use std::thread;

use annals_core::error::{Error, OrFail, Result};

use super::{DOING, Warehouse};

/// At 1,000 rows, stopping the threads costs as much as it saves. More than these fill a row group, which is merged
/// as it is.
const FASTER_ALONE: Range<u64> = 2048..122_880;

impl Warehouse {
    /// Leaves DuckDB one thread, if that inserts `rows` at a time faster, until `use_all_threads`.
    pub fn use_threads_for(&self, rows: u64) -> Result<()> {
        self.set_alone(FASTER_ALONE.contains(&rows))
    }

    pub fn use_all_threads(&self) -> Result<()> {
        self.set_alone(false)
    }

    fn set_alone(&self, alone: bool) -> Result<()> {
        if self.is_alone.get() != alone {
            self.execute(&format!("SET threads = {}", if alone { 1 } else { self.threads }))?;
            self.is_alone.set(alone);
        }
        Ok(())
    }

    /// Looks something up on a second connection, which sees what is committed, while this one does its `own`.
    /// DuckDB gives a small query only one core.
    pub fn side_by_side<A: Send, B>(
        &self,
        look_up: impl FnOnce(&Self) -> Result<A> + Send,
        own: impl FnOnce() -> Result<B>,
    ) -> Result<(A, B)> {
        if self.threads == 1 {
            return Ok((look_up(self)?, own()?));
        }
        let (second, path, format) = (self.flushed()?.try_clone().or_fail(DOING)?, self.path.clone(), self.format);
        thread::scope(|scope| {
            let looking = scope.spawn(|| {
                let mut second = Self::over(second, 1);
                (second.path, second.format) = (path, format);
                second.execute("USE warehouse").and_then(|()| look_up(&second))
            });
            let own = own()?;
            Ok((looking.join().map_err(Error::of_panic)??, own))
        })
    }

    /// Lets DuckDB insert or stream rows on all cores, in any order.
    pub fn unordered<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.execute("SET preserve_insertion_order = false")?;
        let done = work()?;
        self.execute("RESET preserve_insertion_order").map(|()| done)
    }
}
