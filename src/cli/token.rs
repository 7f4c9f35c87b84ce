//! `trueup token`.

use std::path::PathBuf;

use serde_json::json;

use super::client::{Client, Repeat};
use super::file_error;
use super::output::{Format, Table, note, print, print_result};
use crate::access::{Issued, hash_of, new_secret};
use crate::metrics::word;
use crate::pipeline::{Limits, Tenant};
use crate::server::TokenList;
use crate::store::{Role, Token};
use crate::{Error, Result};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Make a token, and print its secret, once.
    Create(Box<Create>),
    /// List the tokens, without their secrets.
    List,
    /// End a token, at once and for good.
    Revoke { name: String },
    /// Make an admin's token without a server: its hash goes into the pipeline file.
    First,
}

#[derive(clap::Args)]
pub(super) struct Create {
    name: String,
    /// What it may do; several are allowed.
    #[arg(long, value_enum, value_delimiter = ',', default_value = "read")]
    role: Vec<Role>,
    /// Show it only the rows with this value, as in seller_id=42. With --each, the column alone.
    #[arg(long, value_name = "COLUMN=VALUE")]
    tenant: Option<String>,
    /// Make a token, named NAME-VALUE, for the value on each line of this file.
    #[arg(long, value_name = "FILE", requires = "tenant")]
    each: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Limits (by default those of [access] in the pipeline file)")]
    limits: Limits,
}

pub(super) async fn run(client: &Client, format: Format, command: Command) -> Result<()> {
    match command {
        Command::Create(create) => {
            let wanted = TokenList { tokens: create.tokens()? };
            let post = || Ok(client.post(&["tokens"]).json(&wanted));
            let issued: TokenList<Issued> = client.ask(Repeat::Never, post).await?;
            let mut table = Table::new(["name", "secret"]);
            issued.tokens.iter().for_each(|one| table.push([one.token.name.clone(), one.secret.clone()]));
            print_result(format, &issued, &table)?;
            note("A secret cannot be shown again. Clients take it from TRUEUP_TOKEN.");
            Ok(())
        }
        Command::List => {
            let list: TokenList<Token> = client.ask(Repeat::Safe, || Ok(client.get(&["tokens"]))).await?;
            print_result(format, &list, &table(&list.tokens))
        }
        Command::Revoke { name } => {
            let token: Token = client.ask(Repeat::Never, || Ok(client.delete(&["tokens", &name]))).await?;
            print_result(format, &token, &table(std::slice::from_ref(&token)))
        }
        Command::First => first(format),
    }
}

impl Create {
    fn tokens(&self) -> Result<Vec<Token>> {
        let token = |name: String, tenant: Option<(&str, &str)>| Token {
            name,
            roles: self.role.iter().copied().collect(),
            tenant: tenant.map(|(column, value)| Tenant { column: column.into(), value: value.into() }),
            limits: self.limits,
            created: None,
        };
        let Some(tenant) = &self.tenant else { return Ok(vec![token(self.name.clone(), None)]) };
        match (tenant.split_once('='), &self.each) {
            (Some(tenant), None) => Ok(vec![token(self.name.clone(), Some(tenant))]),
            (None, Some(file)) => {
                let text = std::fs::read_to_string(file).map_err(file_error("read", file))?;
                let values = text.trim_start_matches('\u{feff}').lines().filter(|value| !value.is_empty());
                Ok(values.map(|value| token(format!("{}-{value}", self.name), Some((tenant, value)))).collect())
            }
            _ => Err(Error::Input("write --tenant COLUMN=VALUE, or --tenant COLUMN --each FILE".into())),
        }
    }
}

fn table(tokens: &[Token]) -> Table {
    let mut table = Table::new(["name", "roles", "tenant", "limits", "created"]);
    for Token { name, roles, tenant, limits, created } in tokens {
        let (roles, limits): (Vec<_>, _) = (roles.iter().map(word).collect(), json!(limits));
        let limits = limits.as_object().into_iter().flatten().filter(|(_, limit)| !limit.is_null());
        let limits: Vec<_> = limits.map(|(name, limit)| format!("{name}={limit}")).collect();
        let tenant = tenant.as_ref().map(|Tenant { column, value }| format!("{column}={value}"));
        let created = created.map_or("in the pipeline file".into(), |time| time.to_rfc3339());
        table.push([name.clone(), roles.join(","), tenant.unwrap_or_default(), limits.join(" "), created]);
    }
    table
}

fn first(format: Format) -> Result<()> {
    let secret = new_secret();
    let hash = format!("sha256:{}", hash_of(&secret));
    if format != Format::Table {
        let mut table = Table::new(["secret", "hash"]);
        table.push([secret.clone(), hash.clone()]);
        return print_result(format, &json!({ "secret": secret, "hash": hash }), &table);
    }
    print(format!(
        "The secret, for TRUEUP_TOKEN. It cannot be shown again:\n\n{secret}\n\n\
         Add its hash to the pipeline file:\n\n[access.admins]\nfirst = \"{hash}\"\n"
    ))
}
