//! The source's imports, against the table of parts in `docs/architecture.md`.

use std::fs;
use std::path::Path;

use trueup_harness::launcher::files_under;

use crate::support::Must;

/// The names that follow `crate::`, alone or first in each item of a braced list.
fn imports(code: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for path in code.split("crate::").skip(1) {
        let (mut depth, mut starts) = (0, Vec::new());
        for (at, character) in path.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => starts.push(at + 1),
                _ => {}
            }
        }
        let items = [0].into_iter().chain(starts).map(|start| path[start..].trim_start());
        names.extend(items.filter_map(|item| item.split(|next: char| !next.is_alphanumeric() && next != '_').next()));
    }
    names.retain(|name| !name.is_empty());
    names
}

#[test]
fn imports_run_downwards() {
    assert_eq!(imports("use crate::{a::{b, c}, D}; crate::e::f(g, h)"), ["a", "D", "e"]);
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join("docs/architecture.md")).must();
    let cells = page.lines().filter_map(|row| row.strip_prefix("| ")?.split('|').next());
    let parts: Vec<_> = cells.flat_map(|cell| cell.split('`')).filter_map(|name| name.strip_prefix("src/")).collect();

    let mut breaches = Vec::new();
    for file in files_under(&root.join("src")) {
        let module = file.strip_prefix(root.join("src")).must().with_extension("");
        let names: Vec<_> = module.iter().filter_map(|name| name.to_str()).collect();
        let is_test = names.iter().any(|name| ["tests", "mutation"].contains(name));
        if is_test || ["lib", "main"].contains(&names[0]) {
            continue;
        }
        let place = parts.iter().position(|part| *part == names[0]);
        let allowed = &parts[place.unwrap_or_else(|| panic!("the table lacks `src/{}`", names[0]))..];
        let text = fs::read_to_string(&file).must();
        let code = text.lines().take_while(|line| *line != "mod tests {");
        let code: String = code.filter(|line| !line.trim_start().starts_with("//")).collect();
        let is_breach = |name: &&str| !allowed.contains(name) && !["Error", "Result"].contains(name);
        breaches.extend(imports(&code).into_iter().filter(is_breach).map(|name| format!("{module:?} imports {name}")));
    }
    assert!(breaches.is_empty(), "{breaches:#?}");
}
