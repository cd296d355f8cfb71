//! One table's redo statements as changes. A column that an update does not name is unchanged.

use std::collections::HashMap;
use std::sync::Arc;

use annals_core::change::{Cell, Change, Row, Shape};
use annals_core::config::{Plan, same_name};
use annals_core::input::SourceColumn;
use annals_core::value::ColumnType;
use itertools::Itertools;

use super::statement::{Statement, Value, Verb};

const NO_KEY: &str = "have Oracle log it: ALTER TABLE ... ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS";

pub(crate) struct RedoDecoder<'a> {
    pub(super) plan: &'a Plan,
    shape: Arc<Shape>,
    /// Each name that was met, with its place in the shape. `None` if it is ignored.
    places: HashMap<String, Option<usize>>,
    /// In this transaction, the row that was last written under each key.
    holders: HashMap<Vec<Option<Vec<u8>>>, String>,
}

impl<'a> RedoDecoder<'a> {
    /// `columns` are those that the table is known to have. Any other is added when it is met.
    pub(crate) fn new(plan: &'a Plan, mut columns: Vec<SourceColumn>) -> Self {
        // No statement need name an ignored column, and a setting that names none of the input's is refused.
        columns.retain(|column| !plan.ignores(&column.name));
        columns.splice(..0, plan.settings.ignore.iter().map(|name| untyped(name)));
        let shape = Arc::new(Shape { columns, primary_key: plan.settings.key.clone() });
        Self { plan, shape, places: HashMap::new(), holders: HashMap::new() }
    }

    pub(super) fn begin_transaction(&mut self) {
        self.holders.clear();
    }

    fn log_position(&mut self, name: &str, value: &Value) -> Option<usize> {
        let (plan, shape) = (self.plan, &mut self.shape);
        let log_position = *self.places.entry(name.into()).or_insert_with(|| {
            let stored = (!plan.ignores(name)).then(|| plan.stored_name(name))?;
            let known = shape.columns.iter().position(|column| same_name(plan.stored_name(&column.name), stored));
            Some(known.unwrap_or_else(|| {
                Arc::make_mut(shape).columns.push(untyped(name));
                shape.columns.len() - 1
            }))
        });
        if matches!(value, Value::Bytes(_)) && shape.columns[log_position?].column_type == ColumnType::Unknown {
            let column = &mut Arc::make_mut(shape).columns[log_position?];
            (column.column_type, column.untyped) = (ColumnType::Blob, false);
        }
        log_position
    }

    pub(super) fn change(&mut self, Statement { verb, new, old }: &Statement, row_id: &str) -> Change {
        let is_numbered = |name: &str| name.strip_prefix("COL ").is_some_and(|number| number.parse::<u32>().is_ok());
        if let Some((name, _)) = new.iter().chain(old).find(|(name, _)| is_numbered(name)) {
            return crate::oracle::redo::without_dictionary(name);
        }
        let [new, old] = [new, old].map(|values| {
            values.iter().filter_map(|(name, value)| Some((self.log_position(name, value)?, name, value))).collect_vec()
        });
        if let Some((_, name, Value::Unreadable(what, hint))) =
            new.iter().find(|(.., value)| matches!(value, Value::Unreadable(..)))
        {
            return Change::bad(format!("the column {name} is given as {what}"), hint);
        }
        let (shape, unnamed) = (self.shape.clone(), if *verb == Verb::Insert { Cell::Null } else { Cell::Absent });
        let mut before = vec![unnamed; shape.columns.len()];
        before[..self.plan.settings.ignore.len()].fill(Cell::Null);
        old.iter().for_each(|(log_position, _, value)| before[*log_position] = cell(value));
        let mut after = before.clone();
        new.iter().for_each(|(log_position, _, value)| after[*log_position] = cell(value));

        let key = shape
            .columns
            .iter()
            .positions(|column| self.plan.lists(&shape.primary_key, self.plan.stored_name(&column.name)));
        let key = key.collect_vec();
        if key.len() < shape.primary_key.len() || key.iter().any(|log_position| before[*log_position] == Cell::Absent) {
            return Change::bad("the statement does not give its row's key", NO_KEY);
        }
        let key_of = |cells: &[Cell]| {
            key.iter()
                .map(
                    |log_position| {
                        if let Cell::Value(bytes) = cells[*log_position] { Some(bytes.to_vec()) } else { None }
                    },
                )
                .collect_vec()
        };
        // A key need be unique only when a statement ends, so another row may have taken this one's already.
        let is_taken = *verb == Verb::Update
            && key_of(&before) != key_of(&after)
            && self.holders.get(&key_of(&before)).is_some_and(|holder| holder != row_id);
        if *verb == Verb::Update && key_of(&before) != key_of(&after) {
            if !is_taken {
                self.holders.remove(&key_of(&before));
            }
            self.holders.insert(key_of(&after), row_id.into());
        } else if *verb == Verb::Delete {
            self.holders.remove(&key_of(&before));
        }
        let [before, after] = [before, after].map(Row::from_iter);
        match verb {
            _ if is_taken && after.cells().any(|cell| cell == Cell::Absent) => {
                Change::bad("rows pass a key on to each other, and their other columns are not given", NO_KEY)
            }
            Verb::Update if !is_taken => Change::Update(shape, Some(before), after),
            Verb::Delete => Change::Delete(shape, before),
            _ => Change::Insert(shape, after),
        }
    }
}

pub(super) fn untyped(name: &str) -> SourceColumn {
    SourceColumn { name: name.into(), column_type: ColumnType::Unknown, untyped: true }
}

fn cell(value: &Value) -> Cell<'_> {
    match value {
        Value::Null => Cell::Null,
        Value::Text(text) => Cell::Value(text.as_bytes()),
        Value::Bytes(bytes) => Cell::Value(bytes),
        Value::Unreadable(..) => Cell::Absent,
    }
}
