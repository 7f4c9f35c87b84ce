//! Short runs of `trueup-faults`, and proof that its checker can fail.

use clap::ValueEnum;
use trueup_harness::faults::{Fault, Ordeal, Sabotage};

use crate::support::{Must, assert_mentions, binary, s3_server};

fn ordeal(binary: &std::path::Path, seed: u64) -> Ordeal<'_> {
    Ordeal { binary, seed, faults: 8, kinds: Fault::value_variants(), s3: None, is_spread: true, sabotage: None }
}

#[test]
fn hosts_on_a_folder_lose_nothing() {
    ordeal(&binary(), 3).run().must();
}

#[test]
fn hosts_on_s3_lose_nothing() {
    let Some(server) = s3_server() else { return };
    Ordeal { s3: Some(&server), ..ordeal(&binary(), 2) }.run().must();
}

#[test]
fn a_disk_that_ignores_fsync_is_caught() {
    let binary = binary();
    let honest = Ordeal { faults: 3, kinds: &[Fault::PowerCut], is_spread: false, ..ordeal(&binary, 1) };
    honest.run().must();
    let finding = Ordeal { sabotage: Some(Sabotage::NoSync), ..honest }.run().unwrap_err();
    assert_mentions(&finding.to_string(), &["differs from the model"]);
}

#[test]
fn a_bucket_that_lets_commits_be_overwritten_is_caught() {
    let (binary, Some(server)) = (binary(), s3_server()) else { return };
    let honest =
        Ordeal { faults: 2, kinds: &[Fault::Rival], s3: Some(&server), is_spread: false, ..ordeal(&binary, 1) };
    honest.run().must();
    // With luck, a server sees the other's commit before it overwrites one, or the store is left beyond opening.
    let sabotaged = (1..=10).map(|seed| Ordeal { seed, sabotage: Some(Sabotage::NoFencing), ..honest }.run());
    let mut findings = sabotaged.filter_map(Result::err).map(|finding| finding.to_string());
    assert!(findings.any(|finding| finding.contains("differs from the model")));
}
