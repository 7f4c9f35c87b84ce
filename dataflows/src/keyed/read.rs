//! All the events of some keys of a session, worked out afresh from their rows.

use super::view::{LIVE, Part, View};
use crate::batch::{Slice, gallop};
use crate::events::Event;
use crate::keys::{self, PREFIX, time_of};
use crate::plan::Plan;

/// The events of a session's `rows`, each with its key and its stream, and with an exact `nth`.
///
/// `rows` holds whole keys of the session's arrangement, added up. Those before their stream's horizon do not
/// count. Each key gives its roots and then each follower's events, all in order.
pub fn session_events<'a>(
    plan: &Plan,
    number: usize,
    horizons: &[i64],
    rows: &'a Slice,
) -> Vec<(u128, usize, Event<'a>)> {
    let session = &plan.sessions[number];
    let head = |position| (rows.key(position), rows.record(position).data.first_chunk::<PREFIX>());
    let (mut parts, mut start) = (Vec::new(), rows.range.start);
    while start < rows.range.end {
        let first = head(start);
        let end = gallop(start + 1..rows.range.end, start + 1, |position| head(position) == first);
        if let (high, Some(prefix)) = first {
            let (key, stream) =
                (u128::from(high) << 64 | u128::from(keys::word(prefix)), usize::from(prefix[PREFIX - 1]));
            parts.extend(Part::new(LIVE, &rows.batch, start..end, horizons[stream]).map(|part| (key, stream, part)));
        }
        start = end;
    }

    let mut events = Vec::with_capacity(rows.range.len());
    for parts in parts.chunk_by(|a, b| a.0 == b.0) {
        let view = |stream: usize| {
            let part = parts.iter().find(|part| part.1 == stream).map(|part| std::slice::from_ref(&part.2));
            View { parts: part.unwrap_or_default(), kinds: LIVE, repeats: plan.repeats(Some(number), stream) }
        };
        let mut push = |stream, row: &'a [u8], root, nth| {
            let id = row.last_chunk().map_or(0, |id| u64::from_be_bytes(*id));
            events.push((parts[0].0, stream, Event { row, id, root, nth, sign: 1 }));
        };
        let roots = view(session.root);
        standing(roots).for_each(|row| push(session.root, row, None, 0));
        for follower in &session.followers {
            let (mut last_root, mut nth) = (None, 0);
            for row in standing(view(follower.stream)) {
                let time = time_of(row);
                let root =
                    roots.latest_standing(time.saturating_sub(follower.within), time.saturating_add(session.early));
                nth = if root == last_root { nth + 1 } else { 1 };
                last_root = root;
                push(follower.stream, row, root, if root.is_some() { nth } else { 0 });
            }
        }
    }
    events
}

fn standing<'a>(view: View<'_, 'a>) -> impl Iterator<Item = &'a [u8]> {
    let first = view.standing_from(view.first_from(i64::MIN), i64::MAX);
    std::iter::successors(first, move |row| view.standing_from(view.after(row), i64::MAX))
}
