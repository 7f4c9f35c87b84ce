//! The ways out: subscriptions to changes, replays of routes, and look-ups of sessions.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use chrono::{DateTime, NaiveDate};
use futures::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::failure::{Failure, Problem};
use super::incoming::Incoming;
use super::{Shared, blocking};
use crate::access::{Admitted, Caller};
use crate::engine::{Found, Replayed, Start, Subscription};
use crate::query::JsonObjects;
use crate::sinks::Message;
use crate::{Error, Result, parallel};

/// How soon a quiet subscription notices that its client has gone, or that the server is stopping.
const TICK: Duration = Duration::from_millis(250);
/// A client that reads nothing for this long is cut off, since its subscription holds files.
const LONGEST_STALL: Duration = Duration::from_secs(600);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Asked {
    from: Option<u64>,
    until: Option<u64>,
    #[serde(default)]
    snapshot: bool,
}

pub(super) async fn list(State(shared): State<Arc<Shared>>) -> Json<Value> {
    Json(json!({ "epoch": shared.engine.epoch(), "feeds": shared.engine.feeds() }))
}

pub(super) async fn subscribe(
    State(shared): State<Arc<Shared>>,
    caller: Caller,
    name: Result<Path<String>, PathRejection>,
    asked: Result<Query<Asked>, QueryRejection>,
) -> Result<Response, Failure> {
    let (Path(name), Query(Asked { from, until, snapshot })) = (name?, asked?);
    let start = match (from, snapshot) {
        (None, false) => Start::Now,
        (None, true) => Start::Snapshot,
        (Some(epoch), false) => Start::After(epoch),
        (Some(_), true) => {
            return Err(Error::Input("a snapshot is of the latest epoch: leave `from` out".into()).into());
        }
    };
    let admitted = caller.admit_subscription()?;
    let turns = if caller.tenant().is_some() { &shared.tenant_subscribers } else { &shared.subscribers };
    let turn = turns.take(None).await?;
    let engine = admitted.engine();
    let subscription = blocking(move || engine.subscribe(&name, start)).await?;
    let (sender, mut receiver) = mpsc::channel(1);
    // The last line has a way of its own, since a subscription that is cut off has no room for another.
    let (last_line, ending) = oneshot::channel();
    let subscriber = Subscriber { shared, caller, sender };
    parallel::spawn("subscriber", move || {
        if let Err(error) = subscriber.follow(subscription, start, until.unwrap_or(u64::MAX)) {
            // If this fails, the client has gone.
            last_line.send(Bytes::from(format!("{}\n", json!({ "error": Problem::from(&error) })))).ok();
        }
        drop(turn);
    })?;
    let lines = futures::stream::poll_fn(move |context| {
        // The body holds this, so that a snapshot is cancelled when its client goes.
        let _held: &Admitted = &admitted;
        receiver.poll_recv(context)
    });
    let lines = lines.chain(futures::stream::once(ending).filter_map(async |line| line.ok().map(Ok)));
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

struct Subscriber {
    shared: Arc<Shared>,
    caller: Caller,
    sender: mpsc::Sender<Result<Bytes, Infallible>>,
}

impl Subscriber {
    fn check_serving(&self) -> Result<()> {
        if self.shared.draining.is_cancelled() || self.sender.is_closed() {
            return Err(Error::Unavailable("the server is stopping; subscribe again when it is back".into()));
        }
        self.caller.check()
    }

    fn send(&self, lines: Vec<u8>) -> Result<()> {
        let sending = async {
            tokio::select! {
                biased;
                sent = self.sender.send_timeout(Ok(lines.into()), LONGEST_STALL) => sent.is_ok(),
                () = self.shared.draining.cancelled() => false,
            }
        };
        let cut_off = || Error::Unavailable("the subscription was cut off; subscribe again".into());
        self.shared.engine.runtime().block_on(sending).then_some(()).ok_or_else(cut_off)
    }

    /// Ends at the first marker of `until` or later, since that epoch may have been joined with others.
    fn follow(&self, mut subscription: Subscription, start: Start, until: u64) -> Result<()> {
        let mut has_ended = false;
        let mut send = |message: Message| {
            if has_ended {
                return Ok(());
            }
            has_ended = matches!(message, Message::End(epoch) if epoch >= until);
            let mut lines = Vec::new();
            self.check_serving().and_then(|()| message.write_lines(&mut lines))?;
            self.send(lines)
        };
        match start {
            Start::Snapshot => subscription.read(subscription.epoch(), &mut send)?,
            _ => send(Message::End(subscription.epoch()))?,
        }
        while subscription.epoch() < until {
            self.check_serving()?;
            subscription.follow_pipeline()?;
            let latest = subscription.wait(TICK)?;
            subscription.read(subscription.next_stop(latest).unwrap_or(latest), &mut send)?;
        }
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Span {
    from: Option<String>,
    to: Option<String>,
}

pub(super) async fn replay(
    State(shared): State<Arc<Shared>>,
    name: Result<Path<String>, PathRejection>,
    body: Body,
) -> Result<Json<Replayed>, Failure> {
    let Span { from, to } = Incoming::new(body).json().await?;
    let Path(name) = name?;
    let instant = |text: String, days_on: i32| match (text.parse::<NaiveDate>(), DateTime::parse_from_rfc3339(&text)) {
        (Ok(day), _) => Ok(shared.engine.zone().day_start(day.to_epoch_days() + days_on)),
        (_, Ok(time)) => Ok(time.timestamp_micros()),
        _ => Err(Error::Input(format!("{text:?} is not a day like 2026-03-08 or a time like 2026-03-08T10:00:00Z"))),
    };
    let from = from.map_or(Ok(i64::MIN), |text| instant(text, 0))?;
    let to = to.map_or(Ok(i64::MAX), |text| instant(text, 1))?;
    if to <= from {
        return Err(Error::Input("no time lies between `from` and `to`: give the earlier one as `from`".into()).into());
    }
    Ok(Json(blocking(move || shared.engine.replay(&name, from..=to - 1)).await?))
}

pub(super) async fn look_up(
    caller: Caller,
    name: Result<Path<String>, PathRejection>,
    key: Result<Query<BTreeMap<String, String>>, QueryRejection>,
) -> Result<Response, Failure> {
    let (Path(name), Query(key)) = (name?, key?);
    let admitted = caller.admit().await?;
    let engine = admitted.engine();
    let answer = blocking(move || {
        let Found { epoch, sessions, events } = engine.look_up(&name, &key)?;
        let mut out = format!("{{\"epoch\":{epoch}").into_bytes();
        for (name, rows) in [("sessions", &sessions), ("events", &events)] {
            out.extend(format!(",\"{name}\":[").bytes());
            JsonObjects::new(rows)?.write_all(b',', &mut out)?;
            out.pop_if(|last| *last == b',');
            out.push(b']');
        }
        out.extend(b"}\n");
        Ok(out)
    });
    Ok(([(CONTENT_TYPE, "application/json")], answer.await?).into_response())
}
