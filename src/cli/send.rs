//! `trueup send`: ships the lines of growing files.
//!
//! It keeps nothing on its own disk. How far each file has come is stored by the server with the lines, and is
//! asked for again after any doubt. A file's place stays under the name of the sender that began it, whoever goes
//! on with it, so that two senders can never both ship the same lines of it.

mod logs;
mod place;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde_json::json;

use super::client::{Client, Repeat};
use super::output::{Format, Table, counted, note, print_result, printable};
use super::stop_signal;
use crate::decode;
use crate::engine::Written;
use crate::sources::{Seen, Shipment, Shipped, Standing};
use crate::store::Counts;
use crate::{Error, Result};
use logs::Logs;
use place::{Lines, Next, Place};

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// A server that has gone without a word is given up on, and asked again.
const LONGEST_REQUEST: Duration = Duration::from_secs(120);
/// The places of this many files that are gone stay listed. The server keeps the others, and must be asked for them.
const GONE_FILES_KEPT: usize = 64;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// STREAM=GLOB, in quotes. The files are JSON Lines. Let the pattern match them after rotation too.
    #[arg(required = true, value_name = "STREAM=GLOB")]
    patterns: Vec<String>,
    /// Go on shipping what is written, until a signal; and wait for a server that is away.
    #[arg(long, short)]
    follow: bool,
    /// Go on only from what was shipped under this name [default: from what any sender has shipped].
    #[arg(long)]
    name: Option<String>,
}

/// The places of senders, oldest first, by their names.
type Senders = BTreeMap<String, Shipped<Vec<Place>>>;

fn places(senders: &Senders) -> impl Iterator<Item = &Place> {
    senders.values().flat_map(|shipped| shipped.state.iter().flatten())
}

/// The files of one stream.
struct Shipper {
    stream: String,
    name: String,
    /// It goes on with files that other senders began.
    takes_over: bool,
    logs: Logs,
    /// This one, and those with files like its own; unknown at the start and after a fault.
    senders: Option<Senders>,
    counts: Counts,
    unreadable: u64,
}

pub(super) async fn run(
    client: &Client,
    format: Format,
    Arguments { patterns, follow, name }: Arguments,
) -> Result<()> {
    let takes_over = name.is_none();
    let name = name.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
    let mut shippers: Vec<Shipper> = Vec::new();
    for argument in &patterns {
        let (stream, pattern) = split(argument)?;
        if shippers.iter().all(|shipper| shipper.stream != stream) {
            let (stream, name, logs) = (stream.to_owned(), name.clone(), Logs::default());
            let counts = Counts::default();
            shippers.push(Shipper { stream, name, takes_over, logs, senders: None, counts, unreadable: 0 });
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

fn request(request: reqwest::RequestBuilder, sender: &str) -> reqwest::RequestBuilder {
    request.query(&[("sender", sender)]).timeout(LONGEST_REQUEST)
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
        let mut senders = match self.senders.take() {
            Some(senders) => senders,
            None => Senders::from([(self.name.clone(), self.ask(client, &self.name, None).await?.shipped)]),
        };
        for index in 0..self.logs.all.len() {
            if self.logs.all[index].is_settled {
                continue;
            }
            let (mut next, mut seen) = (self.logs.all[index].next(places(&senders)), None);
            if let Ok(Next::Ship(lines)) = &next
                && let Some(opening) = lines.opening()
            {
                let mut standing = self.ask(client, &self.name, Some(opening)).await?;
                if self.takes_over {
                    senders.extend(standing.alike);
                    seen = standing.seen;
                } else {
                    standing.gone.retain(|sender, _| *sender == self.name);
                }
                next = self.logs.all[index].next(places(&senders).chain(standing.gone.values().flatten()));
            }
            let log = &mut self.logs.all[index];
            let file = log.path.display().to_string();
            match next {
                Ok(Next::Ship(lines)) => {
                    (log.is_settled, log.place) = (lines.is_all, Some(lines.after.id));
                    let sent = self.ship(client, &mut senders, file, lines, seen).await;
                    sent.inspect_err(|_| self.logs.all[index].is_settled = false)?;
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
        self.senders = Some(senders);
        Ok(self.logs.all.values().any(|log| !log.is_settled))
    }

    async fn ask(&self, client: &Client, sender: &str, opening: Option<u32>) -> Result<Standing<Vec<Place>>> {
        let get = || request(client.get(&["streams", &self.stream, "shipments"]), sender);
        client.ask(Repeat::ByCaller, || Ok(get().query(&[("opening", opening)]))).await
    }

    /// After a fault, `senders` is of no use.
    async fn ship(
        &mut self,
        client: &Client,
        senders: &mut Senders,
        file: String,
        Lines { bytes, offset, after, .. }: Lines,
        seen: Option<Seen>,
    ) -> Result<()> {
        let began = senders.iter().find(|(_, one)| one.state.iter().flatten().any(|place| place.id == after.id));
        let sender = began.map_or(&self.name, |(name, _)| name).clone();
        let before = senders.remove(&sender).unwrap_or_default();
        let mut places = before.state.unwrap_or_default();
        places.retain(|place| place.id != after.id);
        places.push(after);
        if sender == self.name {
            self.forget_gone(&mut places);
        }
        let shipment =
            Shipment { shipped: Shipped { sequence: before.sequence + 1, state: Some(places) }, file, offset, seen };
        let body = Bytes::from([format!("{}\n", json!(shipment)).as_bytes(), &bytes].concat());
        let post = || Ok(request(client.post(&["streams", &self.stream, "shipments"]), &sender).body(body.clone()));
        let written: Written = match client.ask(Repeat::ByCaller, post).await {
            // A shipment that was in doubt has arrived after all, or another sender ships under this name.
            Err(Error::Refused(why)) if self.ask(client, &sender, None).await?.shipped.sequence != before.sequence => {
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
        senders.insert(sender, shipment.shipped);
        Ok(())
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
