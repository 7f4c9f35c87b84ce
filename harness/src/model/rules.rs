//! Which rows stand, and which root each follower has.

use std::collections::BTreeMap;

/// A time and a row. Its order is *the* order of rows: by time, and then by the row's columns.
pub type Timed<R> = (i64, R);

/// The rows that are not repeats, in order.
///
/// A row is a repeat if there is a row before it with the same `id`, and the nearest such row, standing or not,
/// is at most `repeats_within` earlier.
pub fn standing<R: Ord + Clone, I: Ord>(
    rows: &[Timed<R>],
    id: impl Fn(&R) -> I,
    repeats_within: Option<i64>,
) -> Vec<Timed<R>> {
    let mut rows = rows.to_vec();
    rows.sort();
    let mut last_seen = BTreeMap::new();
    rows.retain(|(time, row)| match last_seen.insert(id(row), *time) {
        Some(before) => repeats_within.is_some_and(|within| time - before > within),
        None => true,
    });
    rows
}

/// A follower's place in a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// An index into the roots.
    pub root: usize,
    /// 1, 2, … in order among the followers of that root.
    pub nth: u64,
}

/// For each of one stream's `followers`, its link if it has a root. Neither slice need be in order.
///
/// A follower at time `t` belongs to the latest root with its key and a time of at most `t + early`, of several at
/// that time the first in order, if `t` is at most `within` after that root. A key of `None` matches nothing.
pub fn join<R: Ord, K: Ord>(
    roots: &[Timed<R>],
    followers: &[Timed<R>],
    key: impl Fn(&R) -> Option<K>,
    early: i64,
    within: i64,
) -> Vec<Option<Link>> {
    let mut leaders: BTreeMap<K, BTreeMap<i64, usize>> = BTreeMap::new();
    for root in in_order(roots) {
        let (time, row) = &roots[root];
        if let Some(key) = key(row) {
            leaders.entry(key).or_default().entry(*time).or_insert(root);
        }
    }
    let root_of = |(time, row): &Timed<R>| {
        let (root_time, root) = leaders.get(&key(row)?)?.range(..=time + early).next_back()?;
        (time - root_time <= within).then_some(*root)
    };
    let mut counts = vec![0; roots.len()];
    let mut links = vec![None; followers.len()];
    for follower in in_order(followers) {
        if let Some(root) = root_of(&followers[follower]) {
            counts[root] += 1;
            links[follower] = Some(Link { root, nth: counts[root] });
        }
    }
    links
}

fn in_order<R: Ord>(rows: &[R]) -> Vec<usize> {
    let mut indexes: Vec<usize> = (0..rows.len()).collect();
    indexes.sort_by_key(|&index| &rows[index]);
    indexes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_in_order_stands() {
        let rows = [(9, "a1"), (5, "a3"), (5, "a2"), (7, "b1")];
        assert_eq!(standing(&rows, |row| &row[..1], None), [(5, "a2"), (7, "b1")]);
    }

    #[test]
    fn a_repeat_prolongs_the_window() {
        let rows = [0, 10, 20, 31].map(|time| (time, 'a'));
        assert_eq!(standing(&rows, |&row| row, Some(10)), [(0, 'a'), (31, 'a')]);
    }

    #[test]
    fn both_ends_of_the_window_are_included() {
        let followers = [111, 110, 98, 97].map(|time| (time, 'a'));
        let links = join(&[(100, 'a')], &followers, |&row| Some(row), 2, 10);
        assert_eq!(links, [None, Some(Link { root: 0, nth: 2 }), Some(Link { root: 0, nth: 1 }), None]);
    }

    #[test]
    fn the_latest_root_leads_and_of_a_tie_the_first() {
        let roots = [(90, "a1"), (100, "a3"), (100, "a2"), (100, "-1")];
        let key = |row: &&'static str| Some(&row[..1]).filter(|&key| key != "-");
        let links = join(&roots, &[(99, "a"), (100, "a"), (100, "-")], key, 0, 50);
        assert_eq!(links, [Some(Link { root: 0, nth: 1 }), Some(Link { root: 2, nth: 1 }), None]);
    }
}
