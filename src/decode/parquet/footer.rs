//! A first look at a Parquet footer or page header. The library believes the counts in them: one that is huge makes an
//! allocation fail, and a deep schema overflows the stack. Either would end the process, so neither can be caught later.

use crate::decode::MAX_NESTING;

/// The kinds of value in Thrift's compact protocol.
const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I32: u8 = 5;
const I64: u8 = 6;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
const LIST: u8 = 9;
const SET: u8 = 10;
const STRUCT: u8 = 12;
/// The kinds of the first fields of `FileMetaData` and `SchemaElement`, which the library reads by number alone.
const FILE_FIELDS: [u8; 4] = [I32, LIST, I64, LIST];
const ELEMENT_FIELDS: [u8; 10] = [I32, I32, I32, BINARY, I32, I32, I32, I32, I32, STRUCT];
const SCHEMA: i64 = 2;
const CHILDREN: i64 = 5;
const PAGE_FIELDS: [u8; 8] = [I32, I32, I32, I32, STRUCT, STRUCT, STRUCT, STRUCT];
const UNCOMPRESSED_SIZE: i64 = 2;
const DATA_HEADER: i64 = 5;
const DICTIONARY_HEADER: i64 = 7;
const DATA_HEADER_V2: i64 = 8;
const DEFINITION_LEVELS: i64 = 5;
const REPETITION_LEVELS: i64 = 6;
const IS_COMPRESSED: i64 = 7;
const DEEPEST_THRIFT: usize = 16;

pub fn check(footer: &[u8]) -> Result<(), String> {
    let mut children = Vec::new();
    let walked = Thrift(footer).fields(&FILE_FIELDS, |file, number, kind| match number {
        SCHEMA => (0..file.list()?.0).try_for_each(|_| file.children().map(|count| children.push(count))),
        _ => file.skip(kind, 0),
    });
    walked.ok_or("its footer cannot be read")?;
    // For each group that is open, the children that are yet to come.
    let mut open: Vec<u64> = Vec::new();
    for count in &children {
        open.last_mut().into_iter().for_each(|left| *left -= 1);
        open.push(*count);
        if open.len() > MAX_NESTING + 1 {
            return Err(format!("it is nested more than {MAX_NESTING} deep"));
        }
        while open.pop_if(|left| *left == 0).is_some() {}
    }
    if open.is_empty() { Ok(()) } else { Err("its schema is not whole".to_owned()) }
}

/// What a page's header says of its body.
pub struct Claim {
    /// Once it is decompressed.
    pub bytes: usize,
    /// Where its compressed part begins, if it has one.
    pub packed_from: Option<usize>,
}

pub fn page_claim(header: &[u8]) -> Option<Claim> {
    let mut claim = Claim { bytes: 0, packed_from: Some(0) };
    Thrift(header).fields(&PAGE_FIELDS, |header, number, kind| match number {
        UNCOMPRESSED_SIZE => header.size().map(|bytes| claim.bytes = bytes),
        DATA_HEADER => header.fields(&[I32; 4], |inner, _, kind| inner.skip(kind, 0)),
        DICTIONARY_HEADER => header.fields(&[I32; 2], |inner, _, kind| inner.skip(kind, 0)),
        DATA_HEADER_V2 => {
            let (mut levels, mut is_compressed) = ([0, 0], true);
            header.fields(&[I32; 6], |inner, number, kind| match number {
                DEFINITION_LEVELS => inner.size().map(|bytes| levels[0] = bytes),
                REPETITION_LEVELS => inner.size().map(|bytes| levels[1] = bytes),
                IS_COMPRESSED => inner.skip(kind, 0).map(|()| is_compressed = kind != FALSE),
                _ => inner.skip(kind, 0),
            })?;
            claim.packed_from = is_compressed.then_some(levels[0] + levels[1]);
            Some(())
        }
        _ => header.skip(kind, 0),
    })?;
    Some(claim)
}

pub fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|byte| *byte < 0x80)?;
    Some(bytes.split_off(..=last)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

/// The bytes that are left. Every value takes at least one, so no count can be larger than the footer.
struct Thrift<'a>(&'a [u8]);

impl Thrift<'_> {
    /// The number of elements, and their kind.
    fn list(&mut self) -> Option<(u64, u8)> {
        let head = *self.0.split_off_first()?;
        Some((if head >> 4 == 15 { varint(&mut self.0)? } else { (head >> 4).into() }, head & 15))
    }

    fn fields(&mut self, kinds: &[u8], mut read: impl FnMut(&mut Self, i64, u8) -> Option<()>) -> Option<()> {
        let mut number = 0;
        while let head @ 1.. = *self.0.split_off_first()? {
            number =
                if head >> 4 > 0 { number + i64::from(head >> 4) } else { (varint(&mut self.0)? as u16 >> 1).into() };
            let expected = usize::try_from(number - 1).ok().and_then(|at| kinds.get(at));
            expected.is_none_or(|kind| *kind == head & 15).then(|| read(self, number, head & 15))??;
        }
        Some(())
    }

    fn size(&mut self) -> Option<usize> {
        u32::try_from(varint(&mut self.0)?).ok().map(|zigzag| zigzag as usize >> 1)
    }

    /// Reads a `SchemaElement`.
    fn children(&mut self) -> Option<u64> {
        let mut count = 0;
        self.fields(&ELEMENT_FIELDS, |element, number, kind| match number {
            CHILDREN => varint(&mut element.0).map(|zigzag| count = zigzag >> 1),
            _ => element.skip(kind, 0),
        })?;
        Some(count)
    }

    fn skip(&mut self, kind: u8, depth: usize) -> Option<()> {
        let bytes = match kind {
            _ if depth > DEEPEST_THRIFT => return None,
            // A field's truth is in its kind.
            TRUE | FALSE => 0,
            BYTE => 1,
            4 | I32 | I64 => return varint(&mut self.0).map(drop),
            DOUBLE => 8,
            BINARY => usize::try_from(varint(&mut self.0)?).ok()?,
            LIST | SET => {
                let (count, kind) = self.list()?;
                return (0..count).try_for_each(|_| self.skip(kind.max(BYTE), depth + 1));
            }
            STRUCT => return self.fields(&[], |inner, _, kind| inner.skip(kind, depth + 1)),
            _ => return None,
        };
        self.0.split_off(..bytes).map(drop)
    }
}
