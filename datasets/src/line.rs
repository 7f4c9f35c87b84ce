//! JSON Lines written piece by piece, several times faster than through `fmt`.

use std::io::{self, Write};

const FLUSH_BYTES: usize = 1 << 16;

/// A buffer before a writer. The caller supplies the punctuation, and text that is already escaped.
pub(crate) struct Lines<W> {
    out: W,
    buffer: Vec<u8>,
    count: u64,
}

impl<W: Write> Lines<W> {
    pub fn new(out: W) -> Self {
        Self { out, buffer: Vec::with_capacity(FLUSH_BYTES + 1024), count: 0 }
    }

    #[inline]
    pub fn text(&mut self, text: &str) -> &mut Self {
        self.buffer.extend_from_slice(text.as_bytes());
        self
    }

    #[inline]
    pub fn int(&mut self, value: i64) -> &mut Self {
        self.text(itoa::Buffer::new().format(value))
    }

    /// The lowest `DIGITS` hexadecimal digits of `bits`.
    #[inline]
    pub fn hex<const DIGITS: usize>(&mut self, bits: u64) -> &mut Self {
        let digits: [u8; DIGITS] =
            std::array::from_fn(|place| b"0123456789abcdef"[(bits >> (4 * place)) as usize & 15]);
        self.buffer.extend_from_slice(&digits);
        self
    }

    /// A count of hundredths, which must not be negative, as a decimal number.
    pub fn cents(&mut self, cents: i64) -> &mut Self {
        self.int(cents / 100).text(".").int(cents / 10 % 10).int(cents % 10)
    }

    pub fn end_line(&mut self) -> io::Result<()> {
        self.buffer.push(b'\n');
        self.count += 1;
        if self.buffer.len() >= FLUSH_BYTES {
            self.out.write_all(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }

    /// Writes what is left and returns the number of lines.
    pub fn finish(mut self) -> io::Result<u64> {
        self.out.write_all(&self.buffer)?;
        Ok(self.count)
    }
}
