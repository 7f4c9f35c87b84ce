//! The formats, and how names and media types tell them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    /// JSON Lines, an array of objects or pretty-printed objects.
    Json,
    Csv,
    Tsv,
    Parquet,
}

impl Format {
    /// Sees through `.gz` and `.zst`. `.txt` and `.log` say nothing.
    pub fn of_name(file_name: &str) -> Option<Format> {
        let name = file_name.to_ascii_lowercase();
        let mut extensions = name.split_once('.')?.1.rsplit('.');
        match extensions.find(|extension| !matches!(*extension, "gz" | "gzip" | "zst" | "zstd"))? {
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "csv" => Some(Self::Csv),
            "tsv" | "tab" => Some(Self::Tsv),
            "parquet" | "parq" | "pq" => Some(Self::Parquet),
            _ => None,
        }
    }

    /// Reads a `Content-Type`, with or without parameters.
    pub fn of_media_type(content_type: &str) -> Option<Format> {
        let media_type = content_type.split(';').next()?.trim().to_ascii_lowercase();
        let subtype = media_type.split_once('/')?.1;
        match subtype.trim_start_matches("x-") {
            "json" | "jsonl" | "ndjson" | "jsonlines" | "json-lines" => Some(Self::Json),
            "csv" => Some(Self::Csv),
            "tsv" | "tab-separated-values" => Some(Self::Tsv),
            "parquet" | "vnd.apache.parquet" => Some(Self::Parquet),
            other => other.ends_with("+json").then_some(Self::Json),
        }
    }
}
