//! A damaged pipeline file is accepted, or refused with a line of it. It never causes a panic.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::Pipeline;
use crate::mutation::{mutate, rounds};

const OUTLETS: &str = r#"
[stream.pings]
time = "ts"
retention = "30d"
kafka = { brokers = ["a:1"], topic = "pings", readers = 2, avro = { schema = "ping.avsc" } }
watch = { path = "in", every = "2s" }
csv = { delimiter = ";", header = false, null = ["-"] }
columns = { ts = { type = "timestamp", format = "%d/%m/%Y" }, n = "int", m = { type = "decimal(9,2)", sql = "n / 3" } }
[feed.pings]
retention = "1h"
[route.large]
from = "pings"
where = "n > 5 and m between 1 and 2"
files = { to = "out", format = "json", partition = "hour" }
[report.sums]
schedule = "0 6 * * 1-5"
covers = "7d"
sql = "select sum(n) from pings where cast(ts as date) between $from and $to"
webhook = { env = "HOOK" }
"#;
const ODD_WORDS: [&str; 14] = [
    "0",
    "-1",
    "99999999999999999999",
    "1e999",
    "null",
    "*",
    "()",
    "[]",
    "{}",
    "\"\"",
    "'é'",
    "distinct",
    "over ()",
    "\u{0}",
];

/// Changes whole words, which gets past the TOML parser far more often than a changed byte does.
fn swap_a_word(text: &str, rng: &mut StdRng) -> String {
    let is_letter = |c: char| c.is_alphanumeric() || c == '_';
    let mut words: Vec<&str> = text.split_inclusive(|c| !is_letter(c)).collect();
    let other = if rng.random_bool(0.3) { ODD_WORDS.choose(rng) } else { words.choose(rng) }.copied().unwrap();
    let at = rng.random_range(0..words.len());
    let changed = format!("{}{}", other.trim_end_matches([' ', '\n']), words[at].trim_start_matches(is_letter));
    words[at] = &changed;
    words.concat()
}

#[test]
fn mutated_pipelines_are_accepted_or_refused_with_a_line() {
    use trueup_datasets::{listings, video, yahoo};
    let uncommented = |text: &str| text.split_inclusive('\n').filter(|line| !line.starts_with('#')).collect::<String>();
    let samples = [listings::PIPELINE, video::PIPELINE, yahoo::PIPELINE, OUTLETS].map(uncommented);
    samples.iter().for_each(|text| drop(Pipeline::parse(text, "p.toml").unwrap()));
    let mut rng = StdRng::seed_from_u64(1);
    for round in rounds(1000) {
        let mut bytes = swap_a_word(&samples[round % samples.len()], &mut rng).into_bytes();
        if rng.random_bool(0.2) {
            mutate(&mut bytes, &mut rng);
        }
        let text = String::from_utf8_lossy(&bytes);
        let outcome = std::panic::catch_unwind(|| Pipeline::parse(&text, "p.toml").map(drop));
        let is_clear = |error: crate::Error| error.code() == "bad_pipeline" && error.to_string().starts_with("p.toml:");
        assert!(outcome.is_ok_and(|parsed| parsed.err().is_none_or(is_clear)), "{text}");
    }
}
