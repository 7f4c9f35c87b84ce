//! Calls that can make large values, each held to a share of what one query may make for a batch of rows.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, exec_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};

use super::for_each_expr;
use super::size::{Arguments, estimate, value_bytes};
use crate::sql::rewrite::rewrite_expressions;

const MOST_FOR_A_CALL: usize = 32 << 20;
const MOST_FOR_A_QUERY: usize = 256 << 20;
const MOST_FOR_AN_ARGUMENT: usize = 64 << 10;
const CONCATENATION: &str = "||";

/// Guards the calls of an analyzed plan. Also tells whether its rows can be wider than what it reads.
pub fn guard(plan: LogicalPlan) -> Result<(LogicalPlan, bool)> {
    let (mut calls, mut gathers) = (0, false);
    for_each_expr(&plan, |expr| {
        calls += usize::from(growing(expr)?.is_some());
        gathers |= is_gathering(expr);
        Ok(())
    })?;
    let Some(share) = MOST_FOR_A_QUERY.checked_div(calls) else { return Ok((plan, gathers)) };
    let allowance = Allowance::new(share.min(MOST_FOR_A_CALL));
    let guarded = rewrite_expressions(plan, |expr, schema| guard_call(expr, schema, &allowance))?;
    Ok((guarded.data, true))
}

pub fn guard_argument(expr: Expr) -> Result<Expr> {
    let allowance = Allowance::new(MOST_FOR_AN_ARGUMENT);
    expr.transform_up(|expr| guard_call(expr, &DFSchema::empty(), &allowance)).data()
}

pub fn is_gathering(expr: &Expr) -> bool {
    let name = match expr {
        Expr::AggregateFunction(call) => call.func.name(),
        Expr::WindowFunction(call) => call.fun.name(),
        _ => return false,
    };
    ["array_agg", "string_agg"].contains(&name)
}

/// The name of a call that needs a guard.
pub fn growing(expr: &Expr) -> Result<Option<&str>> {
    // Even a null of such a type takes its whole size.
    let refuse_fixed = |kind: &str| match kind.contains("FixedSize") {
        true => plan_err!("types of a fixed size are not supported: leave the size out"),
        false => Ok(None),
    };
    match expr {
        Expr::BinaryExpr(binary) if binary.op == Operator::StringConcat => Ok(Some(CONCATENATION)),
        Expr::ScalarFunction(call) if ["arrow_cast", "arrow_try_cast"].contains(&call.name()) => {
            refuse_fixed(&call.args.last().map(Expr::to_string).unwrap_or_default())
        }
        Expr::ScalarFunction(call) => Ok(estimate(call.name()).filter(|_| !call.args.is_empty()).map(|_| call.name())),
        Expr::Cast(cast) if cast.field.data_type().is_nested() => refuse_fixed(&cast.field.data_type().to_string()),
        Expr::TryCast(cast) if cast.field.data_type().is_nested() => refuse_fixed(&cast.field.data_type().to_string()),
        _ => Ok(None),
    }
}

fn guard_call(expr: Expr, schema: &DFSchema, allowance: &Allowance) -> Result<Transformed<Expr>> {
    if growing(&expr)?.is_none() {
        return Ok(Transformed::no(expr));
    }
    let field = expr.to_field(schema)?.1;
    let (function, arguments) = match expr {
        Expr::ScalarFunction(call) => (Some(call.func), call.args),
        Expr::BinaryExpr(binary) => (None, vec![*binary.left, *binary.right]),
        other => return Ok(Transformed::no(other)),
    };
    let signature = Signature::variadic_any(Volatility::Immutable);
    let guarded = Guarded { function, field, allowance: allowance.clone(), signature };
    Ok(Transformed::yes(ScalarUDF::from(guarded).call(arguments)))
}

