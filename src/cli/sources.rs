//! `trueup sources`.

use super::client::{Client, Repeat};
use super::output::{Format, Table, print_result};
use super::query;
use crate::Result;
use crate::server::{ResumeRequest, Resumed};
use crate::sources::Resume;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show every source with its offsets, lag and state. This is the default.
    List,
    /// Accept that a Kafka source has lost offsets, and say where the partitions that lost them go on.
    Resume {
        stream: String,
        #[arg(long, value_enum)]
        from: Resume,
    },
}

pub(super) async fn run(client: &Client, format: Format, arguments: Arguments) -> Result<()> {
    let Some(Action::Resume { stream, from }) = arguments.action else {
        return query::run(client, format, query::Arguments::of("select * from system.sources")).await;
    };
    let request = || Ok(client.post(&["streams", &stream, "resume"]).json(&ResumeRequest { from }));
    let (resumed, mut table): (Resumed, _) = (client.ask(Repeat::Never, request).await?, Table::new(["resumed"]));
    resumed.moves.iter().for_each(|sentence| table.push([sentence.clone()]));
    print_result(format, &resumed, &table)
}
