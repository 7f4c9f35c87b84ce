//! The command line. `run` and `demo` hold an engine, `init` and `check` only read files, and every other command is
//! a client of the HTTP API.

mod apply;
mod change;
mod check;
mod client;
mod compare;
mod correct;
mod demo;
mod dimensions;
mod examples;
mod export;
mod init;
mod jobs;
mod load;
mod log;
mod lookup;
mod nodes;
mod output;
mod promote;
mod query;
mod rejected;
mod replay;
mod report;
mod restart;
mod run;
mod send;
mod sending;
mod service;
mod sources;
mod status;
mod subscribe;
mod token;
mod verify;

use std::io;
use std::process::ExitCode;
use std::sync::LazyLock;

use chrono::NaiveDate;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};

use crate::metrics::METRICS;
use crate::{Error, Result, size};
use client::{Client, Repeat};
use output::{Format, Table};

/// The exit code of a server that another has taken over from. A supervisor must not start it again.
const FENCED: u8 = 3;

/// Exact sessions and rollups over event logs, corrected by retraction and served as SQL.
#[derive(Parser)]
#[command(name = "trueup", version)]
struct Arguments {
    /// Where client commands find the server.
    #[arg(long, global = true, env = "TRUEUP_URL", default_value = "http://127.0.0.1:7474")]
    url: String,
    /// How results are printed. Only `query` and `report` can write Parquet.
    #[arg(long, global = true, value_enum, default_value = "table")]
    format: Format,
    #[command(flatten)]
    trust: client::Trust,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Generate traffic, show a seller's report, correct a day and show what changed.
    Demo(demo::Arguments),
    /// Draft a pipeline file from samples of logs, and print it.
    Init(init::Arguments),
    /// Check a pipeline file, and show how it would read files.
    Check(check::Arguments),
    /// Serve a pipeline.
    Run(run::Arguments),
    #[command(flatten)]
    Client(ClientCommand),
    /// Print a script that completes commands and options in a shell.
    Completions { shell: clap_complete::Shell },
    /// One process of a local cluster, which `run` starts.
    #[command(hide = true)]
    Member,
}

#[derive(Subcommand)]
enum ClientCommand {
    /// Add the rows of files, and return when they are durable and visible.
    Load(load::Arguments),
    /// Fetch a dimension from its URL or from Postgres now.
    Refresh(dimensions::Arguments),
    /// Ship the lines of growing log files, each once.
    Send(send::Arguments),
    /// Show the topics and folders that the server reads, or resume one that has stopped.
    Sources(sources::Arguments),
    /// Show how the server is doing: rates, freshness, lag, match rates, memory and jobs.
    Status(status::Arguments),
    /// Run read-only SQL.
    Query(query::Arguments),
    /// Run a query as a job, whose answer is kept to be downloaded.
    #[command(subcommand)]
    Report(report::Command),
    /// Show one key of a session: its sessions and their events.
    Lookup(lookup::Arguments),
    /// Print a table's changes as they happen, as JSON Lines.
    Subscribe(subscribe::Arguments),
    /// Send stored rows through a route again, or admit rejected rows that can now be read.
    Replay(replay::Arguments),
    /// Replace days of streams with a corrected copy.
    Correct(correct::Arguments),
    /// Take a correction back.
    Undo(correct::UndoArguments),
    /// List, show or cancel corrections and undos.
    Jobs(jobs::Arguments),
    /// Show how a pipeline file differs from the server's, and change to it while ingestion goes on.
    Apply(apply::Arguments),
    /// Move all accepted rows from the log to Parquet.
    Checkpoint,
    /// Delete the corrections that newer ones have replaced. An undo then goes back to the live rows.
    Purge,
    /// Make a replica the leader of its store. The leader before it can commit nothing more.
    Promote,
    /// Write a table as Parquet, in a folder for each day.
    Export(export::Arguments),
    /// Run queries here and on ClickHouse, Postgres or another trueup, and show the rows that differ.
    Compare(compare::Arguments),
    /// Make, list and revoke tokens.
    #[command(subcommand)]
    Token(token::Command),
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    let matches = examples::add_to(Arguments::command()).get_matches();
    match execute(Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log::last_words(&error);
            if matches!(error, Error::Fenced(_)) { FENCED.into() } else { ExitCode::FAILURE }
        }
    }
}

