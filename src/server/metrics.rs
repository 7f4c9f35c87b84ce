//! `GET /metrics`, for Prometheus: the process's counts, and the status as gauges.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::failure::Failure;
use super::status::{SourceStatus, StatusView, StreamStatus, WorkerStatus, gather};
use super::{Shared, blocking};
use crate::Error;
use crate::engine::SourceState;
use crate::metrics::{Labels, METRICS, word};
use crate::store::Counts;

const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) async fn scrape(State(shared): State<Arc<Shared>>) -> Result<impl IntoResponse, Failure> {
    let status = blocking(move || gather(&shared)).await?;
    status.streams.iter().for_each(|stream| METRICS.count_rows(&stream.stream, Counts::default()));
    let (mut page, mut text) = (Page(Registry::with_prefix("trueup")), String::new());
    page.add_counts();
    page.add_process(&status);
    page.add_streams(&status);
    page.add_sources(&status);
    prometheus_client::encoding::text::encode(&mut text, &page.0).map_err(|e| Error::Internal(e.to_string()))?;
    Ok(([(CONTENT_TYPE, MEDIA_TYPE)], text))
}

struct Page(Registry);

impl Page {
    fn gauge(&mut self, name: &str, help: &str, value: f64) {
        let gauge = Gauge::<f64, AtomicU64>::default();
        gauge.set(value);
        self.0.register(name, help, gauge);
    }

    /// A series for each item that has a value.
    fn gauges<T>(&mut self, name: &str, help: &str, items: &Labelled<T>, value: impl Fn(&T) -> Option<f64>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (item, value) in items.0.iter().filter_map(|item| Some((item, value(item)?))) {
            family.get_or_create(&items.1(item)).set(value);
        }
        self.0.register(name, help, family);
    }

    fn add_counts(&mut self) {
        self.0.register("rows", "Rows written, by what became of them", METRICS.rows.clone());
        self.0.register("freshness_seconds", "From a write's arrival until queries see it", METRICS.freshness.clone());
        self.0.register("query_seconds", "From a query's start to its last row", METRICS.queries.clone());
        self.0.register("job_seconds", "From a job's submission to its end", METRICS.jobs.clone());
    }

    fn add_process(&mut self, status: &StatusView) {
        self.gauge("epoch", "The latest epoch that queries see", status.epoch as f64);
        self.gauge("start_time_seconds", "When the server started", status.started.timestamp() as f64);
        if let Some(bytes) = status.memory_bytes {
            self.gauge("memory_bytes", "The anonymous memory of the process that leads", bytes as f64);
        }
        self.gauge("memory_budget_bytes", "Each process's budget", status.memory_budget_bytes as f64);
        if let Some(seconds) = status.seconds_behind {
            self.gauge("replica_behind_seconds", "How far this replica is behind its leader", seconds);
        }
        let unfinished = status.jobs.iter().filter(|job| !job.state.has_ended()).count();
        self.gauge("unfinished_jobs", "Corrections, previews and undos that are queued or running", unfinished as f64);
        let workers = Labelled(&status.workers, |WorkerStatus { worker, process, .. }| {
            vec![("worker", worker.to_string()), ("process", process.to_string())]
        });
        self.gauges("worker_hot_bytes", "A worker's state in memory", &workers, |w| Some(w.hot_bytes as f64));
        self.gauges("worker_run_bytes", "A worker's state on disk", &workers, |w| Some(w.run_bytes as f64));
    }

    fn add_streams(&mut self, status: &StatusView) {
        let streams = Labelled(&status.streams, |StreamStatus { stream, .. }| vec![("stream", stream.clone())]);
        self.gauges("stream_rows", "Stored rows that show, repeats included", &streams, |s| Some(s.rows as f64));
        self.gauges("stream_bytes", "The size of a stream's files", &streams, |s| Some(s.bytes as f64));
        self.gauges("stream_rejected_rows", "Rows in system.rejected", &streams, |s| Some(s.rejected as f64));
        self.gauges("stream_shadowed_rows", "Live rows of corrected days", &streams, |s| Some(s.shadowed as f64));
        self.gauges("stream_idle_seconds", "Since the last write, or else since the start", &streams, |stream| {
            Some((status.now - stream.last_write.unwrap_or(status.started)).num_seconds().max(0) as f64)
        });
        let joins =
            Labelled(&status.joins, |join| vec![("session", join.session.clone()), ("stream", join.stream.clone())]);
        self.gauges("match_ratio", "The share of a follower's newest events that have a root", &joins, |j| j.rate());
    }

    fn add_sources(&mut self, status: &StatusView) {
        let sources = Labelled(&status.sources, |SourceStatus { stream, kind, source, partition, .. }| {
            let labels = [("stream", stream.clone()), ("kind", word(kind)), ("source", source.clone())];
            labels.into_iter().chain(partition.map(|partition| ("partition", partition.to_string()))).collect()
        });
        self.gauges("source_lag", "Messages or files that wait", &sources, |source| source.lag.map(|lag| lag as f64));
        self.gauges("source_up", "1 while a source is running", &sources, |source| {
            Some((source.state == SourceState::Running).into())
        });
        let dimensions = Labelled(&status.dimensions, |table| vec![("dimension", table.dimension.clone())]);
        self.gauges("dimension_up", "1 unless its last refresh failed", &dimensions, |d| {
            Some(d.error.is_none().into())
        });
        let feeds = Labelled(&status.feeds, |feed| vec![("feed", feed.name.clone())]);
        self.gauges("feed_up", "1 unless a destination fails", &feeds, |feed| Some(feed.error.is_none().into()));
    }
}

/// Items, and the labels of each.
struct Labelled<'a, T>(&'a [T], fn(&T) -> Labels);
