//! Adds intervals to dates and times.

use std::sync::Arc;

use arrow::array::{AsArray, TimestampMicrosecondArray};
use arrow::compute::try_binary;
use arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalMonthDayNanoType, TimestampMicrosecondType};
use arrow::error::ArrowError;
use chrono::{DateTime, Months};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::time::zone_of;
use super::zone::{DAY, Zone};

/// `time + interval`, where Arrow's would fail on landing in an hour that is skipped or repeated.
pub fn shifted(time: Expr, interval: Expr) -> Expr {
    ScalarUDF::new_from_impl(Shift { signature: Signature::any(2, Volatility::Immutable) }).call(vec![time, interval])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Shift {
    signature: Signature,
}

impl ScalarUDFImpl for Shift {
    fn name(&self) -> &str {
        "shift_time"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let zone = zone_of(call.return_type())?;
        let arrays = ColumnarValue::values_to_arrays(&call.args)?;
        let times: TimestampMicrosecondArray = try_binary(
            arrays[0].as_primitive::<TimestampMicrosecondType>(),
            arrays[1].as_primitive::<IntervalMonthDayNanoType>(),
            |time, interval| {
                shift(time, interval, &zone).ok_or_else(|| ArrowError::ComputeError("a time is out of range".into()))
            },
        )?;
        let times = Arc::new(times.with_data_type(call.return_type().clone()));
        Ok(match call.args.as_slice() {
            [ColumnarValue::Scalar(_), ColumnarValue::Scalar(_)] => {
                ScalarValue::try_from_array(times.as_ref(), 0)?.into()
            }
            _ => ColumnarValue::Array(times),
        })
    }
}

/// Months and days move the wall clock; the rest is time that passes.
fn shift(mut time: i64, interval: IntervalMonthDayNano, zone: &Zone) -> Option<i64> {
    if (interval.months, interval.days) != (0, 0) {
        let (wall, months) =
            (DateTime::from_timestamp_micros(zone.wall(time))?, Months::new(interval.months.unsigned_abs()));
        let wall = if interval.months < 0 { wall.checked_sub_months(months) } else { wall.checked_add_months(months) }?;
        time = zone.read(wall.timestamp_micros().checked_add(i64::from(interval.days).checked_mul(DAY)?)?);
    }
    time.checked_add(interval.nanoseconds / 1000)
}

/// Makes a date a time before hours are added to it, which DataFusion would drop.
#[derive(Debug)]
pub struct DateShiftPlanner {
    pub time_type: DataType,
}

impl ExprPlanner for DateShiftPlanner {
    fn plan_binary_op(&self, mut raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let may_have_hours = |shift: &Expr| match shift.as_literal() {
            Some(ScalarValue::IntervalMonthDayNano(Some(interval))) => interval.nanoseconds != 0,
            _ => matches!(shift.get_type(schema), Ok(DataType::Interval(_) | DataType::Duration(_))),
        };
        let shifted =
            |date: &Expr, shift: &Expr| may_have_hours(shift) && matches!(date.get_type(schema), Ok(DataType::Date32));
        if matches!(raw.op, BinaryOperator::Plus | BinaryOperator::Minus) {
            if shifted(&raw.left, &raw.right) {
                raw.left = raw.left.cast_to(&self.time_type, schema)?;
            } else if shifted(&raw.right, &raw.left) {
                raw.right = raw.right.cast_to(&self.time_type, schema)?;
            }
        }
        Ok(PlannerResult::Original(raw))
    }
}
