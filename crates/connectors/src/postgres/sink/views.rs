//! The view `T_current` and the function `T_as_of`, which read a table's copies.

use annals_core::error::{Error, Result};
use annals_core::sql::{Literal, ident};
use itertools::Itertools;

use super::catalog::Relation;
use super::layout::{Layout, Versions};
use super::session::{Session, literal};

/// The first line of the function, by which annals knows it for its own.
const MARK: &str = "-- Kept by annals.";
/// The function's argument as an instant. As in the warehouse, it is in UTC unless it names a zone.
const INSTANT: &str = "CASE
    WHEN pg_typeof($1) = 'timestamptz'::regtype OR $1::text ~ '[0-9]:[0-9]{2}(:[0-9.]+)? *[-+A-Za-z]' THEN $1::timestamptz
    ELSE $1::timestamp AT TIME ZONE 'UTC' END";
/// SQL alone cannot raise an error, and only a function in SQL is planned as a part of its caller's query.
const HORIZON_GUARD: &str = "_annals_refuse_before";

pub(super) struct Derived<'a> {
    layout: &'a Layout,
    /// As it stands. `None` if it is missing, or has been dropped.
    view: Option<&'a Relation>,
    has_function: bool,
    /// Those that a user has set on the view.
    options: Option<&'a String>,
    /// Each object that has been dropped, with the statements that give its grants back.
    grants: Vec<(Object, Vec<String>)>,
}

/// The view or the function.
struct Object {
    /// As GRANT and DROP name it, after their word for its kind.
    name: String,
    is_function: bool,
}

pub(super) fn name_taken(name: &str) -> Error {
    Error::usage(format!("Postgres has a {name} that annals did not make for this table"))
        .with_hint("rename or drop it, or give the sink another schema")
}

impl<'a> Derived<'a> {
    pub(super) fn find(session: &mut Session, layout: &'a Layout, view: Option<&'a Relation>) -> Result<Self> {
        let function = Object::function(session, layout).name;
        let found = session
            .texts(&format!("SELECT prosrc FROM pg_proc WHERE oid = to_regprocedure({})", literal(&function)))?;
        let has_function = found.iter().any(|row| row.text(0).starts_with(MARK));
        if !found.is_empty() && !has_function && layout.versions.is_some() {
            return Err(name_taken(&function));
        }
        Ok(Self { layout, view, has_function, options: view.and_then(|view| view.options.as_ref()), grants: vec![] })
    }

    pub(super) fn is_complete(&self) -> bool {
        self.view.is_some() && self.has_function == self.layout.versions.is_some()
    }

    /// Never with CASCADE, since what rests on them is the user's.
    pub(super) fn drop(&mut self, session: &mut Session) -> Result<()> {
        let function = std::mem::take(&mut self.has_function).then(|| Object::function(session, self.layout));
        let view = self.view.take().map(|view| Object { name: session.qualified(&view.name), is_function: false });
        for object in function.into_iter().chain(view) {
            let grant = "format('GRANT %s ON %s TO %s %s', privilege_type, object, role, CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)";
            let grants = object.for_each_grant(session, grant)?;
            session.execute(&format!(
                "DROP {} {}",
                if object.is_function { "FUNCTION" } else { "VIEW" },
                object.name
            ))?;
            self.grants.push((object, grants));
        }
        Ok(())
    }

