//! `/v1/dimensions/NAME`.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, Method, Uri};
use serde::{Deserialize, Serialize};

use super::failure::Failure;
use super::incoming::Incoming;
use super::{Shared, blocking, streams};
use crate::decode::{Format, Origin};
use crate::engine::{Edit, Edited, IncomingRows};
use crate::sources::refresh_dimension;
use crate::{Error, Result};

/// The media type of several files in one body: for each, a [`FileHeading`] as a line of JSON, and then its bytes.
pub(crate) const SEVERAL_FILES: &str = "application/x-trueup-files";
const LONGEST_HEADING: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FileHeading {
    pub name: String,
    pub size: u64,
    #[serde(default)]
    pub partition: Vec<(String, String)>,
}

pub(super) async fn edit(
    State(shared): State<Arc<Shared>>,
    name: Result<Path<String>, PathRejection>,
    query: Result<Query<Vec<(String, String)>>, QueryRejection>,
    (method, uri, headers): (Method, Uri, HeaderMap),
    body: Body,
) -> Result<Json<Edited>, Failure> {
    let body = Incoming::new(body);
    let Path(name) = name?;
    shared.engine.pipeline().dimension(&name)?;
    let edit = match (method, uri.path().split('/').nth(4)) {
        (_, Some(_)) => Edit::Delete,
        (Method::PUT, None) => Edit::Whole,
        (_, None) => Edit::Upsert,
    };
    // Doing an edit twice is doing it once, so it needs no receipt.
    let (origin, _) = streams::describe(query?.0, &headers)?;
    let has_several = headers.get(CONTENT_TYPE).is_some_and(|media_type| media_type == SEVERAL_FILES);
    let turn = shared.files.take(body.length()).await?;
    let edit = move |reader| {
        let fill =
            |rows: &mut IncomingRows| if has_several { read_files(reader, rows) } else { rows.read(origin, reader) };
        shared.engine.edit_dimension_with(&name, edit, fill)
    };
    body.feed(turn, edit).await.map(Json)
}

fn read_files(mut body: impl BufRead, rows: &mut IncomingRows<'_>) -> Result<()> {
    let wrong = |why: &dyn std::fmt::Display| Error::Input(format!("the body is not {SEVERAL_FILES}: {why}"));
    loop {
        let mut line = String::new();
        if body.by_ref().take(LONGEST_HEADING).read_line(&mut line).map_err(|error| wrong(&error))? == 0 {
            return Ok(());
        }
        let FileHeading { name, size, partition } = serde_json::from_str(&line).map_err(|error| wrong(&error))?;
        let mut file = body.by_ref().take(size);
        rows.read(Origin { format: Format::of_name(&name), name, partition }, &mut file)?;
        io::copy(&mut file, &mut io::sink()).map_err(|error| wrong(&error))?;
        if file.limit() > 0 {
            return Err(wrong(&"a file is shorter than its `size`"));
        }
    }
}

pub(super) async fn refresh(
    State(shared): State<Arc<Shared>>,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<Edited>, Failure> {
    let Path(name) = name?;
    let turn = shared.files.take(None).await?;
    blocking(move || (refresh_dimension(&shared.engine, &name), turn).0).await.map(Json)
}
