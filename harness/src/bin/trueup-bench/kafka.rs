//! Reading from Kafka: the speed of a backlog beside that of files, and the time from producing to visible.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use tempfile::TempDir;
use trueup_datasets::listings::{Stream, Traffic};
use trueup_harness::launcher::{Server, TopicWriter};
use trueup_harness::{Error, Result};

use crate::workload::EVENTS_PER_REQUEST;
use crate::{Setup, figure, mebibytes, timed};

/// How often a second the producer writes to each topic.
const TICKS: u32 = 100;
const SLICES: u64 = 24;
const LONGEST_STANDSTILL: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Options {
    /// Requests in the backlog; 0 leaves that part out
    #[arg(long, default_value_t = 5_000_000)]
    requests: u64,
    /// Of each topic
    #[arg(long, default_value_t = 4)]
    partitions: usize,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(long, default_value = "none")]
    codec: String,
    /// Events a second, while freshness is measured
    #[arg(long, default_value_t = 200_000)]
    rate: u64,
    /// For how long; 0 leaves that part out
    #[arg(long, default_value_t = 20)]
    seconds: u32,
}

pub fn run(setup: &Setup, options: &Options) -> Result<()> {
    let broker = setup.broker()?;
    let writer = broker.writer(&[("compression.codec", &options.codec)])?;
    let server = |prefix: &str| -> Result<Server> {
        Stream::ALL.iter().try_for_each(|stream| broker.create_topic(&topic(prefix, *stream), options.partitions))?;
        Server::new(&setup.binary, &broker.listings_pipeline(prefix, ""))
    };
    if options.requests > 0 {
        backlog(setup, options, &writer, server("backlog-")?)?;
    }
    if options.seconds > 0 {
        freshness(setup, options, &writer, server("live-")?)?;
    }
    Ok(())
}

fn topic(prefix: &str, stream: Stream) -> String {
    format!("{prefix}{}", stream.name())
}

/// Queues what all streams logged during these requests, and returns the number of events.
fn produce(
    writer: &TopicWriter,
    prefix: &str,
    partitions: usize,
    traffic: &Traffic,
    range: std::ops::Range<u64>,
) -> Result<[u64; 4]> {
    let mut events = [0; 4];
    for (stream, count) in Stream::ALL.into_iter().zip(&mut events) {
        let mut lines = Vec::new();
        *count = traffic.write_live(stream, range.clone(), &mut lines)?;
        writer.send_lines(&topic(prefix, stream), partitions, &lines)?;
    }
    Ok(events)
}

/// Writes all the traffic's live logs to the broker and its disk, and returns the number of events.
pub fn produce_all(writer: &TopicWriter, prefix: &str, partitions: usize, traffic: &Traffic) -> Result<u64> {
    let mut events = 0;
    for range in traffic.slices(traffic.requests.div_ceil(10_000)) {
        events += produce(writer, prefix, partitions, traffic, range)?.iter().sum::<u64>();
    }
    writer.flush()?;
    rustix::fs::sync();
    Ok(events)
}

/// Waits until queries see this many messages.
pub fn drain(server: &Server, events: u64) -> Result<()> {
    follow(server, Duration::from_millis(50), |seen| seen.iter().sum::<u64>() >= events)
}

/// The messages of each stream that queries see.
fn visible(server: &Server) -> Result<[u64; 4]> {
    let rows = server.client().sql("select stream, next_offset from system.sources")?.rows;
    let of = |name| rows.iter().filter(|row| row[0] == name).filter_map(|row| row[1].as_u64()).sum();
    Ok(Stream::ALL.map(|stream| of(stream.name())))
}

/// Looks every `pause` until `is_enough`, and fails if nothing moves for long.
fn follow(server: &Server, pause: Duration, mut is_enough: impl FnMut([u64; 4]) -> bool) -> Result<()> {
    let (mut last, mut moved) = ([0; 4], Instant::now());
    while !is_enough(last) {
        std::thread::sleep(pause);
        let now = visible(server)?;
        if std::mem::replace(&mut last, now) != now {
            moved = Instant::now();
        } else if moved.elapsed() > LONGEST_STANDSTILL {
            return Err(Error::Incomplete(format!("reading has stalled:\n{}", server.cli(&["sources"])?)));
        }
    }
    Ok(())
}

