//! Who is calling, what they may do, and how much: for every port alike. `docs/access.md` has the rules.

mod caller;
mod tokens;
mod transport;
mod usage;

use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub(crate) use caller::{Admitted, Caller, Frozen, Need};
pub(crate) use tokens::{Issued, hash_of, new_secret};
pub(crate) use transport::{LONGEST_HANDSHAKE, Transport};

use crate::engine::Engine;
use crate::pipeline::Limits;
use crate::query::Queues;
use crate::store::{Role, Token};
use crate::{Error, Result};
use usage::Usage;

/// Each may keep an epoch of its own in memory.
const MOST_FROZEN: usize = 32;

/// Clones share it.
#[derive(Clone)]
pub(crate) struct Access(Arc<Gate>);

struct Gate {
    engine: Engine,
    is_public: bool,
    queues: Arc<Queues>,
    /// Room for frozen callers: those without a tenant, and those with one.
    frozen: [Arc<Semaphore>; 2],
    /// By the tokens' hashes.
    usage: Mutex<HashMap<Arc<str>, Arc<Usage>>>,
    /// Held while tokens are checked and then changed.
    changing: Mutex<()>,
}

impl Access {
    /// `is_public` says that some port is beyond loopback, which needs tokens.
    pub fn new(engine: Engine, is_public: bool) -> Result<Self> {
        let queues = Arc::new(Queues::new(engine.memory(), engine.threads()));
        let frozen = [(); 2].map(|()| Arc::new(Semaphore::new(MOST_FROZEN)));
        let gate = Gate { engine, is_public, queues, frozen, usage: Mutex::default(), changing: Mutex::default() };
        let access = Self(Arc::new(gate));
        if is_public && !access.has_tokens() {
            return Err(Error::Forbidden(
                "there are no tokens, so anyone who reached an address beyond loopback could read and change all data; \
                 listen on 127.0.0.1, or make an admin's token with `trueup token first`"
                    .into(),
            ));
        }
        Ok(access)
    }

    /// Without a tenant or limits.
    pub fn engine(&self) -> &Engine {
        &self.0.engine
    }

    fn has_tokens(&self) -> bool {
        !self.engine().tokens().is_empty() || !self.engine().pipeline().access.admins.is_empty()
    }

    /// Whether being on this machine is enough.
    pub fn is_open(&self) -> bool {
        !self.0.is_public && !self.has_tokens()
    }

    pub fn caller(&self, secret: Option<&str>) -> Result<Caller> {
        self.caller_by_id(&secret.map(hash_of).unwrap_or_default())
    }

    /// The caller that had this [`Caller::id`], unless its token has been revoked.
    pub fn caller_by_id(&self, id: &str) -> Result<Caller> {
        let token = self.token(id)?;
        let settings = &self.engine().pipeline().access;
        let defaults = if token.tenant.is_some() { settings.tenant_limits } else { settings.limits };
        let mut usage = self.0.usage.lock();
        let (id, usage) = match usage.get_key_value(id) {
            Some((id, usage)) => (Arc::clone(id), Arc::clone(usage)),
            None => (id.into(), Arc::clone(usage.entry(id.into()).or_insert(Arc::new(Usage::new(&token))))),
        };
        Ok(Caller::new(self.clone(), id, token.limits.or(defaults), token, usage))
    }

    /// The caller for what the pipeline itself asks for. It has no token, and sees all.
    pub fn operator(&self, name: &str) -> Caller {
        let token = Arc::new(admin(name));
        Caller::new(self.clone(), name.into(), Limits::default(), Arc::clone(&token), Arc::new(Usage::new(&token)))
    }

    /// An id is the hash of a secret, or empty for none. Hashes are compared, so timing tells nothing of secrets.
    fn token(&self, id: &str) -> Result<Arc<Token>> {
        if let Some(token) = self.engine().tokens().get(id) {
            return Ok(Arc::clone(token));
        }
        if let Some((name, _)) = self.engine().pipeline().access.admins.iter().find(|(_, hash)| hash == id) {
            return Ok(Arc::new(admin(name)));
        }
        let why = match (id.is_empty(), self.is_open()) {
            (true, true) => return Ok(Arc::new(admin("local"))),
            (true, false) => "this server needs a token: set TRUEUP_TOKEN, or send `Authorization: Bearer TOKEN`",
            // Its sender may count on it to restrict what is seen.
            (false, true) => "this server has no tokens: send none, or unset TRUEUP_TOKEN",
            (false, false) => "the token is unknown or has been revoked: ask an admin for another",
        };
        Err(Error::Unauthenticated(why.into()))
    }
}

fn admin(name: &str) -> Token {
    Token { name: name.into(), roles: [Role::Admin].into(), tenant: None, limits: Limits::default(), created: None }
}
