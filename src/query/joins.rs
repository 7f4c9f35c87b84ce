//! Lets a join stop with its query. One whose condition matches nothing gives no batch for hours, and so never
//! meets the watchers between the operators.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{
    ColumnarValue, Join, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::{Ticket, carry};

/// Has the condition of every join of an optimized plan fail once the ticket has ended.
pub fn watch(plan: LogicalPlan, ticket: &Arc<Ticket>) -> Result<LogicalPlan> {
    let watch = |node| match node {
        LogicalPlan::Join(join) if join.filter.is_some() => {
            // Volatile, so that it is computed inside the join.
            let watched = Watched { ticket: Arc::clone(ticket), signature: Signature::any(1, Volatility::Volatile) };
            let filter = join.filter.map(|filter| ScalarUDF::from(watched).call(vec![filter]));
            Ok(Transformed::yes(LogicalPlan::Join(Join { filter, ..join })))
        }
        other => Ok(Transformed::no(other)),
    };
    Ok(plan.transform_up_with_subqueries(watch)?.data)
}

/// Gives its argument.
struct Watched {
    ticket: Arc<Ticket>,
    signature: Signature,
}

impl std::fmt::Debug for Watched {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.name())
    }
}

impl PartialEq for Watched {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.ticket, &other.ticket)
    }
}

impl Eq for Watched {}

impl Hash for Watched {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name().hash(hasher);
    }
}

impl ScalarUDFImpl for Watched {
    fn name(&self) -> &str {
        "watched"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.ticket.check().map_err(carry).map(|()| call.args.swap_remove(0))
    }
}
