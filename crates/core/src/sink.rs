//! The contract between the warehouse and a destination that is kept up to date with it.
//!
//! After its runs have committed, a command hands each sink a [`Feed`]. The sink takes from it what suits its
//! destination: each table's changes in sequence, the rows of each view that have changed since its copy, or whole
//! datasets of which it skips the partitions that it has.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;

use crate::config::ChangeMode;
use crate::error::Result;
use crate::value::ColumnType;
use crate::value::time::Time;

/// A destination. It never touches the warehouse.
///
/// A command may fail or be killed at any point of a delivery, and the next one offers the same again. So a sink must
/// tolerate a repeat, and may call nothing committed before it is durable.
pub trait Sink {
    /// Brings the destination up to the feed's end.
    fn deliver(&mut self, feed: &dyn Feed) -> Result<()>;

    /// Erases its copies of views that `annals drop` or `alter` has taken away, if this warehouse wrote them. It comes
    /// before each delivery, with every such view there has ever been, so it must be quick for those that it lacks.
    fn remove(&mut self, views: &[String], warehouse: &WarehouseState) -> Result<()>;
}

/// The warehouse, as one sink sees it.
pub trait Feed {
    /// Offers the backlog of each table that names the sink. `take` returns the sequence number up to which the sink
    /// has then committed, which becomes its offset. One table's failure does not keep the others back.
    fn offer_changes(&self, take: &mut dyn FnMut(&dyn Backlog) -> Result<i64>) -> Result<()>;

    fn warehouse(&self) -> Result<WarehouseState<'_>>;

    /// The sink's tables. It also has other tables from which something was erased, since the sink may have had them
    /// once.
    fn tables(&self) -> Result<Vec<TableViews<'_>>>;

    /// The published views of those.
    fn views(&self) -> Result<Vec<Box<dyn View + '_>>> {
        Ok(self.tables()?.into_iter().flat_map(|table| table.published).collect())
    }

    fn datasets(&self) -> Result<Vec<Box<dyn Dataset + '_>>>;

    /// Writes a new DuckDB file of the views and macros of the sink's tables, over the files of their datasets.
    fn write_views(&self, files: &ViewFiles, path: &Path) -> Result<()>;
}

/// The changes of one table that follow a sink's offset.
pub trait Backlog {
    /// The topic that the table names, or else its own name.
    fn topic(&self) -> &str;

    fn mode(&self) -> ChangeMode;

    /// Those of a batch.
    fn columns(&self) -> Vec<(String, ColumnType)>;

    /// The positions of the key's columns in a batch.
    fn key(&self) -> Vec<usize>;

    /// The sequence number of the last.
    fn end(&self) -> i64;

    /// Hands them over in sequence. A batch has the kind of change, the table's columns, and the time.
    fn read(&self, take: &mut dyn FnMut(&RecordBatch) -> Result<()>) -> Result<()>;
}

/// Which warehouse a feed is of, and how far that has come.
pub struct WarehouseState<'a> {
    pub id: &'a str,
    /// What is made of it must be no more readable than this file.
    pub path: &'a Path,
    pub format: u64,
    pub last_run: i64,
    /// Stands for all that has been erased or ignored. A copy that was made under another has some of that.
    pub withheld: String,
    /// The feed has every table and the catalog, so the commands can read a copy of it.
    pub is_whole: bool,
}

/// A table, by the views of it that a sink can copy. They are all at one position.
pub struct TableViews<'a> {
    pub name: String,
    /// The names of its key's columns. A table without a key has none, and only its rows' ids tell them apart.
    pub key: Vec<String>,
    pub live_keys: u64,
    /// The time before which no question can be answered, and the refusal that says why.
    pub horizon: Option<(Time, String)>,
    /// Those of its strategy.
    pub published: Vec<Box<dyn View + 'a>>,
    /// `T_current`, which has just the source's columns.
    pub current: Box<dyn View + 'a>,
    /// Its versions, if it has a past and no published view has them. Analysts know no such view.
    pub private_versions: Option<Box<dyn View + 'a>>,
}

