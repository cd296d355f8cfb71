//! The views that a sink can copy row by row. A row's id is the `version_id` of the version that it comes from.

use std::rc::Rc;

use annals_core::config::Strategy;
use annals_core::error::{OrFail, Result};
use annals_core::sink::{Changed, Grain, TableViews, Validity, View, ViewRows};
use annals_core::sql::ident;
use annals_core::value::ColumnType;
use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::Int64Type;
use itertools::Itertools;

use super::position::{Since, Standing};
use crate::dialect::DUCKDB;
use crate::index::fingerprint::{Cells, fingerprints};
use crate::views;

const CURRENT: &str = "_current";
/// The suffix of the versions of a strategy that shows none. The warehouse has no such view.
const VERSIONS: &str = "_versions";
/// It starts the names of those, and of their added columns, since the source's may be called as the usual ones are.
const PRIVATE: &str = "_annals_";

pub(super) struct TableView<'a> {
    standing: Rc<Standing<'a>>,
    suffix: &'static str,
    name: String,
    is_wanted: bool,
}

impl<'a> TableView<'a> {
    pub(super) fn all(standing: Standing<'a>, is_wanted: bool) -> TableViews<'a> {
        let standing = Rc::new(standing);
        let table = &standing.table;
        let view = |prefix: &str, suffix: &'static str| -> Box<dyn View + 'a> {
            let name = format!("{prefix}{}{suffix}", table.name);
            Box::new(Self { name, standing: standing.clone(), suffix, is_wanted })
        };
        let hides_versions = matches!(table.strategy(), Strategy::NewColumn | Strategy::ChangeTable);
        TableViews {
            name: table.name.clone(),
            key: if table.settings.is_keyless() { vec![] } else { table.visible_key() },
            live_keys: standing.live_keys(),
            horizon: table.horizon(),
            published: views::published_suffixes(table.strategy()).iter().map(|(suffix, _)| view("", suffix)).collect(),
            current: view("", CURRENT),
            private_versions: hides_versions.then(|| view(PRIVATE, VERSIONS)),
        }
    }

    /// Its query, with `_annals_version` and `_annals_ended` too. It reads `only` the segments that meet a condition.
    fn query(&self, only: Option<&str>) -> Result<String> {
        let Standing { warehouse, table, .. } = &*self.standing;
        if self.suffix != VERSIONS {
            return views::with_origin(warehouse, table, self.suffix, only);
        }
        let Validity { from, to, version_id, .. } = private_validity();
        Ok(format!(
            "SELECT {}, v.valid_from AS {from}, v.valid_to AS {to}, v.version_id AS {version_id},
                    v.version_id AS _annals_version, v.valid_to IS NOT NULL AS _annals_ended
             FROM {} v",
            table.all_named("v"),
            views::versions_in(DUCKDB, table, only)
        ))
    }

    fn relation(&self) -> Result<String> {
        Ok(match self.suffix {
            VERSIONS => format!("(SELECT * EXCLUDE (_annals_version, _annals_ended) FROM ({}))", self.query(None)?),
            _ => format!("main.{}", ident(&self.name)),
        })
    }

    /// A condition on a segment `s` that holds for those which these versions' rows are made of, and for few others.
    fn filter(&self, ids: &[i64]) -> Result<String> {
        let Standing { warehouse, table, .. } = &*self.standing;
        let numbers = ids.iter().map(|id| id.cast_unsigned()).collect_vec();
        let is_wanted = warehouse.semi_join_filter(&numbers, ["s.version_id".into()]);
        if !table.shows_newest_in_past() && !matches!(table.strategy(), Strategy::NewColumn | Strategy::ChangeTable) {
            return Ok(is_wanted);
        }
        // These views look at all of a key's versions.
        let (segments, key) = (table.segments_where(DUCKDB, None, &is_wanted), format!("hash({})", table.keys("s")));
        Ok(warehouse.semi_join_filter(&warehouse.numbers(&format!("SELECT {key} FROM {segments} s"))?, [key]))
    }
}

impl View for TableView<'_> {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    fn columns(&self) -> Result<Vec<(String, ColumnType)>> {
        let described = self.standing.warehouse.describe(&self.relation()?)?;
        described.into_iter().map(|(name, column_type)| Ok((name, column_type.parse()?))).collect()
    }

    fn grain(&self) -> Grain {
        let table = &self.standing.table;
        let name = |added| table.settings.column_name(added).to_owned();
        match (table.strategy(), self.suffix) {
            (_, VERSIONS) => Grain::Version(private_validity()),
            (Strategy::NewRow, "") | (_, "_history") => Grain::Version(Validity {
                from: name("valid_from"),
                to: name("valid_to"),
                version_id: name("version_id"),
                open_end: table.settings.open_end_time(),
            }),
            (_, "_changes") => Grain::Change { changed_at: name("changed_at") },
            (Strategy::NewColumn | Strategy::ChangeTable, "") => Grain::Key,
            _ => Grain::CurrentRow,
        }
    }

    fn has_nanoseconds(&self, column: &str) -> Result<bool> {
        let sql = format!("SELECT count(*) FROM {} WHERE epoch_ns({}) % 1000 <> 0", self.relation()?, ident(column));
        Ok(self.standing.warehouse.count(&sql)? > 0)
    }

    fn position(&self) -> &str {
        &self.standing.text
    }

    fn withheld(&self) -> &str {
        &self.standing.withheld
    }

    fn changes_since(&self, position: &str) -> Result<Changed> {
        let Standing { warehouse, table, .. } = &*self.standing;
        let mut versions = match self.standing.since(position)? {
            Since::Nothing => return Ok(Changed::Rows(vec![])),
            Since::Restated => return Ok(Changed::Unknown),
            Since::Diverged => return Ok(Changed::Diverged),
            Since::InOrder(segments) => segments.versions,
        };
        if table.shows_newest_in_past() {
            let (segments, same_key) = (table.segments(None), table.same_key("s", "c"));
            versions = format!(
                "SELECT version_id FROM {segments} s SEMI JOIN (FROM {segments} WHERE version_id IN ({versions})) c ON {same_key}"
            );
        }
        let mut ids = Vec::new();
        warehouse.stream(&versions, |batch| {
            ids.extend(batch.column(0).as_primitive::<Int64Type>().values());
            Ok(())
        })?;
        ids.sort_unstable();
        ids.dedup();
        Ok(Changed::Rows(ids))
    }

    fn read(
        &self,
        types: &[ColumnType],
        ids: Option<&[i64]>,
        take: &mut dyn FnMut(ViewRows) -> Result<()>,
    ) -> Result<()> {
        let Standing { warehouse, table, .. } = &*self.standing;
        let names = self.columns()?.into_iter().map(|(name, _)| name).collect_vec();
        let values = names.iter().zip(types).map(|(name, to)| format!("CAST({} AS {})", ident(name), to.sql()));
        let sql = format!(
            "SELECT _annals_version, _annals_ended AND {}, {} FROM ({}) {}",
            !table.shows_newest_in_past(),
            values.format(", "),
            self.query(ids.map(|ids| self.filter(ids)).transpose()?.as_deref())?,
            if self.suffix == "_changes" { "ORDER BY _annals_version" } else { "" }
        );
        let each = |batch: RecordBatch| {
            let (own, finals) = (batch.column(0).as_primitive::<Int64Type>().values(), batch.column(1).as_boolean());
            for is_final in [false, true] {
                let is_wanted = |(id, found): (&i64, bool)| {
                    found == is_final && ids.is_none_or(|ids| ids.binary_search(id).is_ok())
                };
                let wanted = BooleanArray::from(own.iter().zip(finals.values()).map(is_wanted).collect_vec());
                if wanted.true_count() > 0 {
                    let rows = filter_record_batch(&batch, &wanted).or_fail("selecting rows")?;
                    take(with_digests(&rows, &names, types, is_final)?)?;
                }
            }
            Ok(())
        };
        warehouse.stream(&sql, each).map(drop)
    }
}

fn private_validity() -> Validity {
    let [from, to, version_id] = ["valid_from", "valid_to", "version_id"].map(|name| format!("{PRIVATE}{name}"));
    Validity { from, to, version_id, open_end: None }
}

/// `rows` has the id, whether the row is final, and then the view's columns.
fn with_digests(rows: &RecordBatch, names: &[String], types: &[ColumnType], is_final: bool) -> Result<ViewRows> {
    let typed = rows.columns()[2..].iter().zip(types).map(|(values, to)| cast(values, &to.arrow()));
    let columns: Vec<_> = typed.collect::<Result<_, _>>().or_fail("converting rows")?;
    let cells = names.iter().zip(&columns).map(|(name, values)| Cells::known_as(name, values)).collect_vec();
    Ok(ViewRows {
        ids: rows.column(0).as_primitive::<Int64Type>().values().to_vec(),
        digests: fingerprints(&cells, rows.num_rows()),
        batch: RecordBatch::try_from_iter(names.iter().zip(columns)).or_fail("converting rows")?,
        is_final,
    })
}
