//! One token's rights, and the admission of its queries.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::usage::{UnderWay, Usage};
use super::{Access, MOST_FROZEN};
use crate::engine::Engine;
use crate::pipeline::{Limits, Tenant};
use crate::query::{Class, QueryLog, Ticket};
use crate::store::{Role, Token};
use crate::{Error, Result};

/// What a caller must have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// Not even a token.
    Nothing,
    Token,
    /// A tenant may, so all must be read through the caller's own engine.
    Read,
    /// Reading, with no tenant.
    ReadAll,
    Write,
    Admin,
}

#[derive(Clone)]
pub(crate) struct Caller {
    access: Access,
    id: Arc<str>,
    limits: Limits,
    token: Arc<Token>,
    usage: Arc<Usage>,
    frozen: Option<Engine>,
}

/// A caller whose queries all read one epoch. It counts as one query, for time and as under way.
pub(crate) struct Frozen {
    pub caller: Caller,
    /// When it must be dropped.
    pub deadline: Option<Instant>,
    _under_way: UnderWay,
    _place: OwnedSemaphorePermit,
}

/// Leave to run one request's queries. Dropping it cancels them.
pub(crate) struct Admitted {
    engine: Engine,
    _under_way: Option<UnderWay>,
}

impl Caller {
    pub(super) fn new(access: Access, id: Arc<str>, limits: Limits, token: Arc<Token>, usage: Arc<Usage>) -> Self {
        Self { access, id, limits, token, usage, frozen: None }
    }

    pub fn name(&self) -> &str {
        &self.token.name
    }

    /// The same for as long as the token lasts, and never another's. It is no secret. Empty without a token.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn tenant(&self) -> Option<&Tenant> {
        self.token.tenant.as_ref()
    }

    /// The token, with the defaults among its limits.
    pub fn describe(&self) -> Token {
        Token { limits: self.limits, ..Token::clone(&self.token) }
    }

    pub fn require(&self, need: Need) -> Result<()> {
        let (role, word) = match need {
            Need::Nothing | Need::Token => return Ok(()),
            Need::Read | Need::ReadAll => (Role::Read, "read"),
            Need::Write => (Role::Write, "write"),
            Need::Admin => (Role::Admin, "admin"),
        };
        let (name, roles) = (self.name(), &self.token.roles);
        if !roles.contains(&role) && !roles.contains(&Role::Admin) {
            return Err(Error::Forbidden(format!("this needs the role `{word}`, which the token `{name}` lacks")));
        }
        match self.tenant() {
            Some(Tenant { column, .. }) if need != Need::Read => {
                Err(Error::Forbidden(format!("this is not for the token `{name}`, which is bound to one `{column}`")))
            }
            _ => Ok(()),
        }
    }

    /// Fails once the token has been revoked, or the server has begun to need one.
    pub fn check(&self) -> Result<()> {
        self.access.token(&self.id).map(drop)
    }

    /// Ready soon after [`Self::check`] begins to fail.
    pub async fn revoked(&self) -> Error {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if let Err(error) = self.check() {
                return error;
            }
        }
    }

    /// Counts a request against the token's rate.
    pub fn count_request(&self) -> Result<()> {
        self.usage.count(self.limits.rate)
    }

    /// Sees only the tenant's rows. It has no turn and no limits, so it is for describing, not for querying.
    pub fn engine(&self) -> Engine {
        self.bind(Ticket::default())
    }

    fn bind(&self, mut ticket: Ticket) -> Engine {
        ticket.owner = (!self.token.roles.contains(&Role::Admin)).then(|| Arc::clone(&self.id));
        self.frozen
            .as_ref()
            .unwrap_or(self.access.engine())
            .bound(self.tenant().cloned().map(Arc::new), Arc::new(ticket))
    }

    fn log(&self) -> (Arc<QueryLog>, Arc<str>) {
        (self.access.engine().query_log(), Arc::clone(&self.usage.name))
    }

    fn begin(&self) -> Result<UnderWay> {
        self.check()?;
        self.count_request()?;
        self.usage.begin(self.limits.concurrent)
    }

    /// Waits for an interactive turn. A query that proves to be heavier moves to another queue by itself.
    pub async fn admit(&self) -> Result<Admitted> {
        let _under_way = Some(self.begin()?);
        let (queues, share) = (Arc::clone(&self.access.0.queues), self.usage.share.clone());
        let engine = self.bind(Ticket::new(self.log(), self.limits, Some(queues), share));
        engine.ticket().enter(Class::Interactive).await?;
        Ok(Admitted { engine, _under_way })
    }

    pub fn freeze(&self) -> Result<Frozen> {
        let room = Arc::clone(&self.access.0.frozen[usize::from(self.tenant().is_some())]);
        let busy =
            |_| Error::Busy(format!("{MOST_FROZEN} transactions keep an epoch of their own already; try again later"));
        Ok(Frozen {
            _under_way: self.begin()?,
            _place: room.try_acquire_owned().map_err(busy)?,
            deadline: self.limits.seconds.and_then(|seconds| Instant::now().checked_add(Duration::from_secs(seconds))),
            caller: Self { frozen: Some(self.access.engine().frozen()), ..self.clone() },
        })
    }

    /// For work that is bounded by a queue of its own, and may be long and large. Only its memory is limited.
    pub fn background(&self) -> Admitted {
        let limits = Limits { memory: self.limits.memory, ..Limits::default() };
        Admitted { engine: self.bind(Ticket::new(self.log(), limits, None, None)), _under_way: None }
    }

    /// For a report job, which takes its turn in the queues, has any number of rows, and ends with `cancel`.
    pub fn for_job(&self, seconds: u64, cancel: CancellationToken) -> Admitted {
        let limits = Limits { memory: self.limits.memory, seconds: Some(seconds), ..Limits::default() };
        let mut ticket = Ticket::new(self.log(), limits, Some(Arc::clone(&self.access.0.queues)), None);
        ticket.cancel = cancel;
        Admitted { engine: self.bind(ticket), _under_way: None }
    }

    /// As `background`, for a subscription or a download, which counts against the rate and as under way.
    pub fn admit_subscription(&self) -> Result<Admitted> {
        let mut admitted = self.background();
        admitted._under_way = Some(self.begin()?);
        Ok(admitted)
    }
}

impl Admitted {
    /// Bound to the tenant and the limits. The turn lasts until every such handle and its answers are dropped.
    pub fn engine(&self) -> Engine {
        self.engine.clone()
    }

    pub fn canceller(&self) -> CancellationToken {
        self.engine.ticket().cancel.clone()
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        self.canceller().cancel();
    }
}
