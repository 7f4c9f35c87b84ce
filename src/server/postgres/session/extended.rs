//! The steps of the extended protocol, in which a statement is parsed, bound, described and executed apart.

use std::sync::Arc;

use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{BindComplete, CloseComplete, ParseComplete};

use super::super::command::Command;
use super::super::fault::{Fault, LIMIT_EXCEEDED, Outcome, PROTOCOL_VIOLATION, SYNTAX_ERROR};
use super::super::prepared::Prepared;
use super::super::request::{Bind, Formats, Target};
use super::super::types::{Column, describe};
use super::super::values::{Parameter, Parameters};
use super::{Portal, Session};

const MOST_STATEMENTS: usize = 2000;
/// For the statements, and again for the portals.
const MOST_BYTES: usize = 4 << 20;
const MOST_PORTALS: usize = 64;

pub fn no_portal(name: &str) -> Fault {
    Fault::new("34000", format!("there is no cursor `{name}`; one lasts only as long as its transaction"))
}

pub fn no_statement(name: &str) -> Fault {
    Fault::new("26000", format!("there is no prepared statement `{name}`"))
}

impl Session<'_> {
    pub(super) async fn parse(&mut self, name: String, sql: String, types: &[u32]) -> Outcome {
        if name.is_empty() {
            self.statements.remove("");
        }
        if self.statements.contains_key(&name) {
            return Err(Fault::new("42P05", format!("the prepared statement `{name}` exists already")));
        }
        let mut statements = Self::split(&self.caller, sql).await?;
        let (command, parameters) = statements.pop().unwrap_or(Ok((Command::Empty, 0)))?;
        if !statements.is_empty() {
            return Err(Fault::new(SYNTAX_ERROR, "a prepared statement is one statement, and this is several"));
        }
        let statement = Prepared::new(command, parameters, types);
        if !name.is_empty() {
            let bytes = self.statements.values().map(|other| other.bytes()).sum::<usize>() + statement.bytes();
            if self.statements.len() >= MOST_STATEMENTS || bytes > MOST_BYTES {
                return Err(Fault::new(LIMIT_EXCEEDED, "the session has too many prepared statements; close some"));
            }
        }
        self.statements.insert(name, Arc::new(statement));
        self.output.put(ParseComplete::new())
    }

    fn statement(&self, name: &str) -> Outcome<Arc<Prepared>> {
        self.statements.get(name).cloned().ok_or_else(|| no_statement(name))
    }

    pub(super) async fn bind(&mut self, bind: Bind) -> Outcome {
        let statement = self.statement(&bind.statement)?;
        let types = statement.types(&self.caller, self.identity()).await?;
        if types.len() != bind.values.len() {
            let message = format!("the statement has {} parameters, and {} were given", types.len(), bind.values.len());
            return Err(Fault::new(PROTOCOL_VIOLATION, message));
        }
        let given = bind.values.into_iter().zip(types).zip(bind.value_formats.for_each_of(types.len())?);
        let values = given.map(|((bytes, kind), is_binary)| Parameter { bytes, kind: kind.clone(), is_binary });
        let values = Parameters(values.collect());
        if bind.portal.is_empty() {
            self.portals.remove("");
        }
        self.open(bind.portal, Portal { values, formats: bind.result_formats, ..Portal::new(statement) })?;
        self.output.put(BindComplete::new())
    }

    pub(super) fn open(&mut self, name: String, portal: Portal) -> Outcome {
        if self.portals.contains_key(&name) {
            return Err(Fault::new("42P03", format!("the cursor `{name}` exists already")));
        }
        let bytes =
            self.portals.values().chain([&portal]).map(|portal| portal.statement.bytes() + portal.values.bytes());
        if self.portals.len() >= MOST_PORTALS || bytes.sum::<usize>() > MOST_BYTES {
            return Err(Fault::new(LIMIT_EXCEEDED, "the session has too many open cursors or parameters; close some"));
        }
        self.portals.insert(name, portal);
        Ok(())
    }

    pub(super) async fn describe(&mut self, target: Target) -> Outcome {
        match target {
            Target::Portal(name) => {
                let mut portal = self.portals.remove(&name).ok_or_else(|| no_portal(&name))?;
                let columns = self.columns(&mut portal).await?;
                self.put_columns(&portal.statement, columns.as_deref(), &portal.formats)?;
                if !name.is_empty() {
                    portal.rows.iter_mut().try_for_each(|rows| rows.keep(&self.caller))?;
                }
                self.portals.insert(name, portal);
                Ok(())
            }
            Target::Statement(name) => {
                let statement = self.statement(&name)?;
                let types =
                    statement.types(&self.caller, self.identity()).await?.iter().map(|kind| kind.oid()).collect();
                let columns = match &statement.command {
                    Command::Query(sql) => Some(statement.describe(sql.clone(), &self.caller, self.identity()).await?),
                    _ => self.columns(&mut Portal::new(Arc::clone(&statement))).await?,
                };
                self.output.put(ParameterDescription::new(types))?;
                self.put_columns(&statement, columns.as_deref(), &Formats::default())
            }
        }
    }

    fn put_columns(&mut self, statement: &Prepared, columns: Option<&[Column]>, formats: &Formats) -> Outcome {
        let Some(columns) = columns else { return self.output.put(NoData::new()) };
        statement.tell(columns);
        self.output.put(describe(columns, formats)?)
    }

    /// A portal is out of the session while it works, so that one which fails or is cancelled is gone.
    pub(super) async fn execute_portal(&mut self, name: String, most_rows: Option<usize>) -> Outcome {
        let mut portal = self.portals.remove(&name).ok_or_else(|| no_portal(&name))?;
        self.execute(&mut portal, most_rows).await?;
        if let Some(rows) = &mut portal.rows {
            rows.keep(&self.caller)?;
            self.portals.insert(name, portal);
        }
        Ok(())
    }

    pub(super) fn close(&mut self, target: Target) -> Outcome {
        match target {
            Target::Statement(name) => drop(self.statements.remove(&name)),
            Target::Portal(name) => drop(self.portals.remove(&name)),
        }
        self.output.put(CloseComplete::new())
    }
}
