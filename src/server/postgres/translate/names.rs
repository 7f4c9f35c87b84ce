//! The names of an answer's columns, which in Postgres are short and need not differ.

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, SelectItem, SetExpr};

use crate::sql::tree::{folded, take};

/// Parts a name from the number that makes it unique.
const MARK: char = '\u{1}';

/// For each column, the name that Postgres would give it in place of the planner's.
#[derive(Default)]
pub struct Names(Vec<Option<String>>);

impl Names {
    /// After a `*` the positions are unknown, and the planner's names stay.
    pub fn of(query: &Query) -> Self {
        let mut body = &*query.body;
        loop {
            body = match body {
                SetExpr::SetOperation { left, .. } => left,
                SetExpr::Query(inner) => &inner.body,
                SetExpr::Select(select) => {
                    let names = select.projection.iter().map_while(|item| match item {
                        SelectItem::UnnamedExpr(expr) => Some(Some(name_of(expr))),
                        SelectItem::ExprWithAlias { .. } => Some(None),
                        _ => None,
                    });
                    return Self(names.collect());
                }
                _ => return Self::default(),
            }
        }
    }

    pub fn get<'a>(&'a self, index: usize, planned: &'a str) -> &'a str {
        let own = self.0.get(index).and_then(Option::as_deref);
        own.unwrap_or_else(|| planned.split(MARK).next().unwrap_or(planned))
    }
}

fn without_casts(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) | Expr::Cast { expr: inner, .. } = expr {
        expr = inner;
    }
    expr
}

pub fn name_of(expr: &Expr) -> String {
    let name = match without_casts(expr) {
        Expr::Identifier(name) => Some(folded(name)),
        Expr::CompoundIdentifier(parts) => parts.last().map(folded),
        Expr::Function(function) => function.name.0.last().and_then(|part| part.as_ident()).map(folded),
        Expr::Case { .. } => Some("case".to_owned()),
        Expr::Exists { .. } => Some("exists".to_owned()),
        Expr::Extract { .. } => Some("extract".to_owned()),
        Expr::Array(_) => Some("array".to_owned()),
        _ => None,
    };
    name.unwrap_or_else(|| "?column?".to_owned())
}

/// The planner refuses two columns of one name.
pub fn make_distinct(body: &mut SetExpr) {
    let items = match body {
        SetExpr::Select(select) => &mut select.projection,
        SetExpr::Query(inner) => return make_distinct(&mut inner.body),
        SetExpr::SetOperation { left, right, .. } => {
            return [left, right].into_iter().for_each(|side| make_distinct(side));
        }
        _ => return,
    };
    let has_star = items.iter().any(|item| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)));
    let mut seen = HashSet::new();
    for (index, item) in items.iter_mut().enumerate() {
        let (name, may_repeat, expr) = match item {
            SelectItem::ExprWithAlias { expr, alias } => (folded(alias), !seen.insert(folded(alias)), expr),
            SelectItem::UnnamedExpr(expr) => {
                let key = match without_casts(expr) {
                    Expr::Identifier(_) | Expr::CompoundIdentifier(_) => name_of(expr),
                    Expr::TypedString(typed) => typed.value.to_string(),
                    other => other.to_string(),
                };
                (name_of(expr), !seen.insert(key) || has_star, expr)
            }
            _ => continue,
        };
        if may_repeat {
            let alias = Ident::with_quote('"', format!("{name}{MARK}{index}"));
            *item = SelectItem::ExprWithAlias { expr: take(expr), alias };
        }
    }
}
