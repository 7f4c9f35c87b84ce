//! The Postgres protocol, with real clients.

mod access;
mod clients;
mod nodes;
mod protocol;

use std::process::Command;

use serde_json::json;
use trueup_harness::launcher::{free_port, output_of};

use crate::support::{Must, Trueup, has};

/// `kinds` has a column of every type and no `shop`.
const PIPELINE: &str = r#"
timezone = "Europe/Berlin"

[stream.kinds]
time = "ts"
columns = { ts = "timestamp", id = "int", words = "text", ratio = "float", flag = "bool", price = "decimal(38,4)" }

[stream.sales]
time = "ts"
columns = { ts = "timestamp", shop = "int", item = "text", cents = "int" }

[rollup.shop_daily]
sql = "select shop, cast(ts as date) as day, count(*) as sales, sum(cents) as cents from sales group by all"
"#;

const AWKWARD: &str = "it's \"é\" \\' ); select 1 -- {,}";
/// More digits than most decimal libraries hold.
const LONG_PRICE: &str = "-1234567890123456789012345678901234.0050";
/// Runs until it is cancelled.
const ENDLESS: &str = "select count(*) from generate_series(1, 1000000000000) where value % 7 = 8";

struct Served {
    server: Trueup,
    port: u16,
}

impl Served {
    fn new() -> Self {
        let (mut server, port) = (Trueup::new(PIPELINE), free_port().must());
        server.start(&["--postgres", &format!("127.0.0.1:{port}")]).must();
        let kinds = [
            json!({ "ts": "2025-07-01T10:00:00.25Z", "id": i64::MAX, "words": AWKWARD, "ratio": 0.1, "flag": true, "price": LONG_PRICE }),
            json!({ "ts": "2025-01-01T23:30:00Z", "id": 2, "words": "", "ratio": -3.0, "flag": false, "price": "0.0700" }),
            json!({ "ts": "2025-01-03T00:00:00Z", "id": 3 }),
        ];
        server.post("kinds", &kinds);
        let sales = [(10, 1, "tea", 250), (10, 1, "cake", 400), (11, 1, "tea", 90), (10, 2, "classified", 7)];
        let sale = |(day, shop, item, cents)| json!({ "ts": crate::shop::at(day, "12:00"), "shop": shop, "item": item, "cents": cents });
        server.post("sales", &sales.map(sale));
        Self { server, port }
    }

    fn url(&self) -> String {
        format!("postgres://analyst@127.0.0.1:{}/trueup", self.port)
    }
}

pub fn has_psql() -> bool {
    has("`psql`", output_of(Command::new("psql").arg("-V")).is_ok())
}

/// What `psql` prints for these commands, each row a line; or else why it failed.
pub fn psql(url: &str, password: &str, commands: &[&str]) -> Result<String, String> {
    let mut psql = Command::new("psql");
    psql.args(["-XAtqw", "--set=ON_ERROR_STOP=1", "--set=VERBOSITY=verbose", url]).env("PGPASSWORD", password);
    output_of(psql.args(commands.iter().flat_map(|command| ["-c", command]))).map_err(|error| error.to_string())
}
