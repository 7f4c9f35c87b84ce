//! From a table's changes to the rows of a feed or a route: filtered, cut to their columns, and signed.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray, UInt32Array, new_null_array,
};
use arrow::compute::{concat_batches, filter_record_batch, is_not_null, nullif, or_kleene, take_record_batch};
use arrow::datatypes::{DataType, Schema};
use hashbrown::HashMap;

use super::changes::{Piece, TableRows};
use crate::pipeline::{FEED_COLUMNS, Outlet, ROUTE_COLUMNS};
use crate::{Result, codec};

/// The columns that go before others, and then those.
fn prefixed(first: impl IntoIterator<Item = (&'static str, ArrayRef)>, rows: &RecordBatch) -> Result<RecordBatch> {
    let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
    let first = first.into_iter().map(|(name, column)| (name, column, true));
    let rest = names.zip(rows.columns()).map(|(name, column)| (name, Arc::clone(column), true));
    Ok(RecordBatch::try_from_iter_with_nullable(first.chain(rest))?)
}

/// `rows` under an epoch, of which the first `gone` are retractions.
pub fn signed(epoch: u64, rows: &RecordBatch, gone: usize) -> Result<RecordBatch> {
    let signs = Int64Array::from_iter_values((0..rows.num_rows()).map(|row| if row < gone { -1 } else { 1 }));
    let epochs = Int64Array::from_value(epoch as i64, rows.num_rows());
    prefixed(FEED_COLUMNS.into_iter().zip([Arc::new(epochs) as ArrayRef, Arc::new(signs)]), rows)
}

/// `rows` with nothing but nulls in those that are `hidden`.
fn blanked(rows: &RecordBatch, hidden: &BooleanArray) -> Result<RecordBatch> {
    let fields = rows.schema_ref().fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
    let columns = rows.columns().iter().map(|column| nullif(column, hidden)).collect::<Result<_, _>>()?;
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields.collect::<Vec<_>>())), columns)?)
}

/// What a route makes of rows. A feed takes them as they are.
///
/// A row on which `where` fails may or may not be the destination's, so that is told of it but not given its values.
fn routed(outlet: &Outlet, TableRows { batch, ids }: &TableRows, is_replay: bool) -> Result<RecordBatch> {
    let Some(route) = &outlet.route else { return Ok(batch.clone()) };
    let passed = route.filter.as_ref().filter(|_| !ids.is_empty()).map(|filter| filter.evaluate(batch));
    let (mut chosen, mut errors) = (batch.project(&route.columns)?, new_null_array(&DataType::Utf8, ids.len()));
    if let Some(failures @ [(_, cause), ..]) = passed.as_ref().map(|passed| &passed.failures[..]) {
        let (name, count) = (&outlet.name, failures.len());
        tracing::warn!("the route `{name}` gives `_error` for {count} rows on which its `where` fails: {cause}");
        let mut causes = vec![None; ids.len()];
        failures.iter().for_each(|(row, cause)| causes[*row] = Some(cause.as_str()));
        errors = Arc::new(StringArray::from(causes));
        chosen = blanked(&chosen, &is_not_null(&errors)?)?;
    }
    let added: [ArrayRef; 4] = [
        Arc::new(StringArray::from_iter_values(ids.iter().map(|id| hex::encode(id.to_be_bytes())))),
        Arc::clone(batch.column(route.time)),
        Arc::new(BooleanArray::from(vec![is_replay; ids.len()])),
        Arc::clone(&errors),
    ];
    let rows = prefixed(ROUTE_COLUMNS.into_iter().zip(added), &chosen)?;
    let Some(passed) = passed else { return Ok(rows) };
    Ok(filter_record_batch(&rows, &or_kleene(passed.values.as_boolean(), &is_not_null(&errors)?)?)?)
}

/// The places of the rows that no row of the other sign cancels; the first `gone` rows are retractions.
fn uncancelled(rows: &RecordBatch, gone: usize) -> Result<Vec<u32>> {
    let mut encoded = codec::Rows::default();
    encoded.encode(None, &rows.columns().iter().collect::<Vec<_>>(), rows.num_rows())?;
    let sign = |row: usize| if row < gone { -1 } else { 1 };
    let mut sums: HashMap<&[u8], i64> = HashMap::with_capacity(rows.num_rows());
    encoded.iter().enumerate().for_each(|(row, bytes)| *sums.entry(bytes).or_default() += sign(row));
    let mut kept = Vec::new();
    for (row, bytes) in encoded.iter().enumerate() {
        if let Some(sum) = sums.get_mut(bytes).filter(|sum| sum.signum() == sign(row)) {
            *sum -= sign(row);
            kept.push(row as u32);
        }
    }
    Ok(kept)
}

/// The rows that an outlet gives for a piece, if any: retractions first.
pub fn of_piece(outlet: &Outlet, epoch: u64, piece: &Piece, is_replay: bool) -> Result<Option<RecordBatch>> {
    let (gone, came) = (routed(outlet, &piece.gone, is_replay)?, routed(outlet, &piece.came, is_replay)?);
    let (rows, gone) = match (gone.num_rows(), came.num_rows()) {
        (0, _) => (came, 0),
        (count, 0) => (gone, count),
        (count, _) => {
            let both = concat_batches(came.schema_ref(), [&gone, &came])?;
            let kept = uncancelled(&both, count)?;
            let gone = kept.partition_point(|&row| (row as usize) < count);
            (take_record_batch(&both, &UInt32Array::from(kept))?, gone)
        }
    };
    (rows.num_rows() > 0).then(|| signed(epoch, &rows, gone)).transpose()
}
