//! Arithmetic that fails where DataFusion's would wrap, cut a quotient short or give infinity.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Datum, PrimitiveArray, downcast_integer_array};
use arrow::compute::kernels::numeric;
use arrow::compute::try_binary;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Decimal256Type, DecimalType, Float64Type};
use arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, exec_datafusion_err, internal_err, plan_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
    cast, create_udf,
};
use datafusion::physical_expr_common::datum::apply;
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::time::map_values;

/// The function that checks a decimal's digits, and changes nothing.
pub const WITHIN_DIGITS: &str = "within_digits";

/// `+`, `-`, `*`, `<<` or `>>` of two integers of one type, or `/` of any two numbers as floats.
///
/// A chain such as `a + b - c` becomes one call: planning nested calls takes cubic time.
pub fn checked(left: Expr, operator: Operator, right: Expr) -> Expr {
    let is_quotient = operator == Operator::Divide;
    let chain = match &left {
        Expr::ScalarFunction(call) => call.func.inner().downcast_ref::<Checked>(),
        _ => None,
    };
    let chain = chain.filter(|chain| chain.is_quotient() == is_quotient).map(|chain| chain.operators.clone());
    let (mut operators, mut operands) = match (chain, left) {
        (Some(operators), Expr::ScalarFunction(call)) => (operators, call.args),
        (_, left) => (Vec::new(), vec![left]),
    };
    operators.push(operator);
    operands.push(right);
    let name = format!("checked[{}]", operators.iter().map(Operator::to_string).collect::<String>());
    ScalarUDF::new_from_impl(Checked { operators, name, signature: Signature::user_defined(Volatility::Immutable) })
        .call(operands)
}

/// The operators between the arguments of a call that [`checked`] made.
pub fn as_checked(call: &ScalarFunction) -> Option<&[Operator]> {
    call.func.inner().downcast_ref::<Checked>().map(|chain| chain.operators.as_slice())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    /// Applied from left to right. Either all are `/` or none is.
    operators: Vec<Operator>,
    /// Spells the operators out, since a plan shows nothing else of them.
    name: String,
    signature: Signature,
}

impl Checked {
    fn is_quotient(&self) -> bool {
        self.operators.contains(&Operator::Divide)
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        &self.name
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        let steps =
            self.operators.iter().zip(&args[1..]).map(|(operator, arg)| format!(" {operator} {}", arg.schema_name()));
        Ok(format!("({}{})", args[0].schema_name(), steps.collect::<String>()))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        Ok(if self.is_quotient() { vec![DataType::Float64; arguments.len()] } else { arguments.to_vec() })
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.operators.iter().zip(&call.args[1..]).try_fold(call.args[0].clone(), |left, (operator, right)| {
            match operator {
                Operator::Plus => apply(&left, right, numeric::add),
                Operator::Minus => apply(&left, right, numeric::sub),
                Operator::Multiply => apply(&left, right, numeric::mul),
                Operator::Divide => apply(&left, right, divide),
                _ => shift(left, *operator, right.clone()),
            }
        })
    }
}

fn divide(left: &dyn Datum, right: &dyn Datum) -> Result<ArrayRef, ArrowError> {
    let quotients = numeric::div(left, right)?;
    let (divisors, is_scalar) = right.get();
    let divisors = divisors.as_primitive::<Float64Type>().values();
    let by_zero = |row: usize| divisors[if is_scalar { 0 } else { row }] == 0.0 && quotients.is_valid(row);
    if divisors.contains(&0.0) && (0..quotients.len()).any(by_zero) {
        return Err(ArrowError::DivideByZero);
    }
    Ok(quotients)
}

fn shift(values: ColumnarValue, operator: Operator, counts: ColumnarValue) -> Result<ColumnarValue> {
    let operands = [values, counts];
    let arrays = ColumnarValue::values_to_arrays(&operands)?;
    let (values, counts) = (arrays[0].as_ref(), arrays[1].as_ref());
    let shifted: ArrayRef = downcast_integer_array!(
        (values, counts) => Arc::new(shift_each(values, operator, counts)?),
        other => return internal_err!("{other:?} cannot be shifted"),
    );
    Ok(match operands {
        [ColumnarValue::Scalar(_), ColumnarValue::Scalar(_)] => ScalarValue::try_from_array(&shifted, 0)?.into(),
        _ => shifted.into(),
    })
}

