//! Arithmetic that fails where DataFusion's would wrap, cut a quotient short or give infinity.

use arrow::array::{ArrayRef, AsArray, Datum};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Float64Type};
use arrow::error::ArrowError;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr_common::datum::apply;
use datafusion::sql::sqlparser::ast::BinaryOperator;

/// `+`, `-` or `*` of two integers of one type, or `/` of any two numbers as floats.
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
                _ => apply(&left, right, divide),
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
