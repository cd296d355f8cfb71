//! The story that `annals demo` tells, and the shop that it happens to.

use std::fs;
use std::path::Path;

use annals::{Error, OrFail, Result};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Connection, SqliteConnection};

use self::Step::{ChangeShop, Command, Export, Say};

pub(crate) enum Step {
    Say(&'static str),
    /// The arguments of an `annals` command, none with a space in it.
    Command(&'static str),
    ChangeShop(&'static str),
    Export(&'static str, &'static str),
}

const CONFIG: &str = r#"warehouse = "warehouse.duckdb"

[sources.shop]
url = "sqlite://shop.db"

[sources.exports]
path = "exports"

# Polled: each run reads the rows stamped since the last, and scans the keys for deletes.
[tables.customers]
source = "shop"
capture = "timestamp"
updated = "last_update"

# Snapshots: each file is loaded once, at the date in its name.
[tables.prices]
source = "exports"
from = "prices-*.csv"
key = ["sku"]
"#;

pub(crate) const STEPS: &[Step] = &[
    Say("Night 1. A shop has four customers in SQLite, and exports a price list."),
    ChangeShop(
        "CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, city TEXT, tier TEXT, last_update TIMESTAMP DEFAULT CURRENT_TIMESTAMP);
         INSERT INTO customers VALUES (1, 'Corner Cafe', 'Oslo', 'basic', '2024-01-08 09:00:00'),
             (2, 'Hill Bakery', 'Lima', 'gold', '2024-01-15 14:30:00'), (3, 'Dock Diner', 'Accra', 'basic', '2024-02-02 11:10:00'),
             (4, 'Park Kiosk', 'Hanoi', 'basic', '2024-02-20 16:45:00')",
    ),
    Export("prices-2024-03-01.csv", "sku,product,price\nC1,Coffee,8.50\nT1,Tea,4.25\nM1,Mug,6.00\n"),
    Command("run"),
    Say("Night 2. One customer moves, one is deleted and one joins. Coffee costs more."),
    ChangeShop(
        "UPDATE customers SET city = 'Bergen', last_update = CURRENT_TIMESTAMP WHERE id = 1;
         DELETE FROM customers WHERE id = 3;
         INSERT INTO customers (id, name, city, tier) VALUES (5, 'Pier Grill', 'Quito', 'basic')",
    ),
    Export("prices-2024-03-03.csv", "sku,product,price\nC1,Coffee,9.25\nT1,Tea,4.25\nM1,Mug,6.00\n"),
    Command("run"),
    Command("changes customers"),
    Say("Night 3. The customer who moved turns gold. The price list of 2 March arrives late, with a slip in it."),
    ChangeShop("UPDATE customers SET tier = 'gold', last_update = CURRENT_TIMESTAMP WHERE id = 1"),
    Export("prices-2024-03-02.csv", "sku,product,price\nC1,Coffee,875\nT1,Tea,4.25\nM1,Mug,6.00\n"),
    Command("run"),
    Command("history customers 1"),
    Say("The late file took its place in the middle of history."),
    Command("history prices C1"),
    Say("Take that load back, and load the corrected file."),
    Command("undo 6 --yes"),
    Export("prices-2024-03-02.csv", "sku,product,price\nC1,Coffee,8.75\nT1,Tea,4.25\nM1,Mug,6.00\n"),
    Command("run prices"),
    Command("show prices --as-of 2024-03-02"),
];

pub(crate) fn create(dir: &Path) -> Result<()> {
    annals::require_local(dir, "the demo")?;
    if dir.is_file() || dir.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::usage(format!("{} exists and is not an empty folder", dir.display()))
            .with_hint("name a new one: annals demo DIR"));
    }
    fs::create_dir_all(dir.join("exports"))
        .and_then(|()| fs::write(dir.join("annals.toml"), CONFIG))
        .or_fail(format_args!("cannot write in {}", dir.display()))
}

pub(crate) fn export(name: &str, text: &str) -> Result<()> {
    fs::write(Path::new("exports").join(name), text).or_fail("cannot write the demo's export")
}

pub(crate) fn change_shop(statements: &'static str) -> Result<()> {
    let doing = "cannot write the demo's shop";
    let change = async {
        let mut shop =
            SqliteConnection::connect_with(&SqliteConnectOptions::new().filename("shop.db").create_if_missing(true))
                .await?;
        sqlx::raw_sql(statements).execute(&mut shop).await?;
        shop.close().await
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build().or_fail(doing)?.block_on(change).or_fail(doing)
}
