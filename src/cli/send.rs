//! `trueup send`: ships the lines of growing files.
//!
//! It keeps nothing on its own disk. How far each file has come is stored by the server with the lines, and is
//! asked for again after any doubt.

mod logs;
mod place;

use std::time::Duration;

use bytes::Bytes;
use serde_json::json;

use super::client::{Client, Repeat};
use super::output::{Format, Table, counted, note, print_result, printable};
use super::stop_signal;
use crate::decode;
use crate::engine::Written;
use crate::sources::{Shipment, Shipped};
use crate::store::Counts;
use crate::{Error, Result};
use logs::Logs;
use place::{Lines, Next, Place};

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// A server that has gone without a word is given up on, and asked again.
const LONGEST_REQUEST: Duration = Duration::from_secs(120);
/// The places of this many files that are gone are kept, in case they come back.
const GONE_FILES_KEPT: usize = 64;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// STREAM=GLOB, in quotes. The files are JSON Lines. Let the pattern match them after rotation too.
    #[arg(required = true, value_name = "STREAM=GLOB")]
    patterns: Vec<String>,
    /// Go on shipping what is written, until a signal; and wait for a server that is away.
    #[arg(long, short)]
    follow: bool,
    /// What the server knows this sender by. Keep it the same across restarts [default: the host's name].
    #[arg(long)]
    name: Option<String>,
}

/// The files of one stream.
struct Shipper {
    stream: String,
    name: String,
    logs: Logs,
    /// Its places, oldest first; unknown at the start and after a fault.
    shipped: Option<Shipped<Vec<Place>>>,
    counts: Counts,
    unreadable: u64,
}

pub(super) async fn run(
    client: &Client,
    format: Format,
    Arguments { patterns, follow, name }: Arguments,
) -> Result<()> {
    let name = name.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
    let mut shippers: Vec<Shipper> = Vec::new();
    for argument in &patterns {
        let (stream, pattern) = split(argument)?;
        if shippers.iter().all(|shipper| shipper.stream != stream) {
            let (stream, name, logs) = (stream.to_owned(), name.clone(), Logs::default());
            shippers.push(Shipper { stream, name, logs, shipped: None, counts: Counts::default(), unreadable: 0 });
        }
        shippers.iter_mut().filter(|one| one.stream == stream).try_for_each(|one| one.logs.add_pattern(pattern))?;
    }
    let stop = stop_signal()?;
    tokio::select! {
        outcome = futures::future::try_join_all(shippers.iter_mut().map(|one| one.run(client, follow))) => drop(outcome?),
        () = stop => if !follow {
            return Err(Error::Refused("interrupted; send again to ship the rest".into()));
        }
    }
    let (mut total, mut table) =
        (Counts::default(), Table::new(["stream", "accepted", "rejected", "shadowed", "filtered"]));
    for Shipper { stream, counts, .. } in &shippers {
        total += *counts;
        let figures = [counts.accepted, counts.rejected, counts.shadowed, counts.filtered];
        table.push([stream.clone()].into_iter().chain(figures.map(|figure| figure.to_string())));
    }
    print_result(format, &json!(total), &table)?;
    match (total.rejected, shippers.iter().map(|shipper| shipper.unreadable).sum()) {
        _ if follow => Ok(()),
        (0, 0) => Ok(()),
        (0, files) => {
            Err(Error::Refused(format!("{} could not be read; the rest are shipped", counted(files, "file"))))
        }
        (rows, _) => Err(Error::Refused(format!("{} rejected; see system.rejected", counted(rows, "row")))),
    }
}

fn split(argument: &str) -> Result<(&str, &str)> {
    let parts = argument.split_once('=').filter(|(stream, pattern)| !stream.is_empty() && !pattern.is_empty());
    let parts = parts.ok_or_else(|| {
        Error::Input(format!("{argument:?} is not STREAM=GLOB; put it in quotes, as in 'clicks=/var/log/clicks.log*'"))
    })?;
    match decode::Format::of_name(parts.1.trim_end_matches('*')) {
        None | Some(decode::Format::Json) => Ok(parts),
        Some(_) => Err(Error::Input(format!("`send` ships JSON Lines; use `trueup load` for {}", parts.1))),
    }
}

