//! From groups and their lanes to the columns that users see.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Decimal128Type, Schema, SchemaRef, i256};
use datafusion::common::internal_datafusion_err;
use datafusion::error::DataFusionError;

use super::Rollup;
use super::feed::true_among;
use crate::error::{Error, Result};
use crate::sql::{Expression, Mistake, average, exact_sums};

/// The rollup's `having` and columns, as expressions over its keys and then its measures.
#[derive(Debug)]
pub(super) struct Outputs {
    pub rollup: String,
    pub keys: usize,
    pub measures: Vec<Measure>,
    pub having: Option<Expression>,
    pub columns: Vec<Expression>,
}

/// An aggregate, by its lanes or its set.
#[derive(Debug)]
pub(super) enum Measure {
    Count(usize),
    /// Null where the lane `count` is zero.
    Sum {
        total: Total,
        count: Option<usize>,
    },
    Average {
        total: Total,
        count: usize,
    },
    Values(usize, OfValues),
}

/// What is asked of the values in a set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OfValues {
    Least,
    Greatest,
    Distinct,
}

/// The lanes of a sum: `low + high * 2^64`, in units of `scale`.
#[derive(Debug)]
pub(super) struct Total {
    pub low: usize,
    pub high: Option<usize>,
    pub scale: i8,
}

impl Measure {
    fn lanes(&self) -> impl Iterator<Item = usize> {
        let lanes = match self {
            Self::Count(count) => [Some(*count), None, None],
            Self::Sum { total, count } => [*count, Some(total.low), total.high],
            Self::Average { total, count } => [Some(*count), Some(total.low), total.high],
            Self::Values(..) => [None; 3],
        };
        lanes.into_iter().flatten()
    }

    fn read<'a>(
        &self,
        lane: impl Fn(usize) -> &'a [i128],
        values: &mut impl Iterator<Item = ArrayRef>,
    ) -> Result<ArrayRef, DataFusionError> {
        let sums = |total: &Total| {
            let high = total.high.map(&lane);
            lane(total.low).iter().enumerate().map(move |(group, &low)| match high {
                Some(high) => (i256::from_i128(low) + (i256::from_i128(high[group]) << 64u8)).to_i128(),
                None => Some(low),
            })
        };
        match self {
            Self::Count(count) => Ok(Arc::new(Int64Array::from_iter_values(lane(*count).iter().map(|&n| n as i64)))),
            Self::Sum { total, count } => {
                exact_sums(sums(total), count.map(|count| lane(count).iter().map(|&n| n != 0).collect()), total.scale)
            }
            Self::Average { total, count } => {
                let sums = exact_sums(sums(total), None, total.scale)?;
                let sums = sums.as_primitive::<Decimal128Type>().values().iter().zip(lane(*count));
                Ok(Arc::new(sums.map(|(&sum, &count)| average(sum, count, total.scale)).collect::<Float64Array>()))
            }
            Self::Values(..) => values.next().ok_or_else(|| internal_datafusion_err!("a set's values were not read")),
        }
    }
}

/// Turns groups and their lanes into some of the columns that users see.
pub struct Finisher {
    /// The grouping expressions that those columns need, ascending.
    pub keys: Vec<usize>,
    /// The lanes that they need, ascending.
    pub lanes: Vec<usize>,
    /// What they ask of which sets.
    pub values: Vec<(usize, OfValues)>,
    outputs: Arc<Outputs>,
    /// The keys and measures that the expressions read, ascending.
    inputs: Vec<usize>,
    columns: Vec<usize>,
    schema: SchemaRef,
    with_having: bool,
}

impl Finisher {
    pub(super) fn new(rollup: &Rollup, columns: &[usize], with_having: bool) -> Self {
        let outputs = &rollup.outputs;
        let expressions = columns.iter().map(|&column| &outputs.columns[column]);
        let expressions = expressions.chain(outputs.having.iter().filter(|_| with_having));
        let inputs: BTreeSet<usize> = expressions.flat_map(Expression::columns).collect();
        let measures = inputs.range(outputs.keys..).map(|input| &outputs.measures[input - outputs.keys]);
        let fields: Vec<_> = columns.iter().map(|&column| rollup.schema.fields()[column].clone()).collect();
        let of_values = |measure: &Measure| match *measure {
            Measure::Values(set, asked) => Some((set, asked)),
            _ => None,
        };
        Self {
            values: measures.clone().filter_map(of_values).collect(),
            keys: inputs.range(..outputs.keys).copied().collect(),
            lanes: Vec::from_iter(measures.flat_map(Measure::lanes).collect::<BTreeSet<_>>()),
            outputs: outputs.clone(),
            inputs: Vec::from_iter(inputs),
            columns: columns.to_vec(),
            schema: Arc::new(Schema::new(fields)),
            with_having,
        }
    }

    pub fn has_having(&self) -> bool {
        self.with_having && self.outputs.having.is_some()
    }

    /// `arrays` answers `self.keys` and then `self.values`, and `lanes` `self.lanes`. `having` may leave groups out.
    pub fn finish(&self, mut arrays: Vec<ArrayRef>, lanes: Vec<Vec<i128>>, groups: usize) -> Result<RecordBatch> {
        let outputs = &self.outputs;
        let failed = |cause: &str| Error::Query(format!("the rollup `{}` cannot be read: {cause}", outputs.rollup));
        let rank = |sorted: &[usize], number: usize| sorted.partition_point(|&other| other < number);
        let (mut of_sets, mut inputs) = (arrays.split_off(self.keys.len()).into_iter(), arrays);
        for input in &self.inputs[self.keys.len()..] {
            let values =
                outputs.measures[input - outputs.keys].read(|lane| &lanes[rank(&self.lanes, lane)], &mut of_sets);
            inputs.push(values.map_err(|error| failed(&Mistake::from(&error).message))?);
        }
        let evaluate = |expression: &Expression, name: &str, wanted: Option<&BooleanBuffer>| {
            let evaluated =
                expression.evaluate_where(|input| inputs[rank(&self.inputs, input)].clone(), groups, wanted);
            match evaluated.failures.first() {
                Some((_, cause)) => Err(failed(&format!("{cause} in `{name}`"))),
                None => Ok(evaluated.values),
            }
        };
        let having = outputs.having.as_ref().filter(|_| self.with_having);
        let kept =
            having.map(|having| evaluate(having, "having", None)).transpose()?.map(|kept| true_among(&kept, None));
        let columns = self.columns.iter().zip(self.schema.fields());
        let columns = columns.map(|(&column, field)| evaluate(&outputs.columns[column], field.name(), kept.as_ref()));
        let options = RecordBatchOptions::new().with_row_count(Some(groups));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), columns.collect::<Result<_>>()?, &options)?;
        Ok(match kept {
            Some(kept) => filter_record_batch(&batch, &BooleanArray::new(kept, None))?,
            None => batch,
        })
    }
}
