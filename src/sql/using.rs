//! Writes `join … using` out as `join … on`.
//!
//! The planner takes a shared column from one side, whatever the kind of join. So it would be null in the rows that
//! an outer join adds, and it is ambiguous in `where`.

use std::cell::Cell;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, ExceptSelectItem, Expr, Ident, JoinConstraint, JoinOperator, ObjectName, OrderByExpr, OrderByKind,
    Query, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableFactor, TableWithJoins, VisitMut,
    VisitorMut, WildcardAdditionalOptions,
};

use super::tree::{arguments, call, folded, take};

/// Writing out copies names, so it is bounded. Past these the planner finds a shared column ambiguous.
const MOST_SHARED: usize = 100;
const MOST_COPIED_BYTES: usize = 64 << 10;
const LONGEST_NAME: usize = 256;

/// `has(table, column)` says whether a table has a column, and is `None` for what is no stored table.
type Has<'a> = &'a dyn Fn(&str, &str) -> Option<bool>;

/// Breaks at a join that it cannot write out, and that the planner would get wrong.
pub fn write_out(tree: &mut impl VisitMut, has: Has) -> ControlFlow<&'static str> {
    tree.visit(&mut Selects { has })
}

struct Selects<'a> {
    has: Has<'a>,
}

/// A column of a `using`.
struct Shared {
    name: Ident,
    value: Expr,
    /// Those that have it.
    tables: Vec<Ident>,
}

/// One `from`, without `using`.
#[derive(Default)]
struct Written {
    tables: Vec<Ident>,
    /// For each join that has a `using`.
    conditions: Vec<Option<Expr>>,
    /// In the order in which `*` gives them.
    shared: Vec<Shared>,
    copied_bytes: Cell<usize>,
}

/// Whose rows a join keeps when they have no match.
#[derive(Clone, Copy, PartialEq)]
enum Keeps {
    Neither,
    Left,
    Right,
    Both,
}

fn parts(join: &mut JoinOperator) -> Option<(Keeps, &mut JoinConstraint)> {
    use JoinOperator::{CrossJoin, FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
    match join {
        Join(by) | Inner(by) | CrossJoin(by) => Some((Keeps::Neither, by)),
        Left(by) | LeftOuter(by) => Some((Keeps::Left, by)),
        Right(by) | RightOuter(by) => Some((Keeps::Right, by)),
        FullOuter(by) => Some((Keeps::Both, by)),
        _ => None,
    }
}

/// The kinds of the joins that match columns by their names.
fn joins_by_name(from: &mut TableWithJoins, found: &mut Vec<Keeps>) {
    let operators = from.joins.iter_mut().filter_map(|join| parts(&mut join.join_operator));
    let by_name = operators.filter(|(_, by)| matches!(by, JoinConstraint::Using(_) | JoinConstraint::Natural));
    found.extend(by_name.map(|(keeps, _)| keeps));
    for table in from.joins.iter_mut().map(|join| &mut join.relation).chain([&mut from.relation]) {
        if let TableFactor::NestedJoin { table_with_joins, .. } = table {
            joins_by_name(table_with_joins, found);
        }
    }
}

fn last_part(name: &ObjectName) -> Option<&Ident> {
    name.0.last()?.as_ident()
}

fn qualifier(table: &TableFactor) -> Option<&Ident> {
    let name = match table {
        TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::UNNEST { alias: Some(alias), .. } => Some(&alias.name),
        TableFactor::Table { name, args: None, .. } => last_part(name),
        _ => None,
    };
    name.filter(|name| name.value.len() <= LONGEST_NAME)
}

fn column_of(table: &Ident, column: &Ident) -> Expr {
    Expr::CompoundIdentifier(vec![table.clone(), column.clone()])
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: left.into(), op, right: right.into() }
}

/// A chain of joins makes one call, since the optimizer doubles what is nested in another.
fn coalesce(mut earlier: Expr, next: Expr) -> Expr {
    let values = match &mut earlier {
        Expr::Function(function) => arguments(function).into_iter().map(take).collect(),
        _ => vec![earlier],
    };
    call("coalesce", values.into_iter().chain([next]).collect())
}

