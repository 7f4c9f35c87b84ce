//! From a batch of one stream's events to what they add to a rollup.

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, Decimal128Array, Int64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{Decimal128Type, Int64Type};

use super::Input;
use crate::sql::Expression;

/// The rollup's SQL specialised to the events of one stream.
#[derive(Debug)]
pub struct Feed {
    pub stream: usize,
    pub inputs: Vec<Input>,
    pub(super) tests: Vec<Test>,
    /// The last test of `where`.
    pub(super) filter: Option<usize>,
    pub(super) keys: Vec<Expression>,
    pub(super) addends: Vec<Addend>,
    pub(super) members: Vec<Member>,
}

/// A condition, asked only of the events that passed an earlier test.
#[derive(Debug)]
pub(super) struct Test {
    pub after: Option<usize>,
    pub condition: Expression,
}

/// What the events that pass `test` add to a lane: `value`, or else one.
#[derive(Debug)]
pub(super) struct Addend {
    pub lane: usize,
    pub test: Option<usize>,
    pub value: Option<(Expression, Half)>,
}

/// What the events that pass `test` put in a set.
#[derive(Debug)]
pub(super) struct Member {
    pub set: usize,
    pub test: Option<usize>,
    pub value: Expression,
}

/// The part of a value that goes to a lane. A long decimal is split at 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Half {
    Whole,
    Low,
    High,
}

/// What a batch of events adds to a rollup. Every array has one entry for each event.
pub struct Contribution {
    /// The events that count; `None` for all. An event in `failures` is never kept.
    pub keep: Option<BooleanBuffer>,
    pub keys: Vec<ArrayRef>,
    /// The lanes that are not zero throughout, by ascending number.
    pub lanes: Vec<(usize, Lane)>,
    /// For some sets, the values and the events that put theirs in; `None` for all that count. None of those is null.
    pub values: Vec<(usize, ArrayRef, Option<BooleanBuffer>)>,
    /// Events on which an expression failed, with a cause that depends on that event alone.
    pub failures: Vec<(usize, String)>,
}

/// What each event adds to one lane. A null adds nothing.
pub enum Lane {
    One,
    Flag(BooleanBuffer),
    Int(Int64Array),
    /// Each value is below 2^64 in size, so that no sum of them overflows.
    Wide(Decimal128Array),
}

impl Feed {
    /// `inputs` holds one array for each of `self.inputs`.
    pub fn evaluate(&self, inputs: &[ArrayRef], events: usize) -> Contribution {
        let mut failures = Vec::new();
        let mut evaluate = |expression: &Expression, wanted: Option<&BooleanBuffer>| {
            let evaluated = expression.evaluate_where(|input| inputs[input].clone(), events, wanted);
            failures.extend(evaluated.failures);
            evaluated.values
        };

        let mut passed: Vec<BooleanBuffer> = Vec::with_capacity(self.tests.len());
        for Test { after, condition } in &self.tests {
            let asked = after.map(|test| &passed[test]);
            passed.push(true_among(&evaluate(condition, asked), asked));
        }
        let kept = self.filter.map(|test| &passed[test]);
        let keys = self.keys.iter().map(|key| evaluate(key, kept)).collect();
        let lane = |Addend { lane, test, value }: &Addend| {
            let wanted = test.map(|test| &passed[test]);
            // `keep` already says which events pass `where`.
            let only = wanted.filter(|_| *test != self.filter);
            match value {
                Some((value, half)) => (*lane, value_lane(&evaluate(value, wanted), *half, only)),
                None => (*lane, only.cloned().map_or(Lane::One, Lane::Flag)),
            }
        };
        let lanes = self.addends.iter().map(lane).collect();
        let member = |Member { set, test, value }: &Member| {
            let wanted = test.map(|test| &passed[test]);
            let values = evaluate(value, wanted);
            let present = NullBuffer::union(values.nulls(), wanted.cloned().map(NullBuffer::new).as_ref());
            (*set, values, present.map(NullBuffer::into_inner))
        };
        let values = self.members.iter().map(member).collect();

        // The sort is stable, so an event's cause is its first in the order of evaluation.
        failures.sort_by_key(|(event, _)| *event);
        failures.dedup_by_key(|(event, _)| *event);
        let keep = without(kept.cloned(), &failures, events).filter(|keep| keep.count_set_bits() < events);
        Contribution { keep, keys, lanes, values, failures }
    }
}

/// Takes those that failed out of `kept`, which is `None` for all of `rows`.
pub(super) fn without(kept: Option<BooleanBuffer>, failures: &[(usize, String)], rows: usize) -> Option<BooleanBuffer> {
    if failures.is_empty() {
        return kept;
    }
    let mut sound = BooleanBufferBuilder::new(rows);
    sound.append_buffer(&kept.unwrap_or_else(|| BooleanBuffer::new_set(rows)));
    failures.iter().for_each(|(row, _)| sound.set_bit(*row, false));
    Some(sound.finish())
}

/// The rows, of those that were `asked`, whose answer is true rather than false or null.
pub(super) fn true_among(answers: &ArrayRef, asked: Option<&BooleanBuffer>) -> BooleanBuffer {
    let masks = answers.nulls().map(NullBuffer::inner).into_iter().chain(asked);
    masks.fold(answers.as_boolean().values().clone(), |rows, mask| &rows & mask)
}

fn value_lane(values: &ArrayRef, half: Half, only: Option<&BooleanBuffer>) -> Lane {
    let nulls = NullBuffer::union(values.nulls(), only.cloned().map(NullBuffer::new).as_ref());
    if let Some(integers) = values.as_primitive_opt::<Int64Type>() {
        return Lane::Int(Int64Array::new(integers.values().clone(), nulls));
    }
    let decimals = values.as_primitive::<Decimal128Type>().values();
    match half {
        Half::Whole => Lane::Wide(Decimal128Array::new(decimals.clone(), nulls)),
        Half::Low => {
            Lane::Wide(Decimal128Array::new(decimals.iter().map(|&value| i128::from(value as u64)).collect(), nulls))
        }
        Half::High => Lane::Int(Int64Array::new(decimals.iter().map(|&value| (value >> 64) as i64).collect(), nulls)),
    }
}
