//! `trueup promote`: making a replica the leader of its store.

use serde_json::Value;

use super::client::{Client, Repeat};
use super::output::{self, Format, Table};
use crate::Result;

/// Asking a leader is no error, so the question is repeated until the answer comes from one.
pub(super) async fn run(client: &Client, format: Format) -> Result<()> {
    loop {
        let answer: Value = client.ask(Repeat::Safe, || Ok(client.post(&["promote"]))).await?;
        if answer["role"] == "leader" {
            return output::print_result(format, &answer, &Table::of_object(&answer));
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
}
