//! A durable list of what has been taken up from a watched place: a line for each.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

pub struct Taken {
    note: File,
    lines: HashSet<String>,
}

impl Taken {
    pub fn open(folder: &Path, name: &str) -> io::Result<Self> {
        let mut note = File::options().read(true).append(true).create(true).open(folder.join(name))?;
        File::open(folder)?.sync_all()?;
        let mut text = Vec::new();
        note.read_to_end(&mut text)?;
        Ok(Self { note, lines: String::from_utf8_lossy(&text).lines().map(str::to_owned).collect() })
    }

    pub fn has(&self, line: &str) -> bool {
        self.lines.contains(line)
    }

    pub fn add(&mut self, line: String) -> io::Result<()> {
        // The line break comes first, so that a line torn by a crash does not spoil the next.
        self.note.write_all(format!("\n{line}").as_bytes())?;
        self.note.sync_data()?;
        self.lines.insert(line);
        Ok(())
    }
}
