//! `sum` and `avg` that are exact over integers, decimals and intervals. Floats go to DataFusion's own.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, IntervalMonthDayNanoArray,
};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Int64Type, IntervalMonthDayNanoType, TimeUnit};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_datafusion_err, plan_err};
use datafusion::functions_aggregate::{average::avg_udaf, sum::sum_udaf};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature, Volatility,
};

use super::span;

const DIGITS: u8 = 38;
/// Carries a partial sum, which may have more digits than it says.
const PARTIAL: DataType = DataType::Decimal128(DIGITS, 0);

pub fn functions() -> [AggregateUDF; 2] {
    [sum_udaf(), avg_udaf()]
        .map(|stock| Exact { stock, signature: Signature::user_defined(Volatility::Immutable) }.into())
}

/// Sums in units of `scale`, as SQL gives them; `None` stands for one that overflowed.
pub fn exact_sums(sums: impl Iterator<Item = Option<i128>>, nulls: Option<NullBuffer>, scale: i8) -> Result<ArrayRef> {
    let sums = sums.map(|sum| sum.filter(|sum| sum.unsigned_abs() < 10u128.pow(DIGITS.into())).ok_or_else(overflow));
    let sums = Decimal128Array::new(sums.collect::<Result<Vec<_>>>()?.into(), nulls);
    Ok(Arc::new(sums.with_precision_and_scale(DIGITS, scale)?))
}

/// The mean of `count` values whose sum is in units of `scale`.
pub fn average(sum: i128, count: i128, scale: i8) -> Option<f64> {
    (count != 0).then(|| sum as f64 / (count as f64 * 10f64.powi(scale.into())))
}

fn overflow() -> DataFusionError {
    exec_datafusion_err!("a sum has more than {DIGITS} digits: cast what is summed to float, or to fewer decimals")
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Exact {
    stock: Arc<AggregateUDF>,
    signature: Signature,
}

impl Exact {
    /// `None` when the argument is not of an exact type.
    fn totals(&self, argument: &DataType) -> Option<Totals> {
        let unit = match argument {
            DataType::Int64 => Unit::Decimals(0),
            DataType::Decimal128(_, scale) => Unit::Decimals(*scale),
            DataType::Duration(unit) => Unit::Duration(*unit),
            DataType::Interval(_) => Unit::Interval,
            _ => return None,
        };
        Some(Totals { is_average: self.name() == "avg", unit, sums: Vec::new(), counts: Vec::new() })
    }

    fn single(&self, args: &AccumulatorArgs) -> Option<Box<dyn Accumulator>> {
        let mut totals = self.totals(args.expr_fields[0].data_type())?;
        totals.resize(1);
        Some(Box::new(Single { totals, seen: args.is_distinct.then(HashMap::new) }))
    }
}

impl AggregateUDFImpl for Exact {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn aliases(&self) -> &[String] {
        self.stock.aliases()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        Ok(vec![match arguments {
            [DataType::UInt64] => DataType::Decimal128(20, 0),
            [other] if other.is_integer() || other.is_null() => DataType::Int64,
            [other] if other.is_floating() => DataType::Float64,
            [DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) | DataType::Decimal256(_, scale)] => {
                DataType::Decimal128(DIGITS, *scale)
            }
            [DataType::Interval(_)] => span::INTERVAL,
            [same @ (DataType::Decimal128(..) | DataType::Duration(_))] => same.clone(),
            _ => return plan_err!("`{}` takes one number", self.name()),
        }])
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match self.totals(&arguments[0]) {
            Some(totals) => Ok(totals.results(&[], &[])?.data_type().clone()),
            None => self.stock.return_type(arguments),
        }
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let field = |part: &str, data_type| Arc::new(Field::new(format!("{}[{part}]", args.name), data_type, true));
        match self.totals(args.input_fields[0].data_type()) {
            Some(_) if args.is_distinct => Ok(vec![field("values", DataType::new_list(PARTIAL, true))]),
            Some(_) => Ok(vec![field("sum", PARTIAL), field("count", DataType::Int64)]),
            None => self.stock.state_fields(args),
        }
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.single(&args).map_or_else(|| self.stock.accumulator(args), Ok)
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.single(&args).map_or_else(|| self.stock.create_sliding_accumulator(args), Ok)
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        match self.totals(args.expr_fields[0].data_type()) {
            Some(_) => !args.is_distinct,
            None => self.stock.groups_accumulator_supported(args),
        }
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        match self.totals(args.expr_fields[0].data_type()) {
            Some(totals) => Ok(Box::new(totals)),
            None => self.stock.create_groups_accumulator(args),
        }
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}

/// Calls `visit` with the number and value of each row that is not null and passes `filter`.
fn each_value(
    values: &dyn Array,
    filter: Option<&BooleanArray>,
    mut visit: impl FnMut(usize, i128) -> Option<()>,
) -> Result<()> {
    let passing = filter.map(|filter| NullBuffer::new(filter.values().clone()));
    let passing = NullBuffer::union(passing.as_ref(), filter.and_then(Array::nulls));
    let rows = NullBuffer::union(values.nulls(), passing.as_ref());
    let mut visit = |row: usize, value: i128| {
        if rows.as_ref().is_none_or(|rows| rows.is_valid(row)) { visit(row, value) } else { Some(()) }
    };
    match values.data_type() {
        DataType::Decimal128(..) => {
            let values = values.as_primitive::<Decimal128Type>().values();
            values.iter().enumerate().try_for_each(|(row, &value)| visit(row, value))
        }
        DataType::Interval(_) => {
            let values = values.as_primitive::<IntervalMonthDayNanoType>().values();
            values.iter().enumerate().try_for_each(|(row, &value)| visit(row, span::length(value)))
        }
        _ => {
            let values = cast(values, &DataType::Int64)?;
            let values = values.as_primitive::<Int64Type>().values();
            values.iter().enumerate().try_for_each(|(row, &value)| visit(row, value.into()))
        }
    }
    .ok_or_else(overflow)
}

/// What a sum counts.
#[derive(Clone, Copy, Debug)]
enum Unit {
    Decimals(i8),
    /// The time between two times.
    Duration(TimeUnit),
    Interval,
}

/// The sum and the count of each group.
#[derive(Debug)]
struct Totals {
    is_average: bool,
    unit: Unit,
    sums: Vec<i128>,
    counts: Vec<i64>,
}

impl Totals {
    fn resize(&mut self, groups: usize) {
        self.sums.resize(groups, 0);
        self.counts.resize(groups, 0);
    }

    fn add(&mut self, group: usize, sum: i128, count: i64) -> Option<()> {
        self.sums[group] = self.sums[group].checked_add(sum)?;
        self.counts[group] += count;
        Some(())
    }

    fn results(&self, sums: &[i128], counts: &[i64]) -> Result<ArrayRef> {
        let groups = sums.iter().zip(counts).map(|(&sum, &count)| (sum, i128::from(count)));
        let length = |(sum, count): (i128, i128)| if self.is_average { sum / count.max(1) } else { sum };
        let nulls = Some(counts.iter().map(|&count| count != 0).collect());
        match self.unit {
            Unit::Decimals(scale) if self.is_average => {
                Ok(Arc::new(groups.map(|(sum, count)| average(sum, count, scale)).collect::<Float64Array>()))
            }
            Unit::Decimals(scale) => exact_sums(sums.iter().copied().map(Some), nulls, scale),
            Unit::Duration(unit) => {
                let lengths = groups.map(|group| length(group).try_into().map_err(|_| span::too_long()));
                let lengths = Int64Array::new(lengths.collect::<Result<Vec<i64>>>()?.into(), nulls);
                Ok(cast(&lengths, &DataType::Duration(unit))?)
            }
            Unit::Interval => {
                let intervals = groups.map(length).map(span::of_length).collect::<Result<Vec<_>>>()?;
                Ok(Arc::new(IntervalMonthDayNanoArray::new(intervals.into(), nulls)))
            }
        }
    }
}

fn partial_state(sums: Vec<i128>, counts: Vec<i64>) -> Vec<ArrayRef> {
    vec![Arc::new(Decimal128Array::from(sums).with_data_type(PARTIAL)), Arc::new(Int64Array::from(counts))]
}

impl GroupsAccumulator for Totals {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.resize(total);
        each_value(&values[0], filter, |row, value| self.add(groups[row], value, 1))
    }

    fn merge_batch(&mut self, state: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.resize(total);
        let counts = state[1].as_primitive::<Int64Type>().values();
        each_value(&state[0], None, |row, sum| self.add(groups[row], sum, counts[row]))
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let (sums, counts) = (emit.take_needed(&mut self.sums), emit.take_needed(&mut self.counts));
        self.results(&sums, &counts)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(partial_state(emit.take_needed(&mut self.sums), emit.take_needed(&mut self.counts)))
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let mut rows = Self { sums: Vec::new(), counts: Vec::new(), ..*self };
        rows.resize(values[0].len());
        each_value(&values[0], filter, |row, value| rows.add(row, value, 1))?;
        Ok(partial_state(rows.sums, rows.counts))
    }

    fn size(&self) -> usize {
        self.sums.capacity() * size_of::<i128>() + self.counts.capacity() * size_of::<i64>()
    }
}

