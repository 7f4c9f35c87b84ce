//! Arrays that a client writes as text.

use super::fault::{Fault, INVALID_TEXT, Outcome};

/// The items of `{a,"b c",NULL}`.
pub fn array_items(text: &str) -> Outcome<Vec<Option<String>>> {
    let wrong = || Fault::new(INVALID_TEXT, "an array has one dimension here, and is written like {1,2,3}");
    let inside = text.trim().strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).ok_or_else(wrong)?.trim();
    let (mut items, mut item, mut is_quoted, mut was_quoted) = (Vec::new(), String::new(), false, false);
    let mut characters = inside.chars().chain((!inside.is_empty()).then_some(','));
    while let Some(character) = characters.next() {
        match character {
            '\\' => item.extend(characters.next()),
            '"' => (is_quoted, was_quoted) = (!is_quoted, true),
            _ if is_quoted => item.push(character),
            '{' | '}' => return Err(wrong()),
            ',' => {
                let whole = if was_quoted { &item } else { item.trim_end() };
                items.push((was_quoted || !whole.eq_ignore_ascii_case("null")).then(|| whole.to_owned()));
                (item, was_quoted) = (String::new(), false);
            }
            _ if character.is_whitespace() && (was_quoted || item.is_empty()) => {}
            _ => item.push(character),
        }
    }
    if is_quoted || !item.is_empty() { Err(wrong()) } else { Ok(items) }
}
