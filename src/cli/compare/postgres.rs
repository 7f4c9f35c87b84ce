//! Asks Postgres, in a session that only reads.

use std::time::Duration;

use futures::TryStreamExt;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::rows::{Kind, Rows};
use super::timed;
use crate::Result;
use crate::postgres::Postgres;
use crate::sql::quote_text;

const SETTINGS: &str = "set default_transaction_read_only = on; set datestyle = iso; set extra_float_digits = 3; \
                        set standard_conforming_strings = on";

pub struct Session {
    server: Postgres,
    client: Client,
}

impl Session {
    /// In the pipeline's `zone`, so that the same SQL cuts the same days.
    pub async fn connect(url: &str, zone: &str) -> Result<Self> {
        let server = Postgres::parse(url)?;
        let client = server.connect().await?;
        client
            .batch_execute(&format!("{SETTINGS}; set timezone = {}", quote_text(zone)))
            .await
            .map_err(|error| server.error(&error))?;
        Ok(Self { server, client })
    }

    pub async fn ask(&self, sql: &str) -> Result<(Rows, Duration)> {
        let failed = |error| self.server.error(&error);
        // The driver gives values as text only without their types, so those are asked for first.
        let statement = self.client.prepare(sql).await.map_err(failed)?;
        let mut rows =
            Rows::new(statement.columns().iter().map(|column| (column.name().to_owned(), kind(column.type_()))));
        timed(async move {
            let mut messages = std::pin::pin!(self.client.simple_query_raw(sql).await.map_err(failed)?);
            while let Some(message) = messages.try_next().await.map_err(failed)? {
                if let SimpleQueryMessage::Row(row) = message {
                    let values = (0..row.len()).map(|index| Ok(row.try_get(index).map_err(failed)?.map(str::to_owned)));
                    rows.push(values.collect::<Result<_>>()?)?;
                }
            }
            Ok(rows)
        })
        .await
    }

    /// A query that is given up would go on, and the next would wait behind it.
    pub async fn cancel(&self) -> Result<()> {
        self.server.cancel(&self.client).await
    }
}

fn kind(kind: &Type) -> Kind {
    match *kind {
        Type::INT2 | Type::INT4 | Type::INT8 | Type::NUMERIC => Kind::Exact,
        Type::FLOAT8 => Kind::Float,
        Type::FLOAT4 => Kind::Single,
        Type::BOOL => Kind::Bool,
        Type::DATE => Kind::Date,
        Type::TIMESTAMP | Type::TIMESTAMPTZ => Kind::Time(None),
        _ => Kind::Text,
    }
}
