//! The fast path against the general one.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::*;
use crate::decode::Origin;
use crate::decode::tests::{Outcome, pipeline};
use crate::mutation::{mutate, rounds};

const LONG_KEY: &str = "a key that is longer than any guess can be";
const ODD_VALUES: &str = r#"null true 0 -0 01 - 1.0 1e2 -1.5E-3 12345678 1234567890123456 12345678901234567
    9223372036854775807 9223372036854775808 "" "7" "2026-03-08T01:00Z" "\ud83d\ude00" "\ud83d" "\ude00\u0041" "\u00e9\u+123"
    "\"\\\/\b\f\n\r\t" "\x" [] {} [1,{"a":"}"}] {"n":1}"#;

fn value(key: &str, rng: &mut StdRng) -> String {
    if rng.random_bool(0.1) {
        return (*ODD_VALUES.split_whitespace().collect::<Vec<_>>().choose(rng).unwrap()).to_owned();
    }
    match key {
        "ts" => (1_772_956_800_123_456_789i64 / 1000i64.pow(rng.random_range(0..4))).to_string(),
        "n" | "f" | "d" => (rng.random::<i64>() >> rng.random_range(0..64)).to_string(),
        "b" => rng.random::<bool>().to_string(),
        _ => {
            let pieces =
                (0..rng.random_range(0..50)).map(|_| *["a", "b", "c", " ", "é", "二", "\\\""].choose(rng).unwrap());
            format!("\"{}\"", pieces.collect::<String>())
        }
    }
}

fn line(rng: &mut StdRng) -> Vec<u8> {
    let mut keys = vec!["ts", "n", "s", "f", "d", "b", "other", LONG_KEY];
    while rng.random_bool(0.3) && !keys.is_empty() {
        let at = rng.random_range(0..keys.len());
        match rng.random_range(0..3) {
            0 => drop(keys.remove(at)),
            1 => keys.swap(0, at),
            _ => keys.insert(at, ["n", "other", "\\u006e", "", "é"].choose(rng).unwrap()),
        }
    }
    let space = *["", "", "", " ", "  "].choose(rng).unwrap();
    let members: Vec<_> = keys.iter().map(|key| format!("\"{key}\":{space}{}", value(key, rng))).collect();
    let mut line =
        format!("{{{}}}{}", members.join(&format!(",{space}")), ["\n", "\r\n"].choose(rng).unwrap()).into_bytes();
    if rng.random_bool(0.2) {
        mutate(&mut line, rng);
    }
    line
}

/// A record with objects and an array in it, any part of which may be missing, doubled or of another kind.
fn nested_value(key: &str, rng: &mut StdRng) -> String {
    let keys: &[&str] = match key {
        _ if rng.random_bool(0.03) => return value(key, rng),
        "" => &["ts", "other", "device", "ads.n", "ads", "s"],
        "device" => &["s", "geo", "other"],
        "ads.n" => return value("n", rng),
        "geo" | "ad" => &["n", "other"],
        "ads" => {
            return format!(
                "[{}]",
                Vec::from_iter((0..rng.random_range(0..4)).map(|_| nested_value("ad", rng))).join(", ")
            );
        }
        _ => return value(key, rng),
    };
    let keys: Vec<_> =
        keys.iter().flat_map(|key| vec![key; *[1, 1, 1, 1, 1, 1, 1, 0, 0, 2].choose(rng).unwrap()]).collect();
    format!("{{{}}}", Vec::from_iter(keys.iter().map(|key| format!("\"{key}\": {}", nested_value(key, rng)))).join(","))
}

fn nested_line(rng: &mut StdRng) -> Vec<u8> {
    let mut line = (nested_value("", rng) + "\n").into_bytes();
    if rng.random_bool(0.1) {
        mutate(&mut line, rng);
    }
    // One bad byte would send the whole block the general way.
    String::from_utf8_lossy(&line).into_owned().into_bytes()
}

/// Returns how many rows were accepted.
fn compare_paths(
    columns: &str,
    settings: &str,
    blocks: usize,
    lines: usize,
    line: fn(&mut StdRng) -> Vec<u8>,
) -> usize {
    let layout = Layout::new(&pipeline(columns, settings), 0, Origin::default()).unwrap();
    let (mut rng, mut accepted) = (StdRng::seed_from_u64(1), 0);
    for round in rounds(blocks) {
        let bytes: Vec<u8> = (0..rng.random_range(1..lines)).flat_map(|_| line(&mut rng)).collect();
        let text = Text { bytes: &bytes, first_line: 1, records: 1 };
        let framing = if round % 4 == 0 { Framing::Objects } else { Framing::Lines };
        let [fast, general] =
            [true, false].map(|is_fast| Outcome::default().add(decode_with(&layout, text, framing, is_fast).unwrap()));
        assert_eq!(fast, general, "{}", bytes.escape_ascii());
        accepted += fast.rows.len();
    }
    accepted
}

#[test]
fn both_paths_give_the_same_rows_and_reasons_for_mutated_records() {
    let columns = "ts = 'timestamp', n = 'int', s = 'text', f = 'float', d = 'decimal(30,2)', b = 'bool'";
    assert!(compare_paths(columns, "", 5000, 12, line) > 10_000);
}

#[test]
fn both_paths_give_the_same_rows_and_reasons_for_mutated_nested_records() {
    let columns = "ts = 'timestamp', s = { type = 'text', from = 'device.s' }, g = { type = 'int', from = 'device.geo.n' }, \
                   n = { type = 'int', from = 'ads.n' }, place = { type = 'int', from = 'ads.#' }";
    let whole = format!("{columns}, ad = {{ type = 'text', from = 'ads' }}");
    for (columns, settings) in [(columns, "unnest = 'ads'"), (columns, ""), (&whole, "unnest = 'ads'")] {
        assert!(compare_paths(columns, settings, 150, 120, nested_line) > 3000);
    }
}

#[test]
fn the_portable_scan_finds_every_special_byte() {
    for (at, byte) in (0..scan::WINDOW).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
        let mut window = [b'#'; scan::WINDOW];
        window[at] = byte;
        let expected = if matches!(byte, b'"' | b'\\' | ..0x20) { at } else { scan::WINDOW };
        assert_eq!(scan::plain_len_by_words(&window), expected);
    }
}
