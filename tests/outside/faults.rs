//! Short runs of `trueup-faults`, and proof that its checker can fail.

use clap::ValueEnum;
use trueup_harness::faults::{Fault, Ordeal, Sabotage};

use crate::support::{Must, binary, s3_server};

fn ordeal(binary: &std::path::Path, seed: u64) -> Ordeal<'_> {
    Ordeal { binary, seed, faults: 8, kinds: Fault::value_variants(), s3: None, is_spread: true, sabotage: None }
}

/// Sabotage shows as a wrong answer in only some runs, about a third for the lack of fencing. In the others the store
/// is left beyond opening, or by luck nothing is lost. So this tries seeds until one shows it.
fn assert_leads_to_a_wrong_answer(sabotage: Sabotage, honest: Ordeal<'_>) {
    honest.run().must();
    let sabotaged = (1..=40).map(|seed| Ordeal { seed, sabotage: Some(sabotage), ..honest }.run());
    let mut findings = sabotaged.filter_map(Result::err).map(|finding| finding.to_string());
    assert!(findings.any(|finding| finding.contains("differs from the model")));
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
    assert_leads_to_a_wrong_answer(Sabotage::NoSync, honest);
}

#[test]
fn a_bucket_that_lets_commits_be_overwritten_is_caught() {
    let (binary, Some(server)) = (binary(), s3_server()) else { return };
    let honest =
        Ordeal { faults: 2, kinds: &[Fault::Rival], s3: Some(&server), is_spread: false, ..ordeal(&binary, 1) };
    assert_leads_to_a_wrong_answer(Sabotage::NoFencing, honest);
}
