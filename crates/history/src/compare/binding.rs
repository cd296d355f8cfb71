//! Matches an input's columns to a stored table's, creating the table or its new columns on the way.

use crate::storage::displaced;
use annals_core::config::{Plan, Settings, same_name};
use annals_core::error::{Error, Result};
use annals_core::input::{Description, MOST_COLUMNS, SourceColumn, too_wide};
use annals_core::value::ColumnType;
use itertools::Itertools;

use super::names::Names;
use crate::catalog::columns::History;
use crate::engine::Engine;
use crate::table::transform::{Hashing, Transform};
use crate::table::{COPY, Column, PRIVATE, Role, Table};

/// A column that is read. Its index in `Binding::fields` is its index in every batch.
pub(super) struct Field {
    pub(super) position: usize,
    pub(super) source: SourceColumn,
    /// Its index in the table's columns, unless it is read and not stored.
    pub(super) column: Option<usize>,
}

pub(super) struct Binding {
    pub(super) fields: Vec<Field>,
    /// The fields of the key and of the scope, in the table's order for each.
    pub(super) key: Vec<usize>,
    pub(super) scope: Vec<usize>,
    pub(super) deleted: Option<usize>,
    /// The fields that date a row, best first.
    pub(super) timestamps: Vec<usize>,
    /// The stored fields by which a poll's window picks its rows, but for those in the key.
    pub(super) cursors: Vec<usize>,
    /// The columns that are left out because they only number a file's rows.
    pub(super) row_numbers: Vec<String>,
}

impl Binding {
    /// `elsewhere` holds the columns of the command's other files, which a setting may be meant for.
    pub(super) fn new(
        engine: &dyn Engine,
        table: &mut Table,
        history: &History,
        plan: &Plan,
        input: &Description,
        elsewhere: &[String],
    ) -> Result<Self> {
        let settings = &plan.settings;
        if input.columns.len() > MOST_COLUMNS {
            return Err(too_wide(&input.label));
        }
        let names = Names { plan, input };
        names.refuse_twins()?;
        let key = names.key(table, history)?;
        let find_all = |setting, given: &[String]| -> Result<Vec<usize>> {
            given.iter().map(|name| names.find(setting, name)).collect()
        };
        let scope = find_all("scope", &settings.scope)?;
        let deleted = settings.deleted.clone().filter(|name| !plan.is_optional(name) || names.position(name).is_some());
        let deleted = find_all("deleted", deleted.as_slice())?.pop();
        find_all("created", settings.created.as_slice())?;
        let created = if settings.only_presents_created() { &None } else { &settings.created };
        let timestamps = [("time", &settings.time), ("updated", &settings.updated), ("created", created)];
        let timestamps: Vec<_> =
            timestamps.iter().map(|(setting, name)| find_all(setting, name.as_slice())).flatten_ok().try_collect()?;
        for column in &input.columns {
            if !table.source_columns.iter().any(|known| same_name(known, &column.name)) {
                table.source_columns.push(column.name.clone());
            }
        }
        names.refuse_unknown(table, elsewhere)?;

        if history.is_empty() {
            displaced::withdraw_columns(engine.warehouse(), table, &table.columns.clone())?;
            (table.columns, table.transforms) = Default::default();
        }
        let (mut fields, mut row_numbers) = (Vec::new(), Vec::new());
        for (position, source) in input.columns.iter().enumerate() {
            let is_ignored = plan.ignores(&source.name) && !key.contains(&position);
            let numbers_rows = input.file.as_ref().is_some_and(|file| file.row_numbers.contains(&source.name));
            if numbers_rows && !is_ignored && !plan.expects(&source.name) && !key.contains(&position) {
                row_numbers.push(source.name.clone());
                continue;
            }
            let stored = Some(position) != deleted && !is_ignored;
            let column = stored.then(|| names.column_for(position, engine, table, history)).transpose()?;
            if stored || Some(position) == deleted || timestamps.contains(&position) {
                fields.push(Field { position, source: source.clone(), column });
            }
        }
        let field_at = |position: usize| fields.iter().position(|field| field.position == position);
        let column_at = |position: &usize| fields[field_at(*position)?].column;
        let key_columns: Vec<usize> = key.iter().filter_map(column_at).collect();
        let scope_columns: Vec<usize> = scope.iter().filter_map(column_at).sorted().dedup().collect();
        if scope.iter().any(|position| column_at(position).is_none()) {
            return Err(Error::usage("a scope column is not stored").with_hint("take it out of ignore or deleted"));
        }
        let whole_key = if settings.is_keyless() { key_of_copies(table) } else { key_columns.clone() };
        set_roles(table, plan, &whole_key, &fields);
        note_transforms(table, plan);
        set_scope(engine, table, &scope_columns)?;
        if history.is_empty() {
            crate::storage::create_storage(engine, table)?;
            displaced::start_afresh(engine.warehouse(), table)?;
        }
        displaced::settle_withdrawn(engine.warehouse(), table, |name| plan.ignores_stored(name) || plan.hashes(name))?;
        let fields_of = |columns: &[usize]| -> Vec<usize> {
            columns.iter().filter_map(|column| fields.iter().position(|field| field.column == Some(*column))).collect()
        };
        let cursors = plan.cursors().filter_map(|name| column_at(&names.position(name)?));
        let cursors = cursors.filter(|column| !key_columns.contains(column)).unique().collect_vec();
        Ok(Self {
            cursors: fields_of(&cursors),
            key: fields_of(&key_columns),
            scope: fields_of(&scope_columns),
            deleted: deleted.and_then(field_at),
            timestamps: timestamps.into_iter().filter_map(field_at).collect(),
            fields,
            row_numbers,
        })
    }

