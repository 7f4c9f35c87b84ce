//! Refuses what the parser accepts and the planner would then ignore, or answer otherwise than SQL says.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr, LimitClause, Query,
    Select, SelectItem, SetExpr, SetOperator, SetQuantifier, TableFactor, Visit, Visitor,
};

/// What is not supported, and what to write instead.
type Refusal = ControlFlow<&'static str>;

pub fn check(tree: &impl Visit) -> Refusal {
    tree.visit(&mut Checker)
}

struct Checker;

fn refuse_if(is_written: bool, what: &'static str) -> Refusal {
    if is_written { ControlFlow::Break(what) } else { ControlFlow::Continue(()) }
}

/// The planner would keep every copy of a row, or none.
fn counts_copies(body: &SetExpr) -> bool {
    let SetExpr::SetOperation { left, op, set_quantifier, right } = body else { return false };
    (*op != SetOperator::Union && *set_quantifier == SetQuantifier::All) || counts_copies(left) || counts_copies(right)
}

/// The planner would read such a text as a date, and give midnight.
fn parses_a_bare_hour(call: &Function) -> bool {
    let FunctionArguments::List(list) = &call.args else { return false };
    let has_bare_hour =
        |format: String| ["%H", "%I", "%k", "%l"].iter().any(|hour| format.contains(hour)) && !format.contains("%M");
    let is_constant =
        |argument: &&FunctionArg| matches!(argument, FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(_))));
    let name = call.name.to_string().to_lowercase();
    (name.starts_with("to_timestamp") || name == "to_unixtime")
        && list.args.iter().skip(1).filter(is_constant).map(ToString::to_string).any(has_bare_hour)
}

impl Visitor for Checker {
    type Break = &'static str;

    fn pre_visit_query(&mut self, query: &Query) -> Refusal {
        let limits_by =
            matches!(&query.limit_clause, Some(LimitClause::LimitOffset { limit_by, .. }) if !limit_by.is_empty());
        refuse_if(limits_by, "`limit … by`: write `qualify row_number() over (partition by …) <= n`")?;
        let has_options = query.settings.is_some() || query.format_clause.is_some() || query.for_clause.is_some();
        refuse_if(has_options, "`settings`, `format` and `for json`: leave them out")?;
        refuse_if(
            counts_copies(&query.body),
            "`except all` and `intersect all`: leave `all` out, and to compare copies give each side a `count(*)`",
        )
    }

    fn pre_visit_select(&mut self, select: &Select) -> Refusal {
        refuse_if(select.prewhere.is_some(), "`prewhere`: write `where`")?;
        refuse_if(!select.connect_by.is_empty(), "`connect by`: write `with recursive`")?;
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
        refuse_if(!modifiers.is_empty(), "`with` after `group by`: write `group by rollup (a, b)`, or `cube`")?;
        let matches_names = |item: &SelectItem| matches!(item, SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) if options.opt_ilike.is_some());
        refuse_if(select.projection.iter().any(matches_names), "`* ilike`: name the columns")
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> Refusal {
        match table {
            TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } => {
                ControlFlow::Break("a sample of a table: write `where random() < 0.1`")
            }
            TableFactor::Table { with_ordinality: true, .. } | TableFactor::Function { with_ordinality: true, .. } => {
                ControlFlow::Break("`with ordinality`: write `row_number() over (order by …)`")
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> Refusal {
        match expr {
            Expr::BinaryOp { op: BinaryOperator::BitwiseXor, .. } => ControlFlow::Break("`^`: write `power(a, b)`"),
            Expr::Function(call) if parses_a_bare_hour(call) => ControlFlow::Break(
                "a time's format with an hour and no minute: write `to_timestamp(text || ':00', '… %H:%M')`",
            ),
            Expr::SimilarTo { .. } => ControlFlow::Break("`similar to`: write `like`, or `~` for a regular expression"),
            _ => ControlFlow::Continue(()),
        }
    }
}