impl Selects<'_> {
    /// The one of `tables` that has a column.
    fn owner<'a>(&self, tables: &[&'a TableFactor], column: &Ident) -> Option<&'a Ident> {
        let has = |table: &TableFactor| match table {
            TableFactor::Table { name, .. } => (self.has)(&folded(last_part(name)?), &folded(column)),
            _ => None,
        };
        let those = |answer| tables.iter().copied().filter(|table| has(table) == answer).collect::<Vec<_>>();
        match (tables, &those(Some(true))[..], &those(None)[..]) {
            (&[table], ..) | (_, &[table], _) | (_, [], &[table]) => qualifier(table),
            _ => None,
        }
    }

    /// `None` unless every table has a name, and it is plain which of them has each shared column.
    fn write(&self, from: &mut TableWithJoins) -> Option<Written> {
        let mut written = Written { tables: vec![qualifier(&from.relation)?.clone()], ..Written::default() };
        let mut left = vec![&from.relation];
        for join in &mut from.joins {
            let (right, (keeps, by)) = (qualifier(&join.relation)?, parts(&mut join.join_operator)?);
            let names = match by {
                JoinConstraint::Using(names) if written.shared.len() + names.len() <= MOST_SHARED => {
                    names.iter().map(last_part).collect::<Option<_>>()?
                }
                JoinConstraint::Using(_) | JoinConstraint::Natural => return None,
                _ => Vec::new(),
            };
            let mut equalities = Vec::new();
            for (place, name) in names.into_iter().enumerate() {
                let mut column = match written.shared.iter().position(|known| folded(&known.name) == folded(name)) {
                    Some(known) => written.shared.remove(known),
                    None => {
                        let table = self.owner(&left, name)?;
                        Shared { name: name.clone(), value: column_of(table, name), tables: vec![table.clone()] }
                    }
                };
                equalities.push(binary(column.value.clone(), BinaryOperator::Eq, column_of(right, name)));
                column.value = match keeps {
                    Keeps::Neither | Keeps::Left => column.value,
                    Keeps::Right => column_of(right, name),
                    Keeps::Both => coalesce(column.value, column_of(right, name)),
                };
                column.tables.push(right.clone());
                written.shared.insert(place.min(written.shared.len()), column);
            }
            written.conditions.push(equalities.into_iter().reduce(|all, next| binary(all, BinaryOperator::And, next)));
            written.tables.push(right.clone());
            left.push(&join.relation);
        }
        Some(written)
    }

    fn rewrite(&self, select: &mut Select, order: &mut [OrderByExpr]) -> ControlFlow<&'static str> {
        let mut kinds = Vec::new();
        select.from.iter_mut().for_each(|from| joins_by_name(from, &mut kinds));
        let stars = || select.projection.iter().filter_map(star_options);
        let are_stars_plain =
            stars().count() <= 1 && stars().all(|options| *options == WildcardAdditionalOptions::default());
        let is_misread =
            |keeps: &Keeps| *keeps != Keeps::Neither && (*keeps != Keeps::Left || stars().next().is_some());
        let is_misread = kinds.iter().any(is_misread);
        if let [from] = &mut select.from[..]
            && !kinds.is_empty()
            && are_stars_plain
            && let Some(written) = self.write(from)
        {
            written.apply(select, order);
        } else if is_misread {
            return ControlFlow::Break("`using` and `natural` in this outer join: write `on a.key = b.key`");
        }
        ControlFlow::Continue(())
    }
}

fn star_options(item: &SelectItem) -> Option<&WildcardAdditionalOptions> {
    if let SelectItem::Wildcard(options) = item { Some(options) } else { None }
}

impl Shared {
    fn item(&self) -> SelectItem {
        match self.value.clone() {
            column @ Expr::CompoundIdentifier(_) => SelectItem::UnnamedExpr(column),
            expr => SelectItem::ExprWithAlias { expr, alias: self.name.clone() },
        }
    }
}

impl Written {
    fn find(&self, expr: &Expr) -> Option<&Shared> {
        let Expr::Identifier(name) = expr else { return None };
        let column = self.shared.iter().find(|column| folded(&column.name) == folded(name))?;
        self.copied_bytes
            .update(|bytes| bytes + column.tables.iter().chain([name]).map(|it| it.value.len() + 2).sum::<usize>());
        (self.copied_bytes.get() <= MOST_COPIED_BYTES).then_some(column)
    }

    /// The shared columns, and then each table's others.
    fn star(&self) -> impl Iterator<Item = SelectItem> {
        let others = self.tables.iter().map(|table| {
            let mut names = self.shared.iter().filter(|it| it.tables.contains(table)).map(|it| it.name.clone());
            let opt_except = names
                .next()
                .map(|first_element| ExceptSelectItem { first_element, additional_elements: names.collect() });
            let options = WildcardAdditionalOptions { opt_except, ..WildcardAdditionalOptions::default() };
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table.clone().into()), options)
        });
        self.shared.iter().map(Shared::item).chain(others)
    }

    fn apply(mut self, select: &mut Select, order: &mut [OrderByExpr]) {
        for (join, condition) in select.from[0].joins.iter_mut().zip(self.conditions.drain(..)) {
            if let Some(((_, by), condition)) = parts(&mut join.join_operator).zip(condition) {
                *by = JoinConstraint::On(condition);
            }
        }
        for item in std::mem::take(&mut select.projection) {
            match &item {
                SelectItem::Wildcard(_) => select.projection.extend(self.star()),
                SelectItem::UnnamedExpr(expr) if let Some(column) = self.find(expr) => {
                    select.projection.push(column.item())
                }
                _ => select.projection.push(item),
            }
        }
        let mut qualifier = Qualifier { written: &self, depth: 0 };
        _ = select.visit(&mut qualifier);
        // In `order by`, the name of an output comes before that of an input.
        let is_output = |key: &Expr| {
            select.projection.iter().any(|item| {
                matches!((item, key), (SelectItem::ExprWithAlias { alias, .. }, Expr::Identifier(name)) if folded(alias) == folded(name))
            })
        };
        order.iter_mut().filter(|key| !is_output(&key.expr)).for_each(|key| _ = key.visit(&mut qualifier));
    }
}

impl VisitorMut for Selects<'_> {
    type Break = &'static str;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        match (&mut *query.body, query.order_by.as_mut().map(|order| &mut order.kind)) {
            (SetExpr::Select(select), Some(OrderByKind::Expressions(keys))) => self.rewrite(select, keys),
            _ => ControlFlow::Continue(()),
        }
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        self.rewrite(select, &mut [])
    }
}

/// Puts each shared column's value in place of its name, outside subqueries.
struct Qualifier<'a> {
    written: &'a Written,
    depth: usize,
}

impl VisitorMut for Qualifier<'_> {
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
        if let Some(column) = self.written.find(expr).filter(|_| self.depth == 0) {
            *expr = column.value.clone();
        }
        ControlFlow::Continue(())
    }
}
