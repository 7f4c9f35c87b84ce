//! Whatever a sample holds, its draft is a valid pipeline, or the sample is refused.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::mutation::{mutate, rounds};

#[test]
fn mutated_samples_give_a_valid_draft_or_an_error_about_them() {
    let (samples, mut rng) = (crate::decode::tests::mutation::text_samples(), StdRng::seed_from_u64(1));
    let folder = tempfile::tempdir().unwrap();
    for _ in rounds(400) {
        let files = ["one", "other"].map(|name| {
            let (mut bytes, path) = (samples[rng.random_range(0..samples.len())].clone(), folder.path().join(name));
            (0..rng.random_range(1..4)).for_each(|_| mutate(&mut bytes, &mut rng));
            std::fs::write(&path, bytes).unwrap();
            Found { stream: name.into(), path, relative: name.into(), size: 0, partition: Vec::new() }
        });
        if let Err(error) = draft(&files, chrono_tz::UTC) {
            let shown = files.map(|file| std::fs::read(file.path).unwrap().escape_ascii().to_string());
            assert_eq!(error.code(), "bad_input", "{error}: {shown:?}");
        }
    }
}
