//! `trueup replay --rejected`.

use serde_json::json;

use super::client::{Client, Repeat};
use super::output::{Format, Table, note, print_result, printable};
use crate::Result;
use crate::engine::Readmitted;
use crate::server::ReplayRequest;

#[derive(clap::Args)]
#[group(id = "rejected_rows")]
pub(super) struct Arguments {
    /// Admit the rejected rows that can now be read.
    #[arg(long, required_unless_present = "route")]
    rejected: bool,
    /// Only those of this stream.
    #[arg(long, requires = "rejected")]
    stream: Option<String>,
    /// The header of the CSV files that the stream's rejected lines came from.
    #[arg(long, value_name = "LINE", requires = "stream")]
    header: Option<String>,
}

pub(super) async fn run(client: &Client, format: Format, Arguments { stream, header, .. }: Arguments) -> Result<()> {
    let streams = if let Some(stream) = stream { vec![stream] } else { client.pipeline().await?.streams };
    let (mut table, mut all) = (Table::new(["stream", "admitted", "remaining"]), Vec::new());
    let request = ReplayRequest { header };
    for stream in &streams {
        let post = || Ok(client.post(&["streams", stream, "rejected", "replay"]).json(&request));
        let one: Readmitted = client.ask(Repeat::Safe, post).await?;
        one.written.reasons.iter().for_each(|reason| note(&format!("still rejected: {}", printable(reason))));
        table.push([stream.clone(), one.admitted.to_string(), one.remaining.to_string()]);
        all.push(one);
    }
    let total = |figure: fn(&Readmitted) -> u64| all.iter().map(figure).sum::<u64>();
    let (admitted, remaining) = (total(|one| one.admitted), total(|one| one.remaining));
    print_result(format, &json!({ "admitted": admitted, "remaining": remaining, "streams": all }), &table)
}
