//! Tokens, tenants, TLS and the admission of queries.

mod limits;
mod listening;
mod roles;
mod runaways;
mod tenants;

use serde_json::{Value as Json, json};
use trueup_harness::launcher::{Client, Outcome};

use crate::shop::at;
use crate::support::{Must, Trueup, lines};

/// In every text of every shop but the first.
const MARK: &str = "classified";

/// `orders` has no `shop`, and `refunds` has its own, which may differ from its visit's. `by_page` is not indexed
/// by shop, and `per_cent` fails on a row of another shop.
const PIPELINE: &str = r#"
timezone = "Europe/Berlin"

[stream.visits]
time = "ts"
id = ["visit"]
columns = { ts = "timestamp", visit = "text", shop = "int", page = "text" }

[stream.orders]
time = "ts"
columns = { ts = "timestamp", visit = "text", cents = "int", note = "text" }

[stream.refunds]
time = "ts"
columns = { ts = "timestamp", visit = "text", shop = "int", note = "text" }

[session.trip]
root = "visits"
key = ["visit"]
within = { orders = "2d", refunds = "2d" }

[rollup.shop_daily]
sql = """
select shop, cast(event_time as date) as day, note, count(*) as events, coalesce(sum(cents), 0) as cents
from trip_events group by all
"""

[rollup.by_page]
sql = "select page, shop, count(*) as visits from visits group by all"

[rollup.classified_totals]
sql = "select page, sum(shop) as shop from visits group by page"

[rollup.per_cent]
sql = "select shop, sum(100 / cents) as share from trip_events group by all"

[dimension.pages]
key = "page"
columns = { page = "text", shop = "int", title = "text" }

[dimension.classified_rates]
key = "page"
columns = { page = "text", rate = "text" }

[rollup.by_title]
sql = "select p.shop, p.title, count(*) as visits from visits v left join pages p on v.page = p.page group by all"

[feed.shop_daily]

[route.classified_route]
from = "visits"
files = { to = "routed" }
"#;

/// The tables that are, for the first shop, their rows with its value.
const SHOWN: [&str; 6] = ["visits", "refunds", "trip_events", "shop_daily", "by_page", "by_title"];

/// A server that needs tokens.
struct Guarded {
    server: Trueup,
    secret: String,
    admin: Client,
}

impl Guarded {
    fn serve(more: &str, flags: &[&str]) -> Self {
        let server = Trueup::serve(&format!("{PIPELINE}{more}"), flags);
        let secret =
            server.run("token create root --role admin", &[])["tokens"][0]["secret"].as_str().unwrap().to_owned();
        let guarded = Self { admin: server.client().with_token(&secret), server, secret };
        // The first shop has visited the page 4, which is another's.
        let pages = [json!({ "page": "0", "shop": 1, "title": "0" }), json!({ "page": "4", "shop": 2, "title": MARK })];
        guarded.admin.send(guarded.admin.post("/v1/dimensions/pages").body(lines(&pages))).must();
        guarded.stock(10);
        guarded
    }

    /// A day of three shops' events, and of some that are no shop's.
    fn stock(&self, day: u32) {
        let (mut visits, mut orders, mut refunds) = (Vec::new(), Vec::new(), Vec::new());
        for number in 0..12 {
            let shop = [json!(1), json!(2), json!(3), Json::Null][number % 4].clone();
            let text = if shop == 1 { format!("{number}") } else { format!("{MARK}{number}") };
            let visit = format!("{day}-{text}");
            visits.push(json!({ "ts": at(day, "10:00"), "visit": visit, "shop": shop, "page": text }));
            for (clock, cents) in [("11:00", 5), ("12:00", if shop == 2 { 0 } else { 7 })] {
                orders.push(json!({ "ts": at(day, clock), "visit": visit, "cents": cents, "note": text }));
            }
            refunds.push(json!({ "ts": at(day, "13:00"), "visit": visit, "shop": shop, "note": text }));
        }
        orders.push(json!({ "ts": at(day, "12:00"), "visit": MARK, "cents": 1, "note": MARK }));
        refunds.push(json!({ "ts": at(day, "12:30"), "visit": format!("{day}-0"), "shop": 2, "note": MARK }));
        for (stream, rows) in [("orders", orders), ("visits", visits), ("refunds", refunds)] {
            assert_eq!(self.admin.post_lines(stream, lines(&rows)).must().rejected, 0);
        }
    }

    fn attempt(&self, secret: &str, command: &str, more: &[&str]) -> Outcome {
        let words: Vec<_> = command.split_whitespace().chain(more.iter().copied()).collect();
        let output = self.server.command(&words).env("TRUEUP_TOKEN", secret).output().must();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Outcome { success: output.status.success(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Runs a command as the admin.
    #[track_caller]
    fn run(&self, command: &str) -> Json {
        let outcome = self.attempt(&self.secret, command, &["--format", "json"]);
        assert!(outcome.success, "{command}: {}", outcome.stderr);
        serde_json::from_str(&outcome.stdout).must()
    }

    /// The secret of `trueup token create WORDS`.
    #[track_caller]
    fn create(&self, words: &str) -> String {
        self.run(&format!("token create {words}"))["tokens"][0]["secret"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    fn client(&self, words: &str) -> Client {
        self.server.client().with_token(&self.create(words))
    }
}
