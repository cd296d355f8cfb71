//! A table's columns as the event before its rows gives them. mysql_common misplaces MariaDB's character sets.

use std::sync::Arc;

use annals_core::change::{Change, Shape};
use annals_core::error::Result;
use itertools::Itertools;

use super::Wanted;
use crate::mysql::values::Field;
use crate::mysql::values::bytes::Bytes;
use crate::mysql::values::charset::Charset;
use crate::mysql::values::types::mysql_column;

pub(super) struct TableMap {
    pub(super) shape: Arc<Shape>,
    pub(super) fields: Vec<Field>,
    /// Each field's name, and what becomes of it.
    pub(super) fates: Vec<(String, Fate)>,
    pub(super) can_be_read_whole: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Key,
    Kept,
    Ignored,
    /// No SELECT shows it: it is the server's own behind an index, or this user may not read it.
    Hidden,
}

impl TableMap {
    /// `input` starts after the table's name. The error is what each of its row events amounts to.
    pub(super) fn read(input: Bytes, wanted: &Wanted, mariadb: bool) -> Result<Self, Change> {
        let unreadable =
            || Change::bad("a column's type cannot be decoded", "use trigger or timestamp capture for this table");
        let (mut fields, names, key) = columns(input, mariadb).ok_or_else(unreadable)?;
        if names.len() != fields.len() {
            let hint =
                "have the server log them with SET GLOBAL binlog_row_metadata = FULL, then run `annals run --full`";
            return Err(Change::bad("the binlog does not name the columns", hint));
        }
        let plan = wanted.plan;
        for (field, name) in fields.iter_mut().zip(&names) {
            field.refine(wanted.declared.get(name).map_or("", String::as_str));
        }
        let primary_key = key.iter().filter_map(|at| names.get(*at).cloned()).collect_vec();
        let key = if plan.settings.key.is_empty() { &primary_key } else { &plan.settings.key };
        let fate = |name: &String| match plan.stored_name(name) {
            _ if name.starts_with("!hidden!") || name.starts_with("DB_ROW_HASH_") => Fate::Hidden,
            _ if wanted.only_declared && !wanted.declared.contains_key(name) => Fate::Hidden,
            stored if plan.lists(key, stored) => Fate::Key,
            _ if plan.ignores(name) => Fate::Ignored,
            _ => Fate::Kept,
        };
        let fates = names.iter().map(|name| (name.clone(), fate(name))).collect_vec();
        let shown = fields.iter().zip(&fates).filter(|(_, (_, fate))| *fate != Fate::Hidden);
        let shape = Shape {
            columns: shown.map(|(field, (name, _))| mysql_column(name, &field.declared(), plan)).collect(),
            primary_key,
        };
        Ok(Self { shape: Arc::new(shape), fields, fates, can_be_read_whole: wanted.can_be_read_whole })
    }
}

/// The fields, their names, and the positions of the primary key.
fn columns(mut input: Bytes, mariadb: bool) -> Option<(Vec<Field>, Vec<String>, Vec<usize>)> {
    let (types, mut metadata) = (input.counted()?, Bytes(input.counted()?));
    let mut fields: Vec<_> = types.iter().map(|code| Field::read(*code, &mut metadata)).collect::<Option<_>>()?;
    let _nullable = input.take(fields.len().div_ceil(8))?;
    let (mut names, mut key, mut lists) = (Vec::new(), Vec::new(), Vec::new());
    for (kind, data) in input.all(|input| input.little(1).zip(input.counted()))? {
        let data = Bytes(data);
        let has_charset = |field: &&mut Field| if kind < 10 { field.has_charset(mariadb) } else { field.is_list() };
        match kind {
            1 => {
                for (at, field) in fields.iter_mut().filter(|field| field.has_sign()).enumerate() {
                    field.unsigned = data.0.get(at / 8)? & (0x80 >> (at % 8)) != 0;
                }
            }
            // The commonest collation, then each other one after its column's number.
            2 | 10 => {
                let numbers = data.all(Bytes::packed)?;
                let (usual, others) = numbers.split_first()?;
                for (at, field) in fields.iter_mut().filter(has_charset).enumerate() {
                    let own = others.iter().tuples().find(|(column, _)| **column == at);
                    field.charset = Charset::of(*own.map_or(usual, |(_, collation)| collation));
                }
            }
            3 | 11 => {
                for (field, collation) in fields.iter_mut().filter(has_charset).zip(data.all(Bytes::packed)?) {
                    field.charset = Charset::of(collation);
                }
            }
            4 => names = data.all(|data| String::from_utf8(data.counted()?.into()).ok())?,
            5 | 6 => lists.push((
                kind == 6,
                data.all(|data| (0..data.packed()?).map(|_| data.counted()).collect::<Option<Vec<_>>>())?,
            )),
            8 => key = data.all(Bytes::packed)?,
            9 => key = data.all(Bytes::packed)?.into_iter().step_by(2).collect(),
            _ => {}
        }
    }
    for (is_enum, lists) in lists {
        for (field, members) in
            fields.iter_mut().filter(|field| field.is_list() && field.is_enum() == is_enum).zip(lists)
        {
            field.members = members.into_iter().map(|member| field.charset.decode(member).map(Into::into)).collect();
        }
    }
    Some((fields, names, key))
}
