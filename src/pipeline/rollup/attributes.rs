//! From the stored groups of a rollup that joins to the groups that users see, under the current attributes.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;

use super::feed::{true_among, without};
use crate::Result;
use crate::sql::Expression;

/// Its expressions read the columns of all joined dimensions, and then the stored grouping columns.
#[derive(Debug)]
pub struct Joins {
    pub look_ups: Vec<LookUp>,
    pub(super) attributes: usize,
    pub(super) filter: Option<Expression>,
    pub(super) keys: Vec<Expression>,
    /// The way from values of the first grouping column to those of the first stored one, if there is one. Each step
    /// is a dimension and a column, and leads to the first key column of the rows that have those values.
    pub path: Option<Vec<(usize, usize)>>,
}

#[derive(Debug)]
pub struct LookUp {
    pub dimension: usize,
    /// The position of the dimension's first column.
    pub(super) start: usize,
    pub(super) keys: Vec<Expression>,
    /// Those that are read.
    pub columns: Vec<usize>,
}

/// The groups to which some rows belong.
pub struct Keyed {
    /// The rows that count; `None` for all.
    pub keep: Option<BooleanBuffer>,
    pub keys: Vec<ArrayRef>,
}

impl Joins {
    /// Whether a grouping expression is made of one column of a looked-up row, or of what that column is joined to.
    pub fn groups_by(&self, key: usize, look_up: &LookUp, column: usize, dimension_key: &[usize]) -> bool {
        let read = self.keys[key].columns();
        let joined_to = dimension_key.iter().position(|&part| part == column).map(|part| look_up.keys[part].columns());
        read == [look_up.start + column] || joined_to == Some(read)
    }

    /// `attributes` gives the columns that a look-up reads, for some keys. A group on which an expression fails is
    /// not kept, and the first cause is returned.
    pub fn apply(
        &self,
        stored: Vec<ArrayRef>,
        groups: usize,
        attributes: impl Fn(&LookUp, &[ArrayRef]) -> Result<Vec<ArrayRef>>,
    ) -> Result<(Keyed, Option<String>)> {
        let mut columns: BTreeMap<usize, ArrayRef> = (self.attributes..).zip(stored).collect();
        let mut failures = Vec::new();
        let mut evaluate =
            |expression: &Expression, columns: &BTreeMap<_, ArrayRef>, wanted: Option<&BooleanBuffer>| {
                let evaluated = expression.evaluate_where(|at| Arc::clone(&columns[&at]), groups, wanted);
                failures.extend(evaluated.failures);
                evaluated.values
            };
        for look_up in self.look_ups.iter().filter(|look_up| !look_up.columns.is_empty()) {
            let keys: Vec<_> = look_up.keys.iter().map(|key| evaluate(key, &columns, None)).collect();
            let places = look_up.columns.iter().map(|column| look_up.start + column);
            columns.extend(places.zip(attributes(look_up, &keys)?));
        }
        let kept = self.filter.as_ref().map(|filter| true_among(&evaluate(filter, &columns, None), None));
        let keys = self.keys.iter().map(|key| evaluate(key, &columns, kept.as_ref())).collect();
        let keyed = Keyed { keep: without(kept, &failures, groups), keys };
        Ok((keyed, failures.into_iter().next().map(|(_, cause)| cause)))
    }
}
