//! One pass over a correction's inputs, on several threads, that checks every row and hands it on by day.

use std::collections::BTreeMap;
use std::fs::File;
use std::panic::resume_unwind;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use chrono::NaiveDate;
use parking_lot::Mutex;

use super::inputs::{Content, Input};
use super::request::Correction;
use super::ticket::Ticket;
use super::uploads::sha256_of_file;
use crate::decode::{Block, Decoded, Fields, Mark, Reader, decode_batch};
use crate::engine::Engine;
use crate::query::Answer;
use crate::spool::split_by_day;
use crate::{Error, Result};

const MOST_DAYS_NAMED: usize = 10;

/// The rows of each stream and day.
pub(super) type Counts = BTreeMap<(usize, NaiveDate), u64>;

/// Gives `take` the stream, the day and the rows, from any thread. Whatever it was given is of no use after an error.
pub(super) fn read_all(
    engine: &Engine,
    ticket: &Ticket,
    correction: &Correction,
    inputs: &[Input],
    take: impl Fn(usize, NaiveDate, RecordBatch) -> Result<()> + Sync,
) -> Result<Counts> {
    let cursors =
        inputs.iter().map(|input| Cursor { input, state: Mutex::new(State::Unopened), seen: Mutex::default() });
    let pass = Pass {
        engine,
        ticket,
        correction,
        take,
        cursors: cursors.collect(),
        next_input: AtomicUsize::new(0),
        has_failed: AtomicBool::new(false),
        inside: Mutex::default(),
        outside: Mutex::default(),
    };
    on_threads(engine, || pass.work().inspect_err(|_| pass.has_failed.store(true, Ordering::Relaxed)))?;
    pass.cursors.iter().try_for_each(|cursor| cursor.check_whole(engine))?;
    pass.check_outside()?;
    Ok(pass.inside.into_inner())
}

/// Runs `work` on as many threads as are worth having, and returns once all have.
pub(super) fn on_threads(engine: &Engine, work: impl Fn() -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let others: Vec<_> = (1..engine.threads()).map(|_| scope.spawn(&work)).collect();
        let own = work();
        others.into_iter().map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic))).fold(own, Result::and)
    })
}

struct Pass<'a, F> {
    engine: &'a Engine,
    ticket: &'a Ticket,
    correction: &'a Correction,
    take: F,
    cursors: Vec<Cursor<'a>>,
    next_input: AtomicUsize,
    has_failed: AtomicBool,
    inside: Mutex<Counts>,
    outside: Mutex<BTreeMap<NaiveDate, u64>>,
}

impl<F: Fn(usize, NaiveDate, RecordBatch) -> Result<()>> Pass<'_, F> {
    /// Only one thread at a time can cut an input, and for Parquet that is most of the work. So each takes inputs
    /// of its own while there are any, and only then joins in on the others.
    fn work(&self) -> Result<()> {
        let own = std::iter::from_fn(|| self.cursors.get(self.next_input.fetch_add(1, Ordering::Relaxed)));
        for cursor in own.chain(&self.cursors) {
            while !self.has_failed.load(Ordering::Relaxed)
                && let Some(piece) = cursor.next(self.engine)?
            {
                self.ticket.go_on()?;
                let Input { stream, origin, .. } = cursor.input;
                let decoded = match piece {
                    Piece::Block(block) => block.decode()?,
                    Piece::Batch(batch) => decode_batch(&self.engine.pipeline(), *stream, &origin.name, &batch)?,
                };
                self.accept(cursor, decoded)?;
            }
        }
        Ok(())
    }

    fn accept(&self, cursor: &Cursor, decoded: Decoded) -> Result<()> {
        let stream = cursor.input.stream;
        if let Some(row) = decoded.rejected.first() {
            let (origin, reason) = (&row.origin, &row.reason);
            return Err(Error::Refused(format!(
                "a row cannot be read, and a correction is taken whole: {origin}: {reason}"
            )));
        }
        let read = cursor.seen.lock().add(&decoded);
        let times = decoded.rows.column(self.engine.pipeline().streams[stream].time);
        let days = self.engine.zone().days(times.as_primitive::<TimestampMicrosecondType>().values());
        let mut trimmed = 0;
        for (day, rows) in split_by_day(&decoded.rows, &days.into())? {
            let day = day.and_then(NaiveDate::from_epoch_days).unwrap_or(NaiveDate::MAX);
            let count = rows.num_rows() as u64;
            if (self.correction.day..=self.correction.last_day()).contains(&day) {
                *self.inside.lock().entry((stream, day)).or_default() += count;
                // Once the refusal is certain, reading goes on only to count.
                if self.outside.lock().is_empty() {
                    (self.take)(stream, day, rows)?;
                }
            } else if self.correction.trim {
                trimmed += count;
            } else {
                *self.outside.lock().entry(day).or_default() += count;
            }
        }
        self.ticket.count_rows(self.engine, read, trimmed)
    }

    fn check_outside(&self) -> Result<()> {
        let outside = self.outside.lock();
        if outside.is_empty() {
            return Ok(());
        }
        let mut days: Vec<_> =
            outside.iter().take(MOST_DAYS_NAMED).map(|(day, rows)| format!("{rows} on {day}")).collect();
        if outside.len() > MOST_DAYS_NAMED {
            days.push(format!("others on {} more days", outside.len() - MOST_DAYS_NAMED));
        }
        let (first, last) = (self.correction.day, self.correction.last_day());
        Err(Error::Refused(format!(
            "rows lie outside {} in {}: {}, against {} inside; check --day and --to, or leave those rows out with --trim",
            if first == last { first.to_string() } else { format!("{first} to {last}") },
            self.engine.pipeline().timezone,
            days.join(", "),
            self.inside.lock().values().sum::<u64>(),
        )))
    }
}

