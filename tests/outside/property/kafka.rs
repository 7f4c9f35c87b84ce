//! A short run of `trueup-bench endurance`. `TRUEUP_TEST_KILLS=20` makes it a longer one.

use trueup_datasets::listings::Traffic;
use trueup_harness::endurance::Endurance;

use crate::support::{Must, binary, kafka_broker};

#[test]
fn listings_through_kafka_equal_the_model_and_their_feed_after_kills() {
    let Some(mut broker) = kafka_broker() else { return };
    let kills: u64 = std::env::var("TRUEUP_TEST_KILLS").map_or(4, |count| count.parse().must());
    let endurance = Endurance { binary: &binary(), traffic: Traffic::new(kills, 2000 * kills), kills };
    endurance.run(&mut broker, endurance.by_the_model().must()).must();
}
