//! A test of one column against constants. It cannot fail on any row, so it may be applied wherever that is quickest.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, in_list, lit};

use super::pushdown::order;
use crate::{Error, Result};

/// A null passes no comparison.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// No value outside these passes.
    pub low: Option<ScalarValue>,
    pub high: Option<ScalarValue>,
    schema: SchemaRef,
    test: Arc<dyn PhysicalExpr>,
}

impl PartialEq for Comparison {
    fn eq(&self, other: &Self) -> bool {
        self.test.eq(&other.test)
    }
}

impl Comparison {
    /// `column operator value`, for a column of the value's type.
    pub fn new(operator: Operator, value: ScalarValue) -> Self {
        let low = matches!(operator, Operator::Eq | Operator::Gt | Operator::GtEq).then(|| value.clone());
        let high = matches!(operator, Operator::Eq | Operator::Lt | Operator::LtEq).then(|| value.clone());
        Self {
            low,
            high,
            schema: schema_of(value.data_type()),
            test: Arc::new(BinaryExpr::new(column(), operator, lit(value))),
        }
    }

    /// `column in (values)`, for a column of their type. `None` if there are none.
    pub fn among(values: &[ScalarValue]) -> Option<Self> {
        if let [value] = values {
            return Some(Self::new(Operator::Eq, value.clone()));
        }
        let schema = schema_of(values.first()?.data_type());
        let test = in_list(column(), values.iter().cloned().map(lit).collect(), &false, &schema).ok()?;
        let (low, high) = (values.iter().min_by(|a, b| order(a, b)), values.iter().max_by(|a, b| order(a, b)));
        Some(Self { low: low.cloned(), high: high.cloned(), schema, test })
    }

    /// The rows that pass every comparison, each of its own column.
    pub fn all<'a>(rows: usize, tests: impl IntoIterator<Item = (&'a Self, &'a ArrayRef)>) -> Result<BooleanBuffer> {
        tests
            .into_iter()
            .try_fold(BooleanBuffer::new_set(rows), |kept, (test, values)| Ok(&kept & &test.passes(values)?))
    }

    fn passes(&self, values: &ArrayRef) -> Result<BooleanBuffer> {
        let batch = RecordBatch::try_new(self.schema.clone(), vec![values.clone()])?;
        let outcome = self.test.evaluate(&batch).and_then(|outcome| outcome.into_array(values.len()));
        let outcome = outcome.map_err(|error| Error::Internal(error.to_string()))?;
        let outcome = outcome.as_boolean();
        Ok(outcome.nulls().map_or_else(|| outcome.values().clone(), |known| outcome.values() & known.inner()))
    }
}

fn column() -> Arc<dyn PhysicalExpr> {
    Arc::new(Column::new("value", 0))
}

fn schema_of(data_type: DataType) -> SchemaRef {
    Arc::new(Schema::new([Arc::new(Field::new("value", data_type, true))]))
}
