//! The change log's table and trigger in SQL Server.

use itertools::Itertools;

use super::{ROW_VERSION, SqlServer};
use crate::sql::change_log::ChangeLog;
use crate::sql::dialect::Triggers;

impl Triggers for SqlServer {
    fn now_micros(&self) -> &'static str {
        "DATEDIFF_BIG(MICROSECOND, CAST('1970-01-01' AS datetime2), SYSUTCDATETIME())"
    }

    /// The outer join lets every copied column be NULL. An identity in the log would change the writer's `@@IDENTITY`.
    fn creation(&self, change_log: &ChangeLog) -> Vec<String> {
        let ChangeLog { source, log, columns, declared, key, own: [id, op, at], .. } = change_log;
        let copies = columns.iter().zip(declared).map(|(column, declared)| match declared.as_str() {
            ROW_VERSION => format!("CAST(copied.{column} AS {ROW_VERSION}) AS {column}"),
            _ => format!("copied.{column}"),
        });
        // As bytes, since a collation may take two keys for one.
        let key_of = |row: &str| key.iter().map(|column| format!("CAST({row}.{column} AS varbinary(900))")).join(", ");
        // `inserted` and `deleted` cannot give these types. A written row has them in the table.
        let is_legacy = |declared: &String| ["text", "ntext", "image"].contains(&declared.as_str());
        let values = |row: &str, legacy: fn(&String) -> String| {
            let each = columns.iter().zip(declared);
            each.map(|(column, declared)| if is_legacy(declared) { legacy(column) } else { format!("{row}.{column}") })
                .join(", ")
        };
        let (old, new) = (values("d", |_| "NULL".into()), values("i", |column| format!("written.{column}")));
        let same_key = key.iter().map(|column| {
            format!("(written.{column} = i.{column} OR (written.{column} IS NULL AND i.{column} IS NULL))")
        });
        let join = match declared.iter().any(is_legacy) {
            true => format!(" JOIN {source} written ON {}", same_key.format(" AND ")),
            false => String::new(),
        };
        let (insert, now, ids) = (change_log.insert(), self.now_micros(), change_log.sibling("ids"));
        vec![
            format!("CREATE SEQUENCE {ids} AS bigint START WITH 1"),
            format!(
                "SELECT {} INTO {log} FROM (SELECT 1 AS one) one LEFT JOIN {source} copied ON 1 = 0 WHERE 1 = 0",
                copies.format(", ")
            ),
            format!("ALTER TABLE {log} ADD {id} bigint NOT NULL DEFAULT (NEXT VALUE FOR {ids}) PRIMARY KEY"),
            format!("ALTER TABLE {log} ADD {op} char(1) NULL"),
            format!("ALTER TABLE {log} ADD {at} bigint NULL"),
            format!(
                "CREATE TRIGGER {} ON {source} AFTER INSERT, UPDATE, DELETE AS BEGIN\n  SET NOCOUNT ON;\n  \
                 {insert} SELECT 'd', {now}, {old} FROM deleted d WHERE NOT EXISTS (SELECT {} INTERSECT SELECT {} FROM inserted i);\n  \
                 {insert} SELECT 'w', {now}, {new} FROM inserted i{join};\nEND",
                change_log.sibling("rows"),
                key_of("d"),
                key_of("i")
            ),
        ]
    }

    fn removal(&self, log: &ChangeLog) -> Vec<String> {
        vec![
            format!("DROP TRIGGER IF EXISTS {}", log.sibling("rows")),
            format!("DROP TABLE IF EXISTS {}", log.log),
            format!("DROP SEQUENCE IF EXISTS {}", log.sibling("ids")),
        ]
    }

    fn is_fed_sql(&self, log: &ChangeLog) -> String {
        format!(
            "SELECT count(*) FROM sys.triggers WHERE object_id = {} AND is_disabled = 0",
            self.object_id(&log.sibling("rows"))
        )
    }
}