fn execute(Arguments { url, format, trust, command }: Arguments) -> Result<()> {
    if format == Format::Parquet
        && !matches!(command, Command::Client(ClientCommand::Query(_) | ClientCommand::Report(_)))
    {
        return Err(Error::Input("only `query` and `report` write Parquet; use --format table, csv or json".into()));
    }
    // The server's uptime counts from here.
    LazyLock::force(&METRICS);
    log::start(if matches!(command, Command::Run(_) | Command::Member) { "warn,trueup=info" } else { "warn" })?;
    match command {
        Command::Demo(arguments) => demo::run(&arguments),
        Command::Run(arguments) => run::run(arguments, trust.no_tls),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "trueup", &mut script);
            output::print(script)
        }
        Command::Init(arguments) => init::run(arguments),
        Command::Check(arguments) => check::run(format, arguments),
        Command::Member => run::member(),
        Command::Client(command) => {
            let client = Client::new(&url, &trust)?;
            let runtime = runtime(tokio::runtime::Builder::new_current_thread())?;
            let outcome = runtime.block_on(command.execute(&client, &trust, format));
            // A read of standard input may still be blocked, and must not keep the process.
            runtime.shutdown_background();
            outcome
        }
    }
}

impl ClientCommand {
    async fn execute(self, client: &Client, trust: &client::Trust, format: Format) -> Result<()> {
        match self {
            Self::Load(arguments) => load::run(client, format, arguments).await,
            Self::Refresh(arguments) => dimensions::refresh(client, format, arguments).await,
            Self::Send(arguments) => send::run(client, format, arguments).await,
            Self::Sources(arguments) => sources::run(client, format, arguments).await,
            Self::Status(arguments) => status::run(client, format, arguments).await,
            Self::Query(arguments) => query::run(client, format, arguments).await,
            Self::Report(command) => report::run(client, format, command).await,
            Self::Lookup(arguments) => lookup::run(client, format, arguments).await,
            Self::Subscribe(arguments) => subscribe::run(client, format, arguments).await,
            Self::Replay(arguments) => replay::run(client, format, arguments).await,
            Self::Correct(arguments) => correct::run(client, format, arguments).await,
            Self::Undo(arguments) => correct::undo(client, format, arguments).await,
            Self::Jobs(arguments) => jobs::run(client, format, arguments).await,
            Self::Export(arguments) => export::run(client, format, arguments).await,
            Self::Compare(arguments) => compare::run(client, trust, format, arguments).await,
            Self::Token(command) => token::run(client, format, command).await,
            Self::Apply(arguments) => apply::run(client, format, arguments).await,
            Self::Checkpoint => post_and_print(client, format, "checkpoint").await,
            Self::Promote => promote::run(client, format).await,
            Self::Purge => post_and_print(client, format, "purge").await,
        }
    }
}

async fn post_and_print(client: &Client, format: Format, path: &str) -> Result<()> {
    let answer: Value = client.ask(Repeat::Safe, || Ok(client.post(&[path]))).await?;
    output::print_result(format, &answer, &Table::of_object(&answer))
}

fn runtime(mut builder: tokio::runtime::Builder) -> Result<tokio::runtime::Runtime> {
    builder.enable_all().build().map_err(|error| Error::Unavailable(format!("cannot start threads: {error}")))
}

/// Takes over SIGTERM and SIGINT, from now on and for good, and gives a future of the first of them.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let listen = |kind| signal(kind).map_err(|error| Error::Internal(format!("cannot handle signals: {error}")));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Turns a signal into an error, so that what was half written is cleared away.
async fn unless_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let stop = stop_signal()?;
    tokio::select! {
        outcome = work => outcome,
        () = stop => Err(Error::Refused("interrupted; nothing was written".into())),
    }
}

fn parse_day(text: &str) -> Result<NaiveDate, String> {
    // Without the length, 26-03-08 would be a day of the year 26.
    text.parse().ok().filter(|_| text.len() == 10).ok_or_else(|| "write a date of the calendar as YYYY-MM-DD".into())
}

/// An error of a file that the user named.
fn file_error(doing: &str, path: &std::path::Path) -> impl Fn(io::Error) -> Error + use<> {
    let context = format!("cannot {doing} {}", path.display());
    move |error| Error::Input(format!("{context}: {error}"))
}

#[cfg(test)]
#[test]
fn the_command_line_is_consistent() {
    Arguments::command().debug_assert();
}
