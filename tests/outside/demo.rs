//! What a newcomer tries first.

use serde_json::json;
use trueup_datasets::listings::{CORRECTED_DAY, CORRECTED_DAY_MS, Cleaning, PIPELINE, Stream, Traffic};
use trueup_harness::launcher::files_under;
use trueup_harness::model::Model;

use crate::support::{Must, TWO_PROCESSES, Trueup, assert_mentions};

#[test]
fn the_demo_needs_nothing_and_leaves_nothing() {
    let place = Trueup::new("");
    let scratch = tempfile::tempdir().must();
    let output = place.command(&["demo"]).current_dir(&scratch).env("TMPDIR", scratch.path()).output().must();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_mentions(&String::from_utf8_lossy(&output.stdout), &["seller", "correct", "before", "after"]);
    assert_eq!(files_under(scratch.path()).first(), None);
}

#[test]
fn the_sample_does_what_its_readme_says() {
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/datasets/listings/sample");
    let spend = "select seller_id, sum(spend_micros) from seller_daily group by all order by 1";
    let server = Trueup::serve(PIPELINE, &[]);
    server.run("load", &[&format!("{sample}/live")]);
    assert_eq!(server.rows(spend), json!([[7, 810_000], [8, 0], [null, 250_000]]));
    server.run("correct --day", &[CORRECTED_DAY, &format!("{sample}/cleaned")]);
    assert_eq!(server.rows(spend), json!([[7, 420_000], [8, 250_000]]));
}

#[test]
fn generated_logs_and_their_correction_equal_the_model() {
    let (server, traffic) = (Trueup::serve(PIPELINE, TWO_PROCESSES), Traffic::new(1, 20_000));
    traffic.write_live_folder(&server.path("live"), 6).must();
    traffic.write_cleaned_folder(&server.path("cleaned"), CORRECTED_DAY_MS, Cleaning::Ordinary).must();
    server.run("load live", &[]);
    server.run("correct cleaned --day", &[CORRECTED_DAY]);

    let records = |folder: &str, stream: &str| {
        let files = files_under(&server.path(folder)).into_iter().filter(|file| file.file_stem().unwrap() == stream);
        let text: String = files.map(|file| std::fs::read_to_string(file).must()).collect();
        text.lines().map(|line| serde_json::from_str(line).must()).collect::<Vec<_>>()
    };
    let (mut model, day) = (Model::new(PIPELINE).must(), CORRECTED_DAY.parse().must());
    for stream in Stream::ALL.map(Stream::name) {
        model.add(stream, &records("live", stream)).must();
        model.correct(stream, day..=day, &[(stream, records("cleaned", stream))]).must();
    }
    for (name, table) in model.tables() {
        let differences = table.differences(&server.client().sql(&table.select_from(&name)).must().rows).must();
        assert_eq!(differences.first(), None, "{name}");
    }
}
