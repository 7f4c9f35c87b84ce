//! What changes in one key's output between two views of its rows.
//!
//! The output is a pure function of the rows. Only rows whose output can differ are looked at: those that
//! came or went, their successors, the followers in reach of a changed root, and the first few followers
//! of a root whose `nth` may shift.

use super::emit::Emitter;
use super::view::{Kinds, Part, Row, Status, View, compare};
use crate::keys::time_of;
use crate::plan::{Repeats, SessionPlan};

/// The kinds of updates that make up the rows before and after.
#[derive(Clone, Copy)]
pub struct Step {
    pub before: Kinds,
    pub after: Kinds,
}

impl Step {
    fn views<'k, 'a>(self, parts: &'k [Part<'a>], repeats: Repeats) -> [View<'k, 'a>; 2] {
        let views = [self.before, self.after].map(|kinds| View { parts, kinds, repeats });
        // A row that is alone repeats none, which spares the search for its neighbours.
        if views.iter().all(View::has_one_row_at_most) {
            return views.map(|view| View { repeats: Repeats::Never, ..view });
        }
        views
    }
}

/// A follower, and whether it stands before and after.
type Affected<'a> = (Row<'a>, [bool; 2]);

/// Buffers that are reused from key to key.
#[derive(Default)]
pub struct Changes<'a> {
    candidates: Vec<Row<'a>>,
    roots: Vec<Affected<'a>>,
    followers: Vec<Affected<'a>>,
    touched_roots: Vec<Row<'a>>,
    /// Before and after: the followers whose `nth` is within the limit, ascending.
    ranked: [Vec<(Row<'a>, u64)>; 2],
}

fn sort_rows(rows: &mut Vec<Row<'_>>) {
    rows.sort_by(|a, b| compare(a, b));
    rows.dedup_by(|a, b| compare(a, b).is_eq());
}

fn sort_affected(rows: &mut Vec<Affected<'_>>) {
    // Stable, so that a row whose standing changed keeps the entry that says so.
    rows.sort_by(|a, b| compare(a.0, b.0));
    rows.dedup_by(|a, b| compare(a.0, b.0).is_eq());
}

/// Emits the changes to one stream's repeats, and lists the rows that start or cease to stand.
fn standing<'a>(
    stream: usize,
    views: [View<'_, 'a>; 2],
    candidates: &mut Vec<Row<'a>>,
    changed: &mut Vec<Affected<'a>>,
    emitter: &mut Emitter<'_, 'a>,
) {
    let [before, after] = views;
    changed.clear();
    candidates.clear();
    let change = View { kinds: after.kinds & !before.kinds, ..after };
    candidates.extend(change.parts().flat_map(Part::rows));
    if candidates.is_empty() {
        return;
    }
    match after.repeats {
        Repeats::Never => {}
        Repeats::Within(_) => {
            for index in 0..candidates.len() {
                let row = candidates[index];
                candidates.extend(views.iter().filter_map(|view| view.after(row)));
            }
        }
        Repeats::Always => {
            let firsts = views.map(|view| view.first_from(i64::MIN));
            candidates.extend(firsts.iter().flatten());
            if firsts[0].map(time_of) != firsts[1].map(time_of) {
                candidates.extend(std::iter::successors(firsts[0], |row| before.after(row)));
            }
        }
    }
    sort_rows(candidates);
    for &row in candidates.iter() {
        // A row is there once or not at all, so its own change tells where, with no search of the history.
        let present = match change.count(row) {
            0 => [before.count(row) != 0; 2],
            change => [change < 0, change > 0],
        };
        let statuses =
            [0, 1].map(|side| if present[side] { views[side].status_of_present(row) } else { Status::Absent });
        if statuses[0] != statuses[1] {
            emitter.status(stream, row, statuses[0], -1);
            emitter.status(stream, row, statuses[1], 1);
            if statuses.contains(&Status::Standing) {
                changed.push((row, statuses.map(|status| status == Status::Standing)));
            }
        }
    }
}

