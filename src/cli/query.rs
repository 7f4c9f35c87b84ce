//! `trueup query`.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use reqwest::Response;
use serde_json::json;

use super::client::{Client, Repeat, cut_off};
use super::file_error;
use super::output::{Format, print_while_read};
use crate::{Error, Result};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// One statement, or - to read it from standard input.
    sql: String,
    /// Write the answer to this file, whole or not at all.
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Arguments {
    pub fn of(sql: &str) -> Self {
        Self { sql: sql.to_owned(), output: None }
    }
}

pub(super) async fn run(client: &Client, format: Format, Arguments { sql, output }: Arguments) -> Result<()> {
    let body = json!({ "sql": given_or_read(sql)?, "format": format });
    let asking = client.send(Repeat::Safe, || Ok(client.post(&["sql"]).json(&body)));
    if format == Format::Parquet && output.is_none() {
        return Err(Error::Input("--format parquet needs --output FILE".into()));
    }
    receive(asking, output.as_deref()).await
}

/// `-` stands for standard input.
pub(super) fn given_or_read(query: String) -> Result<String> {
    if query != "-" {
        return Ok(query);
    }
    std::io::read_to_string(std::io::stdin()).map_err(file_error("read", Path::new("standard input")))
}

/// Copies an answer's body to a file, or else to standard output.
pub(super) async fn receive(asking: impl Future<Output = Result<Response>>, output: Option<&Path>) -> Result<()> {
    match output {
        Some(path) => save(asking, path).await,
        None => {
            let mut answer = asking.await?;
            while let Some(piece) = answer.chunk().await.map_err(cut_off)?
                && print_while_read(&piece)?
            {}
            Ok(())
        }
    }
}

async fn save(asking: impl Future<Output = Result<Response>>, path: &Path) -> Result<()> {
    let cannot_write = file_error("write", path);
    let copy = async |file: &mut File| {
        let mut answer = asking.await?;
        while let Some(piece) = answer.chunk().await.map_err(cut_off)? {
            file.write_all(&piece).map_err(&cannot_write)?;
        }
        Ok(())
    };
    // A device or a pipe must be written to, not replaced.
    if path.metadata().is_ok_and(|facts| !facts.is_file()) {
        return copy(&mut File::create(path).map_err(&cannot_write)?).await;
    }
    let real = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(&cannot_write)?;
    let mut builder = tempfile::Builder::new();
    let file = builder.permissions(Permissions::from_mode(0o666)).tempfile_in(real.parent().unwrap_or(&real));
    let mut file = file.map_err(&cannot_write)?;
    super::unless_interrupted(copy(file.as_file_mut())).await?;
    file.as_file().sync_all().map_err(&cannot_write)?;
    file.persist(real).map(drop).map_err(|failure| cannot_write(failure.error))
}