/// What one row of a view stands for.
#[derive(Clone, PartialEq)]
pub enum Grain {
    /// A live key, with its present values.
    CurrentRow,
    /// A key, with other values than those.
    Key,
    Version(Validity),
    /// Something that happened to a key, at the time in the named column. Only such rows share their ids.
    Change {
        changed_at: String,
    },
}

/// The names of the columns that a view of versions adds to the source's.
#[derive(Clone, PartialEq)]
pub struct Validity {
    pub from: String,
    pub to: String,
    /// It has the row's id.
    pub version_id: String,
    /// What `to` has while a version is open, if that is not NULL.
    pub open_end: Option<Time>,
}

/// A view that analysts read, for a sink that keeps a copy of it row by row.
///
/// Each row has an id, which is no column. Several rows may share one, and they then come and go together.
pub trait View {
    fn name(&self) -> &str;

    /// Whether the sink is to have it. If not, a copy need only lose what has been erased.
    fn is_wanted(&self) -> bool;

    fn columns(&self) -> Result<Vec<(String, ColumnType)>>;

    fn grain(&self) -> Grain;

    /// Whether a column of the type `TimestampNs` has a value that microseconds cannot hold.
    fn has_nanoseconds(&self, column: &str) -> Result<bool>;

    /// How far its table has come. The sink commits it with the rows.
    fn position(&self) -> &str;

    /// Stands for all that has been erased from its table, or ignored.
    fn withheld(&self) -> &str;

    fn changes_since(&self, position: &str) -> Result<Changed>;

    /// Hands over the rows that have these ids, which must be rising, or else all. Each column is cast to its entry in
    /// `types`. The rows of one id follow each other.
    fn read(
        &self,
        types: &[ColumnType],
        ids: Option<&[i64]>,
        take: &mut dyn FnMut(ViewRows) -> Result<()>,
    ) -> Result<()>;
}

/// What has become of a view's rows since a position.
pub enum Changed {
    /// Only the rows with these ids, which are rising, may have come, gone or changed. None of them was final.
    Rows(Vec<i64>),
    /// The past was rewritten, or the table altered or made anew, so only a comparison of the digests can tell.
    Unknown,
    /// The position is not in this warehouse's past: a copy of the warehouse has gone another way, or further.
    Diverged,
}

pub struct ViewRows {
    pub batch: RecordBatch,
    pub ids: Vec<i64>,
    /// One for each row. A column that is NULL adds nothing to it.
    pub digests: Vec<u64>,
    /// Only a rewrite of the past can change them.
    pub is_final: bool,
}

/// A view that analysts read, or a private relation that the macros or the commands need in order to read a copy.
pub trait Dataset {
    fn name(&self) -> &str;

    fn is_private(&self) -> bool;

    /// While this stays the same, so do the definitions of its table's views and macros.
    fn definition(&self) -> &str;

    /// How far its table has come. It is empty if it has none.
    fn position(&self) -> &str;

    /// `earlier` are its partitions at an earlier position, which spare it reading what cannot have changed since.
    /// An empty dataset has one partition, for its columns.
    fn partitions(&self, position: &str, earlier: &[Partition]) -> Result<Vec<Partition>>;

    /// Writes each of the named partitions to a new file, and returns how many rows each has. The warehouse does it,
    /// which spares the way through Arrow.
    fn write_parquet(&self, partitions: &[(&str, PathBuf)]) -> Result<Vec<u64>>;
}

#[derive(Clone, PartialEq)]
pub struct Partition {
    /// `current`, or a month.
    pub name: String,
    /// While this stays the same, so do the columns and the rows.
    pub digest: String,
}

/// Where the readers of a file of views find the datasets.
pub struct ViewFiles {
    /// An absolute path or a URL, as a glob.
    pub root: String,
    /// For each dataset, by whether it is private and by its name: its files from the root, as globs.
    pub datasets: BTreeMap<(bool, String), Vec<String>>,
}
