//! JSON of whole numbers, text and objects as Avro.

use serde_json::{Value as Json, json};

pub fn schema(name: &str, example: &Json) -> Json {
    match example {
        Json::Object(fields) => {
            let fields = fields.iter().map(|(name, value)| json!({"name": name, "type": schema(name, value)}));
            json!({"type": "record", "name": name, "fields": Vec::from_iter(fields)})
        }
        Json::String(_) => json!("string"),
        _ => json!("long"),
    }
}

/// Numbers are not negative.
pub fn encode(value: &Json, out: &mut Vec<u8>) {
    match value {
        Json::Object(fields) => fields.values().for_each(|field| encode(field, out)),
        Json::String(text) => {
            encode(&text.len().into(), out);
            out.extend(text.bytes());
        }
        number => {
            let mut rest = 2 * number.as_u64().unwrap_or(0);
            while rest >= 0x80 {
                out.push(rest as u8 | 0x80);
                rest >>= 7;
            }
            out.push(rest as u8);
        }
    }
}
