//! The steps after conversion, the same for every format: `sql`, `where`, and the check of the time and the id.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, new_null_array};
use arrow::compute::{filter_record_batch, nullif};
use arrow::datatypes::TimestampMicrosecondType;

use super::layout::{Layout, path_of};
use super::time::VALID_MICROS;
use super::{Decoded, MAX_UNDECLARED_NAMES, Rejected};
use crate::error::{Error, Result};
use crate::pipeline::Column;

/// A row's number in its block, and why it is rejected.
pub type Failure = (usize, String);

/// A block's rows after conversion, bad ones included.
pub struct Converted {
    pub len: usize,
    /// For each column of the stored schema; `None` for those that are all null or yet to be computed.
    pub columns: Vec<Option<ArrayRef>>,
    pub failures: Vec<Failure>,
    pub present: Vec<bool>,
    pub undeclared: Vec<String>,
}

/// `describe` is given the first failure of each row that has one, in the order of the rows.
pub fn finish(
    layout: &Layout,
    converted: Converted,
    describe: impl FnOnce(Vec<Failure>) -> Result<Vec<Rejected>>,
) -> Result<Decoded> {
    let Converted { len, columns, mut failures, present, mut undeclared } = converted;
    let stream = layout.stream();
    let typed = columns.into_iter().zip(layout.schema.fields());
    let mut columns: Vec<ArrayRef> =
        typed.map(|(array, field)| array.unwrap_or_else(|| new_null_array(field.data_type(), len))).collect();
    let declared =
        |columns: &[ArrayRef]| RecordBatch::try_new(stream.schema.clone(), columns[..stream.columns.len()].to_vec());

    for &at in &layout.inputs {
        check_years(&stream.columns[at], &mut columns[at], &mut failures)?;
    }
    for (at, column) in stream.columns.iter().enumerate() {
        let Some(expression) = column.computed.as_ref().filter(|_| len > 0) else { continue };
        let evaluated = expression.evaluate(&declared(&columns)?);
        let reason = |(row, cause)| (row, format!("column `{}`: its `sql` failed: {cause}", column.name));
        failures.extend(evaluated.failures.into_iter().map(reason));
        columns[at] = evaluated.values;
        check_years(column, &mut columns[at], &mut failures)?;
    }
    let mut wanted = vec![true; len];
    if let Some(filter) = stream.filter.as_ref().filter(|_| len > 0) {
        let evaluated = filter.evaluate(&declared(&columns)?);
        failures.extend(evaluated.failures.into_iter().map(|(row, cause)| (row, format!("`where` failed: {cause}"))));
        let holds =
            evaluated.values.as_boolean_opt().ok_or_else(|| Error::Internal("`where` is no condition".into()))?;
        wanted = holds.iter().map(|holds| holds == Some(true)).collect();
    }
    check_required(layout, &columns, &wanted, &mut failures);

    // The sort is stable, so the earliest step's failure is the one that stays.
    failures.sort_by_key(|(row, _)| *row);
    failures.dedup_by_key(|(row, _)| *row);
    let all = RecordBatch::try_new(layout.schema.clone(), columns)?;
    let select = |side: bool| {
        if failures.is_empty() && stream.filter.is_none() {
            return Ok(if side { all.clone() } else { RecordBatch::new_empty(all.schema()) });
        }
        let mut chosen: Vec<bool> = wanted.iter().map(|wanted| *wanted == side).collect();
        failures.iter().for_each(|(row, _)| chosen[*row] = false);
        filter_record_batch(&all, &chosen.into())
    };
    undeclared.truncate(MAX_UNDECLARED_NAMES);
    Ok(Decoded { rows: select(true)?, filtered: select(false)?, rejected: describe(failures)?, present, undeclared })
}

/// Fails the rows whose time no calendar can show, and hides those times from later expressions.
pub fn check_years(column: &Column, array: &mut ArrayRef, failures: &mut Vec<Failure>) -> Result<()> {
    let Some(times) = array.as_primitive_opt::<TimestampMicrosecondType>() else { return Ok(()) };
    if times.values().iter().all(|micros| VALID_MICROS.contains(micros)) {
        return Ok(());
    }
    let outside = BooleanArray::from_unary(times, |micros| !VALID_MICROS.contains(&micros));
    for row in outside.values().set_indices().filter(|row| times.is_valid(*row)) {
        let year = 1970 + times.value(row).div_euclid(31_556_952_000_000);
        let fault = "is outside the years 1 to 9999; check its unit or its `format`";
        failures.push((row, format!("column `{}`: a time around the year {year} {fault}", column.name)));
    }
    *array = nullif(array, &outside)?;
    Ok(())
}

fn check_required(layout: &Layout, columns: &[ArrayRef], wanted: &[bool], failures: &mut Vec<Failure>) {
    let stream = layout.stream();
    for (at, role) in layout.required() {
        let Some(nulls) = columns[at].nulls().filter(|nulls| nulls.null_count() > 0) else { continue };
        let column = &stream.columns[at];
        let fix = match column.computed {
            Some(_) => "its `sql` gave null".to_owned(),
            None => format!("give every row a value for `{}`, or name the right field with `from`", path_of(column)),
        };
        let reason =
            format!("column `{}` is missing or null, but it is {role} of `{}`; {fix}", column.name, stream.name);
        failures.extend((!nulls.inner()).set_indices().filter(|row| wanted[*row]).map(|row| (row, reason.clone())));
    }
}
