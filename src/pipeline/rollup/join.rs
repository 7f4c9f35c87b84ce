//! Plans a rollup's joins. Attributes are never stored: groups are kept by what the events alone say, with the
//! dimensions' keys among it, and all that reads an attribute is left for the time of reading.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, JoinType, LogicalPlan, Operator, logical_plan};
use indexmap::IndexSet;

use super::attributes::{Joins, LookUp};
use super::plan::stored_type;
use super::select::{Select, position, position_of, positional, scalar, without_alias};
use crate::pipeline::Pipeline;
use crate::sql::Expression;

/// One `left join`.
pub struct Join {
    pub dimension: usize,
    /// The position of the dimension's first column.
    pub start: usize,
    /// What each column of its key is equal to.
    pub keys: Vec<Expr>,
}

/// Whether `expr` reads a column at `start` or after.
pub fn reads_from(expr: &Expr, start: usize) -> bool {
    expr.column_refs().into_iter().any(|column| position_of(&Expr::Column(column.clone())) >= Some(start))
}

impl Join {
    pub fn new(join: &logical_plan::Join, pipeline: &Pipeline) -> Result<Self> {
        let LogicalPlan::TableScan(scan) = without_alias(&join.right) else {
            return plan_err!("a rollup can `join` only dimensions, one after the other");
        };
        let Ok(number) = pipeline.dimension(scan.table_name.table()) else {
            return plan_err!("a rollup cannot `join` streams: put them in a session and read its events");
        };
        let (dimension, start) = (&pipeline.dimensions[number], join.left.schema().fields().len());
        let name = dimension.name();
        if join.join_type != JoinType::Left {
            return plan_err!(
                "write `left join {name}`, so that events whose key is unknown count; `where` can leave them out"
            );
        }
        let by_its_key = || {
            let form = dimension.key_names().into_iter().map(|key| format!("{name}.{key} = …")).collect::<Vec<_>>();
            plan_err!(
                "`join` a dimension by its whole key, and put other conditions in `where`: on {}",
                form.join(" and ")
            )
        };
        let mut pairs = join.on.clone();
        for condition in join.filter.iter().flat_map(split_conjunction) {
            let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else { return by_its_key() };
            pairs.push((*left.clone(), *right.clone()));
        }
        let mut keys = vec![None; dimension.key().len()];
        for (left, right) in &pairs {
            let (left, right) = (scalar(left, &join.schema)?, scalar(right, &join.schema)?);
            let (value, key) = if reads_from(&left, start) { (right, left) } else { (left, right) };
            let column = position_of(if let Expr::Cast(cast) = &key { &cast.expr } else { &key });
            let place = dimension.key().iter().position(|&own| Some(start + own) == column);
            let Some(place) = place.filter(|&place| keys[place].is_none() && !reads_from(&value, start)) else {
                return by_its_key();
            };
            let declared = &dimension.rows.columns[dimension.key()[place]];
            let kind = declared.kind.data_type(pipeline.timezone);
            let all = positional(join.schema.fields().iter().map(|field| (field.data_type().clone(), true)))?;
            if stored_type(&key.get_type(&all)?, &pipeline.dialect)? != kind {
                let (column, kind) = (&declared.name, declared.kind);
                return plan_err!("`{name}.{column}` is of type {kind}: `join` it to cast(… as {kind})");
            }
            keys[place] = Some(value.cast_to(&kind, &all)?);
        }
        match keys.into_iter().collect() {
            Some(keys) => Ok(Self { dimension: number, start, keys }),
            None => by_its_key(),
        }
    }
}

/// What is asked of each event, and what is left to be asked of each group.
pub struct Grain {
    pub filter: Option<Expr>,
    pub keys: Vec<Expr>,
    pub joins: Option<Arc<Joins>>,
}

