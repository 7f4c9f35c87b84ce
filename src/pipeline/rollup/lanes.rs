//! Specialises a rollup's expressions to each stream, and gives its aggregates their lanes.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, Result, ScalarValue, plan_err};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, lit};
use indexmap::IndexSet;

use super::feed::{Addend, Feed, Half, Member, Test};
use super::finisher::{Measure, Total};
use super::plan::stored_type;
use super::select::{Aggregate, Function, Select, position, position_of, positional, substitute};
use super::{Input, RollupSource};
use crate::pipeline::{Origin, Pipeline};
use crate::sql::{Dialect, Expression};

/// Decimals of more digits may not be below 2^64, and take two lanes.
const NARROW_DIGITS: u8 = 18;
/// A set's number is stored in one byte.
const MOST_SETS: usize = 250;

/// The events of one stream, as the rollup sees them.
struct Variant {
    stream: usize,
    /// Everything that is known of an event, with its types.
    inputs: Vec<Input>,
    schema: DFSchemaRef,
    /// Each column of the source, as an input or a constant.
    columns: Vec<Expr>,
    filter: Vec<Expr>,
    keys: Vec<Expr>,
}

/// What the events of one stream add to a lane: a value or else one, where all conditions hold.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Term {
    conditions: Vec<Expr>,
    value: Option<(Expr, Half)>,
}

pub struct Layout<'a> {
    select: &'a Select,
    dialect: &'a Dialect,
    variants: Vec<Variant>,
    /// For each lane, the term of each variant; `None` adds nothing. Equal lanes are one.
    lanes: IndexSet<Vec<Option<Term>>>,
    /// The same for each set, with the type of its values.
    sets: IndexSet<(DataType, Vec<Option<Term>>)>,
}

impl Variant {
    fn new(select: &Select, stream: usize, origins: &[&Origin], pipeline: &Pipeline) -> Result<Self> {
        let (mut inputs, mut columns) = (IndexSet::new(), Vec::new());
        for (origin, field) in origins.iter().zip(select.rows.fields()) {
            columns.push(match origin {
                Origin::Input(input) => position(inputs.insert_full((*input, field.data_type().clone())).0),
                Origin::Constant(value) => lit(value.clone()),
                Origin::Null => lit(ScalarValue::try_from(field.data_type())?),
            });
        }
        let time = Input::Own(pipeline.streams[stream].time);
        let schema = positional(inputs.iter().map(|(input, data_type)| (data_type.clone(), *input != time)))?;
        let inputs = inputs.into_iter().map(|(input, _)| input).collect();
        Ok(Self { stream, inputs, schema, columns, filter: Vec::new(), keys: Vec::new() })
    }

    fn specialise(&self, expr: &Expr, dialect: &Dialect) -> Result<Expr> {
        let expr = substitute(expr, |column| Ok(self.columns[column].clone()))?;
        // A constant that fails is left to fail on the rows that reach it.
        let data_type = expr.get_type(&self.schema)?;
        dialect.simplify(expr.clone(), &self.schema).unwrap_or(expr).cast_to(&data_type, &self.schema)
    }

    /// What remains to be tested of these conditions; `None` when they never hold.
    fn conditions(&self, conditions: &[Expr], dialect: &Dialect) -> Result<Option<Vec<Expr>>> {
        let mut remaining = Vec::new();
        for condition in conditions.iter().cloned().flat_map(split_conjunction_owned) {
            match self.specialise(&condition, dialect)? {
                Expr::Literal(ScalarValue::Boolean(Some(true)), _) => {}
                Expr::Literal(..) => return Ok(None),
                open if remaining.contains(&open) || self.filter.contains(&open) => {}
                open => remaining.push(open),
            }
        }
        Ok(Some(remaining))
    }
}

