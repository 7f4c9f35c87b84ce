//! `COPY … TO STDOUT`, which gives an answer as lines of text or CSV.

use std::sync::Arc;

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use pgwire::messages::copy::{CopyData, CopyOutResponse};

use super::command::spell;
use super::fault::{Outcome, unsupported};
use super::types::Column;
use super::wire::Output;
use crate::sql::Places;

const FORM: &str = "write COPY (query) TO STDOUT, or psql's \\copy; the options are FORMAT text or csv, HEADER, \
                    DELIMITER of one sign, and NULL";
const LONGEST_NULL: usize = 100;

pub struct CopyOut {
    pub sql: Arc<str>,
    is_csv: bool,
    has_header: bool,
    delimiter: u8,
    null: String,
}

impl CopyOut {
    /// `tokens` follow the word `copy`.
    pub fn read(tokens: &[TokenWithSpan], places: &mut Places) -> Outcome<Self> {
        let to = tokens.windows(2).rposition(|pair| spell(&pair[0]) == "to" && spell(&pair[1]) == "stdout");
        let (source, rest) = tokens.split_at(to.ok_or_else(|| unsupported(FORM))?);
        let sql = match (source.iter().position(|token| *token == Token::LParen), source) {
            (None, table) => format!("select * from {}", places.text_of(table)),
            (Some(open), [inside @ .., close]) if *close == Token::RParen => {
                match (places.text_of(&inside[..open]), places.text_of(&inside[open + 1..])) {
                    ("", query) => query.to_owned(),
                    (table, columns) => format!("select {columns} from {table}"),
                }
            }
            _ => return Err(unsupported(FORM)),
        };
        Self::with_options(sql.into(), &rest[2..]).ok_or_else(|| unsupported(FORM))
    }

    /// Takes them in brackets, and as in `with csv header null as ''`.
    fn with_options(sql: Arc<str>, tokens: &[TokenWithSpan]) -> Option<Self> {
        let says_something = |token: &&TokenWithSpan| match token.token {
            Token::Word(_) => !["with", "as"].contains(&spell(token).as_str()),
            _ => ![Token::LParen, Token::RParen, Token::Comma].contains(&token.token),
        };
        let mut words = tokens.iter().filter(says_something).map(spell).peekable();
        let (mut format, mut has_header, mut delimiter, mut null) = (None, false, None, None);
        while let Some(word) = words.next() {
            match word.as_str() {
                "csv" => format = Some(word),
                "format" => format = Some(words.next().filter(|format| ["text", "csv"].contains(&format.as_str()))?),
                "header" => {
                    words.next_if(|value| ["true", "on", "1"].contains(&value.as_str()));
                    has_header = words.next_if(|value| ["false", "off", "0"].contains(&value.as_str())).is_none();
                }
                "delimiter" => match words.next()?.as_bytes() {
                    &[sign] if !sign.is_ascii_alphanumeric() && !b"\"\\.\r\n".contains(&sign) => delimiter = Some(sign),
                    _ => return None,
                },
                "null" => null = Some(words.next().filter(|text| text.len() <= LONGEST_NULL)?),
                "encoding" => words.next_if(|name| name.replace('-', "").eq_ignore_ascii_case("utf8")).map(drop)?,
                _ => return None,
            }
        }
        let is_csv = format.as_deref() == Some("csv");
        let (usual_delimiter, usual_null) = if is_csv { (b',', "") } else { (b'\t', "\\N") };
        let (delimiter, null) = (delimiter.unwrap_or(usual_delimiter), null.unwrap_or(usual_null.into()));
        let is_distinct = !null.contains([char::from(delimiter), '\r', '\n', '"']);
        is_distinct.then_some(Self { sql, is_csv, has_header, delimiter, null })
    }

    /// Sends what comes before the rows.
    pub fn begin(&self, columns: &[Column], output: &mut Output) -> Outcome {
        output.put(CopyOutResponse::new(0, columns.len() as i16, vec![0; columns.len()]))?;
        if self.has_header {
            let mut line = Vec::new();
            let name = |column: usize, out: &mut Vec<u8>| {
                out.extend(columns[column].name.bytes());
                true
            };
            self.write_line(columns.len(), name, &mut line);
            output.put(CopyData::new(line.into()))?;
        }
        Ok(())
    }

    /// `value` appends a column's text, or returns false if it is null.
    pub fn write_line(&self, columns: usize, mut value: impl FnMut(usize, &mut Vec<u8>) -> bool, out: &mut Vec<u8>) {
        let mut text = Vec::new();
        for column in 0..columns {
            out.extend((column > 0).then_some(self.delimiter));
            text.clear();
            match value(column, &mut text) {
                false => out.extend(self.null.bytes()),
                // Alone on its line, `\.` would end the data.
                true if self.is_csv => self.quote(&text, columns == 1 && text == b"\\.", out),
                true => self.escape(&text, out),
            }
        }
        out.push(b'\n');
    }

    fn quote(&self, text: &[u8], always: bool, out: &mut Vec<u8>) {
        let is_special = |byte: &u8| *byte == self.delimiter || b"\"\r\n".contains(byte);
        let quote = (always || text == self.null.as_bytes() || text.iter().any(is_special)).then_some(b'"');
        out.extend(quote);
        out.extend(text.iter().flat_map(|&byte| (byte == b'"').then_some(byte).into_iter().chain([byte])));
        out.extend(quote);
    }

    fn escape(&self, text: &[u8], out: &mut Vec<u8>) {
        for &byte in text {
            match byte {
                0x08..=0x0d => out.extend([b'\\', b"btnvfr"[usize::from(byte - 0x08)]]),
                _ if byte == b'\\' || byte == self.delimiter => out.extend([b'\\', byte]),
                _ => out.push(byte),
            }
        }
    }
}
