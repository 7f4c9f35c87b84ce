//! The server's side of `trueup send`.
//!
//! A sender keeps nothing. What it has shipped is a note in the store, which each shipment replaces in the commit
//! that holds its lines, and only if it was made from the note that is there. Before it begins a
//! file, a sender can ask which others have one that opens alike. A place that leaves a note is kept as a receipt.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::decode::{MessageDecoder, Messages};
use crate::engine::{Engine, Written};
use crate::store::Action;
use crate::{Error, Result};

/// The longest record, and room for the first line.
pub const LARGEST_SHIPMENT: usize = 20 << 20;
pub const MOST_LINES_SHIPPED: usize = 1 << 15;
const LARGEST_FIRST_LINE: usize = 1 << 20;
const LONGEST_NAME: usize = 4096;

/// What a sender has shipped so far, in its own terms.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Shipped<T = Value> {
    /// Counts its shipments.
    pub sequence: u64,
    pub state: Option<T>,
}

/// The first line of a shipment. JSON Lines follow it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Shipment<T = Value> {
    /// As it will be with this shipment.
    #[serde(flatten)]
    pub shipped: Shipped<T>,
    /// Where the lines are from, for those that are rejected.
    pub file: String,
    pub offset: u64,
    /// With this, it is refused if a file that opens alike has been begun since the sender asked.
    pub seen: Option<Seen>,
}

/// The files that all senders have begun with one first line.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    /// The hash of that line.
    opening: u32,
    /// Of the ids of their places.
    digest: u64,
}

/// What a sender is told. `alike`, `gone` and `seen` answer its asking about a first line.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Standing<T = Value> {
    #[serde(flatten)]
    pub shipped: Shipped<T>,
    /// The senders that have such a file, by name.
    pub alike: BTreeMap<String, Shipped<T>>,
    /// The places of such files that no sender lists any more, by the names of those that did.
    pub gone: BTreeMap<String, T>,
    pub seen: Option<Seen>,
}

/// The places in a state, with their ids. The state of a shipper other than `trueup send` is any JSON, and has none.
fn places(state: &Value) -> impl Iterator<Item = (u64, &Value)> {
    state.as_array().into_iter().flatten().filter_map(|place| Some((place["id"].as_u64()?, place)))
}

/// The actions that keep the places which `before` has and `after` lacks.
fn keep_dropped(engine: &Engine, stream: usize, sender: &str, before: &Shipped, after: &Shipped) -> Vec<Action> {
    let listed: BTreeSet<u64> = after.state.iter().flat_map(places).map(|(id, _)| id).collect();
    let dropped = before.state.iter().flat_map(places).filter(|(id, _)| !listed.contains(id));
    let keep =
        |place: &Value| Some(engine.keep_place(stream, place["head"][0].as_u64()?, json!([sender, place]).to_string()));
    dropped.filter_map(|(_, place)| keep(place)).collect()
}

/// Of each file that none of `listing` has, the furthest place that was kept.
fn gone(engine: &Engine, stream: usize, opening: u32, listing: &BTreeMap<String, Shipped>) -> BTreeMap<String, Value> {
    let kept = engine.kept_places(stream, opening.into());
    let mut kept: Vec<(String, Value)> = kept.iter().filter_map(|text| serde_json::from_str(text).ok()).collect();
    kept.sort_by_key(|(_, place)| std::cmp::Reverse(place["end"].as_u64()));
    let listed = listing.values().flat_map(|shipped| &shipped.state).flat_map(places);
    let (mut met, mut gone) = (BTreeSet::from_iter(listed.map(|(id, _)| Some(id))), BTreeMap::<_, Vec<_>>::new());
    for (sender, place) in kept.into_iter().filter(|(_, place)| met.insert(place["id"].as_u64())) {
        gone.entry(sender).or_default().push(place);
    }
    gone.into_iter().map(|(sender, places)| (sender, places.into())).collect()
}

fn note_name(engine: &Engine, stream: &str, sender: &str) -> Result<String> {
    engine.pipeline().stream(stream)?;
    if sender.len() > LONGEST_NAME {
        return Err(Error::Input(format!("a sender's name has at most {LONGEST_NAME} bytes")));
    }
    Ok(format!("sender/{stream}/{sender}"))
}