impl Shipper {
    async fn run(&mut self, client: &Client, follow: bool) -> Result<()> {
        let mut is_away = false;
        self.logs.look();
        if self.logs.all.is_empty() {
            note(&format!("No file matches the pattern for {} yet.", self.stream));
        }
        loop {
            let has_more = match self.ship_some(client, follow).await {
                Ok(has_more) => {
                    if std::mem::take(&mut is_away) {
                        note("The server is back.");
                    }
                    has_more
                }
                Err(error) if follow && error.is_retryable() => {
                    if !std::mem::replace(&mut is_away, true) {
                        note(&format!("Waiting for the server: {error}"));
                    }
                    false
                }
                Err(error) => return Err(error),
            };
            if !has_more && !follow {
                return Ok(());
            }
            if !has_more {
                tokio::time::sleep(LOOK_EVERY).await;
            }
            // Also while the server is away, so that files are held before rotation takes them.
            if follow {
                self.logs.look();
            }
        }
    }

    /// Ships once from each file that has something, and says whether any has more at once.
    async fn ship_some(&mut self, client: &Client, follow: bool) -> Result<bool> {
        let mut shipped = match self.shipped.take() {
            Some(shipped) => shipped,
            None => self.ask_state(client).await?,
        };
        for index in 0..self.logs.all.len() {
            let log = &mut self.logs.all[index];
            if log.is_settled {
                continue;
            }
            let file = log.path.display().to_string();
            match log.next(shipped.state.as_deref().unwrap_or_default(), shipped.sequence + 1) {
                Ok(Next::Ship(lines)) => {
                    (log.is_settled, log.place) = (lines.is_all, Some(lines.after.id));
                    let sent = self.ship(client, shipped, file, lines).await;
                    shipped = sent.inspect_err(|_| self.logs.all[index].is_settled = false)?;
                }
                Ok(Next::LookAgain) => {}
                Ok(Next::Wait { id, unended }) => {
                    (log.is_settled, log.place) = (true, id);
                    if unended > 0 && !follow {
                        note(&format!("{} ends within a line, which is left for the next time.", printable(&file)));
                    }
                }
                Err(error) => {
                    note(&format!("Cannot ship {}: {error}", printable(&file)));
                    log.is_settled = true;
                    self.unreadable += 1;
                }
            }
        }
        self.shipped = Some(shipped);
        Ok(self.logs.all.values().any(|log| !log.is_settled))
    }

    fn request(&self, request: reqwest::RequestBuilder) -> reqwest::RequestBuilder {
        request.query(&[("sender", &self.name)]).timeout(LONGEST_REQUEST)
    }

    async fn ask_state(&self, client: &Client) -> Result<Shipped<Vec<Place>>> {
        client.ask(Repeat::ByCaller, || Ok(self.request(client.get(&["streams", &self.stream, "shipments"])))).await
    }

    /// Returns what has been shipped now.
    async fn ship(
        &mut self,
        client: &Client,
        before: Shipped<Vec<Place>>,
        file: String,
        Lines { bytes, offset, after, .. }: Lines,
    ) -> Result<Shipped<Vec<Place>>> {
        let mut places = before.state.unwrap_or_default();
        places.retain(|place| place.id != after.id);
        places.push(after);
        self.forget_gone(&mut places);
        let shipment =
            Shipment { shipped: Shipped { sequence: before.sequence + 1, state: Some(places) }, file, offset };
        let body = Bytes::from([format!("{}\n", json!(shipment)).as_bytes(), &bytes].concat());
        let post = || Ok(self.request(client.post(&["streams", &self.stream, "shipments"])).body(body.clone()));
        let written: Written = match client.ask(Repeat::ByCaller, post).await {
            // A shipment that was in doubt has arrived after all, or another sender has this name.
            Err(Error::Refused(why)) if self.ask_state(client).await?.sequence != before.sequence => {
                return Err(Error::Unavailable(why));
            }
            outcome => outcome?,
        };
        written.reasons.iter().for_each(|reason| note(&format!("rejected: {}", printable(reason))));
        if self.counts.accepted + self.counts.rejected + self.counts.filtered == 0 {
            written.notes.iter().for_each(|sentence| note(&format!("note: {}", printable(sentence))));
        }
        let Written { accepted, rejected, shadowed, filtered, .. } = written;
        self.counts += Counts { accepted, rejected, shadowed, filtered };
        Ok(shipment.shipped)
    }

    /// Which files are gone is known only once every file has been told by its content.
    fn forget_gone(&self, places: &mut Vec<Place>) {
        let logs = || self.logs.all.values();
        if logs().all(|log| log.is_settled || log.place.is_some()) {
            let present: hashbrown::HashSet<u64> = logs().filter_map(|log| log.place).collect();
            let gone = places.iter().filter(|place| !present.contains(&place.id)).count();
            let oldest = places.extract_if(.., |place| !present.contains(&place.id));
            oldest.take(gone.saturating_sub(GONE_FILES_KEPT)).for_each(drop);
        }
    }
}
