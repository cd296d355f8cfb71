//! `load --format sqlserver-cdc`.

use itertools::Itertools;
use serde_json::json;

use super::timeline;
use crate::project::{Project, SPOOLED, counts};

const LOAD: &str = "load t --key id --format sqlserver-cdc";
/// Each row's commit, which is also its minute; its command; its operation; and its values.
const CHANGES: [(u8, u8, u8, &str); 11] = [
    (1, 1, 2, "1,A"),
    (1, 2, 2, "2,X"),
    (2, 1, 3, "1,A"),
    (2, 1, 4, "1,p"),
    (2, 2, 3, "1,p"),
    (2, 2, 4, "1,NULL"),
    // UPDATE t SET id = id + 1, in which `__$seqval` alone would give another order.
    (3, 1, 1, "1,NULL"),
    (3, 1, 1, "2,X"),
    (3, 2, 2, "2,NULL"),
    (3, 2, 2, "3,X"),
    (4, 1, 1, "3,X"),
];
const HISTORY: &str = "1:A@1-2 1:_@2-3 2:X@1-3 2:_@3- 3:X@3-4";

/// As Management Studio saves it.
fn export(rows: impl IntoIterator<Item = usize>) -> String {
    let line = |row: usize| {
        let (commit, command, operation, values) = CHANGES[row];
        let seqval = if commit == 3 { row % 2 } else { command.into() };
        format!(
            "0x0000002A000001F0{commit:04X},NULL,0x0000002A000001E0{seqval:04X},{operation},0x03,{values},{command},2024-03-01 10:0{commit}:00.003\r\n"
        )
    };
    format!(
        "\u{feff}__$start_lsn,__$end_lsn,__$seqval,__$operation,__$update_mask,id,v,__$command_id,tran_end_time\r\n{}",
        rows.into_iter().map(line).join("")
    )
}

#[test]
fn an_export_that_is_larger_than_memory_gives_the_same_history() {
    let project = Project::new();
    project.write("ct.csv", export((0..11).rev().chain(2..8))).ok(&format!("{SPOOLED} {LOAD} ct.csv"));
    assert_eq!(timeline(&project), HISTORY);
}

#[test]
fn rows_and_files_in_any_order_give_each_committed_state() {
    for files in [vec![0..0, 0..11], vec![0..6, 6..11], vec![6..11, 0..6], vec![0..10, 2..11, 0..11]] {
        let project = Project::new();
        for rows in files {
            project.write("ct.csv", export(rows.rev())).ok(&format!("{LOAD} ct.csv"));
        }
        assert_eq!(timeline(&project), HISTORY);
        assert_eq!(project.csv("show t"), "id,v\n2,\n");
        project.ok("check");
    }
}

#[test]
fn a_commit_time_is_in_the_tables_zone_and_binary_values_are_hex() {
    let project = Project::new();
    project.write("ct.tsv", "__$start_lsn\t__$operation\tid\tv\tb\ttran_end_time\n0000002a:000001f0:0001\t2\t1\tNULL\t0x00FF\t2024-03-01 10:00:00\n");
    project
        .write("annals.toml", "[tables.t]\ntimezone = 'Europe/Oslo'\ntypes = { b = 'blob' }")
        .ok(&format!("{LOAD} ct.tsv"));
    assert_eq!(project.query("SELECT v, hex(b), hour(valid_from) FROM t"), "NULL,00FF,9");
}

#[test]
fn an_export_without_times_is_dated_by_its_file_and_must_come_in_order() {
    let project = Project::new();
    let undated = |rows| export(rows).lines().map(|line| format!("{}\n", line.rsplit_once(',').unwrap().0)).join("");
    project
        .write("2024-03-01.csv", undated(0..6))
        .write("2024-03-02.csv", undated(6..11))
        .write("2024-03-03.csv", undated(2..6));
    project.run(&format!("{LOAD} 2024-03-01.csv 2024-03-02.csv")).expect(0, "has no tran_end_time");
    assert_eq!(crate::logs::stories(&project, "t"), "1:A_. 2:X_ 3:X.");
    assert_eq!(counts(&project.json(&format!("{LOAD} 2024-03-01.csv"))), json!([0, 0, 0]));
    project.run(&format!("{LOAD} 2024-03-03.csv")).expect(3, "has no times to place them by");
}

#[test]
fn an_export_that_cannot_be_right_is_refused_with_its_line() {
    for (text, said) in [
        (export(0..3), "line 4: an update's old row"),
        (export(0..2).replace(",2,0x03,2", ",9,0x03,2"), "line 3: __$operation is none of 1 to 5"),
        (export(0..2).replace("0x0000002A000001F00001", "4.2E+19"), "line 2: its __$start_lsn is not 20 hex digits"),
        (export(0..2).replace("2024-03-01 10:01:00.003", "01:00.0"), "is not a commit's date and time"),
        ("id,v\n1,A\n".into(), "has no column __$operation"),
    ] {
        Project::new().write("ct.csv", text).run(&format!("{LOAD} ct.csv")).expect(3, said);
    }
}
