//! `trueup status --verify`.

use indicatif::HumanBytes;

use super::client::{Client, Repeat};
use super::output::{Format, Table, counted, print, print_result};
use crate::engine::Verified;
use crate::{Error, Result};

pub(super) async fn run(client: &Client, format: Format) -> Result<()> {
    let verified: Verified = client.ask(Repeat::Safe, || Ok(client.post(&["verify"]))).await?;
    let read = format!("the log and {} of {}", counted(verified.files as u64, "file"), HumanBytes(verified.bytes));
    match format {
        Format::Table if verified.faults.is_empty() => print(format!("Read {read}. All is whole.\n"))?,
        Format::Table => {}
        _ => print_result(format, &verified, &Table::of_object(&serde_json::json!(verified)))?,
    }
    match verified.faults.join("\n  ") {
        faults if faults.is_empty() => Ok(()),
        faults => Err(Error::Damaged(format!("of {read}:\n  {faults}"))),
    }
}