/// How far one input has been read.
struct Cursor<'a> {
    input: &'a Input,
    state: Mutex<State>,
    seen: Mutex<Seen>,
}

enum State {
    Unopened,
    File(Box<Reader<File>>),
    Query(Box<Answer>),
    Ended,
}

enum Piece {
    Block(Block),
    Batch(RecordBatch),
}

#[derive(Default)]
struct Seen {
    rows: u64,
    fields: Fields,
    end: Option<Mark>,
}

impl Cursor<'_> {
    fn next(&self, engine: &Engine) -> Result<Option<Piece>> {
        let mut state = self.state.lock();
        // It stays ended after an error, so that no other thread reads on.
        let mut reading = match std::mem::replace(&mut *state, State::Ended) {
            State::Unopened => self.open(engine)?,
            reading => reading,
        };
        let piece = match &mut reading {
            State::File(reader) => reader.next_block()?.map(|block| {
                self.seen.lock().end = Some(block.mark());
                Piece::Block(block)
            }),
            State::Query(answer) => answer.next().transpose()?.map(Piece::Batch),
            State::Unopened | State::Ended => None,
        };
        if piece.is_some() {
            *state = reading;
        }
        Ok(piece)
    }

    fn open(&self, engine: &Engine) -> Result<State> {
        if let (Content::File(path), Some(listed)) = (&self.input.content, &self.input.listed) {
            listed.check_sha256(&self.input.origin.name, &sha256_of_file(path)?)?;
        }
        Ok(match &self.input.content {
            Content::Upload(path) | Content::File(path) => State::File(Box::new(self.reader(engine, path)?)),
            Content::Sql(sql) => State::Query(Box::new(engine.query(sql)?)),
        })
    }

    fn reader(&self, engine: &Engine, path: &Path) -> Result<Reader<File>> {
        let Input { stream, origin, .. } = self.input;
        let file = File::open(path).map_err(|error| Error::Input(format!("cannot read {}: {error}", origin.name)))?;
        Reader::open_file(&engine.pipeline(), *stream, origin.clone(), file, engine.scratch())
    }

    /// What can only be told of an input once all of it is read.
    fn check_whole(&self, engine: &Engine) -> Result<()> {
        let (seen, name) = (self.seen.lock(), &self.input.origin.name);
        let stream = &engine.pipeline().streams[self.input.stream];
        let absent = seen.fields.absent_columns(stream);
        if seen.rows > 0 && !absent.is_empty() {
            return Err(Error::Refused(format!("{name} lacks a declared column: {}", absent.join("\n"))));
        }
        let Some(listed) = &self.input.listed else { return Ok(()) };
        let records = match (&self.input.content, seen.end) {
            // A manifest counts records, and here a record makes several rows.
            (Content::Upload(path) | Content::File(path), Some(end)) if stream.unnest.is_some() => {
                self.reader(engine, path)?.skip_known(&[end])?
            }
            _ => seen.rows,
        };
        listed.check_rows(name, records)
    }
}

impl Seen {
    /// Gives the rows read.
    fn add(&mut self, decoded: &Decoded) -> u64 {
        self.fields.absorb(Fields::of(decoded));
        let rows = (decoded.rows.num_rows() + decoded.filtered.num_rows()) as u64;
        self.rows += rows;
        rows
    }
}