    /// Makes or replaces both. A view that stands can only gain columns at its end.
    pub(super) fn create(mut self, session: &mut Session) -> Result<()> {
        let Layout { shown, current, versions, .. } = self.layout;
        let standing = |view: &'a Relation| view.columns.iter().map(|(name, _)| name);
        if self.view.is_some_and(|view| !standing(view).all(|name| shown.contains(name)))
            || (self.has_function && versions.is_none())
        {
            self.drop(session)?;
        }
        let columns = self.view.into_iter().flat_map(standing).chain(shown).unique().map(|name| ident(name)).join(", ");
        let rows = match (current, versions) {
            (Some(table), _) => session.qualified(table),
            (None, Some(versions)) => format!("{} WHERE {}", session.qualified(&versions.table), is_open(versions)),
            (None, None) => return Err(Error::failed("none of its views has the current rows")),
        };
        let view = session.qualified(&self.layout.view);
        let options = self.options.map(|options| format!("WITH ({options})")).unwrap_or_default();
        session.execute(&format!("CREATE OR REPLACE VIEW {view} {options} AS SELECT {columns} FROM {rows}"))?;
        if let Some(versions) = versions {
            let body = format!("{MARK}\nSELECT {columns} FROM {}", self.in_force(session, versions)?);
            session.execute(&format!(
                "CREATE OR REPLACE FUNCTION {} RETURNS SETOF {view} LANGUAGE sql STABLE PARALLEL SAFE AS {}",
                Object::function(session, self.layout).name,
                literal(&body)
            ))?;
        }
        for (object, grants) in self.grants.iter().filter(|(object, _)| !object.is_function || versions.is_some()) {
            // The schema's default privileges may have given what a user had taken away.
            let revokes = object.for_each_grant(session, "format('REVOKE ALL ON %s FROM %s', object, role)")?;
            revokes.iter().chain(grants).try_for_each(|statement| session.execute(statement))?;
        }
        Ok(())
    }

    /// The versions that are in force at the function's argument. Before the horizon, they would lack rows.
    fn in_force(&self, session: &mut Session, versions: &Versions) -> Result<String> {
        let (table, from, to) = (session.qualified(&versions.table), ident(&versions.from), ident(&versions.to));
        let rows = format!("{table}\nWHERE {from} <= {INSTANT}\n  AND ({} OR {to} > {INSTANT})", is_open(versions));
        let Some((horizon, refusal)) = &versions.horizon else { return Ok(rows) };
        let guard = session.qualified(HORIZON_GUARD);
        session.execute(&format!(
            "CREATE OR REPLACE FUNCTION {guard}(timestamptz, timestamptz, text) RETURNS boolean
             LANGUAGE plpgsql STABLE PARALLEL SAFE AS 'BEGIN IF $1 < $2 THEN RAISE ''%'', $3; END IF; RETURN true; END'"
        ))?;

        Ok(format!("{rows}\n  AND {guard}({INSTANT}, {}, {})", horizon.sql(), literal(refusal)))
    }
}

fn is_open(Versions { to, open_end, .. }: &Versions) -> String {
    match open_end {
        None => format!("{} IS NULL", ident(to)),
        Some(end) => format!("{} = {}", ident(to), end.sql()),
    }
}

impl Object {
    /// It takes text, a date or either kind of timestamp.
    fn function(session: &Session, layout: &Layout) -> Self {
        Self { name: format!("{}(anycompatible)", session.qualified(&layout.function)), is_function: true }
    }

    /// An expression's value for each grant to another role than the owner. It may read `object` and `role`, which are
    /// SQL, and `privilege_type` and `is_grantable`.
    fn for_each_grant(&self, session: &mut Session, expression: &str) -> Result<Vec<String>> {
        let name = literal(&self.name);
        let acl = match self.is_function {
            true => format!(
                "SELECT 'FUNCTION ' || {name}, proowner, coalesce(proacl, acldefault('f', proowner))
                 FROM pg_proc WHERE oid = {name}::regprocedure"
            ),
            false => format!("SELECT {name}::text, relowner, relacl FROM pg_class WHERE oid = {name}::regclass"),
        };
        let rows = session.texts(&format!(
            "SELECT {expression} FROM ({acl}) o (object, owner, acl), aclexplode(acl),
                    LATERAL (SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END) r (role)
             WHERE grantee <> owner"
        ))?;
        Ok(rows.iter().map(|row| row.text(0).into()).collect())
    }
}
