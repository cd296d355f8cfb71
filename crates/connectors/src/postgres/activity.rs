//! The open transactions of a Postgres server.

use annals_core::error::Result;

use super::dialect::PostgresSql;
use crate::sql::Database;
use crate::sql::dialect::Triggers;
use crate::sql::watermark::Activity;

const HIDDEN: &str = "this user cannot see when other roles' transactions began, so windows are wider than they need be. \
                      Let it with: GRANT pg_read_all_stats TO <user>, and keep track_activities on";

pub(super) fn look(database: &mut dyn Database) -> Result<Activity> {
    let micros = |time: &str| format!("(extract(epoch FROM {time}) * 1000000)::int8");
    let server = database.one(&format!(
        "SELECT {}, {}, pg_is_in_recovery(), {},
                EXISTS (SELECT FROM pg_subscription_rel), EXISTS (SELECT FROM pg_sequence WHERE seqcache > 1)",
        PostgresSql.now_micros(),
        micros("pg_postmaster_start_time()"),
        micros("pg_last_xact_replay_timestamp()")
    ))?;
    let mut activity = Activity {
        clock: server.time(0).unwrap_or_default(),
        server_start: server.time(1).unwrap_or_default(),
        late_timestamps: (server.is_true(2) || server.is_true(4))
            .then_some("a replica cannot see its primary's open transactions"),
        late_numbers: server.is_true(5).then_some("a sequence with CACHE hands out its numbers out of order"),
        ..Activity::default()
    };
    // The views that annals has opened ahead write nothing.
    // Anyone can see the lock that a transaction holds on its own virtual id, even where its start is hidden.
    let sessions = database.texts(&format!(
        "SELECT {}, 'the open transaction of process ' || a.pid || ' (' || usename || ')', l.virtualxid,
                state IS NULL OR state = 'disabled'
         FROM pg_stat_activity a
         LEFT JOIN pg_locks l ON l.pid = a.pid AND l.virtualxid = l.virtualtransaction
         WHERE datname = current_database() AND a.pid <> pg_backend_pid() AND usename IS NOT NULL
           AND coalesce(backend_type, '') NOT IN ('autovacuum worker', 'walsender')
           AND NOT coalesce(application_name = 'annals' AND state = 'idle in transaction' AND backend_xid IS NULL, false)",
        micros("xact_start")
    ))?;
    activity.oldest = sessions.iter().filter_map(|session| Some((session.time(0)?, session.text(1).to_owned()))).min();
    for session in sessions.iter().filter(|session| session.is_true(3)) {
        activity.hidden = Some(HIDDEN.into());
        activity
            .undated
            .extend(Some((session.text(2).to_owned(), session.text(1).to_owned())).filter(|(id, _)| !id.is_empty()));
    }
    // Asked last, because preparing a transaction takes it out of the sessions.
    let prepared = database
        .texts("SELECT gid FROM pg_prepared_xacts WHERE database = current_database() ORDER BY prepared LIMIT 1")?;
    activity.frozen = prepared.first().map(|row| format!("the prepared transaction {}", row.text(0)));
    if server.is_true(2) {
        activity.oldest =
            Some((server.time(3).unwrap_or_default(), "the last commit that this standby has replayed".into()));
    }
    Ok(activity)
}
