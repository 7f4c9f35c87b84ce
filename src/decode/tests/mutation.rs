//! Damaged inputs give rows, rejections or an error about the input, and never a panic.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::mutation::{mutate, overwrite, rounds};

const OBJECT: &str =
    r#"{"ts":T,"n":-12,"s":"é\u00e9\n","d":1.5e1,"t":"8/3/2026","device":{"os":"a"},"ads":[{"slot":1},{}]}"#;

fn pipelines() -> [Arc<Pipeline>; 2] {
    let columns =
        "ts = 'timestamp', n = 'int', s = 'text', d = 'decimal(9,2)', t = { type = 'timestamp', format = '%d/%m/%Y' }";
    [pipeline(columns, ""), text::nested()]
}

pub fn text_samples() -> [Vec<u8>; 5] {
    let pretty = format!("{:#}", serde_json::from_str::<serde_json::Value>(&timed(OBJECT)).unwrap());
    [
        timed(&format!("{OBJECT}\n{OBJECT}\n")).into_bytes(),
        format!("[{pretty},\n{pretty}]").into_bytes(),
        format!("{pretty}\n{pretty}").into_bytes(),
        b"ts,n,s,d\r\n2026-03-08T01:02:03.456+01:00,1,\"a\"\"\n\xc3\xa9\",0.10\r\n1772956800.5,2,,3\r\n".to_vec(),
        b"ts\tn\ts\n2026-03-08 02:30\t1\t\"a\n1772956800\t2\tb\"\n".to_vec(),
    ]
}

/// Also checks that a second load would add nothing.
fn outcome(pipeline: &Arc<Pipeline>, bytes: &[u8]) -> Option<Outcome> {
    let first = resume(pipeline, bytes, &[]);
    let first =
        first.inspect_err(|error| assert_eq!(error.code(), "bad_input", "{error}: {}", bytes.escape_ascii())).ok()?;
    assert_eq!(resume(pipeline, bytes, &first.marks).unwrap().marks, [], "{}", bytes.escape_ascii());
    Some(first)
}

#[test]
fn mutated_text_is_read_or_refused() {
    let (samples, pipelines, mut rng) = (text_samples(), pipelines(), StdRng::seed_from_u64(1));
    for round in rounds(20_000) {
        let mut bytes = samples[round % samples.len()].clone();
        (0..rng.random_range(1..5)).for_each(|_| mutate(&mut bytes, &mut rng));
        outcome(&pipelines[round % 2], &bytes);
    }
}

#[test]
fn mutated_parquet_is_read_or_refused() {
    let (samples, pipelines, mut rng) = (parquet::in_every_encoding(), pipelines(), StdRng::seed_from_u64(1));
    let mut read = 0;
    for round in rounds(4000) {
        let mut bytes = samples[round % samples.len()].clone();
        (0..rng.random_range(1..4)).for_each(|_| overwrite(&mut bytes, &mut rng));
        read += usize::from(outcome(&pipelines[rng.random_range(0..2)], &bytes).is_some());
    }
    assert!(read > 400, "only {read} files were read to their end");
}

#[test]
fn mutated_or_cut_off_compressed_files_never_give_other_rows() {
    let text = timed(&format!("{OBJECT}\n").repeat(20));
    let mut encoder = zstd::Encoder::new(Vec::new(), 3).unwrap();
    encoder.include_checksum(true).and_then(|()| encoder.write_all(text.as_bytes())).unwrap();
    let (samples, pipeline) = ([gzip(text.as_bytes()), encoder.finish().unwrap()], text::nested());
    let (whole, mut rng) = (read(&pipeline, &text).rows, StdRng::seed_from_u64(1));
    for round in rounds(4000) {
        let mut bytes = samples[round % 2].clone();
        // Without its first bytes it would be another kind of file.
        match rng.random_range(0..4) {
            0 => bytes.truncate(rng.random_range(4..bytes.len())),
            _ => overwrite(&mut bytes[4..], &mut rng),
        }
        let rows = outcome(&pipeline, &bytes).map(|outcome| outcome.rows);
        assert!(rows.is_none_or(|rows| rows == whole), "{}", bytes.escape_ascii());
    }
}
