//! An open-loop load generator.
//!
//! Requests leave on schedule whatever the answers do, and each latency is counted from the time the request was
//! due. A server that stalls is therefore charged for every request that waited behind the stall.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use tokio::task::JoinSet;

use crate::Result;

/// A request that is due while this many are unanswered is not sent, and counts as failed.
const MOST_IN_FLIGHT: usize = 900;
/// A request fails when it has had no answer for this long.
const TIMEOUT: Duration = Duration::from_secs(60);

/// One POST of JSON Lines.
pub struct Post {
    /// When it is to leave, counted from the start of the run.
    pub due: Duration,
    pub url: String,
    pub body: Vec<u8>,
    pub events: u64,
}

pub struct Report {
    /// Microseconds from due to answered, one entry for each event that was acknowledged.
    pub latencies: Histogram<u64>,
    pub failed_posts: u64,
    pub first_failure: Option<String>,
    /// From the start until the last answer.
    pub elapsed: Duration,
}

impl Report {
    /// The latency that the share `quantile` of events stayed within; 1.0 gives the longest.
    pub fn latency(&self, quantile: f64) -> Duration {
        Duration::from_micros(self.latencies.value_at_quantile(quantile))
    }

    fn record(&mut self, outcome: Result<(Duration, u64), String>) {
        match outcome {
            Ok((latency, events)) => self.latencies.saturating_record_n(latency.as_micros() as u64, events),
            Err(failure) => {
                self.failed_posts += 1;
                self.first_failure.get_or_insert(failure);
            }
        }
    }
}

/// Sends the posts of `schedule`, which must be in order of `due`, and waits for their answers.
///
/// Each post is taken from the iterator as soon as the one before has left, so it is made while there is time.
pub fn run(schedule: impl Iterator<Item = Post>) -> Result<Report> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let http = reqwest::Client::builder().no_proxy().timeout(TIMEOUT).build()?;
    let latencies = Histogram::new_with_max(2 * TIMEOUT.as_micros() as u64, 3).expect("the bounds are valid");
    let mut report = Report { latencies, failed_posts: 0, first_failure: None, elapsed: Duration::ZERO };
    let mut in_flight = JoinSet::new();
    let start = Instant::now();
    for Post { due, url, body, events } in schedule {
        std::thread::sleep(due.saturating_sub(start.elapsed()));
        while let Some(outcome) = in_flight.try_join_next() {
            report.record(outcome.map_err(std::io::Error::from)?);
        }
        if in_flight.len() == MOST_IN_FLIGHT {
            report.record(Err(format!("{MOST_IN_FLIGHT} requests were unanswered")));
            continue;
        }
        let request = http.post(url).header("Content-Type", "application/x-ndjson").body(body);
        let exchange = async move {
            let answer = async { request.send().await?.error_for_status()?.bytes().await };
            answer.await.map(|_| (start.elapsed() - due, events)).map_err(|error| error.to_string())
        };
        in_flight.spawn_on(exchange, runtime.handle());
    }
    runtime.block_on(in_flight.join_all()).into_iter().for_each(|outcome| report.record(outcome));
    Ok(Report { elapsed: start.elapsed(), ..report })
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn requests_leave_without_answers_and_their_wait_is_counted() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        // It answers none until it has all five, which a generator that waits for answers would never send.
        let server = std::thread::spawn(move || {
            let links: Vec<_> = listener.incoming().take(5).map(Result::unwrap).collect();
            for (mut link, status) in links.iter().zip([200, 200, 200, 200, 503]) {
                BufReader::new(link).lines().find(|line| line.as_ref().unwrap().is_empty());
                write!(link, "HTTP/1.1 {status} -\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").unwrap();
            }
        });
        let post = |n| Post { due: n * Duration::from_millis(50), url: url.clone(), body: Vec::new(), events: 10 };
        let report = run((0..5).map(post)).unwrap();
        server.join().unwrap();
        assert_eq!((report.latencies.len(), report.failed_posts), (40, 1));
        assert!(report.latency(1.0) >= Duration::from_millis(150));
    }
}
