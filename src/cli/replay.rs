//! `trueup replay`.

use serde_json::{Value, json};

use super::client::{Client, Repeat};
use super::output::{Format, Table, print_result};
use super::rejected;
use crate::Result;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Send stored rows through this route again.
    #[arg(long, value_name = "NAME", conflicts_with = "rejected_rows")]
    route: Option<String>,
    /// The first day of their events, or a time [default: the oldest].
    #[arg(long, value_name = "DAY_OR_TIME", conflicts_with = "rejected_rows")]
    from: Option<String>,
    /// The last day, or the time before which they are [default: the newest].
    #[arg(long, value_name = "DAY_OR_TIME", conflicts_with = "rejected_rows")]
    to: Option<String>,
    #[command(flatten)]
    rejected: rejected::Arguments,
}

pub(super) async fn run(client: &Client, format: Format, arguments: Arguments) -> Result<()> {
    let Arguments { route, from, to, rejected } = arguments;
    let Some(route) = route else { return rejected::run(client, format, rejected).await };
    let span = json!({ "from": from, "to": to });
    let request = || Ok(client.post(&["routes", &route, "replay"]).json(&span));
    let answer: Value = client.ask(Repeat::Never, request).await?;
    print_result(format, &answer, &Table::of_object(&answer))
}
