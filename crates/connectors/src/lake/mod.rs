//! Delta and Iceberg tables that follow the warehouse's views.
//!
//! Both are immutable Parquet files, each with a set of rows that are marked as deleted, and a log that is committed by a
//! conditional put. `table` keeps a view's copy in those terms, and `delta` and `iceberg` only write the log.

mod delta;
mod files;
mod iceberg;
mod table;

use std::path::Path;

use annals_core::config::{LakeDeletes, LakeFormat, SinkConfig, duration};
use annals_core::error::Result;
use annals_core::failpoint;
use annals_core::fs::permissions::Readers;
use annals_core::published::entry_name;
use annals_core::sink::{Feed, Sink, View, WarehouseState};

use self::delta::Delta;
use self::files::log::TableLog;
use self::files::state::State;
use self::iceberg::{Catalog, Iceberg};
use self::table::{LakeTable, Rules, STATE_ENDING};
use crate::delivery::Delivery;
use crate::storage::tag::Tag;
use crate::storage::{Storage, StorageOptions};

const DEFAULT_KEEP: &str = "7d";

pub(crate) struct Lake {
    storage: Storage,
    is_delta: bool,
    catalog: Option<Catalog>,
    rules: Rules,
}

impl Lake {
    pub(crate) fn open(
        folder: &Path,
        options: StorageOptions,
        settings: &SinkConfig,
        delivery: Delivery,
    ) -> Result<Self> {
        let storage = Storage::open(folder, &options)?;
        let catalog = settings.catalog.as_ref().map(|catalog| Catalog::new(catalog, &storage, options)).transpose()?;
        let rules = Rules {
            marks: settings.deletes.unwrap_or_default() == LakeDeletes::Mark,
            keep: duration("keep", settings.keep.as_deref().unwrap_or(DEFAULT_KEEP))?,
            delivery,
        };
        Ok(Self { storage, is_delta: settings.format == Some(LakeFormat::Delta), catalog, rules })
    }

    /// Whether annals has ever made the view's table here. Its name may be that of somebody else's.
    fn has_written(&self, view: &dyn View, folder: &Storage) -> Result<bool> {
        match &self.catalog {
            Some(catalog) => iceberg::is_ours(catalog, view.name()),
            None => Ok(folder.list()?.iter().any(|object| Tag::within(&object.name).is_some())),
        }
    }

    /// The states tell whose table it is, so they go last, and a command that is killed leaves the next one its proof.
    fn erase(&self, view: &str, warehouse: &WarehouseState) -> Result<()> {
        let located = self.catalog.as_ref().map(|catalog| catalog.folder_of(view)).transpose()?.flatten();
        let folder = located.clone().map_or_else(|| self.storage.folder(&entry_name(view)), Ok)?;
        let listing = files::log::listing(&folder)?;
        let (states, others): (Vec<_>, Vec<_>) =
            listing.iter().map(String::as_str).partition(|path| path.ends_with(STATE_ENDING));
        let Some(last) = states.iter().max_by_key(|path| Tag::within(path).map(Tag::version)) else { return Ok(()) };
        if State::decode(folder.read(last)?)?.warehouse != warehouse.id {
            return Ok(());
        }
        if let Some((catalog, _)) = self.catalog.as_ref().zip(located) {
            catalog.drop_table(view)?;
        }
        folder.delete(&others)?;
        failpoint::at("lake-erased");
        folder.delete(&states).and_then(|()| folder.remove_empty_folders())
    }

    fn follow(&self, view: &dyn View, warehouse: &WarehouseState) -> Result<()> {
        let folder = self.storage.folder(&entry_name(view.name()))?;
        if !view.is_wanted() && !self.has_written(view, &folder)? {
            return Ok(());
        }
        let _claim = folder.claim(Readers::of(warehouse.path))?;
        let log: &mut dyn TableLog = match self.is_delta {
            true => &mut Delta::new(folder),
            false => &mut Iceberg::new(folder, self.catalog.as_ref(), view.name()),
        };
        LakeTable { log, view, warehouse: warehouse.id, rules: self.rules }.follow()
    }
}

impl Sink for Lake {
    /// One view's failure does not keep the others back, unless the storage is down.
    fn deliver(&mut self, feed: &dyn Feed) -> Result<()> {
        let (warehouse, mut outcome) = (feed.warehouse()?, Ok(()));
        for view in feed.views()? {
            let followed = self.follow(&*view, &warehouse).map_err(|error| error.about(view.name()));
            let is_down =
                followed.as_ref().is_err_and(|error| error.is_outage()) && self.storage.list_entries().is_err();
            outcome = outcome.and(followed);
            if is_down {
                break;
            }
        }
        outcome
    }

    fn remove(&mut self, views: &[String], warehouse: &WarehouseState) -> Result<()> {
        let (_, folders) = self.storage.list_entries()?;
        let may_have = |view: &&String| self.catalog.is_some() || folders.contains(&entry_name(view));
        views
            .iter()
            .filter(may_have)
            .try_for_each(|view| self.erase(view, warehouse).map_err(|error| error.about(view)))
    }
}
