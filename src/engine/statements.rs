//! What a client needs that prepares statements and reads the catalog.

use std::collections::HashMap;

use arrow::datatypes::{DataType, SchemaRef};

use super::Engine;
use crate::Result;
use crate::query::{Answer, Statement};

impl Engine {
    pub(crate) fn run(&self, statement: &Statement) -> Result<Answer> {
        let now = self.generation();
        now.queries.run_statement(self.source(&now.core)?, statement, self.ticket())
    }

    pub(crate) fn describe(&self, statement: &Statement) -> Result<SchemaRef> {
        let now = self.generation();
        now.queries.describe(self.source(&now.core)?, statement, self.ticket())
    }

    pub(crate) fn parameter_types(&self, statement: &Statement) -> Result<HashMap<String, Option<DataType>>> {
        let now = self.generation();
        now.queries.parameter_types(self.source(&now.core)?, statement, self.ticket())
    }

    pub(crate) fn tables(&self) -> Result<Vec<(&'static str, String, SchemaRef)>> {
        let now = self.generation();
        now.queries.tables(self.source(&now.core)?)
    }
}
