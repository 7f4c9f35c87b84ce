//! From a Postgres client's SQL and parameters to a statement of the dialect, which is then planned as any other.

mod idioms;
mod names;
mod parameters;
mod tokens;
mod vacant;

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::TableReference;
use datafusion::datasource::MemTable;
use datafusion::sql::parser::Statement as Tree;
use datafusion::sql::sqlparser::ast::{self, Expr, Query, TableFactor, VisitMut, VisitorMut};

pub use names::Names;
pub use parameters::Hints;

use super::catalog::{Catalog, Identity};
use super::fault::Outcome;
use super::types::Column;
use crate::engine::Engine;
use crate::query::Statement;
use crate::sql::{growth, tokenize, tree, tree_of};
use vacant::Vacancies;

pub struct Translation<'a> {
    pub statement: Statement<'a>,
    pub names: Names,
    pub hints: Hints,
}

/// It blocks, since a long statement takes long.
pub fn translate<'a>(
    engine: &Engine,
    identity: &Identity,
    sql: &'a str,
    values: &[Option<Expr>],
) -> Outcome<Translation<'a>> {
    let pipeline = engine.pipeline();
    let mut tree = pipeline.dialect.parse_tokens(tokens::plain(tokenize(sql)?))?;
    let (mut names, mut hints, mut tables) = (Names::default(), Hints::default(), Vec::new());
    let is_explained = matches!(tree, Tree::Explain(_));
    if let Some(ast::Statement::Query(query)) = tree_of(&mut tree) {
        if !is_explained {
            names = Names::of(query);
        }
        let (catalog, mut named) = (Catalog::new(engine, identity), Named::default());
        _ = query.visit(&mut named);
        hints = parameters::bind(query, values)?;
        let mut emptiness = Vec::new();
        for name in named.tables.into_iter().filter(|name| !named.expressions.contains(name)) {
            if let Some(rows) = catalog.table(&name)? {
                emptiness.push((name.clone(), rows.num_rows() == 0));
                let table = MemTable::try_new(rows.schema(), vec![vec![rows]])?;
                tables.push((TableReference::from(name), Arc::new(table) as _));
            }
        }
        if !emptiness.is_empty() {
            Vacancies { dialect: &pipeline.dialect, tables: &emptiness }.settle(query);
        }
        idioms::rewrite(query, &catalog)?;
        names::make_distinct(&mut query.body);
    }
    // It may have grown since it was parsed, by an array in place of a parameter.
    tree_of(&mut tree).into_iter().try_for_each(|tree| growth::check_statement(tree))?;
    Ok(Translation { statement: Statement { sql, tree: Some(tree), tables }, names, hints })
}

pub fn columns(schema: &Schema, names: &Names) -> Vec<Column> {
    let fields = schema.fields().iter().enumerate();
    fields.map(|(index, field)| Column::new(names.get(index, field.name()), field.data_type())).collect()
}

/// The names that a query reads as tables, and those that it defines in `with`.
#[derive(Default)]
struct Named {
    tables: std::collections::BTreeSet<String>,
    expressions: Vec<String>,
}

impl VisitorMut for Named {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let defined = query.with.iter().flat_map(|with| &with.cte_tables);
        self.expressions.extend(defined.map(|table| tree::folded(&table.alias.name)));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, args, .. } = table {
            let name = tree::dotted(name);
            if name == "pg_get_keywords" {
                *args = None;
            }
            self.tables.insert(name);
        }
        ControlFlow::Continue(())
    }
}
