//! What stands in for the driver manager in a build without ODBC. Neither of these can be made.

use annals_core::error::{Error, Result};
use annals_core::input::SourceColumn;
use annals_core::value::ColumnType;

use crate::sql::Cells;
use crate::sql::server::Server;

pub(super) enum Driver {}

pub(super) enum ResultSet {}

impl Driver {
    pub(super) fn connect(_string: &str, _: &Server) -> Result<Self> {
        Err(Error::usage("this annals was built without ODBC").with_hint(
            "install unixODBC (Debian's unixodbc-dev), and build it with `make build` or `cargo build --features odbc`",
        ))
    }

    pub(super) fn product(&self) -> Result<(String, Option<char>)> {
        match *self {}
    }

    pub(super) fn read_narrow(&mut self) {
        match *self {}
    }

    pub(super) fn open_transaction(&self) -> Result<()> {
        match *self {}
    }

    pub(super) fn roll_back(&self) -> Result<()> {
        match *self {}
    }

    pub(super) fn execute(&self, _sql: &str) -> Result<ResultSet> {
        match *self {}
    }

    pub(super) fn tables(&self) -> Result<ResultSet> {
        match *self {}
    }

    pub(super) fn primary_key(&self, _schema: &str, _name: &str) -> Result<ResultSet> {
        match *self {}
    }
}

impl ResultSet {
    pub(super) fn width(&mut self) -> Result<usize> {
        match *self {}
    }

    pub(super) fn columns(&mut self) -> Result<Vec<SourceColumn>> {
        match *self {}
    }

    pub(super) fn next(&mut self, _: &[ColumnType]) -> Result<Option<Cells>> {
        match *self {}
    }
}
