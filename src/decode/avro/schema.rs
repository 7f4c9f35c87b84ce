//! What an Avro schema says of how its values are written.

use std::collections::HashMap;

use serde_json::Value as Json;

use crate::decode::rows::write_string;

const MOST_DECIMALS: u64 = 76;

pub struct AvroSchema {
    pub(super) root: Type,
    /// Records, enums and fixeds, which may be named again and may hold themselves.
    pub(super) named: Vec<Type>,
}

pub(super) enum Type {
    Null,
    Boolean,
    /// An int is written as a long is.
    Long(Logical),
    Float,
    Double,
    String,
    /// With a `size`, a fixed.
    Bytes {
        size: Option<usize>,
        logical: Logical,
    },
    Enum(Vec<String>),
    Array(Box<Type>),
    Map(Box<Type>),
    Union(Vec<Type>),
    /// Each field's name as JSON with its colon, and its type.
    Record(Vec<(Vec<u8>, Type)>),
    Named(usize),
}

#[derive(Clone, Copy)]
pub(super) enum Logical {
    /// Also for logical types that are unknown or wrong, as the specification asks.
    None,
    Date,
    Time {
        per_second: i64,
        is_local: bool,
    },
    Decimal {
        scale: usize,
    },
    Uuid,
}

impl AvroSchema {
    /// Reads the last of `texts`, which may use the names that those before it define.
    pub fn parse(texts: &[String]) -> Result<Self, String> {
        let (mut names, mut root) = (Names::default(), Type::Null);
        for text in texts {
            root = names.read(&serde_json::from_str(text).map_err(|error| format!("it is not JSON ({error})"))?, "")?;
        }
        Ok(Self { root, named: names.types })
    }
}

#[derive(Default)]
struct Names {
    types: Vec<Type>,
    by_name: HashMap<String, usize>,
}

impl Names {
    /// The JSON parser has bounded the depth.
    fn read(&mut self, schema: &Json, space: &str) -> Result<Type, String> {
        let kind = match (schema, &schema["type"]) {
            (Json::Array(branches), _) => {
                return branches
                    .iter()
                    .map(|branch| self.read(branch, space))
                    .collect::<Result<_, _>>()
                    .map(Type::Union);
            }
            (Json::String(kind), _) | (_, Json::String(kind)) => kind.as_str(),
            (_, Json::Null) => return Err(format!("{schema} is no type")),
            (_, inner) => return self.read(inner, space),
        };
        Ok(match kind {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" | "long" => Type::Long(logical(schema)),
            "float" => Type::Float,
            "double" => Type::Double,
            "string" => Type::String,
            "bytes" => Type::Bytes { size: None, logical: logical(schema) },
            "array" => Type::Array(Box::new(self.read(&schema["items"], space)?)),
            "map" => Type::Map(Box::new(self.read(&schema["values"], space)?)),
            "record" | "error" | "enum" | "fixed" => self.define(kind, schema, space)?,
            name => {
                let known = self.by_name.get(&full_name(name, space)).or(self.by_name.get(name));
                Type::Named(*known.ok_or_else(|| format!("the type `{name}` is not defined"))?)
            }
        })
    }

    fn define(&mut self, kind: &str, schema: &Json, space: &str) -> Result<Type, String> {
        let lacks = |key: &str| format!("a type `{kind}` lacks its `{key}`");
        let list = |key| schema[key].as_array().ok_or_else(|| lacks(key));
        let name = schema["name"].as_str().ok_or_else(|| lacks("name"))?;
        let (name, index) = (full_name(name, schema["namespace"].as_str().unwrap_or(space)), self.types.len());
        self.by_name.insert(name.clone(), index);
        self.types.push(Type::Null);
        self.types[index] = match kind {
            "fixed" => {
                let size = schema["size"].as_u64().ok_or_else(|| lacks("size"))?;
                Type::Bytes { size: Some(size as usize), logical: logical(schema) }
            }
            "enum" => {
                let symbols = list("symbols")?.iter().map(|symbol| symbol.as_str().map(str::to_owned));
                Type::Enum(symbols.collect::<Option<_>>().ok_or_else(|| lacks("symbols"))?)
            }
            _ => {
                let space = name.rsplit_once('.').map_or("", |(space, _)| space);
                let field = |field: &Json| {
                    let mut key = Vec::new();
                    write_string(&mut key, field["name"].as_str().ok_or_else(|| lacks("fields' names"))?);
                    key.push(b':');
                    Ok((key, self.read(&field["type"], space)?))
                };
                Type::Record(list("fields")?.iter().map(field).collect::<Result<_, String>>()?)
            }
        };
        Ok(Type::Named(index))
    }
}

fn full_name(name: &str, space: &str) -> String {
    if name.contains('.') || space.is_empty() { name.to_owned() } else { format!("{space}.{name}") }
}

fn logical(schema: &Json) -> Logical {
    let name = schema["logicalType"].as_str().unwrap_or_default();
    let time = |per_second| Logical::Time { per_second, is_local: name.starts_with("local-") };
    match (name.trim_start_matches("local-"), schema["scale"].as_u64().unwrap_or(0)) {
        ("date", _) => Logical::Date,
        ("uuid", _) => Logical::Uuid,
        ("timestamp-millis", _) => time(1000),
        ("timestamp-micros", _) => time(1_000_000),
        ("timestamp-nanos", _) => time(1_000_000_000),
        ("decimal", scale @ ..=MOST_DECIMALS) => Logical::Decimal { scale: scale as usize },
        _ => Logical::None,
    }
}
