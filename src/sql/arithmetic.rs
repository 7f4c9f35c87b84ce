//! Arithmetic that fails where DataFusion's would wrap, cut a quotient short or give infinity.

use arrow::array::{ArrayRef, AsArray, Datum};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Float64Type};
use arrow::error::ArrowError;
use datafusion::common::{DFSchema, Result, internal_err};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr_common::datum::apply;
use datafusion::sql::sqlparser::ast::BinaryOperator;

/// `+`, `-` or `*` of two integers of one type, or `/` of any two numbers as floats.
pub fn checked(left: Expr, operator: Operator, right: Expr) -> Expr {
    let signature = match operator {
        Operator::Divide => Signature::user_defined(Volatility::Immutable),
        _ => Signature::any(2, Volatility::Immutable),
    };
    ScalarUDF::new_from_impl(Checked { operator, signature }).call(vec![left, right])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    operator: Operator,
    signature: Signature,
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.operator {
            Operator::Plus => "checked_add",
            Operator::Minus => "checked_subtract",
            Operator::Multiply => "checked_multiply",
            _ => "checked_divide",
        }
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        let names: Vec<_> = args.iter().map(|arg| arg.schema_name().to_string()).collect();
        Ok(format!("({})", names.join(&format!(" {} ", self.operator))))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, _: &[DataType]) -> Result<Vec<DataType>> {
        Ok(vec![DataType::Float64; 2])
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [left, right] = call.args.as_slice() else { return internal_err!("{} takes two values", self.name()) };
        match self.operator {
            Operator::Plus => apply(left, right, numeric::add),
            Operator::Minus => apply(left, right, numeric::sub),
            Operator::Multiply => apply(left, right, numeric::mul),
            _ => apply(left, right, divide),
        }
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

/// Makes a quotient a float unless both sides are integers. It acts while the SQL is first planned,
/// because it changes the type of the result.
#[derive(Debug)]
pub struct QuotientPlanner;

impl ExprPlanner for QuotientPlanner {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        if raw.op == BinaryOperator::Divide
            && let (Ok(left), Ok(right)) = (raw.left.get_type(schema), raw.right.get_type(schema))
            && left.is_numeric()
            && right.is_numeric()
            && !(left.is_integer() && right.is_integer())
        {
            return Ok(PlannerResult::Planned(checked(raw.left, Operator::Divide, raw.right)));
        }
        Ok(PlannerResult::Original(raw))
    }
}
