//! The open transactions of a MySQL or MariaDB server.
//!
//! A row is timestamped when its statement starts, which can be long before InnoDB knows of the transaction. So running
//! statements are dated by the process list, and transactions that have written count as undated.

use annals_core::error::Result;
use chrono::TimeDelta;

use crate::sql::watermark::{Activity, SECOND_LOOK};
use crate::sql::{Database, TextRow};

const HIDDEN: &str = "this user cannot see open transactions, so each run looks at every row for late commits. \
                      Let it with: GRANT PROCESS ON *.* TO <user>";
const LOOKS: u32 = 8;

pub(super) fn look(database: &mut dyn Database) -> Result<Activity> {
    let clock = database.clock()?;
    let uptime = database.one("SHOW GLOBAL STATUS LIKE 'Uptime'")?;
    // Both count whole seconds.
    let ago = |seconds: &str| Some(clock - TimeDelta::try_seconds(seconds.parse::<i64>().ok()? + 2)?);
    let mut activity = Activity { clock, server_start: ago(uptime.text(1)).unwrap_or_default(), ..Activity::default() };
    let running = database.one(
        "SELECT time, id, user FROM information_schema.processlist
         WHERE id <> CONNECTION_ID() AND command IN ('Query', 'Execute', 'Bulk_execute') ORDER BY time DESC LIMIT 1",
    )?;
    activity.oldest = ago(running.text(0))
        .map(|start| (start, format!("a running statement of connection {} ({})", running.text(1), running.text(2))));
    for look in 0..LOOKS {
        let Some(transactions) = transactions(database)? else {
            return Ok(activity.unseen(HIDDEN));
        };
        if transactions.iter().any(|row| row.is_true(2)) {
            let writers = transactions.iter().filter(|row| row.is_true(3));
            activity.undated = writers
                .map(|row| (row.text(0).into(), format!("the open transaction of connection {}", row.text(1))))
                .collect();
            return Ok(activity);
        }
        // Uneven pauses, so that two readers do not keep each other's cache alive.
        std::thread::sleep(SECOND_LOOK + SECOND_LOOK * (std::process::id().wrapping_mul(look) % 7) / 7);
    }
    Ok(Activity {
        frozen: Some("another client, which reads innodb_trx so often that it is never refreshed".into()),
        ..activity
    })
}

/// Each one's id and connection, whether it is this very query, and whether it has written. The list is a cache,
/// fresh only if it shows this query. `None` without the PROCESS privilege.
fn transactions(database: &mut dyn Database) -> Result<Option<Vec<TextRow>>> {
    database.begin()?;
    let found = database.texts(&format!(
        "SELECT trx_id, trx_mysql_thread_id, trx_mysql_thread_id = CONNECTION_ID() AND trx_query LIKE '%{}%', trx_rows_modified > 0
         FROM information_schema.innodb_trx",
        uuid::Uuid::new_v4()
    ));
    database.end()?;
    found.map(Some).or_else(|error| if error.to_string().contains("PROCESS") { Ok(None) } else { Err(error) })
}