fn alike(engine: &Engine, stream: &str, opening: u32) -> Result<(BTreeMap<String, Shipped>, Seen)> {
    let (mut senders, mut digest) = (BTreeMap::new(), 0);
    for (sender, note) in engine.notes_under(&note_name(engine, stream, "")?) {
        let alike = places(&note["state"]).filter(|(_, place)| place["head"][0] == opening);
        if let Some(ids) = alike.map(|(id, _)| id).reduce(u64::wrapping_add) {
            let sequence = note["sequence"].as_u64().unwrap_or_default();
            senders.insert(sender, Shipped { sequence, state: Some(note["state"].clone()) });
            digest = ids.wrapping_add(digest);
        }
    }
    Ok((senders, Seen { opening, digest }))
}

pub fn shipped(engine: &Engine, stream: &str, sender: &str, opening: Option<u32>) -> Result<Standing> {
    let name = note_name(engine, stream, sender)?;
    let _turn = engine.claim_note(&name);
    let shipped = engine.read_note(&name)?.unwrap_or_default();
    let Some(opening) = opening else { return Ok(Standing { shipped, ..Standing::default() }) };
    let (alike, seen) = alike(engine, stream, opening)?;
    let gone = gone(engine, engine.pipeline().stream(stream)?, opening, &alike);
    Ok(Standing { shipped, alike, gone, seen: Some(seen) })
}

pub fn receive(engine: &Engine, stream: &str, sender: &str, body: &[u8]) -> Result<Written> {
    engine.under_one_pipeline(|engine| commit(engine, stream, sender, body))
}

fn commit(engine: &Engine, stream: &str, sender: &str, body: &[u8]) -> Result<Written> {
    let name = note_name(engine, stream, sender)?;
    let mut lines = body.split_inclusive(|&byte| byte == b'\n');
    let first = lines.next().unwrap_or_default();
    if body.len() > LARGEST_SHIPMENT
        || first.len() > LARGEST_FIRST_LINE
        || lines.clone().nth(MOST_LINES_SHIPPED).is_some()
    {
        return Err(Error::TooLarge(format!(
            "a shipment has at most {MOST_LINES_SHIPPED} lines and {} MiB, of which 1 MiB is for its state",
            LARGEST_SHIPMENT >> 20
        )));
    }
    let Shipment::<Value> { shipped, file, mut offset, seen } = serde_json::from_slice(first)
        .map_err(|error| Error::Input(format!("the first line does not describe a shipment: {error}")))?;
    let (mut records, mut offsets) = (Messages::default(), Vec::new());
    for line in lines {
        if !line.trim_ascii().is_empty() {
            records.push(line.trim_ascii_end());
            offsets.push(offset);
        }
        offset = offset.saturating_add(line.len() as u64);
    }
    let (number, file) = (engine.pipeline().stream(stream)?, &file[..file.floor_char_boundary(LONGEST_NAME)]);
    let decoder = MessageDecoder::new(&engine.pipeline(), number)?;
    let decoded = decoder.decode(&records.on_one_line_each()?, |line| format!("{file}:byte:{}", offsets[line]))?;

    let _opening = seen.as_ref().map(|seen| engine.claim_note(&format!("opening/{stream}/{}", seen.opening)));
    if let Some(seen) = seen
        && alike(engine, stream, seen.opening)?.1 != seen
    {
        return Err(Error::Unavailable(format!("another sender has just begun a file like {file}; send again")));
    }
    let _turn = engine.claim_note(&name);
    let before = engine.read_note::<Shipped>(&name)?.unwrap_or_default();
    let next = before.sequence + 1;
    if shipped.sequence != next {
        let given = shipped.sequence;
        return Err(Error::Refused(format!("the sender's next shipment is {next}, not {given}; read its state again")));
    }
    let mut actions = keep_dropped(engine, number, sender, &before, &shipped);
    actions.push(Action::note(name, &shipped)?);
    engine.intake(number, file).flush(decoded, actions)
}