fn backlog(setup: &Setup, options: &Options, writer: &TopicWriter, mut server: Server) -> Result<()> {
    let (traffic, folder) = (Traffic::new(setup.seed, options.requests), TempDir::with_prefix("trueup-live-")?);
    let events = traffic.write_live_folder(folder.path(), SLICES)?;
    produce_all(writer, "backlog-", options.partitions, &traffic)?;
    let show = |name, server: &mut Server, took: Duration| {
        let (rate, cpu) = (events as f64 / took.as_secs_f64(), server.group().cpu_time());
        figure(name, format!("{rate:.0} a second, {took:.2?}, {cpu:.1?} of CPU"), "");
    };

    let mut loader = setup.server(&[])?;
    let (_, from_files) = timed(|| loader.cli(&["load", &folder.path().display().to_string()]))?;
    show("events from files", &mut loader, from_files);
    let totals = "select count(*), sum(requests), sum(impressions), sum(spend_micros) from seller_daily";
    let expected = loader.client().sql(totals)?.rows;
    drop((loader, folder));

    server.start(&["--processes", &setup.processes])?;
    let memory = server.group().watch_memory();
    let ((), from_kafka) = timed(|| drain(&server, events))?;
    show("events from a backlog", &mut server, from_kafka);
    let share = 100.0 * from_files.as_secs_f64() / from_kafka.as_secs_f64();
    figure("its share of the speed from files", format!("{share:.0}%"), "70% or more");
    figure("peak memory", mebibytes(memory.take_peak()), "");
    if server.client().sql(totals)?.rows != expected {
        return Err(Error::Incomplete("the backlog and the files gave different answers".to_owned()));
    }
    Ok(())
}

/// An event counts as visible once as many of its stream are as had been produced with it.
fn freshness(setup: &Setup, options: &Options, writer: &TopicWriter, mut server: Server) -> Result<()> {
    server.start(&["--processes", &setup.processes])?;
    let has_started =
        || Ok(server.client().sql("select 1 from system.sources where state <> 'running'")?.rows.is_empty());
    trueup_harness::launcher::wait_for("the sources to start", || has_started().map(|has: bool| has.then_some(())))?;
    let (cpu, ()) = (server.group().cpu_time(), std::thread::sleep(Duration::from_secs(10)));
    let idle = (server.group().cpu_time() - cpu).as_secs_f64() * 10.0;
    figure("CPU with four idle topics", format!("{idle:.1}% of a core"), "under 1%");

    let per_tick = (options.rate as f64 / EVENTS_PER_REQUEST / f64::from(TICKS)).ceil() as u64;
    let ticks = options.seconds * TICKS;
    // More requests than are sent, since the last one brings all late events at once.
    let traffic = Traffic::new(!setup.seed, (2 * per_tick * u64::from(ticks)).max(10_000_000));
    let (start, due) = (Instant::now(), |tick: u32| Duration::from_secs(tick.into()) / TICKS);
    let (total, mut sightings) = (std::sync::OnceLock::<u64>::new(), Vec::new());
    let produced = std::thread::scope(|scope| {
        let producing = scope.spawn(|| {
            let tick = |tick: u32| {
                std::thread::sleep(due(tick).saturating_sub(start.elapsed()));
                let first = u64::from(tick) * per_tick;
                produce(writer, "live-", options.partitions, &traffic, first..first + per_tick)
            };
            let produced = (0..ticks).map(tick).collect::<Result<Vec<_>>>();
            total.get_or_init(|| produced.iter().flatten().flatten().sum());
            produced
        });
        follow(&server, Duration::from_millis(20), |seen| {
            sightings.push((start.elapsed(), seen));
            total.get().is_some_and(|&total| seen.iter().sum::<u64>() >= total)
        })?;
        producing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;

    let (mut latencies, mut sent) = (Histogram::<u64>::new(3).expect("the precision is valid"), [0; 4]);
    for (tick, events) in (0..).zip(produced) {
        for stream in (0..events.len()).filter(|&stream| events[stream] > 0) {
            sent[stream] += events[stream];
            let (when, _) = sightings[sightings.partition_point(|(_, seen)| seen[stream] < sent[stream])];
            let micros = when.saturating_sub(due(tick)).as_micros() as u64;
            latencies.record_n(micros, events[stream]).expect("the histogram grows");
        }
    }
    let elapsed = sightings.last().map_or(Duration::ZERO, |(when, _)| *when);
    let rate = latencies.len() as f64 / elapsed.as_secs_f64();
    figure("events a second", format!("{rate:.0} over {elapsed:.1?}"), &options.rate.to_string());
    for (name, quantile, target) in [("p50", 0.5, ""), ("p99", 0.99, "under 500 ms"), ("max", 1.0, "")] {
        let latency = Duration::from_micros(latencies.value_at_quantile(quantile));
        figure(&format!("produce to visible, {name}"), format!("{latency:.1?}"), target);
    }
    Ok(())
}