/// Finds followers' roots in one view, remembering the last answer.
struct Roots<'k, 'a> {
    view: View<'k, 'a>,
    early: i64,
    within: i64,
    last: Option<(i64, Option<Row<'a>>)>,
}

impl<'a> Roots<'_, 'a> {
    fn of(&mut self, follower: Row<'_>) -> Option<Row<'a>> {
        let time = time_of(follower);
        match self.last {
            Some((last, root)) if last == time => root,
            _ => {
                let root = self.view.latest_standing(time.saturating_sub(self.within), time.saturating_add(self.early));
                self.last = Some((time, root));
                root
            }
        }
    }
}

impl<'a> Changes<'a> {
    /// For a key of the arrangement by id.
    pub fn by_id(&mut self, step: Step, stream: usize, parts: &[Part<'a>], emitter: &mut Emitter<'_, 'a>) {
        let views = step.views(parts, emitter.repeats(stream));
        standing(stream, views, &mut self.candidates, &mut self.roots, emitter);
    }

    /// For a key of a session; `parts` are by stream.
    pub fn session(
        &mut self,
        step: Step,
        session: &SessionPlan,
        parts: &[Vec<Part<'a>>],
        emitter: &mut Emitter<'_, 'a>,
    ) {
        let roots = step.views(&parts[session.root], emitter.repeats(session.root));
        let has_followers = session.followers.iter().any(|follower| !parts[follower.stream].is_empty());
        if !has_followers && roots[0].repeats == Repeats::Never {
            return;
        }
        standing(session.root, roots, &mut self.candidates, &mut self.roots, emitter);
        for follower in session.followers.iter().filter(|follower| !parts[follower.stream].is_empty()) {
            let views = step.views(&parts[follower.stream], emitter.repeats(follower.stream));
            standing(follower.stream, views, &mut self.candidates, &mut self.followers, emitter);
            let mut roots = roots.map(|view| Roots { view, early: session.early, within: follower.within, last: None });
            self.add_followers_of_changed_roots(views[1], &roots);
            self.rank(session.nth_limit, views, &mut roots);
            for &(row, stands) in &self.followers {
                let [before, after] = [0, 1].map(|side| {
                    stands[side].then(|| {
                        let root = roots[side].of(row);
                        let rank = self.ranked[side].binary_search_by(|(other, _)| compare(other, row));
                        let nth = rank.map_or(session.nth_limit.saturating_add(1), |index| self.ranked[side][index].1);
                        (root, if root.is_some() { nth } else { 0 })
                    })
                });
                for (output, sign) in [(before, -1), (after, 1)] {
                    if let Some((root, nth)) = output.filter(|_| before != after) {
                        emitter.event(follower.stream, row, root, nth, sign);
                    }
                }
            }
        }
    }

    fn add_followers_of_changed_roots(&mut self, followers: View<'_, 'a>, roots: &[Roots<'_, 'a>; 2]) {
        let Roots { early, within, .. } = roots[0];
        let mut from = i64::MIN;
        for &(root, _) in &self.roots {
            let time = time_of(root);
            let mut until = time.saturating_add(within);
            // A later root, in both views, takes over.
            let later = roots.each_ref().map(|Roots { view, .. }| {
                view.standing_from(view.first_from(time.saturating_add(1)), until.saturating_add(early)).map(time_of)
            });
            if let [Some(before), Some(after)] = later {
                until = until.min(before.max(after).saturating_sub(early).saturating_sub(1));
            }
            from = from.max(time.saturating_sub(early));
            let mut next = followers.first_from(from);
            while let Some(row) = followers.standing_from(next, until) {
                self.followers.push((row, [true; 2]));
                next = followers.after(row);
            }
            from = from.max(until.saturating_add(1));
        }
        sort_affected(&mut self.followers);
    }

    /// Numbers the first followers of each root that gains or loses one, and counts them as affected.
    fn rank(&mut self, limit: u64, views: [View<'_, 'a>; 2], roots: &mut [Roots<'_, 'a>; 2]) {
        self.ranked.iter_mut().for_each(Vec::clear);
        if limit == 0 {
            return;
        }
        self.touched_roots.clear();
        for &(row, stands) in &self.followers {
            self.touched_roots.extend((0..2).filter(|&side| stands[side]).filter_map(|side| roots[side].of(row)));
        }
        sort_rows(&mut self.touched_roots);
        for ((view, roots), ranked) in views.iter().zip(roots).zip(&mut self.ranked) {
            for &root in &self.touched_roots {
                let until = time_of(root).saturating_add(roots.within);
                let mut next = view.first_from(time_of(root).saturating_sub(roots.early));
                for nth in 1..=limit {
                    let Some(row) = view.standing_from(next, until) else { break };
                    if roots.of(row).is_none_or(|other| compare(other, root).is_ne()) {
                        break;
                    }
                    ranked.push((row, nth));
                    self.followers.push((row, [true; 2]));
                    next = if nth < limit { view.after(row) } else { None };
                }
            }
        }
        sort_affected(&mut self.followers);
    }
}
