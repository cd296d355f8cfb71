//! A table of many columns, whose values are compared as lists of one type each.

use itertools::Itertools;

use crate::project::Project;

const COLUMNS: usize = 900;

/// Columns of three types take turns.
fn value(column: usize, number: usize) -> String {
    match column % 3 {
        0 => number.to_string(),
        1 => format!("0{number}"),
        _ => format!("{number}.5"),
    }
}

/// A snapshot of three keys. `cell` gives the first key's values, and the others' never change.
fn write_day(project: &Project, day: usize, cell: impl Fn(usize) -> String) -> String {
    let (name, header) = (format!("2024-01-0{day}.csv"), (0..COLUMNS).map(|column| format!("c{column}")).join(","));
    let (first, others) = ((0..COLUMNS).map(cell).join(","), (0..COLUMNS).map(|column| value(column, 7)).join(","));
    project.write(&name, format!("id,{header}\n1,{first}\n2,{others}\n3,{others}\n"));
    name
}

/// The first key's first and last three columns change on day 2. On day 3 the last changes again, and the first is NULL.
fn three_days(flags: &str) -> Project {
    let project = Project::new();
    project.write("annals.toml", "memory_limit = '300MB'\nthreads = 2");
    let days = (1..=3).map(|day| {
        write_day(&project, day, |column| match column {
            0 if day == 3 => String::new(),
            899 => value(column, day),
            0..3 | 897.. => value(column, day.min(2)),
            _ => value(column, 7),
        })
    });
    project.ok(&format!("load t {} --key id {flags}", days.format(" ")));
    project
}

/// Some columns of a view, from a query that has read them all.
fn picked(project: &Project, view: &str, names: &[&str]) -> Vec<String> {
    let all = project.ok(&format!("sql 'FROM {view} ORDER BY id' --output csv")).stdout;
    let rows = all.lines().map(|line| line.split(',').collect_vec()).collect_vec();
    let places = names.iter().map(|name| rows[0].iter().position(|own| own == name).unwrap()).collect_vec();
    rows[1..].iter().map(|row| places.iter().map(|place| row[*place]).join(",")).collect()
}

#[test]
fn change_table_names_each_changed_value() {
    let project = three_days("--strategy change-table");
    let changes =
        "SELECT day(changed_at), attribute, old_value, new_value FROM t_changes WHERE change <> 'new' ORDER BY ALL";
    assert_eq!(
        project.query(changes),
        "2,c0,1,2\n2,c1,01,02\n2,c2,1.5,2.5\n2,c897,1,2\n2,c898,01,02\n2,c899,1.5,2.5\n3,c0,2,\n3,c899,2.5,3.5"
    );
    assert_eq!(picked(&project, "t", &["c0", "c898"]), ["1,01", "7,07", "7,07"]);
}

#[test]
fn new_column_has_each_earlier_value_beside_its_own_column() {
    let project = three_days("--strategy new-column");
    let names = ["c0", "c0_previous", "c1_previous", "c3_previous", "c898_previous", "c899", "c899_previous"];
    assert_eq!(picked(&project, "t", &names), [",2,01,,01,3.5,2.5", "7,,,,,7.5,", "7,,,,,7.5,"]);
    assert_eq!(
        project.query("SELECT day(c0_changed_at), day(c1_changed_at), c3_changed_at FROM t WHERE id = 1"),
        "3,2,"
    );

    let project = three_days("--strategy new-column --layout append");
    let names = ["c0", "c0_2", "c0_3", "c3", "c898_2", "c899", "c899_2", "c899_3"];
    assert_eq!(picked(&project, "t", &names), ["1,2,,7,02,1.5,2.5,3.5", "7,,,7,,7.5,,", "7,,,7,,7.5,,"]);
}

#[test]
fn damage_is_found_in_the_last_of_many_changed_columns() {
    let project = Project::new();
    let own = |column: usize, number: usize| if column % 3 == 1 { format!("x{number}") } else { value(column, number) };
    let write = |day: usize, last: &str| {
        let header = (0..COLUMNS).map(|column| format!("c{column}")).join(",");
        let row = |id: usize| format!("{id},{},{last}{id}\n", (0..COLUMNS).map(|column| own(column, day)).join(","));
        project.write("t.csv", format!("id,{header},code\n{}{}", row(1), row(2)));
        format!("load t t.csv --key id --as-of 2024-01-0{day}")
    };
    project.ok(&write(1, "00"));
    project.run(&write(2, "")).expect(3, "have lost leading zeros: in the column code of key id=1");
}
