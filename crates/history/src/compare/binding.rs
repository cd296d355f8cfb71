//! Matches an input's columns to a stored table's, creating the table or its new columns on the way.

use annals_core::config::{Plan, Settings, same_name};
use annals_core::error::{Error, Result, nearest};
use annals_core::input::{Description, MOST_COLUMNS, SourceColumn, too_wide};
use annals_core::value::ColumnType;
use itertools::Itertools;

use crate::catalog::columns::History;
use crate::engine::Engine;
use crate::table::{Column, Role, Table};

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
        let deleted = find_all("deleted", settings.deleted.as_slice())?.pop();
        let timestamps = [("time", &settings.time), ("updated", &settings.updated), ("created", &settings.created)];
        let timestamps: Vec<_> =
            timestamps.iter().map(|(setting, name)| find_all(setting, name.as_slice())).flatten_ok().try_collect()?;
        for column in &input.columns {
            if !table.source_columns.iter().any(|known| same_name(known, &column.name)) {
                table.source_columns.push(column.name.clone());
            }
        }
        names.refuse_unknown(table, elsewhere)?;

        if history.is_empty() {
            table.columns.clear();
        }
        let (mut fields, mut row_numbers) = (Vec::new(), Vec::new());
        for (position, source) in input.columns.iter().enumerate() {
            let is_ignored = plan.lists(&settings.ignore, names.stored(position));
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
        set_roles(table, plan, &key_columns, &fields);
        set_scope(engine, table, &scope_columns)?;
        if history.is_empty() {
            crate::storage::create_storage(engine, table)?;
        }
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
            .with_hint(format!("use --scope {names}, or undo those runs")));
    }
    table.columns.iter_mut().enumerate().for_each(|(index, column)| column.in_scope = scope.contains(&index));
    Ok(())
}

/// Looks up the names that settings give.
struct Names<'a> {
    plan: &'a Plan,
    input: &'a Description,
}

impl Names<'_> {
    fn stored(&self, position: usize) -> &str {
        self.plan.stored_name(&self.input.columns[position].name)
    }

    fn position(&self, given: &str) -> Option<usize> {
        (0..self.input.columns.len()).find(|position| self.plan.means(given, self.stored(*position)))
    }

    fn find(&self, setting: &str, given: &str) -> Result<usize> {
        self.position(given).ok_or_else(|| self.unknown(setting, given))
    }

    fn listed(&self) -> String {
        let names = || self.input.columns.iter().map(|column| &column.name);
        // What was taken for a header may be a row.
        if self.plan.has_erased && !names().any(|name| self.plan.expects(name)) {
            return "withheld".into();
        }
        names().join(", ")
    }

    fn unknown(&self, setting: &str, given: &str) -> Error {
        let near = nearest(given, self.input.columns.iter().map(|column| column.name.as_str())).unwrap_or_default();
        Error::usage(format!("{setting} names the column {given:?}, and {} has none", self.input.label))
            .with_hint(format!("did you mean {near:?}? Its columns are: {}{}", self.listed(), self.header_advice()))
    }

    fn header_advice(&self) -> &'static str {
        let lacks_key = !self.input.columns.iter().any(|column| self.plan.is_key(&column.name));
        if lacks_key && self.input.delimiter().is_some() {
            ". If that is a row, name the columns with --header"
        } else {
            ""
        }
    }

    fn refuse_twins(&self) -> Result<()> {
        let stored = (0..self.input.columns.len()).map(|position| self.stored(position));
        let mut kept = stored.filter(|name| !self.plan.lists(&self.plan.settings.ignore, name));
        match kept.by_ref().duplicates_by(|name| name.to_lowercase()).next() {
            Some(name) => Err(Error::refused(format!("{} has two columns named {name:?}", self.input.label))
                .with_hint("give each its own name there, or leave both out with ignore")),
            None => Ok(()),
        }
    }

    /// The key's positions in the input.
    fn key(&self, table: &Table, history: &History) -> Result<Vec<usize>> {
        let (given, built) = (&self.plan.settings.key, &table.settings.key);
        if history.is_empty() {
            let key = if given.is_empty() { &self.input.primary_key } else { given };
            if key.is_empty() {
                return Err(Error::usage(format!("no key is set, and {} declares none", self.input.label)).with_hint(
                    format!("name the columns that identify a row with --key or key = [...], from: {}", self.listed()),
                ));
            }
            return key.iter().map(|name| self.find("the key", name)).collect();
        }
        let is_built =
            |name: &String| built.iter().any(|stored| self.plan.means(name, stored) || same_name(name, stored));
        if given.len() != built.len() || !given.iter().all(is_built) {
            return Err(Error::usage(format!(
                "it was built with the key {}, not {}",
                built.join(","),
                given.join(",")
            ))
            .with_hint("use that key, or load into a table of another name"));
        }
        let missing = |name: &String| {
            Error::refused(format!("{} has no column {name:?}, which is in the key", self.input.label)).with_hint(
                format!(
                    "its columns are: {}. If one is the key under a new name, say so with --rename NEW={name}{}",
                    self.listed(),
                    self.header_advice()
                ),
            )
        };
        built.iter().map(|name| self.position(name).ok_or_else(|| missing(name))).collect()
    }

    /// A column that the source once had may be named still. One that it never had is a misspelling.
    fn refuse_unknown(&self, table: &Table, elsewhere: &[String]) -> Result<()> {
        let Settings { overwrite, punch_through, ignore, types, latest_by, rename, .. } = &self.plan.settings;
        let sources = table.source_columns.iter().chain(elsewhere);
        let known = |given: &str| sources.clone().any(|source| self.plan.means(given, self.plan.stored_name(source)));
        let named = [
            ("overwrite", overwrite.iter().collect_vec()),
            ("punch_through", punch_through.iter().collect()),
            ("ignore", ignore.iter().filter(|name| !table.left_out.erased.contains(name)).collect()),
            ("types", types.keys().collect()),
            ("latest_by", latest_by.iter().collect()),
            ("rename", rename.keys().collect()),
        ];
        for (setting, names) in named {
            if let Some(given) = names.into_iter().find(|given| !known(given)) {
                return Err(self.unknown(setting, given));
            }
        }
        Ok(())
    }

    /// The index of the table's column for one of the input's, added if need be.
    fn column_for(&self, position: usize, engine: &dyn Engine, table: &mut Table, history: &History) -> Result<usize> {
        let (source, name) = (&self.input.columns[position], self.stored(position));
        let index_of =
            |table: &Table, name: &str| table.columns.iter().position(|column| same_name(&column.name, name));
        if let Some(index) = index_of(table, name) {
            return Ok(index);
        }
        if name.is_empty() || name.contains('\0') || name.to_lowercase().starts_with("_annals_") {
            return Err(Error::usage(format!("{name:?} cannot be a stored column's name"))
                .with_hint(format!("give it another with rename = {{ {:?} = \"...\" }} or --rename", source.name)));
        }
        // A rename that is set later renames the stored column, so that its history goes on.
        if let Some(index) = index_of(table, &source.name)
            && !(0..self.input.columns.len()).any(|other| same_name(self.stored(other), &source.name))
        {
            name.clone_into(&mut table.columns[index].name);
            return Ok(index);
        }
        let column = Column {
            id: table.columns.iter().map(|column| column.id).max().unwrap_or(0) + 1,
            name: name.to_owned(),
            column_type: self.plan.pinned_type(name).unwrap_or(source.column_type.first_stored()),
            role: Role::Tracked,
            in_scope: false,
            filled_at: None,
        };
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
