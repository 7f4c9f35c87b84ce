//! Scalar expressions in which a row that fails never costs its neighbours.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{interleave, take_arrays};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::{Expr, Volatility};
use datafusion::physical_expr::PhysicalExpr;

use super::{Dialect, Mistake};

/// Rows that fail together are tried again in this many pieces. With halves, a batch in which every
/// row fails would cost two evaluations a row; this way it costs little more than one.
const PIECES: usize = 16;

/// A planned, deterministic scalar expression.
#[derive(Debug)]
pub struct Expression {
    columns: Vec<usize>,
    /// The fields of `columns`, which are all that `physical` sees.
    inputs: SchemaRef,
    physical: Arc<dyn PhysicalExpr>,
    is_column: bool,
    data_type: DataType,
}

pub struct Evaluated {
    pub values: ArrayRef,
    /// The rows that failed, ascending, each with a cause that depends on that row alone. They are null in `values`.
    pub failures: Vec<(usize, String)>,
}

impl Expression {
    /// `expr` has been analyzed, and its columns are among those of `schema`.
    pub(crate) fn new(expr: &Expr, schema: &DFSchema, dialect: &Dialect) -> Result<Self> {
        let columns = expr.column_refs().into_iter().map(|column| schema.index_of_column(column));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        columns.sort_unstable();
        let fields = columns.iter().map(|&column| schema.field(column).as_ref().clone().with_nullable(true));
        let inputs = DFSchema::from_unqualified_fields(fields.collect(), Default::default())?;
        let physical = dialect.state().create_physical_expr(expr.clone(), &inputs)?;
        let data_type = physical.data_type(inputs.as_arrow())?;
        Ok(Self {
            columns,
            inputs: inputs.inner().clone(),
            physical,
            is_column: matches!(expr, Expr::Column(_)),
            data_type,
        })
    }

    /// The columns that it reads, ascending.
    pub fn columns(&self) -> Vec<usize> {
        self.columns.clone()
    }

    /// Looks at no other column of `batch` than `self.columns()`.
    pub fn evaluate(&self, batch: &RecordBatch) -> Evaluated {
        self.evaluate_where(|column| batch.column(column).clone(), batch.num_rows(), None)
    }

    /// Rows outside `wanted` never fail, and their values mean nothing.
    pub(crate) fn evaluate_where(
        &self,
        column: impl Fn(usize) -> ArrayRef,
        rows: usize,
        wanted: Option<&BooleanBuffer>,
    ) -> Evaluated {
        if self.is_column {
            return Evaluated { values: column(self.columns[0]), failures: Vec::new() };
        }
        let inputs: Vec<_> = self.columns.iter().map(|&index| column(index)).collect();
        if let Ok(values) = self.attempt(inputs.clone(), rows) {
            return Evaluated { values, failures: Vec::new() };
        }
        let wanted: Vec<u32> = match wanted {
            Some(wanted) => wanted.set_indices_u32().collect(),
            None => (0..rows as u32).collect(),
        };
        self.isolate_failures(&inputs, rows, &wanted).unwrap_or_else(|error| Evaluated {
            values: new_null_array(&self.data_type, rows),
            failures: wanted.iter().map(|&row| (row as usize, Mistake::from(&error).message)).collect(),
        })
    }

    fn attempt(&self, inputs: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.inputs.clone(), inputs, &options)?;
        self.physical.evaluate(&batch)?.into_array(rows)
    }

    fn isolate_failures(&self, inputs: &[ArrayRef], rows: usize, wanted: &[u32]) -> Result<Evaluated> {
        let inputs = take_arrays(inputs, &UInt32Array::from(wanted.to_vec()), None)?;
        let mut pieces = vec![new_null_array(&self.data_type, 1)];
        let mut origins = vec![(0, 0); rows];
        let mut failures = Vec::new();
        let mut pending = vec![(0, wanted.len())];
        while let Some((start, length)) = pending.pop() {
            match self.attempt(inputs.iter().map(|input| input.slice(start, length)).collect(), length) {
                Ok(values) => {
                    for (offset, &row) in wanted[start..start + length].iter().enumerate() {
                        origins[row as usize] = (pieces.len(), offset);
                    }
                    pieces.push(values);
                }
                Err(_) if length == 0 => {}
                Err(error) if length == 1 => failures.push((wanted[start] as usize, Mistake::from(&error).message)),
                Err(_) => {
                    let step = length.div_ceil(PIECES);
                    pending.extend((0..length).step_by(step).rev().map(|at| (start + at, step.min(length - at))));
                }
            }
        }
        let pieces: Vec<&dyn Array> = pieces.iter().map(AsRef::as_ref).collect();
        Ok(Evaluated { values: interleave(&pieces, &origins)?, failures })
    }
}

/// Refuses what is not a function of one row alone.
pub fn require_deterministic(expr: &Expr) -> Result<()> {
    expr.apply(|expr| match expr {
        Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable => plan_err!(
            "`{}` does not give the same value every time: write a constant here, or use it in the query that reads this",
            call.name()
        ),
        Expr::AggregateFunction(call) => plan_err!("`{}` is an aggregate, and this sees one row at a time", call.func.name()),
        Expr::WindowFunction(_) => plan_err!("a window (`over`) cannot be kept up to date: use it in a query instead"),
        Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_) => {
            plan_err!("a subquery cannot be kept up to date: write its values out, or use it in a query instead")
        }
        Expr::Unnest(_) => plan_err!("`unnest` makes rows: use the stream's `unnest` key instead"),
        Expr::Placeholder(_) | Expr::ScalarVariable(..) => plan_err!("`{expr}` has no value: write a constant instead"),
        _ => Ok(TreeNodeRecursion::Continue),
    })
    .map(drop)
}