/// One group or window frame.
#[derive(Debug)]
struct Single {
    totals: Totals,
    /// With `distinct`, how often each value is there.
    seen: Option<HashMap<i128, i64>>,
}

impl Single {
    fn change(&mut self, values: &dyn Array, by: i64) -> Result<()> {
        each_value(values, None, |_, value| {
            if let Some(seen) = &mut self.seen {
                let times = seen.entry(value).or_default();
                *times += by;
                if *times == 0 {
                    seen.remove(&value);
                } else if *times != by {
                    return Some(());
                }
            }
            self.totals.add(0, value.checked_mul(by.into())?, by)
        })
    }
}

impl Accumulator for Single {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.change(&values[0], 1)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.change(&values[0], -1)
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        match state[0].as_list_opt::<i32>() {
            Some(lists) => lists.iter().flatten().try_for_each(|values| self.change(&values, 1)),
            None => self.totals.merge_batch(state, &vec![0; state[0].len()], 1),
        }
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let state = match &self.seen {
            Some(seen) => {
                let values = Decimal128Array::from_iter_values(seen.keys().copied()).with_data_type(PARTIAL);
                let list = SingleRowListArrayBuilder::new(Arc::new(values)).build_list_array();
                vec![Arc::new(list) as ArrayRef]
            }
            None => partial_state(self.totals.sums.clone(), self.totals.counts.clone()),
        };
        state.iter().map(|part| ScalarValue::try_from_array(part, 0)).collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.totals.results(&self.totals.sums, &self.totals.counts)?, 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>()
            + self.totals.size()
            + self.seen.as_ref().map_or(0, |seen| seen.capacity() * size_of::<(i128, i64)>())
    }
}
