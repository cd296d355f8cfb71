//! Tables without a key and tables of shards, against what their snapshots say, in any order and with undos.

use std::collections::BTreeMap;

use fastrand::Rng;
use itertools::Itertools;

use super::random::date;
use super::{open, read};
use crate::project::{Project, rounds};

const DAYS: u8 = 6;

/// The values of some columns in each row of the table at a day, with commas between them.
fn rows_at(project: &Project, day: u8, columns: &[&str]) -> Vec<String> {
    let rows = read(&open(project), &format!("t_as_of('{}')", date(day)));
    assert!(rows.iter().all(|row| row.keys().all(|name| columns.contains(&&**name))), "{rows:?}");
    let values = |row: &BTreeMap<_, String>| columns.iter().map(|&name| row.get(name).map_or("", |it| it)).join(",");
    rows.iter().map(values).sorted().collect()
}

fn shuffled<T>(rng: &mut Rng, items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items = items.collect_vec();
    rng.shuffle(&mut items);
    items
}

#[test]
fn a_table_without_a_key_has_each_row_as_often_as_its_latest_snapshot() {
    for seed in 0..rounds("MODEL_SCHEDULES", 1, 4) {
        let (mut rng, project, mut loaded) = (Rng::with_seed(seed), Project::new(), BTreeMap::new());
        project.write("annals.toml", "[tables.t]\nkeyless = true\ncolumns = ['a', 'b']\nnormalize = { a = 'lower' }");
        for day in shuffled(&mut rng, 0..DAYS) {
            let count = rng.usize(1..30);
            let row =
                |_| format!("{},{}", rng.choice(["x", "X", "y", ""]).unwrap(), rng.choice(["1", "2", ""]).unwrap());
            let rows = (0..count).map(row).collect_vec();
            let lines = rows.iter().map(|row| format!("{row},{}\n", rng.u8(..))).join("");
            project.write("t.csv", format!("a,b,noise\n{lines}"));
            let report = project.json(&format!("load t t.csv --as-of {} --allow-mass-delete --as-is", date(day)));
            loaded.insert(
                day,
                (report["runs"][0]["run"].clone(), rows.iter().map(|row| row.to_lowercase()).sorted().collect_vec()),
            );
            if loaded.len() > 2 && rng.u8(..3) == 0 {
                let undone = *rng.choice(loaded.keys()).unwrap();
                project.ok(&format!("undo {} --yes", loaded.remove(&undone).unwrap().0));
            }
            for probe in 0..DAYS {
                let expected =
                    loaded.range(..=probe).next_back().map(|(_, (_, rows))| rows.clone()).unwrap_or_default();
                assert_eq!(rows_at(&project, probe, &["a", "b"]), expected, "seed {seed}, day {probe}");
            }
        }
        project.ok("check");
    }
}

#[test]
fn a_table_of_shards_has_the_latest_snapshot_of_each() {
    for seed in 0..rounds("MODEL_SCHEDULES", 1, 4) {
        let (mut rng, project) = (Rng::with_seed(seed), Project::new());
        let sources = "[sources.eu]\npath = 'eu'\n[sources.us]\npath = 'us'\n";
        let table = "[tables.t]\nsource = ['eu', 'us']\nsource_column = 'shard'\nkey = ['id']\n";
        project.write("annals.toml", format!("{sources}{table}"));
        let mut loaded = BTreeMap::from([("eu", BTreeMap::new()), ("us", BTreeMap::new())]);
        for (day, shard) in shuffled(&mut rng, (0..DAYS).cartesian_product(["eu", "us"])).into_iter().take(8) {
            let rows = (0..12)
                .map(|id| (id, rng.u8(..4)))
                .filter(|(id, v)| *id == 0 || *v < 2)
                .map(|(id, v)| format!("{id},{v}"))
                .collect_vec();
            project.write(&format!("{shard}/t_{}.csv", date(day)), format!("id,v\n{}\n", rows.join("\n")));
            loaded.get_mut(shard).unwrap().insert(day, rows);
            let is_one_missing = loaded.values().any(BTreeMap::is_empty);
            let outcome = project.run("run --allow-mass-delete --as-is");
            assert_eq!(outcome.code != Some(0), is_one_missing, "{outcome:?}");
            for probe in 0..DAYS {
                let expected = loaded.iter().flat_map(|(shard, days)| {
                    let rows = days.range(..=probe).next_back().into_iter().flat_map(|(_, rows)| rows);
                    rows.map(move |row| format!("{shard},{row}"))
                });
                assert_eq!(
                    rows_at(&project, probe, &["shard", "id", "v"]),
                    expected.sorted().collect_vec(),
                    "seed {seed}, day {probe}"
                );
            }
        }
        project.ok("check");
    }
}
