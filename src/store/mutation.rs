//! A damaged commit record is refused by name. Even with its checksum made right again, it causes no panic.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::commit::{FOLDER, Record};
use super::{Catalog, Objects};
use crate::mutation::{mutate, overwrite, rounds};
use crate::{Engine, Once, Options, Origin, Pipeline};

#[test]
fn mutated_commit_records_are_refused_by_name() {
    let (folder, pipeline) = (tempfile::tempdir().unwrap(), crate::pipeline::tests::SHOP);
    let engine = Engine::open(Pipeline::parse(pipeline, "p").unwrap(), Options::new(folder.path().to_string_lossy()));
    let engine = engine.unwrap();
    let rows = "{\"at\":1772956800,\"request\":\"é\",\"amount\":1.5,\"x\":1}\n{\"at\":1772856800}\nbad\n";
    for once in [Once::Content, Once::Key("k".into())] {
        engine.write("sales", Origin::default(), once, rows.as_bytes()).unwrap();
    }
    let objects = Objects::in_folder(folder.path(), engine.runtime().clone()).unwrap();
    let records: Vec<_> = objects.list(FOLDER).unwrap().iter().map(|name| objects.get(name).unwrap()).collect();
    assert!(records.len() >= 3);

    let mut rng = StdRng::seed_from_u64(1);
    for round in rounds(6000) {
        let whole = &records[round % records.len()];
        let mut bytes = whole.to_vec();
        match rng.random_range(0..5) {
            0 => bytes.truncate(rng.random_range(0..bytes.len())),
            1 => mutate(&mut bytes, &mut rng),
            _ => overwrite(&mut bytes, &mut rng),
        }
        let read = |bytes: &[u8]| {
            let is_named = |error: &crate::Error| error.code() == "damaged" && error.to_string().contains("log/7");
            Record::decode(&objects, "log/7", bytes).inspect_err(|error| assert!(is_named(error), "{error}"))
        };
        assert_eq!(read(&bytes).is_ok(), bytes == *whole, "{}", bytes.escape_ascii());
        if let Some((body, sum)) = bytes.split_last_chunk_mut() {
            *sum = crc32fast::hash(body).to_le_bytes();
            let mut catalog = Catalog::default();
            read(&bytes).into_iter().flat_map(|record| record.actions).for_each(|action| catalog.apply(&action));
        }
    }
}