/// Multiplies by a power of two, or divides by it and rounds down.
fn shift_each<T: ArrowPrimitiveType<Native: Into<i128> + TryFrom<i128>>>(
    values: &PrimitiveArray<T>,
    operator: Operator,
    counts: &PrimitiveArray<T>,
) -> Result<PrimitiveArray<T>, ArrowError> {
    try_binary(values, counts, |value, count| {
        let (value, count): (i128, i128) = (value.into(), count.into());
        let shifted = match operator {
            _ if count < 0 => return Err(ArrowError::ComputeError(format!("cannot shift by {count} bits"))),
            Operator::BitwiseShiftLeft => value.checked_mul(1 << count.min(64)),
            _ => Some(value >> count.min(64)),
        };
        let overflow = || ArrowError::ArithmeticOverflow(format!("{value} {operator} {count}"));
        shifted.and_then(|shifted| shifted.try_into().ok()).ok_or_else(overflow)
    })
}

/// Whether a sum or product of this type can have more digits than the type says. As text, it would lose the last.
pub fn may_outgrow(result: &DataType) -> bool {
    matches!(
        *result,
        DataType::Decimal128(Decimal128Type::MAX_PRECISION, _) | DataType::Decimal256(Decimal256Type::MAX_PRECISION, _)
    )
}

/// Fails where `operation` outgrows its type. Of a chain only the end is checked, since the steps are exact.
pub fn within_digits(operation: Expr, schema: &DFSchema) -> Result<Expr> {
    let result = operation.get_type(schema)?;
    let operation = operation.map_children(|operand| match operand {
        Expr::ScalarFunction(mut call) if call.name() == WITHIN_DIGITS => Ok(Transformed::yes(call.args.remove(0))),
        other => Ok(Transformed::no(other)),
    })?;
    let check = |values: &ArrayRef| {
        let (checked, digits) = match *values.data_type() {
            DataType::Decimal128(digits, _) => {
                (values.as_primitive::<Decimal128Type>().validate_decimal_precision(digits), digits)
            }
            DataType::Decimal256(digits, _) => {
                (values.as_primitive::<Decimal256Type>().validate_decimal_precision(digits), digits)
            }
            ref other => return internal_err!("{other} has no digits"),
        };
        checked.map(|()| Arc::clone(values)).map_err(|_| {
            exec_datafusion_err!("a result has more than {digits} digits: cast to float, or to fewer decimals")
        })
    };
    let function = Arc::new(move |values: &[_]| map_values(&values[0], check));
    Ok(create_udf(WITHIN_DIGITS, vec![result.clone()], result, Volatility::Immutable, function)
        .call(vec![operation.data]))
}

/// Settles what DataFusion would settle badly from the types of two operands. It acts while the SQL is first planned,
/// because it changes the type of the result.
#[derive(Debug)]
pub struct OperandPlanner;

impl ExprPlanner for OperandPlanner {
    fn plan_binary_op(&self, mut raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::{BitwiseAnd, BitwiseOr, Divide, Minus, PGBitwiseShiftLeft, PGBitwiseShiftRight, Xor};
        let both = |test: fn(&DataType) -> bool| {
            [&raw.right, &raw.left]
                .iter()
                .all(|operand| operand.get_type(schema).ok().is_some_and(|found| test(&found)))
        };
        let has_fraction = |operand: &Expr| match operand.get_type(schema) {
            Ok(DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale)) => scale > 0,
            other => other.is_ok_and(|found| found.is_floating()),
        };
        match &raw.op {
            Divide if both(DataType::is_numeric) && !both(DataType::is_integer) => {
                return Ok(PlannerResult::Planned(checked(raw.left, Operator::Divide, raw.right)));
            }
            // Ranks have no sign, and their difference needs one.
            Minus if raw.left.as_literal().is_none() && both(|found| *found == DataType::UInt64) => {
                (raw.left, raw.right) = (cast(raw.left, DataType::Int64), cast(raw.right, DataType::Int64));
            }
            op @ (BitwiseAnd | BitwiseOr | Xor | PGBitwiseShiftLeft | PGBitwiseShiftRight)
                if has_fraction(&raw.left) || has_fraction(&raw.right) =>
            {
                return plan_err!("`{op}` takes whole numbers: cast the others to int");
            }
            _ => {}
        }
        Ok(PlannerResult::Original(raw))
    }
}
