//! What each kind of statement does.

use std::sync::Arc;

use pgwire::messages::copy::CopyDone;
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse};

use super::super::command::Command;
use super::super::encode::Form;
use super::super::fault::Outcome;
use super::super::prepared::Prepared;
use super::super::rows::Rows;
use super::super::types::Column;
use super::super::values::Parameters;
use super::extended::{no_portal, no_statement};
use super::{Portal, Session};

/// `SHOW` of this gives the epoch that the session's last query read.
const EPOCH: &str = "trueup.epoch";

impl Session<'_> {
    /// Starts the portal's query, if it has one that has not started.
    async fn start(&mut self, portal: &mut Portal) -> Outcome {
        let command = &portal.statement.command;
        if !matches!(command, Command::Commit | Command::Rollback | Command::RollbackTo(_) | Command::Empty) {
            self.transaction.require_sound()?;
        }
        portal.rows = match command {
            _ if portal.rows.is_some() => return Ok(()),
            Command::Query(sql) => Some(self.run_query(sql, std::mem::take(&mut portal.values)).await?),
            Command::Show(name) if name == EPOCH => {
                Some(Rows::of_text(EPOCH, &self.epoch.unwrap_or_else(|| self.caller.engine().epoch()).to_string()))
            }
            Command::Show(name) => {
                let (name, value) = self.transaction.settings().get(name)?;
                Some(Rows::of_text(name, value))
            }
            _ => None,
        };
        Ok(())
    }

    async fn run_query(&mut self, sql: &Arc<str>, values: Parameters) -> Outcome<Rows> {
        let identity = self.identity();
        let (rows, epoch) =
            Rows::start(self.transaction.reader(&self.caller)?, identity, Arc::clone(sql), values).await?;
        self.epoch = Some(epoch);
        Ok(rows)
    }

    /// `None` for a statement that gives no rows.
    pub(super) async fn columns(&mut self, portal: &mut Portal) -> Outcome<Option<Arc<[Column]>>> {
        self.start(portal).await?;
        let rows = match &portal.statement.command {
            Command::Fetch { name, .. } => &self.portals.get(name).ok_or_else(|| no_portal(name))?.rows,
            _ => &portal.rows,
        };
        Ok(rows.as_ref().map(|rows| Arc::clone(&rows.columns)))
    }

    pub(super) async fn execute(&mut self, portal: &mut Portal, most_rows: Option<usize>) -> Outcome {
        self.start(portal).await?;
        portal.rows.iter().try_for_each(|rows| portal.statement.check(&rows.columns))?;
        let tag = match (&portal.statement.command, &mut portal.rows) {
            (Command::Empty, _) => return self.output.put(EmptyQueryResponse::new()),
            (command, Some(rows)) => match rows.send(most_rows, Form::Rows(&portal.formats), self.output).await? {
                sent if Some(sent) == most_rows => return self.output.put(PortalSuspended::new()),
                _ if matches!(command, Command::Show(_)) => "SHOW".to_owned(),
                sent => format!("SELECT {sent}"),
            },
            (Command::Fetch { name, most_rows }, _) => {
                let mut cursor = self.portals.remove(name).ok_or_else(|| no_portal(name))?;
                let rows = cursor.rows.as_mut().ok_or_else(|| no_portal(name))?;
                let sent = rows.send(*most_rows, Form::Rows(&portal.formats), self.output).await?;
                rows.keep(&self.caller)?;
                self.portals.insert(name.clone(), cursor);
                format!("FETCH {sent}")
            }
            (Command::Copy(copy), _) => {
                let mut rows = self.run_query(&copy.sql, std::mem::take(&mut portal.values)).await?;
                copy.begin(&rows.columns, self.output)?;
                let sent = rows.send(None, Form::Lines(copy), self.output).await?;
                self.output.put(CopyDone::new())?;
                format!("COPY {sent}")
            }
            (Command::Declare { name, sql, is_held }, _) => {
                if !is_held {
                    self.transaction.require_open("a cursor without WITH HOLD")?;
                }
                let query = Arc::new(Prepared::new(Command::Query(sql.clone()), 0, &[]));
                let mut cursor =
                    Portal { values: std::mem::take(&mut portal.values), is_held: *is_held, ..Portal::new(query) };
                self.start(&mut cursor).await?;
                cursor.rows.iter_mut().try_for_each(|rows| rows.keep(&self.caller))?;
                self.open(name.clone(), cursor)?;
                "DECLARE CURSOR".to_owned()
            }
            (command, None) => self.change_session(command)?.to_owned(),
        };
        self.output.put(CommandComplete::new(tag))
    }

    /// Gives the command's tag.
    fn change_session(&mut self, command: &Command) -> Outcome<&'static str> {
        let transaction = &mut self.transaction;
        Ok(match command {
            Command::Begin(isolation) => transaction.begin(isolation.as_deref()).map(|()| "BEGIN")?,
            Command::Commit | Command::Rollback => {
                self.portals.retain(|_, portal| portal.is_held);
                if transaction.end(matches!(command, Command::Commit)) { "COMMIT" } else { "ROLLBACK" }
            }
            Command::Savepoint(name) => transaction.save(name).map(|()| "SAVEPOINT")?,
            Command::Release(name) => transaction.release(name).map(|()| "RELEASE")?,
            Command::RollbackTo(name) => transaction.roll_back_to(name).map(|()| "ROLLBACK")?,
            Command::Set { name, value, is_local } => {
                if let Some(warning) = transaction.set(name, value.as_deref(), *is_local)? {
                    self.output.put(warning.warning())?;
                }
                "SET"
            }
            Command::ResetAll => {
                transaction.reset_settings();
                "RESET"
            }
            Command::Close(Some(name)) => {
                self.portals.remove(name).map(|_| "CLOSE CURSOR").ok_or_else(|| no_portal(name))?
            }
            Command::Close(None) => {
                self.portals.clear();
                "CLOSE CURSOR ALL"
            }
            Command::Deallocate(Some(name)) => {
                self.statements.remove(name).map(|_| "DEALLOCATE").ok_or_else(|| no_statement(name))?
            }
            Command::Deallocate(None) => {
                self.statements.clear();
                "DEALLOCATE ALL"
            }
            Command::Discard => {
                transaction.reset_settings();
                self.statements.clear();
                self.portals.clear();
                "DISCARD ALL"
            }
            Command::Nothing(tag) => tag,
            Command::Empty
            | Command::Query(_)
            | Command::Copy(_)
            | Command::Show(_)
            | Command::Declare { .. }
            | Command::Fetch { .. } => "",
        })
    }
}