impl Grain {
    /// `shown` are the grouping expressions.
    pub fn new(select: &Select, shown: &[Expr], pipeline: &Pipeline) -> Result<Self> {
        let own = select.rows.fields().len();
        if select.joins.is_empty() {
            return Ok(Self { filter: select.filter.clone(), keys: shown.to_vec(), joins: None });
        }
        let conditions = select.filter.iter().cloned().flat_map(split_conjunction_owned);
        let (later, now): (Vec<_>, Vec<_>) = conditions.partition(|condition| reads_from(condition, own));
        // The first grouping column is followed back through the joins, so that fixing it stays a look-up.
        let (mut first, mut path) = (shown.first(), Vec::new());
        while let Some(at) = first.and_then(position_of).filter(|&at| at >= own) {
            let Some(join) = select.joins.iter().rfind(|join| join.start <= at) else { break };
            path.push((join.dimension, at - join.start));
            first = join.keys.first();
        }
        let first = first.filter(|first| !reads_from(first, own));
        let plain = shown.iter().filter(|key| !reads_from(key, own));
        let mut stored: IndexSet<Expr> = first.into_iter().chain(plain).cloned().collect();

        let mut defer = |exprs: &[Expr]| {
            exprs.iter().map(|expr| defer(expr, select, &mut stored, pipeline)).collect::<Result<Vec<_>>>()
        };
        let join_keys = select.joins.iter().map(|join| defer(&join.keys)).collect::<Result<Vec<_>>>()?;
        let (keys, filter) = (defer(shown)?, defer(conjunction(later).as_slice())?);

        let attributes = select.joined.fields()[own..].iter().map(|field| Ok(field.data_type().clone()));
        let types = attributes.chain(stored.iter().map(|key| key.get_type(&select.rows)));
        let schema = positional(types.collect::<Result<Vec<DataType>>>()?.into_iter().map(|kind| (kind, true)))?;
        let compile = |exprs: &[Expr]| -> Result<Vec<Expression>> {
            let dialect = &pipeline.dialect;
            let simple =
                |expr: &Expr| dialect.simplify(expr.clone(), &schema)?.cast_to(&expr.get_type(&schema)?, &schema);
            exprs.iter().map(|expr| Expression::new(&simple(expr)?, &schema, dialect)).collect()
        };
        let read = join_keys.iter().flatten().chain(&keys).chain(&filter).flat_map(Expr::column_refs);
        let read: Vec<_> = read.filter_map(|column| position_of(&Expr::Column(column.clone()))).collect();
        let look_up = |(join, keys): (&Join, &Vec<Expr>)| {
            let (start, width) = (join.start - own, pipeline.dimensions[join.dimension].rows.columns.len());
            let columns = (0..width).filter(|column| read.contains(&(start + column))).collect();
            Ok(LookUp { dimension: join.dimension, start, keys: compile(keys)?, columns })
        };
        let joins = Joins {
            look_ups: select.joins.iter().zip(&join_keys).map(look_up).collect::<Result<_>>()?,
            attributes: select.joined.fields().len() - own,
            filter: compile(&filter)?.pop(),
            keys: compile(&keys)?,
            path: first.map(|_| path),
        };
        Ok(Self { filter: conjunction(now), keys: Vec::from_iter(stored), joins: Some(Arc::new(joins)) })
    }
}

/// Makes `expr` one over all attributes and then `stored`, to which its largest parts without attributes are added.
fn defer(expr: &Expr, select: &Select, stored: &mut IndexSet<Expr>, pipeline: &Pipeline) -> Result<Expr> {
    let (rows, own): (&DFSchema, _) = (&select.rows, select.rows.fields().len());
    let attributes = select.joined.fields().len() - own;
    let deferred = expr.clone().transform_down(|part| {
        let done = |expr| Ok(Transformed::new(expr, true, TreeNodeRecursion::Jump));
        if let Some(attribute) = position_of(&part).and_then(|at| at.checked_sub(own)) {
            return done(position(attribute));
        }
        if reads_from(&part, own) || !part.any_column_refs() {
            return Ok(Transformed::no(part));
        }
        let kind = part.get_type(rows)?;
        // What cannot be stored, such as an interval, is made again from its own parts.
        let Ok(kept) = stored_type(&kind, &pipeline.dialect) else { return Ok(Transformed::no(part)) };
        let key = position(attributes + stored.insert_full(part.cast_to(&kept, rows)?).0);
        done(if kept == kind { key } else { datafusion::logical_expr::cast(key, kind) })
    });
    Ok(deferred?.data)
}
