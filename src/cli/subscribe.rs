//! `trueup subscribe`.

use serde::Deserialize;

use super::client::{Client, Repeat, cut_off};
use super::output::{Format, print_while_read};
use crate::server::Problem;
use crate::{Error, Result};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A rollup, NAME_events, NAME_sessions, a stream or a route.
    table: String,
    /// Start with every row of the table.
    #[arg(long)]
    snapshot: bool,
    /// Start with the changes after this epoch. The pipeline must declare the feed.
    #[arg(long, value_name = "EPOCH", conflicts_with = "snapshot")]
    from: Option<u64>,
    /// Stop at the first marker of this epoch or a later one.
    #[arg(long, value_name = "EPOCH")]
    until: Option<u64>,
}

/// A line that is no row.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, untagged)]
enum Remark {
    End { _epoch: u64, _end: bool },
    Failure { error: Problem },
}

/// What has been printed, so that a subscription that breaks can be taken up with nothing lost or doubled.
#[derive(Default)]
struct Printed {
    /// The epoch of the last marker, and the lines since.
    epoch: Option<u64>,
    lines: usize,
}

impl Printed {
    /// Prints one answer. Returns when there is to be no more, and otherwise fails.
    async fn follow(&mut self, mut answer: reqwest::Response, until: Option<u64>) -> Result<()> {
        // An answer that takes up another begins with that marker and those lines again.
        let mut repeated = self.epoch.map_or(0, |_| 1 + self.lines);
        let (mut held, mut out) = (Vec::new(), Vec::new());
        while let Some(piece) = answer.chunk().await.map_err(cut_off)? {
            held.extend_from_slice(&piece);
            let whole = memchr::memrchr(b'\n', &held).map_or(0, |end| end + 1);
            let mut outcome = None;
            for line in held[..whole].split_inclusive(|&byte| byte == b'\n') {
                let may_be_remark = line.ends_with(b"\"_end\":true}\n") || line.starts_with(b"{\"error\"");
                match may_be_remark.then(|| serde_json::from_slice(line).ok()).flatten() {
                    Some(Remark::Failure { error }) => {
                        outcome = Some(Err(error.into()));
                        break;
                    }
                    _ if repeated > 0 => {
                        repeated -= 1;
                        continue;
                    }
                    Some(Remark::End { _epoch: epoch, .. }) => {
                        *self = Self { epoch: Some(epoch), lines: 0 };
                        outcome = until.is_some_and(|until| epoch >= until).then_some(Ok(()));
                    }
                    None => self.lines += 1,
                }
                out.extend_from_slice(line);
            }
            held.drain(..whole);
            if !print_while_read(&std::mem::take(&mut out))? {
                return Ok(());
            }
            if let Some(outcome) = outcome {
                return outcome;
            }
        }
        Err(Error::Unavailable("the subscription was cut off; subscribe again".into()))
    }
}

pub(super) async fn run(client: &Client, format: Format, arguments: Arguments) -> Result<()> {
    let Arguments { table, snapshot, from, until } = arguments;
    if format == Format::Csv {
        return Err(Error::Input("`subscribe` prints JSON Lines; leave --format out".into()));
    }
    let mut printed = Printed::default();
    loop {
        let (snapshot, from) = (snapshot && printed.epoch.is_none(), printed.epoch.or(from));
        let request = || {
            let request = client.get(&["feeds", &table]).query(&[("snapshot", snapshot)]);
            Ok(request.query(&[("from", from), ("until", until)]))
        };
        match printed.follow(client.send(Repeat::Safe, request).await?, until).await {
            // Half a snapshot cannot be taken up again.
            Err(error) if error.is_retryable() && printed.epoch.is_some() => {
                tracing::debug!("subscribing again: {error}");
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            }
            outcome => return outcome,
        }
    }
}
