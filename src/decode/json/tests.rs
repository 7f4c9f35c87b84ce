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

#[test]
fn both_paths_give_the_same_rows_and_reasons() {
    let pipeline =
        pipeline("ts = 'timestamp', n = 'int', s = 'text', f = 'float', d = 'decimal(30,2)', b = 'bool'", "");
    let layout = Layout::new(&pipeline, 0, Origin::default()).unwrap();
    let (mut rng, mut accepted) = (StdRng::seed_from_u64(1), 0);
    for round in rounds(5000) {
        let bytes: Vec<u8> = (0..rng.random_range(1..12)).flat_map(|_| line(&mut rng)).collect();
        let text = Text { bytes: &bytes, first_line: 1, records: 1 };
        let framing = if round % 4 == 0 { Framing::Objects } else { Framing::Lines };
        let [fast, general] = [Flat::new(&layout), None]
            .map(|flat| Outcome::default().add(decode_with(&layout, text, framing, flat).unwrap()));
        assert_eq!(fast, general, "{}", bytes.escape_ascii());
        accepted += fast.rows.len();
    }
    assert!(accepted > 10_000, "{accepted}");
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