    /// The stored columns of some fields.
    pub(super) fn columns<'a>(&self, table: &'a Table, fields: &[usize]) -> Vec<&'a Column> {
        fields.iter().filter_map(|field| Some(&table.columns[self.fields[*field].column?])).collect()
    }

    pub(super) fn all_positions(&self) -> Vec<usize> {
        self.positions(0..self.fields.len())
    }

    pub(super) fn positions(&self, fields: impl IntoIterator<Item = usize>) -> Vec<usize> {
        fields.into_iter().map(|field| self.fields[field].position).collect()
    }
}

/// The key of a table that has none: all its columns, and the one that numbers equal rows. A first load adds that.
fn key_of_copies(table: &mut Table) -> Vec<usize> {
    if table.column(COPY).is_none() {
        table.columns.push(table.new_column(COPY, ColumnType::BIGINT, Role::Key));
    }
    table.columns.iter().positions(Column::is_shown).chain(table.position_of(COPY)).collect()
}

/// Notes how the new columns are stored. The past of the others has been brought under the plan already.
fn note_transforms(table: &mut Table, plan: &Plan) {
    for column in table.columns.iter().filter(|column| column.is_shown()) {
        let hashing = plan.hash_key_of(&column.name).map(|key| Hashing { key_check: key.check_value(), read_as: None });
        let transform = Transform { normalization: plan.normalization(&column.name), hashing };
        if transform != Transform::default() {
            table.transforms.entry(column.id).or_insert(transform);
        }
    }
}

fn set_roles(table: &mut Table, plan: &Plan, key: &[usize], fields: &[Field]) {
    for (index, column) in table.columns.iter_mut().enumerate() {
        // An ignored column's past comes back only together with its present.
        let is_hidden = column.role == Role::Ignored || plan.ignores_stored(&column.name);
        column.role = if key.contains(&index) {
            Role::Key
        } else if is_hidden && !fields.iter().any(|field| field.column == Some(index)) {
            Role::Ignored
        } else if plan.lists(&plan.settings.overwrite, &column.name) {
            Role::Overwrite
        } else if plan.lists(&plan.settings.punch_through, &column.name) {
            Role::PunchThrough
        } else {
            Role::Tracked
        };
    }
    let key = key.iter().map(|index| table.columns[*index].name.clone()).collect();
    table.settings = Settings { key, ..plan.settings.remembered() };
    let is_in_table =
        |name: &String| table.source_columns.iter().any(|source| plan.means(name, plan.stored_name(source)));
    table.settings.forget_column(|name| plan.is_optional(name) && !is_in_table(name));
    table.settings.ignore.retain(|name| !table.left_out.erased.contains(name));
}

/// The scoped snapshots in force must share their scope columns, since their values are stored in one place.
fn set_scope(engine: &dyn Engine, table: &mut Table, scope: &[usize]) -> Result<()> {
    let before: Vec<usize> = table.columns.iter().positions(|column| column.in_scope).collect();
    if scope.is_empty() || before == scope {
        return Ok(());
    }
    if crate::catalog::ledger::last(engine.warehouse(), table, "scoped")?.is_some() {
        let names = table.scope().map(|column| &column.name).join(",");
        return Err(Error::usage(format!("its earlier partial snapshots have the scope {names}"))
            .with_hint(format!("set scope (--scope {names}) to that, or undo those runs")));
    }
    table.columns.iter_mut().enumerate().for_each(|(index, column)| column.in_scope = scope.contains(&index));
    Ok(())
}

impl Names<'_> {
    /// The index of the table's column for one of the input's, added if need be.
    fn column_for(&self, position: usize, engine: &dyn Engine, table: &mut Table, history: &History) -> Result<usize> {
        let (source, name) = (&self.input.columns[position], self.stored(position));
        if let Some(index) = table.position_of(name).filter(|index| !table.columns[*index].is_private()) {
            return Ok(index);
        }
        if name.is_empty() || name.contains('\0') || name.to_lowercase().starts_with(PRIVATE) {
            return Err(Error::usage(format!("{name:?} cannot be a stored column's name"))
                .with_hint(format!("give it another with rename = {{ {:?} = \"...\" }} (--rename)", source.name)));
        }
        // A rename that is set later renames the stored column, so that its history goes on.
        if let Some(index) = table.position_of(&source.name)
            && !(0..self.input.columns.len()).any(|other| same_name(self.stored(other), &source.name))
        {
            name.clone_into(&mut table.columns[index].name);
            return Ok(index);
        }
        let column_type = self.plan.pinned_type(name).unwrap_or(source.column_type.first_stored());
        let column = table.new_column(name, column_type, Role::Tracked);
        if !history.is_empty() {
            crate::storage::add_to_storage(engine, table, &column)?;
        }
        table.columns.push(column);
        Ok(table.columns.len() - 1)
    }
}

impl Field {
    /// The type of the arrays that hold this field's values, or `None` for untyped text.
    pub(super) fn arrives_as(&self) -> Option<ColumnType> {
        (!self.source.untyped).then_some(self.source.column_type)
    }

    pub(super) fn is_numeric(&self) -> bool {
        self.arrives_as() == Some(ColumnType::Numeric)
    }
}
