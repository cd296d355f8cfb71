//! `forget --where` and `--keys-from`.

use serde_json::json;

use crate::project::{Project, skips_long_tests};

fn people() -> Project {
    let project = Project::new();
    project.write("2024-01-01.csv", "id,email,city\n1,a@x,Oslo\n2,b@x,Oslo\n3,c@x,Oslo\n4,d@x,Lima\n");
    project.write("2024-02-01.csv", "id,email,city\n1,a@x,Oslo\n2,b@x,Riga\n4,d@x,Lima\n");
    project.ok("load t 2024-01-01.csv 2024-02-01.csv --key id");
    project
}

#[test]
fn a_condition_takes_each_key_that_has_ever_met_it() {
    let project = people();
    let keys = |condition: &str| {
        project.json(&format!("forget t --where \"{condition}\" --dry-run"))["runs"][0]["read"].clone()
    };
    assert_eq!(
        json!(["city = 'Oslo'", "city = 'Oslo' AND is_current", "valid_to < '2025-01-01' -- gone"].map(keys)),
        json!([3, 1, 2])
    );
    project.run("forget t --where 'town = 1' --yes").expect(2, "--where takes a condition");
    project.run("forget t --where 'true); DROP VIEW t; SELECT (1' --yes").expect(2, "--where takes a condition");
    project.run("forget t 1 --where true --yes").expect(2, "cannot be used with");
    project.run("forget t --yes").expect(2, "required");
    project.run("forget t --where 'id = 9' --yes").expect(0, "no key has met");
    project.run("forget t --where \"city = 'Oslo'\" --yes").expect(0, "1 live key met that condition only in the past");
    project.run("load t 2024-01-01.csv --as-of 2024-03-01").expect(0, "left out 3 rows");
    assert_eq!(
        project.query("SELECT id, (SELECT max(input) FROM _annals.runs WHERE kind = 'forget') FROM t"),
        "4,3 keys"
    );
}

#[test]
fn a_list_of_keys_is_read_as_people_save_it() {
    if skips_long_tests() {
        return;
    }
    let project = people();
    project.ok("load by_email 2024-01-01.csv --key email");
    project.ok("load by_both 2024-01-01.csv --key city,id");
    project.query("COPY (SELECT 'x' AS note, unnest([1, 3]) AS id) TO 'keys.parquet'");
    let utf16: Vec<u8> = "\u{feff}ID\r\n1\r\n3\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let lists: [(&str, &str, &[u8]); 11] = [
        ("t", "keys", b"1\n3"),
        ("t", "keys.txt", b"\xef\xbb\xbf1\r\n\r\n 3 \r\n1\r\n"),
        ("t", "keys.csv", &utf16),
        ("t", "keys.csv", b"asked;id\nMonday;1\nTuesday;3\nFriday;1\n"),
        ("t", "keys.jsonl", b"{\"id\": 1}\n{\"id\": \"3\"}\n"),
        ("t", "keys.parquet", &std::fs::read(project.path("keys.parquet")).unwrap()),
        ("by_email", "keys.txt", b"a@x \n\"c@x\"\n"),
        ("by_email", "keys.txt", b"Email\na@x\nc@x\n"),
        ("by_both", "keys.txt", b"Oslo,1\nOslo,3\n"),
        ("by_both", "keys.txt", b"Oslo\t1\nOslo\t3\n"),
        ("by_both", "keys.csv", b"id, city\n1, Oslo\n3, Oslo\n"),
    ];
    for (table, name, list) in lists {
        let report =
            &project.write(name, list).json(&format!("forget {table} --keys-from {name} --dry-run"))["runs"][0];
        assert_eq!(json!([report["read"], report["deleted"]]), json!([2, 2]), "{}", String::from_utf8_lossy(list));
    }
    for (list, said) in [("customer\n1\n", "line 1"), ("1\n1.6\n", "line 2"), ("1,3\n", "one key a line")] {
        project.write("keys.txt", list).run("forget t --keys-from keys.txt --yes").expect(2, said);
    }
    for list in ["", "id\n"] {
        assert_eq!(project.write("keys.txt", list).json("forget t --keys-from keys.txt --yes")["runs"][0]["read"], 0);
    }
    project
        .write("keys.txt", "1\n3\n9\n")
        .run("forget t --keys-from keys.txt --yes")
        .expect(0, "no version of 1 of those keys");
    assert_eq!(project.query("SELECT DISTINCT id FROM t ORDER BY 1"), "2\n4");
    project.write("keys.txt", "3\n").ok("forget t --keys-from keys.txt --lift");
    project.run("load t 2024-01-01.csv --as-of 2024-03-01").expect(0, "left out 1 row");
}
