//! One client's conversation: its messages in order, and what follows an error.

mod execute;
mod extended;

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::OptionFuture;
use pgwire::messages::response::{EmptyQueryResponse, ReadyForQuery};
use pgwire::messages::startup::ParameterStatus;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::catalog::Identity;
use super::command::{self, Command};
use super::fault::{Fault, Outcome, QUERY_CANCELED, SHUTDOWN, TRANSACTION_TIMEOUT};
use super::prepared::{Prepared, planning};
use super::request::{Formats, Request};
use super::rows::Rows;
use super::settings::{APPLICATION_NAME, Settings};
use super::transaction::Transaction;
use super::types::describe;
use super::values::Parameters;
use super::wire::{Input, LONGEST_MESSAGE, Output};
use crate::access::Caller;

/// Longer text would hold up the thread, which other connections share.
const QUICKLY_SPLIT_BYTES: usize = 16 << 10;

pub struct Session<'a> {
    caller: Caller,
    process: i32,
    output: &'a mut Output,
    transaction: Transaction,
    statements: HashMap<String, Arc<Prepared>>,
    /// Cursors are portals too.
    portals: HashMap<String, Portal>,
    /// The epoch that the last query read.
    epoch: Option<u64>,
    told_name: Option<String>,
}

/// A statement with its parameters, and what is left of its answer once it has started.
struct Portal {
    statement: Arc<Prepared>,
    values: Parameters,
    formats: Formats,
    rows: Option<Rows>,
    /// It outlasts its transaction.
    is_held: bool,
}

impl Portal {
    fn new(statement: Arc<Prepared>) -> Self {
        Self { statement, values: Parameters::default(), formats: Formats::default(), rows: None, is_held: false }
    }
}

impl<'a> Session<'a> {
    pub fn new(caller: Caller, process: i32, settings: Settings, output: &'a mut Output) -> Self {
        let (transaction, statements, portals) = (Transaction::new(settings), HashMap::new(), HashMap::new());
        Self { caller, process, output, transaction, statements, portals, epoch: None, told_name: None }
    }

    /// Returns when the client says goodbye, or else with what ends the connection.
    pub async fn run(mut self, input: &mut Input, interrupt: &Notify, draining: &CancellationToken) -> Outcome {
        self.become_ready().await?;
        let (caller, mut is_ready, mut is_skipping) = (self.caller.clone(), true, false);
        loop {
            let deadline = self.transaction.deadline();
            let (kind, body) = tokio::select! {
                biased;
                Some(()) = OptionFuture::from(deadline.map(tokio::time::sleep_until)) => {
                    return Err(Fault::new(TRANSACTION_TIMEOUT, "the transaction kept its epoch past this token's time limit"));
                }
                () = draining.cancelled(), if is_ready => return Err(Fault::new(SHUTDOWN, "the server is stopping")),
                message = input.message(LONGEST_MESSAGE) => message?,
            };
            match kind {
                Request::TERMINATE => return Ok(()),
                Request::SYNC => is_skipping = false,
                _ if is_skipping => continue,
                _ => {}
            }
            is_ready = matches!(kind, Request::QUERY | Request::SYNC);
            let timeout = self.transaction.settings().statement_timeout().filter(|_| kind != Request::SYNC);
            let outcome = tokio::select! {
                biased;
                outcome = async { self.answer(Request::read(kind, body)?).await } => outcome,
                error = caller.revoked() => Err(error.into()),
                gone = input.closed() => Err(gone),
                () = interrupt.notified() => Err(Fault::new(QUERY_CANCELED, "the query was cancelled by its client")),
                () = tokio::time::sleep(timeout.unwrap_or_default()), if timeout.is_some() => {
                    Err(Fault::new(QUERY_CANCELED, "the query was cancelled at the session's statement_timeout"))
                }
            };
            match outcome {
                Ok(()) => {}
                Err(fault) if fault.ends_connection() => return Err(fault),
                Err(fault) => {
                    self.output.put(fault.error())?;
                    self.transaction.fail();
                    // What the client sent after this, up to its next Sync, counted on its success.
                    is_skipping = !is_ready;
                }
            }
            if is_ready {
                self.become_ready().await?;
            } else if is_skipping {
                self.output.flush().await?;
            } else {
                self.output.flush_if_full().await?;
            }
        }
    }

    async fn become_ready(&mut self) -> Outcome {
        if !self.transaction.is_open() {
            self.portals.retain(|_, portal| portal.is_held);
        }
        let name = self.transaction.settings().chosen(APPLICATION_NAME).unwrap_or_default();
        if self.told_name.as_deref() != Some(name) {
            self.output.put(ParameterStatus::new(APPLICATION_NAME.into(), name.into()))?;
            self.told_name = Some(name.to_owned());
        }
        self.output.put(ReadyForQuery::new(self.transaction.status()))?;
        self.output.flush().await
    }

    async fn answer(&mut self, request: Request) -> Outcome {
        // A revoked token loses its connection, and the rows of its cursors with it.
        self.caller.check()?;
        match request {
            Request::Query(sql) => self.query(sql).await,
            Request::Parse { name, sql, types } => self.parse(name, sql, &types).await,
            Request::Bind(bind) => self.bind(bind).await,
            Request::Describe(target) => self.describe(target).await,
            Request::Execute { portal, most_rows } => self.execute_portal(portal, most_rows).await,
            Request::Close(target) => self.close(target),
            Request::Flush => self.output.flush().await,
            Request::Sync => Ok(()),
        }
    }

    async fn split(caller: &Caller, sql: String) -> Outcome<Vec<Outcome<(Command, usize)>>> {
        if sql.len() <= QUICKLY_SPLIT_BYTES {
            command::split(&sql)
        } else {
            planning(caller, move |_| command::split(&sql)).await
        }
    }

    async fn query(&mut self, sql: String) -> Outcome {
        let statements = Self::split(&self.caller, sql).await?;
        if statements.is_empty() {
            return self.output.put(EmptyQueryResponse::new());
        }
        for statement in statements {
            let statement = Arc::new(Prepared::new(statement?.0, 0, &[]));
            let mut portal = Portal::new(statement);
            if let Some(columns) = self.columns(&mut portal).await? {
                self.output.put(describe(&columns, &portal.formats)?)?;
            }
            self.execute(&mut portal, None).await?;
            self.output.flush_if_full().await?;
        }
        Ok(())
    }

    fn identity(&self) -> Identity {
        let (user, settings) = (self.caller.name().to_owned(), self.transaction.settings().clone());
        Identity { user, process: self.process, settings }
    }
}