/// Shared by the calls of one query.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Allowance {
    /// By how much a batch of one call's values may be larger than its largest argument.
    bytes: usize,
    /// The function that passed it. The optimizer would compute a failed constant again for each call around it.
    passed_by: Arc<OnceLock<String>>,
}

impl Allowance {
    fn new(bytes: usize) -> Self {
        Self { bytes, passed_by: Arc::default() }
    }
}

impl Hash for Allowance {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.bytes.hash(hasher);
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Guarded {
    /// `None` for `||`.
    function: Option<Arc<ScalarUDF>>,
    field: FieldRef,
    allowance: Allowance,
    signature: Signature,
}

impl Guarded {
    fn call(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if let Some(function) = &self.function {
            return function.invoke_with_args(call);
        }
        let operands =
            call.args.iter().map(|operand| operand.to_array(call.number_rows)).collect::<Result<Vec<_>>>()?;
        let [left, right] = [0, 1].map(|place| Arc::new(Column::new("", place)));
        let operands = RecordBatch::try_from_iter(operands.into_iter().map(|operand| ("", operand)))?;
        BinaryExpr::new(left, Operator::StringConcat, right).evaluate(&operands)
    }

    fn too_large<T>(&self) -> Result<T> {
        let (name, bytes) = (self.allowance.passed_by.get_or_init(|| self.name().to_owned()), self.allowance.bytes);
        exec_err!("`{name}` would make more than its limit of {bytes} bytes for one batch of rows: ask for less")
    }
}

impl ScalarUDFImpl for Guarded {
    fn name(&self) -> &str {
        self.function.as_ref().map_or(CONCATENATION, |function| function.name())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.field.data_type().clone())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::clone(&self.field))
    }

    /// An estimate can be far too high, so rows go in slices that surely fit, and what they really give is counted.
    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let Some(estimate) = estimate(self.name()) else { return self.call(call) };
        if self.allowance.passed_by.get().is_some() {
            return self.too_large();
        }
        let array = |argument: &ColumnarValue| match argument {
            ColumnarValue::Array(array) => Ok(Arc::clone(array)),
            ColumnarValue::Scalar(value) => value.to_array(),
        };
        let arrays = call.args.iter().map(array).collect::<Result<Vec<_>>>()?;
        let largest = arrays.iter().map(|array| value_bytes(array, 0..array.len())).max().unwrap_or(0);
        let most = (self.allowance.bytes + largest.min(MOST_FOR_A_QUERY)) as f64;
        let (mut starts, mut slice_bytes) = (vec![0], 0.0);
        for row in 0..call.number_rows {
            let arguments = Arguments { arrays: &arrays, row };
            // A constant may be copied to every row first.
            let bytes = estimate(&arguments).max(arguments.all_bytes());
            if bytes > most {
                return self.too_large();
            }
            slice_bytes += bytes;
            if slice_bytes > most {
                starts.push(row);
                slice_bytes = bytes;
            }
        }
        if starts.len() == 1 {
            return self.call(call);
        }
        starts.push(call.number_rows);
        let (mut pieces, mut made) = (Vec::<ArrayRef>::new(), 0);
        for rows in starts.windows(2) {
            let (start, number_rows) = (rows[0], rows[1] - rows[0]);
            let slice = |argument: &ColumnarValue| match argument {
                ColumnarValue::Array(array) => ColumnarValue::Array(array.slice(start, number_rows)),
                constant => constant.clone(),
            };
            let args = call.args.iter().map(slice).collect();
            let piece = self.call(ScalarFunctionArgs { args, number_rows, ..call.clone() })?.into_array(number_rows)?;
            // Time is bounded too, as by `levenshtein`, which gives little.
            made += value_bytes(&piece, 0..number_rows).max(self.allowance.bytes / 64);
            if made as f64 > most {
                return self.too_large();
            }
            pieces.push(piece);
        }
        Ok(ColumnarValue::Array(arrow::compute::concat(
            &pieces.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>(),
        )?))
    }
}
