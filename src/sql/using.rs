//! Lets `where` name a column of `join … using`, which the planner takes to be ambiguous there.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, JoinConstraint, JoinOperator, ObjectName, Query, Select, TableFactor, TableWithJoins, VisitMut,
    VisitorMut,
};

/// `has(table, column)` says whether a table has a column, and is false for what is no stored table.
pub fn qualify(tree: &mut impl VisitMut, has: &dyn Fn(&str, &str) -> bool) {
    _ = tree.visit(&mut Selects { has });
}

struct Selects<'a> {
    has: &'a dyn Fn(&str, &str) -> bool,
}

/// Puts each column's table before its name, outside subqueries.
struct Qualifier {
    tables: Vec<(String, Ident)>,
    depth: usize,
}

fn folded(name: &Ident) -> String {
    if name.quote_style.is_some() { name.value.clone() } else { name.value.to_lowercase() }
}

fn last_part(name: &ObjectName) -> Option<&Ident> {
    name.0.last()?.as_ident()
}

fn qualifier(table: &TableFactor) -> Option<&Ident> {
    match table {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            Some(&alias.name)
        }
        TableFactor::Table { name, .. } => last_part(name),
        _ => None,
    }
}

impl Selects<'_> {
    /// Each column of a `using`, with its table on the left. After a right or full join that may be null, so then none.
    fn columns(&self, from: &TableWithJoins) -> Vec<(String, Ident)> {
        use JoinOperator::{Inner, Join, Left, LeftOuter};
        let (mut columns, mut left) = (Vec::new(), vec![&from.relation]);
        for join in &from.joins {
            let (Join(by) | Inner(by) | Left(by) | LeftOuter(by)) = &join.join_operator else { return Vec::new() };
            let names = if let JoinConstraint::Using(names) = by { &names[..] } else { &[] };
            for column in names.iter().filter_map(last_part).map(folded) {
                let has = |table: &&&TableFactor| match table {
                    _ if left.len() == 1 => true,
                    TableFactor::Table { name, .. } => {
                        last_part(name).is_some_and(|name| (self.has)(&folded(name), &column))
                    }
                    _ => false,
                };
                let table = left.iter().find(has).and_then(|table| qualifier(table)).cloned();
                columns.extend(table.map(|table| (column, table)));
            }
            left.push(&join.relation);
        }
        columns
    }
}

impl VisitorMut for Selects<'_> {
    type Break = ();

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        match &select.from[..] {
            [from] if !from.joins.is_empty() => {
                select.selection.visit(&mut Qualifier { tables: self.columns(from), depth: 0 })
            }
            _ => ControlFlow::Continue(()),
        }
    }
}

impl VisitorMut for Qualifier {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let (Expr::Identifier(name), 0) = (&*expr, self.depth)
            && let Some((_, table)) = self.tables.iter().find(|(column, _)| *column == folded(name))
        {
            *expr = Expr::CompoundIdentifier(vec![table.clone(), name.clone()]);
        }
        ControlFlow::Continue(())
    }
}
