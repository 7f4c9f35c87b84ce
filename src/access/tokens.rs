//! Making, listing and revoking tokens.

use std::sync::Arc;

use chrono::{SubsecRound, Utc};
use hashbrown::HashSet;
use parking_lot::MutexGuard;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Access, admin};
use crate::pipeline::{Pipeline, Tenant};
use crate::store::{Role, Token};
use crate::{Error, Result};

const MOST_TOKENS: usize = 100_000;
const LONGEST_NAME: usize = 128;
const LONGEST_VALUE: usize = 1024;

/// A new token with its secret, which is never shown again.
#[derive(Serialize, Deserialize)]
pub(crate) struct Issued {
    pub secret: String,
    #[serde(flatten)]
    pub token: Token,
}

/// 256 bits from a generator fit for keys, so that a plain hash is as good as a slow one.
pub(crate) fn new_secret() -> String {
    format!("trueup_{}", hex::encode(rand::random::<[u8; 32]>()))
}

pub(crate) fn hash_of(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

impl Access {
    /// Those of the pipeline file and of the store, by name.
    pub fn tokens(&self) -> Vec<Token> {
        let mut tokens: Vec<_> = self.engine().pipeline().access.admins.iter().map(|(name, _)| admin(name)).collect();
        tokens.extend(self.engine().tokens().values().map(|token| Token::clone(token)));
        tokens.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        tokens
    }

    /// Makes all of them or none. It blocks.
    pub fn create(&self, wanted: Vec<Token>) -> Result<Vec<Issued>> {
        let _changing = self.0.changing.lock();
        let known = self.tokens();
        if known.len() + wanted.len() > MOST_TOKENS {
            return Err(Error::TooLarge(format!("a store has at most {MOST_TOKENS} tokens: revoke some")));
        }
        let (pipeline, mut names) = (self.engine().pipeline(), HashSet::new());
        names.extend(known.iter().map(|token| &token.name));
        for token in &wanted {
            check(token, &pipeline)?;
            if !names.insert(&token.name) {
                let name = &token.name;
                return Err(Error::Refused(format!(
                    "the name `{name}` is taken: revoke that token, or choose another"
                )));
            }
        }
        if !known.iter().chain(&wanted).any(is_admin) {
            return Err(Error::Refused(
                "once there is a token every request needs one, so the first must be an admin's: \
                 `trueup token create NAME --role admin`"
                    .into(),
            ));
        }
        let mut tenants: Vec<_> = wanted.iter().filter_map(|token| token.tenant.as_ref()).collect();
        tenants.dedup_by_key(|tenant| &tenant.column);
        tenants.into_iter().for_each(|tenant| warn_of_mixed_rollups(&pipeline, tenant));
        let created = Some(Utc::now().trunc_subsecs(0));
        let issue = |token: &Token| Issued { secret: new_secret(), token: Token { created, ..token.clone() } };
        let issued: Vec<_> = wanted.iter().map(issue).collect();
        let changes = issued.iter().map(|issued| (hash_of(&issued.secret), Some(Arc::new(issued.token.clone()))));
        self.engine().save_tokens(changes.collect())?;
        Ok(issued)
    }

    /// Refuses a new pipeline that would take away the last admin, and so open the server or lock everyone out.
    /// If it counts on a stored admin's token, tokens cannot change until the guard is dropped. It blocks.
    pub fn keep_an_admin(&self, next: &Pipeline) -> Result<Option<MutexGuard<'_, ()>>> {
        if !next.access.admins.is_empty() || self.engine().pipeline().access.admins.is_empty() {
            return Ok(None);
        }
        let changing = self.0.changing.lock();
        if self.engine().tokens().values().any(|token| is_admin(token)) {
            return Ok(Some(changing));
        }
        let why = "the new file would leave no admin: keep one under [access], or first run \
                   `trueup token create NAME --role admin`";
        Err(Error::Refused(why.into()))
    }

    /// It blocks. An admin's token always remains, so this never opens the server.
    pub fn revoke(&self, name: &str) -> Result<Token> {
        let _changing = self.0.changing.lock();
        let (stored, known) = (self.engine().tokens(), self.tokens());
        let Some((hash, token)) = stored.iter().find(|(_, token)| token.name == name) else {
            return Err(match known.iter().any(|token| token.name == name) {
                true => Error::Refused(format!("`{name}` is under [access] in the pipeline file: remove it there")),
                false => Error::NotFound(format!("there is no token {name:?}; `trueup token list` shows them")),
            });
        };
        if is_admin(token) && known.iter().filter(|token| is_admin(token)).count() == 1 {
            return Err(Error::Refused(format!("`{name}` is the last admin's token: create another one first")));
        }
        self.engine().save_tokens(vec![(hash.clone(), None)])?;
        self.0.usage.lock().remove(hash.as_str());
        Ok(Token::clone(token))
    }
}

/// A tenant that names one of these is only told that there is no such table.
fn warn_of_mixed_rollups(pipeline: &Pipeline, tenant: &Tenant) {
    for rollup in (0..pipeline.rollups.len()).filter(|&rollup| pipeline.mixes_tenants(rollup, tenant)) {
        let (name, column) = (&pipeline.rollups[rollup].name, &tenant.column);
        tracing::warn!(
            "tenants cannot read `{name}`, since a follower's `{column}` may differ from its root's: add `{column}` to \
             the session's key, or give the follower's column another name"
        );
    }
}

fn is_admin(token: &Token) -> bool {
    token.roles.contains(&Role::Admin)
}

fn check(Token { name, roles, tenant, limits, .. }: &Token, pipeline: &Pipeline) -> Result<()> {
    let is_plain = name.starts_with(char::is_alphanumeric) && !name.contains(char::is_control);
    let why = match tenant {
        _ if !is_plain || name.len() > LONGEST_NAME => {
            format!("a name is up to {LONGEST_NAME} bytes on one line, and begins with a letter or digit")
        }
        _ if roles.is_empty() => "it needs a role: read, write or admin".into(),
        _ if limits.has_zero() => "a limit of zero would allow nothing".into(),
        Some(_) if roles.iter().any(|role| *role != Role::Read) => "a token with a tenant can only read".into(),
        Some(Tenant { value, .. }) if value.is_empty() || value.len() > LONGEST_VALUE => {
            format!("a tenant's value is 1 to {LONGEST_VALUE} bytes")
        }
        Some(tenant @ Tenant { column, value }) if pipeline.tables_of(tenant).is_empty() => {
            format!("no table has an int or text column {column:?} that can hold {value:?}, so it would see nothing")
        }
        _ => return Ok(()),
    };
    Err(Error::Input(format!("cannot make the token {:?}: {why}", &name[..name.floor_char_boundary(LONGEST_NAME)])))
}
