//! `trueup apply`.

use std::path::PathBuf;

use super::client::{Client, Repeat};
use super::output::{Format, Table, counted, note, print_result, progress};
use crate::Result;
use crate::engine::Plan;
use crate::pipeline::Pipeline;
use crate::server::ApplyRequest;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The new pipeline file.
    pipeline: PathBuf,
    /// Show what would change, and change nothing.
    #[arg(long)]
    dry_run: bool,
    /// Accept a change that destroys data, or that stored rows cannot follow.
    #[arg(long)]
    force: bool,
}

fn table(plan: &Plan) -> Table {
    let mut table = Table::new(["action", "kind", "name", "effect"]);
    for step in &plan.steps {
        let effect = if step.needs_force { format!("{} (needs --force)", step.effect) } else { step.effect.clone() };
        table.push([step.action.clone(), step.kind.clone(), step.name.clone(), effect]);
    }
    table
}

pub(super) async fn run(client: &Client, format: Format, arguments: Arguments) -> Result<()> {
    let Arguments { pipeline, dry_run, force } = arguments;
    let pipeline = Pipeline::read(pipeline)?;
    let ask = async |dry_run| {
        let request =
            || client.post(&["pipeline"]).query(&ApplyRequest { dry_run, force }).body(pipeline.text().to_owned());
        client.ask::<Plan>(Repeat::Safe, || Ok(request())).await
    };
    let planned = ask(true).await?;
    let is_for_reader = format == Format::Table;
    if is_for_reader && planned.steps.is_empty() {
        note("No table or setting differs from the server's.");
    } else if is_for_reader || dry_run {
        print_result(format, &planned, &table(&planned))?;
    }
    let rows = counted(planned.rows_to_read, "stored row");
    if dry_run {
        note(&format!("Nothing was changed. The change would read {rows}."));
        return Ok(());
    }
    let progress = progress(None).with_message(format!("reading {rows}; the old pipeline serves meanwhile"));
    let applied = ask(false).await;
    drop(progress);
    let applied = applied?;
    applied.notes.iter().for_each(|sentence| note(sentence));
    if !is_for_reader {
        return print_result(format, &applied, &table(&applied));
    }
    note(&format!("The pipeline holds from epoch {} on.", applied.epoch.unwrap_or_default()));
    Ok(())
}
