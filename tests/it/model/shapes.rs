//! The rows that each strategy's views must have, worked out from the naive model's versions.

use std::collections::BTreeMap;

use annals::{Layout, Strategy};

use super::naive::{COLUMNS, Day, Model, Version};
use super::random::date;

/// By column name. A NULL is left out.
pub(super) type Row = BTreeMap<String, String>;

pub(super) const MAX_VALUES: usize = 3;

fn row<const N: usize>(mut row: Row, cells: [(&str, Option<String>); N]) -> Row {
    row.extend(cells.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
    row
}

fn of_source(key: u32, version: &Version) -> Row {
    let named: [_; 5] = std::array::from_fn(|column| (COLUMNS[column], version.values[column].clone()));
    row(of_key(key), named)
}

fn of_key(key: u32) -> Row {
    [("id".into(), key.to_string())].into()
}

/// Each view or macro call, with the key's rows in it.
pub(super) fn expected(
    model: &Model,
    (strategy, layout): (Strategy, Option<Layout>),
    key: u32,
    probe: Day,
) -> Vec<(String, Vec<Row>)> {
    let versions = model.versions(key);
    let open = versions.last().filter(|version| version.to.is_none());
    let current: Vec<_> = open.iter().map(|version| of_source(key, version)).collect();
    let with_validity = |version: &Version| {
        let (from, to, open) = (date(version.from), version.to.map(date), version.to.is_none().to_string());
        row(of_source(key, version), [("valid_from", Some(from)), ("valid_to", to), ("is_current", Some(open))])
    };
    let history = versions.iter().map(with_validity).collect();
    let mut views = match strategy {
        Strategy::NewRow => vec![("t", history)],
        Strategy::HistoryTable => vec![("t", current.clone()), ("t_history", history)],
        Strategy::NewColumn => {
            vec![("t", current.iter().map(|now| widened(model, now.clone(), &versions, layout)).collect())]
        }
        Strategy::ChangeTable => {
            vec![
                ("t", versions.iter().take(1).map(|first| of_source(key, first)).collect()),
                ("t_changes", changes(model, key, &versions)),
            ]
        }
        _ => vec![("t", current.clone())],
    };
    views.push(("t_current", current));
    let in_force = versions.iter().filter(|version| version.from <= probe && version.to.is_none_or(|to| probe < to));
    let as_of = (format!("t_as_of('{}')", date(probe)), in_force.map(|version| of_source(key, version)).collect());
    views
        .into_iter()
        .map(|(name, rows)| (name.into(), rows))
        .chain((strategy != Strategy::Overwrite).then_some(as_of))
        .collect()
}

fn widened(model: &Model, mut wide: Row, versions: &[Version], layout: Option<Layout>) -> Row {
    for (column, name) in COLUMNS.into_iter().enumerate().filter(|(column, _)| model.is_tracked(*column)) {
        let mut values = Model::values_of(versions, column);
        if layout == Some(Layout::Append) {
            values.drain((MAX_VALUES - 1).min(values.len() - 1)..values.len() - 1);
            wide.remove(name);
            for (slot, (_, value)) in (1..).zip(values) {
                wide = row(wide, [(&if slot == 1 { name.into() } else { format!("{name}_{slot}") }, value)]);
            }
        } else if let [.., (_, previous), (day, _)] = &values[..] {
            wide = row(
                wide,
                [(&format!("{name}_previous"), previous.clone()), (&format!("{name}_changed_at"), Some(date(*day)))],
            );
        }
    }
    wide
}

fn changes(model: &Model, key: u32, versions: &[Version]) -> Vec<Row> {
    let event =
        |day, change: &str| row(of_key(key), [("changed_at", Some(date(day))), ("change", Some(change.into()))]);
    let born = versions.iter().filter(|version| versions.iter().all(|other| other.to != Some(version.from)));
    let ended =
        versions.iter().filter_map(|version| version.to).filter(|to| versions.iter().all(|other| other.from != *to));
    let mut rows: Vec<_> =
        born.map(|version| event(version.from, "new")).chain(ended.map(|to| event(to, "deleted"))).collect();
    for (column, name) in COLUMNS.into_iter().enumerate().filter(|(column, _)| model.is_tracked(*column)) {
        for pair in Model::values_of(versions, column).windows(2) {
            let cells =
                [("attribute", Some(name.into())), ("old_value", pair[0].1.clone()), ("new_value", pair[1].1.clone())];
            rows.push(row(event(pair[1].0, "changed"), cells));
        }
    }
    rows
}
