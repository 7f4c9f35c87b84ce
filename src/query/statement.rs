//! SQL for the planner: as text, or as a tree that the caller has parsed and adapted.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement as Tree;

use super::answer::wait;
use super::catalog::Catalog;
use super::{Queries, Source, Ticket, classify, planner};
use crate::Result;
use crate::sql::{Dialect, growth};

pub struct Statement<'a> {
    /// What the log shows.
    pub sql: &'a str,
    /// Stands in place of the text.
    pub tree: Option<Tree>,
    /// Tables that only this statement has.
    pub tables: Vec<(TableReference, Arc<dyn TableProvider>)>,
}

impl<'a> From<&'a str> for Statement<'a> {
    fn from(sql: &'a str) -> Self {
        Self { sql, tree: None, tables: Vec::new() }
    }
}

impl Statement<'_> {
    pub(super) fn tree(&self, dialect: &Dialect) -> datafusion::common::Result<Tree> {
        self.tree.clone().map_or_else(|| dialect.parse(self.sql), Ok)
    }

    pub(super) fn table(&self, name: &TableReference) -> Option<Arc<dyn TableProvider>> {
        self.tables.iter().find(|(known, _)| known == name).map(|(_, table)| Arc::clone(table))
    }
}

impl Queries {
    /// The columns that the answer would have.
    pub fn describe(&self, source: Arc<dyn Source>, statement: &Statement, ticket: &Ticket) -> Result<SchemaRef> {
        let analyze = |plan| Ok(Arc::clone(self.pipeline.dialect.analyze(plan)?.schema().inner()));
        self.inspect(source, statement, ticket, analyze)
    }

    /// For each `$n`, the type that its place implies, if any.
    pub fn parameter_types(
        &self,
        source: Arc<dyn Source>,
        statement: &Statement,
        ticket: &Ticket,
    ) -> Result<HashMap<String, Option<DataType>>> {
        self.inspect(source, statement, ticket, |plan| plan.get_parameter_types())
    }

    fn inspect<T>(
        &self,
        source: Arc<dyn Source>,
        statement: &Statement,
        ticket: &Ticket,
        look: impl FnOnce(LogicalPlan) -> datafusion::common::Result<T>,
    ) -> Result<T> {
        let catalog = Catalog { pipeline: &self.pipeline, source };
        let inspect = || {
            let plan = planner::first_plan(&catalog, statement)?;
            growth::check_plan(&plan).and_then(|_| look(plan))
        };
        wait(&self.runtime, ticket, async { inspect().map_err(classify) })
    }

    /// The schema, name and columns of every table that the source shows.
    pub fn tables(&self, source: Arc<dyn Source>) -> Result<Vec<(&'static str, String, SchemaRef)>> {
        Catalog { pipeline: &self.pipeline, source }.tables().map_err(classify)
    }
}
