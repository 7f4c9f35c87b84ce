//! Adding a column and a rollup to a loaded store, beside loading the same logs under the new pipeline.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tempfile::TempDir;
use trueup_datasets::listings::{PIPELINE, Traffic};
use trueup_harness::launcher::Server;
use trueup_harness::{Error, Result};

use crate::{Setup, figure, mebibytes, timed};

const BY_KEYWORD: &str = r#"
[rollup.by_keyword]
sql = "select keyword, count(*) as events, coalesce(sum(cost_micros), 0) as spend from ad_events group by all"
"#;
const TOTALS: &str = "select * from (select count(*) as keywords, sum(events), sum(spend) from by_keyword) keywords \
    cross join (select count(*) as days, sum(spend_micros) from seller_daily) sellers";

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 5_000_000)]
    requests: u64,
    /// The server's --memory
    #[arg(long, default_value = "2GiB")]
    memory: String,
}

/// Applies a pipeline. Returns how long that took, and the longest that a small write took meanwhile.
fn apply(server: &Server, pipeline: &str) -> Result<(Duration, Duration)> {
    std::fs::write(server.folder().join("next.toml"), pipeline)?;
    let is_over = AtomicBool::new(false);
    let probe = || {
        let mut longest = Duration::ZERO;
        while !is_over.load(Relaxed) {
            // A row that is rejected is committed like any other, and changes no total.
            longest = longest.max(timed(|| server.client().post_lines("clicks", "{}"))?.1);
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok::<_, Error>(longest)
    };
    std::thread::scope(|scope| {
        let probing = scope.spawn(probe);
        let applied = timed(|| server.cli(&["apply", "next.toml"]));
        is_over.store(true, Relaxed);
        Ok((applied?.1, probing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?))
    })
}

pub fn run(setup: &Setup, options: &Options) -> Result<()> {
    let folder = TempDir::with_prefix("trueup-backfill-")?;
    let events = Traffic::new(setup.seed, options.requests).write_live_folder(folder.path(), 24)?;
    rustix::fs::sync();
    figure("events", events, "");
    let loaded = |pipeline: &str| {
        let mut server = Server::new(&setup.binary, pipeline)?;
        server.start(&["--processes", &setup.processes, "--memory", &options.memory])?;
        let logs = folder.path().display().to_string();
        let (_, took) = timed(|| server.cli(&["load", &logs]).and_then(|_| server.cli(&["checkpoint"])))?;
        Ok::<_, Error>((server, took))
    };
    let wide = format!("{PIPELINE}{BY_KEYWORD}");
    let (server, fresh) = loaded(&wide)?;
    let expected = server.client().sql(TOTALS)?.rows;
    figure("fresh load and checkpoint", format!("{fresh:.2?}"), "");
    drop(server);

    let (mut server, _) = loaded(&PIPELINE.replace("keyword = \"text\"", ""))?;
    let memory = server.group().watch_memory();
    let (took, longest) = apply(&server, &wide)?;
    let totals = server.client().sql(TOTALS)?.rows;
    if totals != expected {
        return Err(Error::Incomplete(format!("the totals are {totals:?}, and after a fresh load {expected:?}")));
    }
    let times = took.div_duration_f64(fresh);
    figure("a column and a rollup added", format!("{took:.2?}, {times:.2} times the fresh load"), "at most 1");
    figure("  longest write meanwhile", format!("{longest:.0?}"), "");
    figure("  peak memory", mebibytes(memory.take_peak()), &format!("under {}", options.memory));
    let (took, longest) = apply(&server, &format!("{wide}[feed.by_keyword]"))?;
    figure("a feed added", format!("{took:.0?}, longest write {longest:.0?}"), "");
    Ok(())
}