impl<'a> Layout<'a> {
    /// Of the events that pass `filter`, grouped by `keys`.
    pub fn new(select: &'a Select, filter: &[Expr], keys: &[Expr], pipeline: &'a Pipeline) -> Result<Self> {
        let candidates = match select.source {
            RollupSource::Stream(stream) => {
                let own: Vec<_> =
                    (0..select.rows.fields().len()).map(|column| Origin::Input(Input::Own(column))).collect();
                vec![Variant::new(select, stream, &own.iter().collect::<Vec<_>>(), pipeline)?]
            }
            RollupSource::Events(session) => {
                let session = &pipeline.sessions[session];
                let variants = session.members.iter().enumerate().map(|(index, member)| {
                    let origins: Vec<_> = session.events.iter().map(|column| &column.origins[index]).collect();
                    Variant::new(select, member.stream, &origins, pipeline)
                });
                variants.collect::<Result<_>>()?
            }
        };
        let dialect = &pipeline.dialect;
        // A constant that is wrong for every stream is an error of the SQL.
        let aggregates = select.aggregates.iter().flat_map(|call| call.filter.iter().chain([&call.argument]));
        for expr in aggregates.chain(keys).chain(filter) {
            dialect.simplify(expr.clone(), &select.rows)?;
        }
        let mut variants = Vec::new();
        for variant in candidates {
            if let Some(filter) = variant.conditions(filter, dialect)? {
                let keys = keys.iter().map(|key| variant.specialise(key, dialect)).collect::<Result<_>>()?;
                variants.push(Variant { filter, keys, ..variant });
            }
        }
        let lanes = IndexSet::from([vec![Some(Term::default()); variants.len()]]);
        Ok(Self { select, dialect, variants, lanes, sets: IndexSet::new() })
    }

    /// With `or_zero`, a sum of no values is zero.
    pub fn measure(&mut self, aggregate: &Aggregate, or_zero: bool) -> Result<Measure> {
        let Aggregate { function, argument, filter } = aggregate;
        if let Function::Values(asked) = *function {
            return Ok(Measure::Values(self.set(filter.as_slice(), argument)?, asked));
        }
        let present: Vec<_> = filter.iter().cloned().chain([argument.clone().is_not_null()]).collect();
        if *function == Function::Count {
            return Ok(Measure::Count(self.lane(&present, None)?));
        }
        let (digits, scale) = match argument.get_type(&self.select.rows)? {
            DataType::Decimal128(digits, scale) => (digits, scale),
            _ => (NARROW_DIGITS, 0),
        };
        let mut lane = |half| self.lane(filter.as_slice(), Some((argument, half)));
        let total = match digits {
            ..=NARROW_DIGITS => Total { low: lane(Half::Whole)?, high: None, scale },
            _ => Total { low: lane(Half::Low)?, high: Some(lane(Half::High)?), scale },
        };
        Ok(match function {
            Function::Average => Measure::Average { total, count: self.lane(&present, None)? },
            _ if or_zero => Measure::Sum { total, count: None },
            _ => Measure::Sum { total, count: Some(self.lane(&present, None)?) },
        })
    }

    fn lane(&mut self, conditions: &[Expr], value: Option<(&Expr, Half)>) -> Result<usize> {
        let term = |variant: &Variant| {
            let Some(conditions) = variant.conditions(conditions, self.dialect)? else { return Ok(None) };
            let Some((value, half)) = value else { return Ok(Some(Term { conditions, value: None })) };
            Ok(match variant.specialise(value, self.dialect)? {
                Expr::Literal(constant, _) if constant.is_null() || constant == ScalarValue::from(0i64) => None,
                Expr::Literal(ScalarValue::Int64(Some(1)), _) => Some(Term { conditions, value: None }),
                value => Some(Term { conditions, value: Some((value, half)) }),
            })
        };
        let terms = self.variants.iter().map(term).collect::<Result<_>>()?;
        Ok(self.lanes.insert_full(terms).0)
    }

    fn set(&mut self, conditions: &[Expr], value: &Expr) -> Result<usize> {
        let kind = stored_type(&value.get_type(&self.select.rows)?, self.dialect)?;
        let value = value.clone().cast_to(&kind, &self.select.rows)?;
        let term = |variant: &Variant| {
            let Some(conditions) = variant.conditions(conditions, self.dialect)? else { return Ok(None) };
            Ok(match variant.specialise(&value, self.dialect)? {
                Expr::Literal(constant, _) if constant.is_null() => None,
                value => Some(Term { conditions, value: Some((value, Half::Whole)) }),
            })
        };
        let terms = self.variants.iter().map(term).collect::<Result<_>>()?;
        match self.sets.insert_full((kind, terms)).0 {
            MOST_SETS.. => plan_err!("a rollup can take min, max or count(distinct) of {MOST_SETS} values: split it"),
            set => Ok(set),
        }
    }

    pub fn set_types(&self) -> Vec<DataType> {
        self.sets.iter().map(|(kind, _)| kind.clone()).collect()
    }

    pub fn lanes(&self) -> usize {
        self.lanes.len()
    }

