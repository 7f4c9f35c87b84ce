//! Knows a look-up again by its text, which saves parsing it: that would be a third of its cost.
//!
//! A text is cut into a *frame* and the plain constants in its holes. The cut is rough, so it is never trusted alone.
//! A hole may be filled anew only where the parser found that very constant, and all others must stay as they were.

use std::collections::HashMap;

use datafusion::sql::sqlparser::tokenizer::Location;

use super::lift::{Lookup, typed};

const HOLE: char = '\0';
/// Of one frame, the latest forms are kept. They differ in constants that are not compared, such as a limit.
const FORMS_OF_A_FRAME: usize = 8;

pub struct Cut<'a> {
    frame: String,
    /// Where each constant begins, and its digits or its text without the quotes.
    holes: Vec<(Location, &'a str)>,
}

/// Look-ups by their frames, each with a `T`.
pub struct Frames<T>(HashMap<String, Vec<Form<T>>>);

struct Form<T> {
    lookup: Lookup,
    fillings: Vec<Filling>,
    with: T,
}

enum Filling {
    Same(String),
    /// It is this constant of this test.
    Compared(usize, usize),
}

impl<'a> Cut<'a> {
    pub fn new(sql: &'a str) -> Option<Self> {
        let (mut frame, mut holes) = (String::with_capacity(sql.len()), Vec::new());
        let (mut rest, mut place) = (Some(sql).filter(|sql| !sql.contains([HOLE, '\\']))?, Location::new(1, 1));
        while let Some(first) = rest.chars().next() {
            let is_word = |c: char| c.is_alphanumeric() || c == '_' || c == '.';
            let length = match first {
                '\'' | '"' => rest[1..].find(first)? + 2,
                _ => rest.find(|c| !is_word(c)).unwrap_or(rest.len()).max(first.len_utf8()),
            };
            let piece = &rest[..length];
            rest = &rest[length..];
            if first == '\'' {
                frame.extend([first, HOLE, first]);
                holes.push((place, &piece[1..length - 1]));
            } else if piece.bytes().all(|byte| byte.is_ascii_digit()) {
                frame.push(HOLE);
                holes.push((place, piece));
            } else {
                frame.push_str(piece);
            }
            for c in piece.chars() {
                place = if c == '\n' {
                    Location::new(place.line + 1, 1)
                } else {
                    Location::new(place.line, place.column + 1)
                };
            }
        }
        Some(Self { frame, holes })
    }
}

impl<T> Default for Frames<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Clone> Frames<T> {
    /// `lookup` is what the parser made of the text.
    pub fn remember(&mut self, cut: Cut, lookup: Lookup, with: T) {
        let filling = |&(place, text): &(Location, &str)| {
            let is_here = |written: &(Location, String)| written.0 == place && written.1 == text;
            let compared = lookup.tests.iter().enumerate().find_map(|(number, test)| {
                let constant = test.constants.iter().position(|it| it.written.as_deref().is_some_and(is_here))?;
                Some(Filling::Compared(number, constant))
            });
            compared.unwrap_or_else(|| Filling::Same(text.to_owned()))
        };
        let (fillings, forms) = (cut.holes.iter().map(filling).collect(), self.0.entry(cut.frame).or_default());
        forms.truncate(FORMS_OF_A_FRAME - 1);
        forms.insert(0, Form { lookup, fillings, with });
    }

    pub fn recall(&self, cut: &Cut) -> Option<(Lookup, T)> {
        let holes = || cut.holes.iter().map(|(_, text)| *text);
        let differs = |(filling, text): (&Filling, &str)| matches!(filling, Filling::Same(same) if same != text);
        let form = self.0.get(&cut.frame)?.iter().find(|form| !form.fillings.iter().zip(holes()).any(differs))?;
        let mut lookup = form.lookup.clone();
        for (filling, text) in form.fillings.iter().zip(holes()) {
            if let Filling::Compared(test, constant) = *filling {
                let value = &mut lookup.tests[test].constants[constant].value;
                *value = typed(text, &value.data_type())?;
            }
        }
        Some((lookup, form.with.clone()))
    }
}
