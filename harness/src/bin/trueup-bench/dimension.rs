//! A large dimension under rollups that join it, and what distinct counts cost a load and a feed.

use std::fmt::Write;
use std::time::Duration;

use reqwest::Method;
use trueup_harness::Result;
use trueup_harness::launcher::Server;

use crate::{Setup, figure, mebibytes, timed};

const CLICKS: &str = r#"
[stream.clicks]
time = "ts"
columns = { ts = "timestamp", seller = "int", campaign = "int", viewer = "int", cost = "int" }

[rollup.daily]
sql = "select seller, campaign, cast(ts as date) as day, sum(cost) as spend from clicks group by all"
"#;
const JOINED: &str = r#"
[dimension.campaigns]
key = "campaign"
columns = { campaign = "int", owner = "int", name = "text", goal = "text" }

[rollup.by_goal]
sql = """
select owner, goal, cast(ts as date) as day, sum(cost) as spend
from clicks left join campaigns using (campaign) group by all
"""
"#;
const REACH: &str = r#"
[rollup.reach]
sql = "select cast(ts as date) as day, count(distinct viewer) as viewers, max(cost) as dearest from clicks group by all"
"#;
const CAMPAIGNS_OF_A_SELLER: u64 = 20;
const TRIES: u64 = 101;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 1_000_000)]
    campaigns: u64,
    /// Over a week, each by another viewer
    #[arg(long, default_value_t = 2_000_000)]
    clicks: u64,
}

fn csv(header: &str, numbers: std::ops::Range<u64>, row: impl Fn(u64) -> String) -> String {
    numbers.fold(format!("{header}\n"), |mut text, number| {
        _ = writeln!(text, "{}", row(number));
        text
    })
}

fn campaigns(numbers: std::ops::Range<u64>, name: &str) -> String {
    csv("campaign,owner,name,goal", numbers, |n| format!("{n},{},{name} {n},goal {}", n / CAMPAIGNS_OF_A_SELLER, n % 3))
}

fn median(mut work: impl FnMut(u64) -> Result<()>) -> Result<Duration> {
    let mut times = (0..TRIES).map(|number| Ok(timed(|| work(number))?.1)).collect::<Result<Vec<_>>>()?;
    times.sort_unstable();
    Ok(times[times.len() / 2])
}

fn show(name: &str, time: Duration) {
    figure(name, format!("{time:.2?}"), "");
}

pub fn run(setup: &Setup, options: &Options) -> Result<()> {
    let clicks = |numbers| {
        csv("ts,seller,campaign,viewer,cost", numbers, |n| {
            let campaign = n * 7919 % options.campaigns;
            format!(
                "{},{},{campaign},{n},{}",
                1_772_956_800 + n % 7 * 86_400,
                campaign / CAMPAIGNS_OF_A_SELLER,
                n % 500
            )
        })
    };
    let post = |server: &Server, path: &str, body: String| server.client().send(server.client().post(path).body(body));
    let loaded = |name: &str, more: &str| {
        let (mut server, body) = (Server::new(&setup.binary, &format!("{CLICKS}{more}"))?, clicks(0..options.clicks));
        server.start(&["--processes", &setup.processes])?;
        show(&format!("load, {name}"), timed(|| post(&server, "/v1/streams/clicks?file=all.csv", body))?.1);
        let one = |n| clicks(options.clicks + n..options.clicks + n + 1);
        show("  one more click", median(|n| post(&server, "/v1/streams/clicks", one(n)).map(drop))?);
        Ok::<_, trueup_harness::Error>(server)
    };
    loaded("sums only", "")?;
    let server = loaded("with distinct and max", REACH)?;
    show("  reading them", timed(|| server.client().sql("select * from reach"))?.1);
    drop(server);
    loaded("with a feed of those", &format!("{REACH}[feed.reach]"))?;

    let mut server = loaded("with a join", JOINED)?;
    let refresh = |name: &str, server: &Server, table: String| {
        let request = server.client().request(Method::PUT, "/v1/dimensions/campaigns").body(table);
        timed(|| server.client().send(request)).map(|(_, time)| show(name, time))
    };
    refresh("first refresh", &server, campaigns(0..options.campaigns, "Spring"))?;
    refresh("refresh, no row changed", &server, campaigns(0..options.campaigns, "Spring"))?;
    refresh("refresh, every row changed", &server, campaigns(0..options.campaigns, "Summer"))?;
    show(
        "upsert of one row",
        median(|n| post(&server, "/v1/dimensions/campaigns", campaigns(n..n + 1, "Fall")).map(drop))?,
    );
    let bytes = server.client().sql("select bytes from system.dimensions")?.rows[0][0].as_u64();
    figure("memory of the dimension", mebibytes(bytes.unwrap_or(0)), "");

    let by_attribute = |seller| format!("select * from by_goal where owner = {seller}");
    let joining = |seller| {
        format!(
            "select name, sum(spend) from daily left join campaigns using (campaign) where seller = {seller} group by 1"
        )
    };
    show("a seller's rows, by an attribute", median(|n| server.client().sql(&by_attribute(n)).map(drop))?);
    show("a seller's rows, joined in the query", median(|n| server.client().sql(&joining(n)).map(drop))?);
    show("all sellers' rows", timed(|| server.client().sql("select goal, sum(spend) from by_goal group by 1"))?.1);
    server.terminate()?;
    server.restart()?;
    show("the first look-up after a restart", timed(|| server.client().sql(&by_attribute(0)))?.1);
    Ok(())
}
