//! Sets of permanent row ids.

use roaring::RoaringTreemap;
use serde::{Deserialize, Deserializer, Serializer, de, ser};

/// A row's id is its table's number in the top 12 bits, and then a count. It survives compaction.
pub type Ids = RoaringTreemap;

pub fn serialize<S: Serializer>(ids: &Ids, serializer: S) -> Result<S::Ok, S::Error> {
    let mut bytes = Vec::with_capacity(ids.serialized_size());
    ids.serialize_into(&mut bytes).map_err(ser::Error::custom)?;
    serializer.serialize_str(&hex::encode(bytes))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Ids, D::Error> {
    let bytes = hex::decode(String::deserialize(deserializer)?).map_err(de::Error::custom)?;
    Ids::deserialize_from(&bytes[..]).map_err(de::Error::custom)
}
