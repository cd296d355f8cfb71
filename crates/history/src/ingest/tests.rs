//! The history logic on its own, with each statement also written for Spark.

use std::collections::BTreeSet;
use std::path::Path;

use annals_core::config::{Format, Settings, SparkConfig};
use annals_core::error::{ErrorKind, OrFail, Result};
use annals_core::file::Plain;
use annals_core::progress::Silent;
use annals_core::source::SourceTable;
use annals_core::source::run::{Observing, Run, RunKind};
use annals_core::time;
use annals_core::value::time::Time;
use regex::Regex;

use super::attempt::{Attempt, Permits, RunContext};
use super::table_run::TableRun;
use crate::catalog::ledger;
use crate::engine::checked::MADE;
use crate::store::Store;
use crate::table::Table;
use crate::timeline::erase::erase_past;
use crate::undo::withdraw;
use crate::warehouse::{Limits, Warehouse};

fn day(number: i64) -> Time {
    time::from_micros(number * time::MICROS_PER_DAY)
}

/// Loads CSV text in a run of its own, and returns that run's number.
fn load(store: &Store, section: &str, at: i64, text: &str) -> Result<i64> {
    let settings: Settings = serde_json::from_str(&format!(r#"{{"key": ["id"] {section}}}"#)).unwrap();
    let is_delta = settings.delta.is_some();
    let (kind, observing) = if is_delta {
        (RunKind::Delta, Observing::Delta(day(at)))
    } else {
        (RunKind::Snapshot, Observing::Snapshot(day(at)))
    };
    let table = SourceTable {
        name: "t".into(),
        settings: Settings { format: Some(Format::Csv), ..settings },
        ..SourceTable::default()
    };
    let context = RunContext { store, progress: &Silent, permits: Permits::default(), dry_run: false };
    let file = Plain::spooled("t.csv", |spool| spool.write_all(text.as_bytes()).or_fail("spooling"))?;
    store.transaction(|| {
        let mut run = TableRun::new(context, &table, Attempt::new("t", "t.csv", kind), None);
        run.report().run = ledger::next_run(store)?;
        run.start_file(false)?;
        let mut rows = run.open_file("t.csv", &[file.into()])?;
        run.apply(&mut *rows, observing, &[]).map(|_| run.report().run)
    })
}

fn in_memory() -> Store {
    Store::new(Warehouse::in_memory(Limits::default()).unwrap(), SparkConfig::default(), Path::new(""))
}

/// Each version's key, value and first day.
fn versions(store: &Store) -> String {
    let sql =
        "SELECT string_agg(concat(id, v, '@', epoch(valid_from)::BIGINT // 86400), ' ' ORDER BY id, valid_from) FROM t";
    store.one(sql, |row| row.get(0)).unwrap()
}

#[test]
fn every_statement_renders_for_both_engines() -> Result<()> {
    let (store, quarantine) = (&in_memory(), r#", "on_bad_row": "quarantine""#);
    load(store, "", 1, "id,v,n\n1,A,1\n2,A,1\n")?;
    load(store, "", 3, "id,v,n\n1,B,1\n3,A,1\n")?;
    let late = load(store, "", 2, "id,v,n\n1,B,1\n2,A,1\n")?;
    assert_eq!(versions(store), "1A@1 1B@2 2A@1 3A@3");
    assert_eq!(load(store, "", 3, "id,v,n\n1,C,1\n3,A,1\n").unwrap_err().kind(), ErrorKind::Refused);
    assert_eq!(load(store, "", 4, "id,v,n\n1,B,1\n1,C,1\n").unwrap_err().kind(), ErrorKind::Refused);
    store.transaction(|| withdraw(store, late))?;
    assert_eq!(versions(store), "1A@1 1B@3 2A@1 3A@3");

    // A widened and a new column, a key twice, and a key that cannot be read.
    load(store, quarantine, 5, "id,v,n,m\n1,B,1.5,x\n3,A,1,\n3,B,1,\n,A,1,\n")?;
    load(store, "", 4, "id,v,n\n1,B,1\n3,A,1\n4,A,1\n")?;
    let delta = r#", "delta": true, "time": "at""#;
    load(store, delta, 0, "id,v,n,m,at\n3,C,1,,1970-01-07\n3,D,1,,1970-01-08\n")?;
    load(store, r#", "scope": ["v"]"#, 9, "id,v,n,m\n1,B,2,x\n")?;
    assert_eq!(versions(store), "1A@1 1B@3 1B@5 1B@9 2A@1 3A@3 3C@6 3D@7 4A@4");
    let table = Table::named(store, "t")?;
    assert_eq!(store.transaction(|| store.on_engine_of(&table, |engine| erase_past(engine, &table, day(3))))?, 2);

    let (store, overwrite) = (&in_memory(), r#", "strategy": "overwrite", "scope": ["v"]"#);
    for (at, text) in [(1, "id,v\n1,A\n2,A\n"), (3, "id,v\n1,A\n"), (2, "id,v\n1,A\n2,A\n")] {
        load(store, overwrite, at, text)?;
    }
    assert_eq!(store.count("SELECT count(*) FROM t")?, 1);

    // No step has been passed over.
    let step = Regex::new(r#"create_as\(\s*"(\w+)""#).unwrap();
    let files = ["timeline", "compare"].map(|folder| Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(folder));
    let files = files.iter().flat_map(|folder| folder.read_dir().unwrap()).map(|entry| entry.unwrap().path());
    let source: String = files.filter_map(|path| std::fs::read_to_string(path).ok()).collect();
    let steps: BTreeSet<_> = step.captures_iter(&source).map(|found| found.get(1).unwrap().as_str()).collect();
    assert_eq!(*MADE.lock().unwrap(), steps);
    Ok(())
}
