//! A table, as a database's catalog lists it.

#[derive(Clone, Debug)]
pub struct Listed {
    pub schema: String,
    pub name: String,
    /// Its name alone finds it.
    pub in_reach: bool,
    pub is_view: bool,
    /// This user cannot lock it, as with grants on single columns. Only Postgres tells.
    pub is_restricted: bool,
    /// It holds some of another table's rows, and counts as a view. Only Postgres lists such tables.
    pub is_partition: bool,
}

impl Listed {
    /// What `from` would be for it.
    pub fn path(&self) -> String {
        if self.in_reach { self.name.clone() } else { self.whole_name() }
    }

    pub fn whole_name(&self) -> String {
        format!("{}.{}", self.schema, self.name)
    }
}