    /// The lanes to which a variant adds, with its terms.
    fn terms(&self, variant: usize) -> impl Iterator<Item = (usize, &Term)> {
        self.lanes.iter().enumerate().filter_map(move |(lane, terms)| Some((lane, terms[variant].as_ref()?)))
    }

    /// The sets in which a variant puts values, with its terms.
    fn members(&self, variant: usize) -> impl Iterator<Item = (usize, &Term)> {
        self.sets.iter().enumerate().filter_map(move |(set, (_, terms))| Some((set, terms[variant].as_ref()?)))
    }

    fn expressions(&self, index: usize) -> impl Iterator<Item = &Expr> {
        let terms = self
            .terms(index)
            .chain(self.members(index))
            .flat_map(|(_, term)| term.conditions.iter().chain(term.value.iter().map(|value| &value.0)));
        self.variants[index].filter.iter().chain(&self.variants[index].keys).chain(terms)
    }

    pub fn nth_limit(&self) -> u64 {
        let limits = self.variants.iter().enumerate().filter_map(|(index, variant)| {
            let nth = position(variant.inputs.iter().position(|input| *input == Input::Nth)?);
            self.expressions(index).map(|expr| nth_limit(expr, &nth)).max()
        });
        limits.max().unwrap_or(0)
    }

    pub fn feeds(&self) -> Result<Vec<Feed>> {
        (0..self.variants.len()).map(|index| self.feed(index)).collect()
    }

    fn feed(&self, index: usize) -> Result<Feed> {
        let variant = &self.variants[index];
        let columns = self.expressions(index).flat_map(Expr::column_refs);
        let mut used: Vec<usize> = columns.filter_map(|column| position_of(&Expr::Column(column.clone()))).collect();
        used.sort_by_key(|&input| variant.inputs[input]);
        let used: IndexSet<usize> = used.into_iter().collect();
        let fields = used.iter().map(|&input| variant.schema.field(input).clone());
        let schema = DFSchema::from_unqualified_fields(fields.collect(), Default::default())?;
        let compile = |expr: &Expr| Expression::new(expr, &schema, self.dialect);

        // Conditions that begin alike share their first tests.
        let mut tests = IndexSet::new();
        let mut chain = |after: Option<usize>, conditions: &[Expr]| {
            conditions.iter().fold(after, |after, condition| Some(tests.insert_full((after, condition.clone())).0))
        };
        let filter = chain(None, &variant.filter);
        let mut addends = Vec::new();
        for (lane, term) in self.terms(index) {
            let value =
                term.value.as_ref().map(|(value, half)| compile(value).map(|value| (value, *half))).transpose()?;
            addends.push(Addend { lane, test: chain(filter, &term.conditions), value });
        }
        let mut members = Vec::new();
        for (set, term) in self.members(index) {
            let Some((value, _)) = &term.value else { continue };
            members.push(Member { set, test: chain(filter, &term.conditions), value: compile(value)? });
        }
        let tests = tests.into_iter().map(|(after, condition)| Ok(Test { after, condition: compile(&condition)? }));
        Ok(Feed {
            stream: variant.stream,
            inputs: used.iter().map(|&input| variant.inputs[input]).collect(),
            tests: tests.collect::<Result<_>>()?,
            filter,
            keys: variant.keys.iter().map(compile).collect::<Result<_>>()?,
            addends,
            members,
        })
    }
}

/// The value above which `expr` cannot tell one `nth` from another; 0 if it does not read it.
fn nth_limit(expr: &Expr, nth: &Expr) -> u64 {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let constant = |expr: &Expr| match expr.as_literal() {
        Some(ScalarValue::Int64(value)) => value.unwrap_or(1).max(1) as u64,
        _ => u64::MAX,
    };
    let mut limit = 0;
    let visited = expr.apply(|expr| {
        let found = match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right })
                if matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
                    && (**left == *nth || **right == *nth) =>
            {
                constant(if **left == *nth { right } else { left })
            }
            Expr::InList(within) if *within.expr == *nth => within.list.iter().map(constant).max().unwrap_or(1),
            Expr::IsNull(value) | Expr::IsNotNull(value) if **value == *nth => 1,
            other if other == nth => u64::MAX,
            _ => return Ok(TreeNodeRecursion::Continue),
        };
        limit = limit.max(found);
        Ok(TreeNodeRecursion::Jump)
    });
    visited.map_or(u64::MAX, |_| limit)
}
