//! `trueup jobs`, and waiting for a job.

use super::change;
use super::client::{Client, Repeat};
use super::output::{Format, Table, print, print_result, printable, progress, shortened};
use crate::metrics::word;
use crate::server::{JobList, JobView};
use crate::store::JobState;
use crate::{Error, Result};

/// Characters of a source or an error in the table of jobs.
const LONGEST_CELL: usize = 40;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List every job, oldest first. This is the default.
    List,
    /// Show one job and what it changed.
    Show {
        id: String,
        /// Wait until it has ended, and fail unless it is done.
        #[arg(long)]
        wait: bool,
    },
    /// Stop a job. The days that it has switched stay.
    Cancel { id: String },
}

pub(super) async fn run(client: &Client, format: Format, arguments: Arguments) -> Result<()> {
    match arguments.action.unwrap_or(Action::List) {
        Action::List => {
            let list: JobList = client.ask(Repeat::Safe, || Ok(client.get(&["jobs"]))).await?;
            print_result(format, &list, &listing(format, &list.jobs))
        }
        Action::Show { id, wait: false } => show(format, &look(client, &id, 0).await?),
        Action::Show { id, wait: true } => {
            let job = wait(client, look(client, &id, 0).await?).await?;
            show(format, &job).and(must_be_done(&job))
        }
        Action::Cancel { id } => {
            let job = client.ask(Repeat::Never, || Ok(client.post(&["jobs", &id, "cancel"]))).await?;
            let job = wait(client, job).await?;
            if job.state == JobState::Done {
                return Err(Error::Refused(format!("{id} was done before it could stop; see `trueup jobs show {id}`")));
            }
            show(format, &job)
        }
    }
}

/// The server answers as soon as the job ends, so this time only sets how often progress shows.
async fn look(client: &Client, id: &str, wait_seconds: u64) -> Result<JobView> {
    client.ask(Repeat::Safe, || Ok(client.get(&["jobs", id]).query(&[("wait", wait_seconds)]))).await
}

pub(super) async fn wait(client: &Client, mut job: JobView) -> Result<JobView> {
    let bar = progress(None);
    while !job.state.has_ended() {
        let doing = if job.state == JobState::Queued { "queued".into() } else { change::progress(&job) };
        bar.set_message(format!("job {}: {doing}", job.id));
        job = look(client, &job.id, 1).await.map_err(|error| {
            Error::Unavailable(format!(
                "{error}\nThe job may go on; follow it with `trueup jobs show {} --wait`",
                job.id
            ))
        })?;
    }
    Ok(job)
}

pub(super) fn must_be_done(job: &JobView) -> Result<()> {
    let cause = job.error.as_ref().map_or("the job was cancelled", |problem| &problem.message);
    match job.state {
        JobState::Done => Ok(()),
        _ => Err(Error::Refused(format!("{cause}\nJob {}: {}", job.id, change::kept(job)))),
    }
}

fn show(format: Format, job: &JobView) -> Result<()> {
    if format != Format::Table {
        return print_result(format, job, &listing(format, std::slice::from_ref(job)));
    }
    let (who, source) = (printable(&job.who), printable(&job.source));
    let error = job.error.iter().flat_map(|problem| problem.message.lines());
    let error: String = error.map(|line| format!("Error: {}\n", printable(line))).collect();
    let (id, submitted, change) = (&job.id, submitted(job), change::describe(job));
    print(format!("Job {id}, submitted by {who} at {submitted}\nFrom: {source}\n{error}\n{change}"))
}

fn submitted(job: &JobView) -> String {
    job.submitted.to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

fn listing(format: Format, jobs: &[JobView]) -> Table {
    let fitted = |text: &str| if format == Format::Table { shortened(text, LONGEST_CELL) } else { text.to_owned() };
    let mut table =
        Table::new(["id", "kind", "state", "days", "days_done", "rows_read", "who", "submitted", "source", "error"]);
    for job in jobs {
        table.push([
            job.id.clone(),
            word(job.kind),
            word(job.state),
            change::days(job),
            job.days_done.to_string(),
            job.rows_read.to_string(),
            job.who.clone(),
            submitted(job),
            fitted(&job.source),
            job.error.as_ref().map(|problem| fitted(&problem.message)).unwrap_or_default(),
        ]);
    }
    table
}
