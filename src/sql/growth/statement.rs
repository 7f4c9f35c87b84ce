//! Refuses a statement that the planner would expand beyond bounds, before it tries.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Query, Statement, Visit, Visitor};

const MOST_TABLES: u64 = 1000;
/// More than the longest SQL can write out.
const MOST_EXPRESSIONS: u64 = 1 << 20;
/// Planning takes twice as long for each.
const MOST_NESTED_SUBQUERIES: u32 = 12;
const MOST_IN_CUBE: usize = 12;
const MOST_IN_ROLLUP: usize = 32;

pub fn check_statement(statement: &Statement) -> Result<()> {
    match statement.visit(&mut Expansion::default()) {
        ControlFlow::Break(why) => plan_err!("{why}"),
        ControlFlow::Continue(()) => Ok(()),
    }
}

#[derive(Clone, Copy, Default)]
struct Size {
    tables: u64,
    expressions: u64,
    /// Of subqueries in expressions.
    depth: u32,
}

/// Counts a `with` query wherever it is named, and only there.
#[derive(Default)]
struct Expansion {
    total: Size,
    /// The subqueries that are open.
    depth: u32,
    /// The total as each open query began.
    starts: Vec<Size>,
    names: HashMap<*const Query, String>,
    sizes: HashMap<String, Size>,
}

impl Expansion {
    fn add(&mut self, Size { tables, expressions, depth }: Size) -> ControlFlow<String> {
        let depth = self.total.depth.max(self.depth + depth);
        self.total =
            Size { tables: self.total.tables + tables, expressions: self.total.expressions + expressions, depth };
        if depth > MOST_NESTED_SUBQUERIES {
            return ControlFlow::Break(format!(
                "subqueries in expressions are more than {MOST_NESTED_SUBQUERIES} deep"
            ));
        }
        if self.total.tables > MOST_TABLES || self.total.expressions > MOST_EXPRESSIONS {
            return ControlFlow::Break(format!(
                "with every `with` query written out where it is named, the SQL has more than {MOST_TABLES} tables \
                 or {MOST_EXPRESSIONS} expressions"
            ));
        }
        ControlFlow::Continue(())
    }
}

impl Visitor for Expansion {
    type Break = String;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        for named in query.with.iter().flat_map(|with| &with.cte_tables) {
            self.names.insert(&raw const *named.query, named.alias.name.value.to_lowercase());
        }
        self.starts.push(self.total);
        self.total.depth = self.depth;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        let start = self.starts.pop().unwrap_or_default();
        if let Some(name) = self.names.remove(&std::ptr::from_ref(query)) {
            // A name may be given twice, in different scopes.
            let size = self.sizes.entry(name).or_default();
            size.tables = size.tables.max(self.total.tables - start.tables);
            size.expressions = size.expressions.max(self.total.expressions - start.expressions);
            size.depth = size.depth.max(self.total.depth - self.depth);
            self.total = start;
        }
        self.total.depth = self.total.depth.max(start.depth);
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<String> {
        let name = name.0.last().and_then(|part| part.as_ident()).map(|name| name.value.to_lowercase());
        let named = name.and_then(|name| self.sizes.get(&name).copied()).unwrap_or_default();
        self.add(Size { tables: named.tables + 1, ..named })
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<String> {
        self.depth += u32::from(has_subquery(expr));
        let count = |lists: &[Vec<Expr>]| lists.iter().map(Vec::len).sum::<usize>();
        match expr {
            Expr::Cube(lists) if count(lists) > MOST_IN_CUBE => {
                ControlFlow::Break(format!("a cube has more than {MOST_IN_CUBE} expressions"))
            }
            Expr::Rollup(lists) if count(lists) > MOST_IN_ROLLUP => {
                ControlFlow::Break(format!("`group by rollup` has more than {MOST_IN_ROLLUP} expressions"))
            }
            _ => self.add(Size { expressions: 1, ..Size::default() }),
        }
    }

    fn post_visit_expr(&mut self, expr: &Expr) -> ControlFlow<String> {
        self.depth -= u32::from(has_subquery(expr));
        ControlFlow::Continue(())
    }
}

fn has_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. })
}
