//! Columns' names for a destination that takes only some.

use std::collections::HashSet;

/// `legal` gives the nearest name that the destination takes. A column keeps a name that is legal as it is, and any
/// other gets `_` at its end until no two are the same.
pub(crate) fn field_names(columns: &[&str], legal: fn(&str) -> String) -> Vec<String> {
    let mut taken: HashSet<_> = columns.iter().map(|column| column.to_string()).collect();
    let field = |column: &&str| {
        let mut name = legal(column);
        while name != *column && !taken.insert(name.clone()) {
            name.push('_');
        }
        name
    };
    columns.iter().map(field).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_legal_name_stays_and_the_others_give_way() {
        let names = super::field_names(&["a.b", "a_b", "a b", "c"], |name| name.replace(['.', ' '], "_"));
        assert_eq!(names, ["a_b_", "a_b", "a_b__", "c"]);
    }
}
