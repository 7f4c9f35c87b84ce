//! From a Postgres client's SQL and parameters to a statement of the dialect, which is then planned as any other.

mod idioms;
mod names;
mod parameters;
mod tokens;
pub mod tree;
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
use crate::sql::tokenize;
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
    if let Some(query) = query_in(&mut tree) {
        if !is_explained {
            names = Names::of(query);
        }
        hints = parameters::bind(query, values)?;
        let (catalog, mut named) = (Catalog::new(engine, identity), Named::default());
        _ = query.visit(&mut named);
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
    Ok(Translation { statement: Statement { sql, tree: Some(tree), tables }, names, hints })
}

pub fn columns(schema: &Schema, names: &Names) -> Vec<Column> {
    let fields = schema.fields().iter().enumerate();
    fields.map(|(index, field)| Column::new(names.get(index, field.name()), field.data_type())).collect()
}

fn query_in(tree: &mut Tree) -> Option<&mut Query> {
    match tree {
        Tree::Explain(explain) => query_in(&mut explain.statement),
        Tree::Statement(statement) => match &mut **statement {
            ast::Statement::Query(query) => Some(query),
            _ => None,
        },
        _ => None,
    }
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
