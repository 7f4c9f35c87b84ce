//! Settles the parts of a query that read an empty table of the catalog.
//!
//! Tools ask after indexes, keys, policies and much else that is never here, in SQL that the planner cannot plan.
//! But a join with an empty table has no rows, whatever else it says, so it need not be planned.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArguments, GroupByExpr, Ident, JoinOperator, Query, Select, SelectItem, SetExpr, TableFactor,
    TableWithJoins, Visit, VisitMut, Visitor, VisitorMut,
};

use super::names::name_of;
use crate::sql::Dialect;
use crate::sql::tree::{arguments, array, call, dotted, null, take, truth};

pub struct Vacancies<'a> {
    pub dialect: &'a Dialect,
    /// The catalog's tables that the statement names, and whether each is empty.
    pub tables: &'a [(String, bool)],
}

impl Vacancies<'_> {
    pub fn settle(mut self, tree: &mut impl VisitMut) {
        _ = tree.visit(&mut self);
    }

    fn is_empty_table(&self, table: &TableFactor) -> Option<bool> {
        let TableFactor::Table { name, .. } = table else { return None };
        self.tables.iter().find(|(known, _)| *known == dotted(name)).map(|(_, is_empty)| *is_empty)
    }

    fn lacks_rows(&self, table: &TableFactor) -> bool {
        match table {
            TableFactor::Derived { subquery, .. } => self.gives_nothing(&subquery.body),
            TableFactor::NestedJoin { table_with_joins, .. } => self.joins_nothing(table_with_joins),
            TableFactor::UNNEST { array_exprs, .. } => array_exprs.iter().all(is_vacant_array),
            other => self.is_empty_table(other) == Some(true),
        }
    }

    fn joins_nothing(&self, tables: &TableWithJoins) -> bool {
        use JoinOperator::{CrossJoin, Inner, Join, Left, LeftOuter};
        tables.joins.iter().fold(self.lacks_rows(&tables.relation), |is_empty, join| match join.join_operator {
            Join(_) | Inner(_) | CrossJoin(_) => is_empty || self.lacks_rows(&join.relation),
            Left(_) | LeftOuter(_) => is_empty,
            _ => false,
        })
    }

    fn reads_nothing(&self, select: &Select) -> bool {
        select.selection == Some(truth(false)) || select.from.iter().any(|tables| self.joins_nothing(tables))
    }

    fn gives_nothing(&self, body: &SetExpr) -> bool {
        match body {
            SetExpr::Select(select) => self.reads_nothing(select) && (is_grouped(select) || !self.aggregates(select)),
            SetExpr::Query(query) => self.gives_nothing(&query.body),
            SetExpr::SetOperation { left, right, .. } => self.gives_nothing(left) && self.gives_nothing(right),
            _ => false,
        }
    }

    /// The name, if this is a call of an aggregate function.
    fn aggregate(&self, expr: &Expr) -> Option<String> {
        let Expr::Function(function) = expr else { return None };
        let is_known = |name: &String| self.dialect.state().aggregate_functions().contains_key(name);
        Some(dotted(&function.name))
            .filter(|name| function.over.is_none() && (is_known(name) || name.ends_with("_agg")))
    }

    fn aggregates(&self, select: &Select) -> bool {
        select.having.is_some() || mentions(&select.projection, |expr| self.aggregate(expr).is_some())
    }

    /// The value of a subquery, if that is sure to be null. Otherwise it is made one that the planner can join.
    fn scalar(&self, query: &mut Query) -> Option<Expr> {
        if self.gives_nothing(&query.body) {
            return Some(null());
        }
        let SetExpr::Select(select) = &mut *query.body else { return None };
        let reads_nothing = self.reads_nothing(select);
        let reads_catalog = select.from.first().is_some_and(|first| self.is_empty_table(&first.relation).is_some());
        let is_plain = !self.aggregates(select) && !is_grouped(select) && query.order_by.is_none();
        let [SelectItem::UnnamedExpr(value) | SelectItem::ExprWithAlias { expr: value, .. }] = &mut *select.projection
        else {
            return None;
        };
        if reads_catalog && is_plain && query.limit_clause.is_none() {
            // The planner joins only a subquery that is sure to give one row.
            *value = call("min", vec![take(value)]);
        }
        (reads_nothing && self.aggregate(value).is_some_and(|name| !name.contains("count"))).then(null)
    }
}

fn is_grouped(select: &Select) -> bool {
    matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if !keys.is_empty())
}

/// Outside its subqueries.
fn mentions(tree: &impl Visit, is_sought: impl Fn(&Expr) -> bool) -> bool {
    tree.visit(&mut Search { is_sought, depth: 0 }).is_break()
}

struct Search<F> {
    is_sought: F,
    depth: usize,
}

impl<F: Fn(&Expr) -> bool> Visitor for Search<F> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        if self.depth == 0 && (self.is_sought)(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

/// Grants and options are arrays in Postgres, and always null here.
fn is_vacant_array(expr: &Expr) -> bool {
    let columns = ["datacl", "nspacl", "relacl", "attacl", "typacl", "reloptions", "attoptions", "attfdwoptions"];
    matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_)) && columns.contains(&name_of(expr).as_str())
}

impl VisitorMut for Vacancies<'_> {
    type Break = ();

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let names = select.projection.iter().map(|item| match item {
            SelectItem::UnnamedExpr(expr) => Some(Ident::with_quote('"', name_of(expr))),
            SelectItem::ExprWithAlias { alias, .. } => Some(alias.clone()),
            _ => None,
        });
        if self.reads_nothing(select)
            && (is_grouped(select) || !self.aggregates(select))
            && let Some(names) = names.collect::<Option<Vec<_>>>()
        {
            let nulls = names.into_iter().map(|alias| SelectItem::ExprWithAlias { expr: null(), alias });
            (select.projection, select.from, select.selection) = (nulls.collect(), Vec::new(), Some(truth(false)));
            (select.distinct, select.having) = (None, None);
            select.group_by = GroupByExpr::Expressions(Vec::new(), Vec::new());
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        if self.gives_nothing(&query.body) {
            query.order_by = None;
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        let settled = match expr {
            Expr::Subquery(query) => self.scalar(query),
            Expr::Exists { subquery, negated } | Expr::InSubquery { subquery, negated, .. } => {
                self.gives_nothing(&subquery.body).then(|| truth(*negated))
            }
            Expr::Function(function) => match (dotted(&function.name).as_str(), &function.args) {
                ("array", FunctionArguments::Subquery(query)) => self.gives_nothing(&query.body).then(|| array(vec![])),
                ("array_to_string" | "array_length", _) => {
                    arguments(function).first().is_some_and(|items| mentions(&**items, is_vacant_array)).then(null)
                }
                _ => None,
            },
            _ => None,
        };
        settled.into_iter().for_each(|settled| *expr = settled);
        ControlFlow::Continue(())
    }
}
