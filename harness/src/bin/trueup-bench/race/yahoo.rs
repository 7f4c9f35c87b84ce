//! The Yahoo Streaming Benchmark, a rollup without a join of streams, beside ClickHouse with a materialized view.

use tempfile::TempDir;
use trueup_datasets::yahoo::{Events, PIPELINE};
use trueup_harness::launcher::Server;
use trueup_harness::{Error, Result};

use super::{Heat, Options, Peer, as_csv, net_of_start};
use crate::{Setup, timed};

const CLICKHOUSE: &str = include_str!("../../../../peers/clickhouse/yahoo.sql");
const COUNTS: &str = "select campaign_id, sum(views) as counted from campaign_views \
    group by campaign_id, window_start order by campaign_id, window_start;";

pub fn run(setup: &Setup, options: &Options) -> Result<Heat> {
    let (events, folder) = (Events::new(setup.seed, options.yahoo_events), TempDir::with_prefix("trueup-yahoo-")?);
    events.write_folder(folder.path())?;
    let mut server = Server::new(&setup.binary, PIPELINE)?;
    server.start(&["--processes", &setup.processes])?;
    rustix::fs::sync();
    let ours = timed(|| {
        server.cli(&["load", &folder.path().display().to_string()])?;
        let counts = as_csv(&server, COUNTS)?;
        server.cli(&["checkpoint"]).map(|_| counts)
    })?;
    drop(server);
    if !events.views().iter().map(|((campaign, _), views)| format!("{campaign},{views}")).eq(ours.0.lines()) {
        return Err(Error::Wrong("trueup's counts of views are not the generator's".to_owned()));
    }
    rustix::fs::sync();
    let theirs = net_of_start(|script| options.clickhouse.run(folder.path(), script), &[CLICKHOUSE, COUNTS].concat())?;
    Heat::new("the Yahoo benchmark", 2, ours, vec![(Peer::ClickHouse, theirs)])
}
