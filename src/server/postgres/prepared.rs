//! A statement that waits for its parameters. Only its text is kept: each run is planned at the epoch of that time.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio_postgres::types::Type;
use xxhash_rust::xxh3::xxh3_64;

use super::catalog::Identity;
use super::command::{Command, parameter_index};
use super::fault::{Fault, Outcome};
use super::translate::{Translation, columns, translate};
use super::types::{Column, array_of};
use super::values::sample;
use crate::access::Caller;
use crate::engine::Engine;

pub struct Prepared {
    pub command: Command,
    /// `None` where the client left the type open.
    declared: Vec<Option<Type>>,
    types: OnceLock<Vec<Type>>,
    /// A hash of the types that the client was last told the answer has.
    told: Mutex<Option<u64>>,
}

impl Prepared {
    pub fn new(command: Command, parameters: usize, types: &[u32]) -> Self {
        let declared =
            |index| types.get(index).and_then(|&id| Type::from_oid(id)).filter(|kind| *kind != Type::UNKNOWN);
        let declared = (0..parameters.max(types.len())).map(declared).collect();
        Self { command, declared, types: OnceLock::new(), told: Mutex::default() }
    }

    pub fn sql(&self) -> Option<&Arc<str>> {
        match &self.command {
            Command::Query(sql) | Command::Declare { sql, .. } => Some(sql),
            Command::Copy(copy) => Some(&copy.sql),
            _ => None,
        }
    }

    /// About what it takes in memory.
    pub fn bytes(&self) -> usize {
        let value = if let Command::Set { value: Some(value), .. } = &self.command { value.len() } else { 0 };
        size_of::<Self>() + value + self.sql().map_or(0, |sql| sql.len()) + 2 * size_of_val(&*self.declared)
    }

    /// The type of each parameter. One that nothing decides is text.
    pub async fn types(&self, caller: &Caller, identity: Identity) -> Outcome<&[Type]> {
        if let Some(types) = self.types.get() {
            return Ok(types);
        }
        let mut types = self.declared.clone();
        if let Some(sql) = self.sql().filter(|_| types.contains(&None)).cloned() {
            let declared = types.clone();
            let infer = move |engine: &Engine| {
                let values: Vec<_> = declared.iter().map(|kind| kind.as_ref().map(sample)).collect();
                Ok(infer(engine, translate(engine, &identity, &sql, &values)?))
            };
            for (index, kind) in planning(caller, infer).await? {
                types.get_mut(index).map(|open| open.get_or_insert(kind));
            }
        }
        Ok(self.types.get_or_init(|| types.into_iter().map(|kind| kind.unwrap_or(Type::TEXT)).collect()))
    }

    /// The columns of a query's answer, whatever its parameters will be.
    pub async fn describe(&self, sql: Arc<str>, caller: &Caller, identity: Identity) -> Outcome<Arc<[Column]>> {
        let types = self.types(caller, identity.clone()).await?.to_vec();
        planning(caller, move |engine| {
            let values: Vec<_> = types.iter().map(sample).map(Some).collect();
            let Translation { statement, names, .. } = translate(engine, &identity, &sql, &values)?;
            Ok(columns(&*engine.describe(&statement)?, &names).into())
        })
        .await
    }

    pub fn tell(&self, columns: &[Column]) {
        *self.told.lock() = Some(hash_of_types(columns));
    }

    /// The client would misread an answer that is not as it was told, as after a change of the pipeline.
    pub fn check(&self, columns: &[Column]) -> Outcome {
        match *self.told.lock() {
            Some(told) if told != hash_of_types(columns) => Err(Fault::stale_statement()),
            _ => Ok(()),
        }
    }
}

fn hash_of_types(columns: &[Column]) -> u64 {
    xxh3_64(&columns.iter().flat_map(|column| column.kind.oid().to_be_bytes()).collect::<Vec<_>>())
}

/// Work on a statement's text, which takes a turn and may block.
pub async fn planning<T: Send + 'static>(
    caller: &Caller,
    work: impl FnOnce(&Engine) -> Outcome<T> + Send + 'static,
) -> Outcome<T> {
    let admitted = caller.admit().await?;
    let engine = admitted.engine().pinned();
    tokio::task::spawn_blocking(move || work(&engine)).await?
}

/// What the syntax says of the parameters, and then what the planner finds.
fn infer(engine: &Engine, Translation { statement, hints, .. }: Translation) -> Vec<(usize, Type)> {
    // If the statement is wrong, that is told when it is described or run.
    let planned = engine.parameter_types(&statement).unwrap_or_default().into_iter();
    let planned = planned.filter_map(|(name, found)| Some((parameter_index(&name)?, Column::new("", &found?).kind)));
    let planned =
        planned.map(|(index, kind)| (index, if hints.arrays.contains(&index) { array_of(&kind) } else { kind }));
    let unplanned = hints.arrays.iter().map(|&index| (index, Type::TEXT_ARRAY));
    hints.types.into_iter().chain(planned).chain(unplanned).collect()
}
