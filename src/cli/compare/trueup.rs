//! Asks a trueup server, in Arrow's form so that the types are known.

use std::io::Cursor;
use std::time::Duration;

use arrow::datatypes::DataType;
use arrow::ipc::reader::StreamReader;
use serde_json::json;

use super::super::client::{Client, Repeat};
use super::rows::{Kind, Rows, body};
use super::timed;
use crate::query::Cells;
use crate::{Error, Result};

pub async fn ask(client: &Client, sql: &str) -> Result<(Rows, Duration)> {
    let request = json!({ "sql": sql, "format": "arrow" });
    let asking = async { body(client.send(Repeat::Safe, || Ok(client.post(&["sql"]).json(&request))).await?).await };
    let (bytes, latency) = timed(asking).await?;
    let unreadable = |error| Error::Input(format!("the answer is not a trueup's ({error}); check the URL"));
    let batches = StreamReader::try_new(Cursor::new(bytes), None).map_err(unreadable)?;
    let mut rows =
        Rows::new(batches.schema().fields().iter().map(|field| (field.name().clone(), kind(field.data_type()))));
    for batch in batches {
        let batch = batch.map_err(unreadable)?;
        let mut columns = batch.columns().iter().map(Cells::new).collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            let value = |cells: &mut Cells| {
                let mut text = Vec::new();
                cells.write(row, &mut text).then(|| String::from_utf8_lossy(&text).into_owned())
            };
            rows.push(columns.iter_mut().map(value).collect())?;
        }
    }
    Ok((rows, latency))
}

fn kind(data_type: &DataType) -> Kind {
    match data_type {
        DataType::Float64 => Kind::Float,
        other if other.is_floating() => Kind::Single,
        other if other.is_numeric() => Kind::Exact,
        DataType::Boolean => Kind::Bool,
        DataType::Date32 => Kind::Date,
        DataType::Timestamp(_, zone) => Kind::Time(zone.as_deref().map(str::to_owned)),
        _ => Kind::Text,
    }
}

/// The name of the pipeline's.
pub async fn zone(client: &Client) -> Result<String> {
    match ask(client, "select now()").await?.0.kinds.as_slice() {
        [Kind::Time(Some(name))] => Ok(name.clone()),
        _ => Err(Error::Input("the answer is not a trueup's; check the URL".into())),
    }
}
