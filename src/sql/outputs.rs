//! Names the outputs of a select that the planner would confuse, and says which of them an `order by` means.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, OrderByExpr, OrderByKind, Query, Select, SelectItem, SetExpr, VisitMut, VisitorMut, visit_expressions,
    visit_expressions_mut, visit_relations,
};

use super::tree::{folded, number, take};

/// Breaks at an `order by all` whose columns it cannot count.
pub fn settle(tree: &mut impl VisitMut) -> ControlFlow<&'static str> {
    tree.visit(&mut Outputs)
}

/// Of the outputs, with each part of an `order by`.
const MOST_COMPARED: usize = 100;

struct Outputs;

fn expression(item: &SelectItem) -> Option<&Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

/// The planner calls `ts::date` and `ts` by the same name, and then refuses to have both.
fn is_cast(expr: &Expr) -> bool {
    match expr {
        Expr::Nested(inner) => is_cast(inner),
        other => matches!(other, Expr::Cast { .. } | Expr::AtTimeZone { .. }),
    }
}

/// A call that is named as a column that it reads, as in `sum(clicks) as clicks`.
fn shadowing(item: &SelectItem) -> Option<(&Expr, &Ident)> {
    let SelectItem::ExprWithAlias { expr: call @ Expr::Function(_), alias } = item else { return None };
    let found = visit_expressions(call, |part| match part {
        Expr::Identifier(name) if folded(name) == folded(alias) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    found.is_break().then_some((call, alias))
}

/// In `order by sum(clicks)` the planner would take `clicks` for an output of that name.
fn refer_to_outputs(key: &mut Expr, items: &[SelectItem], shadowing: &[(&Expr, &Ident)]) {
    let place = items.iter().map_while(expression).position(|item| item == key);
    if let Some(place) = place.filter(|_| !matches!(key, Expr::Identifier(_) | Expr::Value(_))) {
        *key = number(place as i64 + 1);
    } else if visit_relations(key, |_| ControlFlow::Break(())).is_continue() {
        _ = visit_expressions_mut(key, |part| {
            if let Some(&(_, name)) = shadowing.iter().find(|(call, _)| *call == part) {
                *part = Expr::Identifier(name.clone());
            }
            ControlFlow::<()>::Continue(())
        });
    }
}

/// `None` if there is a `*`.
fn count_columns(body: &SetExpr) -> Option<usize> {
    match body {
        SetExpr::Select(select) => select.projection.iter().map(|item| expression(item).map(|_| 1)).sum(),
        SetExpr::Query(inner) => count_columns(&inner.body),
        SetExpr::SetOperation { left, set_quantifier, .. } if !set_quantifier.to_string().ends_with("BY NAME") => {
            count_columns(left)
        }
        SetExpr::Values(values) => values.rows.first().map(|row| row.content.len()),
        _ => None,
    }
}

impl VisitorMut for Outputs {
    type Break = &'static str;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        let Some(order) = &mut query.order_by else { return ControlFlow::Continue(()) };
        match (&mut order.kind, &*query.body, count_columns(&query.body)) {
            (&mut OrderByKind::All(options), _, Some(columns)) => {
                let key = |place| OrderByExpr { expr: number(place), options, with_fill: None };
                order.kind = OrderByKind::Expressions((1..=columns as i64).map(key).collect());
            }
            // The planner does this itself, where all are plain columns.
            (OrderByKind::All(_), SetExpr::Select(_), None) => {}
            (OrderByKind::All(_), ..) => return ControlFlow::Break("`order by all` here: name the columns"),
            (OrderByKind::Expressions(keys), SetExpr::Select(select), _) => {
                let items = &select.projection[..select.projection.len().min(MOST_COMPARED)];
                let shadowing: Vec<_> = items.iter().filter_map(shadowing).collect();
                keys.iter_mut().for_each(|key| refer_to_outputs(&mut key.expr, items, &shadowing));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    /// The planner also gives every subquery the same name. The outer one is named first, or its name would hold
    /// the inner one's text twice.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) = item
                && (is_cast(expr) || matches!(expr, Expr::Subquery(_)))
            {
                *item = SelectItem::ExprWithAlias { alias: Ident::with_quote('"', expr.to_string()), expr: take(expr) };
            }
        }
        ControlFlow::Continue(())
    }
}
