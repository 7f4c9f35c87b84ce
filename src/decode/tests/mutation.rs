//! Damaged inputs give rows, rejections or an error about the input, and never a panic.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;

pub fn mutate(bytes: &mut Vec<u8>, rng: &mut StdRng) {
    const TELLING: &[u8] = b"\"\"\\{}[],:;\t\n\n\r -+.eE0019u\0\xff\xc3";
    let at = rng.random_range(0..=bytes.len());
    let end = (at + rng.random_range(0..3)).min(bytes.len());
    let byte = if rng.random_bool(0.9) { TELLING[rng.random_range(0..TELLING.len())] } else { rng.random() };
    bytes.splice(at..end, std::iter::repeat_n(byte, [0, 1, 1, 1, 1, 2, 40][rng.random_range(0..7)]));
}

#[test]
fn nothing_panics_and_a_second_load_adds_nothing() {
    let object =
        r#"{"ts":T,"n":-12,"s":"é\u00e9\n","d":1.5e1,"t":"8/3/2026","device":{"os":"a"},"ads":[{"slot":1},{}]}"#;
    let pretty = format!("{:#}", serde_json::from_str::<serde_json::Value>(&timed(object)).unwrap());
    let samples = [
        timed(&format!("{object}\n{object}\n")).into_bytes(),
        format!("[{pretty},\n{pretty}]").into_bytes(),
        format!("{pretty}\n{pretty}").into_bytes(),
        b"ts,n,s,d\r\n2026-03-08T01:02:03.456+01:00,1,\"a\"\"\n\xc3\xa9\",0.10\r\n1772956800.5,2,,3\r\n".to_vec(),
        b"ts\tn\ts\n2026-03-08 02:30\t1\t\"a\n1772956800\t2\tb\"\n".to_vec(),
        gzip(timed(object).as_bytes()),
        parquet::numbered(20),
    ];
    let columns =
        "ts = 'timestamp', n = 'int', s = 'text', d = 'decimal(9,2)', t = { type = 'timestamp', format = '%d/%m/%Y' }";
    let pipelines = [pipeline(columns, ""), text::nested()];
    let mut rng = StdRng::seed_from_u64(1);
    for round in 0..20_000 {
        let (mut bytes, pipeline) = (samples[round % samples.len()].clone(), &pipelines[round % 2]);
        (0..rng.random_range(1..5)).for_each(|_| mutate(&mut bytes, &mut rng));
        match resume(pipeline, &bytes, &[]) {
            Ok(first) => {
                assert_eq!(resume(pipeline, &bytes, &first.marks).unwrap().marks, [], "{}", bytes.escape_ascii())
            }
            Err(error) => assert_eq!(error.code(), "bad_input", "{error}: {}", bytes.escape_ascii()),
        }
    }
}
