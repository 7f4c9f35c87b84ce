use rand::SeedableRng;
use rand::rngs::StdRng;

use super::*;
use crate::mutation::{mutate, overwrite, rounds};

const SCHEMA: &str = r#"{"type": "record", "name": "Sale", "namespace": "shop", "fields": [
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "local", "type": {"type": "long", "logicalType": "local-timestamp-micros"}},
    {"name": "day", "type": {"type": "int", "logicalType": "date"}},
    {"name": "amount", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 3}},
    {"name": "code", "type": {"type": "fixed", "name": "Code", "size": 2}},
    {"name": "kind", "type": {"type": "enum", "name": "Kind", "symbols": ["new", "used"]}},
    {"name": "either", "type": ["null", "string", "double", "Kind"]},
    {"name": "flags", "type": {"type": "map", "values": "boolean"}},
    {"name": "sizes", "type": {"type": "array", "items": "float"}},
    {"name": "next", "type": ["null", "shop.Sale"]}
]}"#;

/// As the Python library `fastavro` writes it.
const VALUE: &str = "f4c79dce996701d0c00202ceff00020206c3a90a0202610100040000c03f0000807f000200000006\
                     12d6446f6b00049a9999999999b93f000000";

fn json(schema: &str, value: &[u8]) -> Result<String, String> {
    let mut json = Vec::new();
    AvroSchema::parse(&[schema.to_owned()])?.write_json(value, &mut json).map(|()| String::from_utf8(json).unwrap())
}

#[test]
fn every_type_is_written_as_json() {
    let expected = concat!(
        r#"{"at":"2026-03-08T10:00:00.250Z","local":"1969-12-31T23:59:59.999999","day":"2026-03-08","amount":-0.050,"#,
        r#""code":"ff00","kind":"used","either":"é\n","flags":{"a":true},"sizes":[1.5,"inf"],"next":"#,
        r#"{"at":"1970-01-01T00:00:00Z","local":"1970-01-01T00:00:00","day":"1970-01-01","amount":1234.500,"#,
        r#""code":"ok","kind":"new","either":0.1,"flags":{},"sizes":[],"next":null}}"#
    );
    assert_eq!(json(SCHEMA, &hex::decode(VALUE).unwrap()).unwrap(), expected);
    let sized_blocks = [3, 4, 2, 4, 2, 6, 0];
    assert_eq!(json(r#"{"type": "array", "items": "int"}"#, &sized_blocks).unwrap(), "[1,2,3]");
}

#[test]
fn a_damaged_value_is_refused_or_is_json() {
    let value = hex::decode(VALUE).unwrap();
    for at in 0..value.len() {
        assert!(json(SCHEMA, &value[..at]).unwrap_err().contains("cut off"));
        for byte in [0, 1, 0x7f, 0x80, 0xff] {
            if let Ok(text) = json(SCHEMA, &[&value[..at], &[byte], &value[at + 1..]].concat()) {
                serde_json::from_str::<serde_json::Value>(&text).unwrap();
            }
        }
    }
    assert!(json(SCHEMA, &[&value[..], &[0]].concat()).unwrap_err().contains("left over"));
}

#[test]
fn endless_values_are_refused() {
    let itself = r#"{"type": "record", "name": "A", "fields": [{"name": "a", "type": "A"}]}"#;
    assert!(json(itself, &[]).unwrap_err().contains("too deep"));
    let nulls = r#"{"type": "array", "items": "null"}"#;
    assert!(json(nulls, &[0xfe, 0xff, 0xff, 0xff, 0xff, 0x7f]).unwrap_err().contains("too large"));
    assert!(json(r#""Missing""#, &[]).unwrap_err().contains("not defined"));
}

#[test]
fn mutated_values_and_schemas_are_refused_or_give_json() {
    let (value, mut rng) = (hex::decode(VALUE).unwrap(), StdRng::seed_from_u64(1));
    for round in rounds(6000) {
        let (mut schema, mut value) = (SCHEMA.as_bytes().to_vec(), value.clone());
        match round % 3 {
            0 => mutate(&mut schema, &mut rng),
            1 => mutate(&mut value, &mut rng),
            _ => (0..3).for_each(|_| overwrite(&mut value, &mut rng)),
        }
        if let Ok(text) = json(&String::from_utf8_lossy(&schema), &value) {
            serde_json::from_str::<serde::de::IgnoredAny>(&text).unwrap();
        }
    }
}
