//! What a client sends. pgwire's own readers are not used, since they panic on a message that is cut short and
//! let text pass that is not UTF-8.

use bytes::{Buf, Bytes, TryGetError};

use super::fault::{Fault, Outcome, PROTOCOL_VIOLATION};

pub enum Request {
    Query(String),
    Parse { name: String, sql: String, types: Vec<u32> },
    Bind(Bind),
    Describe(Target),
    Execute { portal: String, most_rows: Option<usize> },
    Close(Target),
    Flush,
    Sync,
}

pub struct Bind {
    pub portal: String,
    pub statement: String,
    pub value_formats: Formats,
    pub values: Vec<Option<Bytes>>,
    pub result_formats: Formats,
}

pub enum Target {
    Statement(String),
    Portal(String),
}

/// Whether each value is binary. One format stands for all, and none for text.
#[derive(Clone, Default)]
pub struct Formats(Vec<bool>);

impl Formats {
    pub fn for_each_of(&self, count: usize) -> Outcome<Vec<bool>> {
        match self.0.as_slice() {
            [] => Ok(vec![false; count]),
            [only] => Ok(vec![*only; count]),
            each if each.len() == count => Ok(each.to_vec()),
            each => {
                Err(Fault::new(PROTOCOL_VIOLATION, format!("{} formats were given for {count} values", each.len())))
            }
        }
    }
}

impl Request {
    pub const QUERY: u8 = b'Q';
    pub const SYNC: u8 = b'S';
    pub const TERMINATE: u8 = b'X';
    pub const PASSWORD: u8 = b'p';

    pub fn read(kind: u8, body: Bytes) -> Outcome<Self> {
        let body = &mut Fields(body);
        Ok(match kind {
            Self::QUERY => Self::Query(body.text()?),
            b'P' => Self::Parse {
                name: body.name()?,
                sql: body.text()?,
                types: body.list(|body| Ok(body.0.try_get_u32()?))?,
            },
            b'B' => Self::Bind(Bind {
                portal: body.name()?,
                statement: body.name()?,
                value_formats: body.formats()?,
                values: body.list(Fields::value)?,
                result_formats: body.formats()?,
            }),
            b'D' => Self::Describe(body.target()?),
            b'E' => Self::Execute {
                portal: body.name()?,
                most_rows: usize::try_from(body.0.try_get_i32()?).ok().filter(|&rows| rows > 0),
            },
            b'C' => Self::Close(body.target()?),
            b'H' => Self::Flush,
            Self::SYNC => Self::Sync,
            _ => return Err(malformed(&format!("its type is {:?}", char::from(kind)))),
        })
    }
}

/// The rest of a message, or of a binary value.
pub struct Fields(pub Bytes);

impl Fields {
    pub fn text(&mut self) -> Outcome<String> {
        let end = memchr::memchr(0, &self.0).ok_or_else(|| malformed("a text has no end"))?;
        Ok(utf8(&self.0.split_to(end + 1)[..end])?.to_owned())
    }

    fn name(&mut self) -> Outcome<String> {
        self.text().map(|name| short_name(&name))
    }

    pub fn value(&mut self) -> Outcome<Option<Bytes>> {
        match usize::try_from(self.0.try_get_i32()?) {
            Ok(length) if length <= self.0.len() => Ok(Some(self.0.split_to(length))),
            Ok(_) => Err(malformed("a value is cut short")),
            Err(_) => Ok(None),
        }
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Outcome<T>) -> Outcome<Vec<T>> {
        (0..self.0.try_get_u16()?).map(|_| item(self)).collect()
    }

    fn formats(&mut self) -> Outcome<Formats> {
        self.list(|body| Ok(body.0.try_get_u16()? != 0)).map(Formats)
    }

    fn target(&mut self) -> Outcome<Target> {
        match self.0.try_get_u8()? {
            b'S' => self.name().map(Target::Statement),
            b'P' => self.name().map(Target::Portal),
            _ => Err(malformed("it names neither a statement nor a portal")),
        }
    }
}

/// As in Postgres, only the first 63 bytes of a name count.
pub fn short_name(name: &str) -> String {
    name[..name.floor_char_boundary(63)].to_owned()
}

pub fn utf8(bytes: &[u8]) -> Outcome<&str> {
    str::from_utf8(bytes).map_err(|_| Fault::new("22021", "the text is not UTF-8, which is the only encoding here"))
}

fn malformed(why: &str) -> Fault {
    Fault::new(PROTOCOL_VIOLATION, format!("a message cannot be read: {why}"))
}

impl From<TryGetError> for Fault {
    fn from(_: TryGetError) -> Self {
        malformed("it is cut short")
    }
}
