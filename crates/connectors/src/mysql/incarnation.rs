//! Which MySQL or MariaDB server this is, whether it is a replica, and when a table was made.

use super::MySqlSql;
use crate::sql::dialect::Dialect;
use std::collections::HashMap;
use std::time::Duration;

use annals_core::error::Result;
use annals_core::source::identity::{Identity, Incarnation, Storage};

use crate::listed::Listed;
use crate::sql::Database;

/// A file's time can lag behind the clock by a tick of the kernel's.
const PAST_THE_SECOND: Duration = Duration::from_millis(1020);

pub(super) fn look(database: &mut dyn Database) -> Result<Incarnation> {
    let shown = database.texts(
        "SHOW GLOBAL VARIABLES
         WHERE variable_name IN ('server_uuid', 'server_id', 'hostname', 'port', 'gtid_slave_pos', 'read_only', 'innodb_read_only')",
    )?;
    let variables: HashMap<_, _> = shown.iter().map(|row| (row.text(0), row.text(1))).collect();
    let variable = |name: &str| variables.get(name).copied().unwrap_or_default();
    // The upper bits of UUID_SHORT are the second at which the server started. Uptime would give it only roughly.
    let own = database.one("SELECT DATABASE(), UUID_SHORT() >> 24")?;
    let server = match variable("server_uuid") {
        "" => format!("{} on {}:{}", variable("server_id"), variable("hostname"), variable("port")),
        uuid => uuid.into(),
    };
    let is_read_only = [variable("read_only"), variable("innodb_read_only")].iter().any(|value| *value != "OFF");
    Ok(Incarnation {
        identity: Identity {
            server,
            database: own.text(0).into(),
            instance: own.text(1).into(),
            ..Identity::default()
        },
        is_replica: is_read_only || replicates(database)?,
        replayed: variable("gtid_slave_pos").into(),
        ..Incarnation::default()
    })
}

/// Whether the server applies another's changes, by whichever sign this user may see.
pub(super) fn replicates(database: &mut dyn Database) -> Result<bool> {
    let status =
        database.texts("SHOW GLOBAL STATUS WHERE variable_name IN ('Slaves_running', 'wsrep_cluster_size')")?;
    let appliers = "SELECT 1 FROM information_schema.processlist WHERE user = 'system user' AND command <> 'Daemon'";
    let mut is_replica = status.iter().any(|row| row.text(1) != "0");
    for sign in ["SHOW REPLICA STATUS", appliers] {
        is_replica = is_replica || !database.one_if_allowed(sign)?.0.is_empty();
    }
    Ok(is_replica)
}

/// Loading a dump drops the table and makes it anew, which only its time of creation shows.
pub(super) fn storage(database: &mut dyn Database, table: &Listed) -> Result<Storage> {
    let facts = database.one(&storage_sql(table))?;
    // It has whole seconds, so a table that replaced this one within the same second would pass for it.
    if facts.is_true(2) {
        std::thread::sleep(PAST_THE_SECOND - Duration::from_micros(facts.text(3).parse().unwrap_or(0)));
    }
    Ok(Storage { version: facts.text(0).into(), is_transactional: facts.is_true(1) })
}

/// Its last column is the table's size in bytes.
pub(super) fn storage_sql(table: &Listed) -> String {
    format!(
        "SELECT CAST(create_time AS CHAR), engine IN ('InnoDB', 'RocksDB') OR engine IS NULL, create_time = NOW(), MICROSECOND(NOW(6)), data_length
         FROM information_schema.tables WHERE table_schema = {} AND table_name = {}",
        MySqlSql.literal(&table.schema),
        MySqlSql.literal(&table.name)
    )
}
