//! The explorer's files, which are built into the program. They hold no data, so they need no token.

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Response};

use super::failure::Failure;
use crate::Error;

/// Nothing is fetched from elsewhere, nothing inline runs, no text is parsed as markup, and no page may frame this one.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embed {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("../../ui/", $path)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "icon.svg",
    "src/api.js",
    "src/chart.js",
    "src/corrections.js",
    "src/corrections/calendar.js",
    "src/corrections/change.js",
    "src/corrections/draft.js",
    "src/corrections/job.js",
    "src/csv.js",
    "src/days.js",
    "src/dom.js",
    "src/explore.js",
    "src/explore/controls.js",
    "src/explore/ranking.js",
    "src/explore/trends.js",
    "src/explore/view.js",
    "src/format.js",
    "src/health.js",
    "src/health/rejected.js",
    "src/json.js",
    "src/main.js",
    "src/panel.js",
    "src/range.js",
    "src/route.js",
    "src/sessions.js",
    "src/sessions/joins.js",
    "src/sessions/lookup.js",
    "src/sql.js",
    "src/sql/editor.js",
    "src/sql/result.js",
    "src/widgets.js",
    "style/base.css",
    "style/pages.css",
    "style/widgets.css",
    "vendor/uPlot.LICENSE",
    "vendor/uPlot.iife.min.js",
    "vendor/uPlot.min.css",
];

pub(super) async fn page() -> Response {
    serve("text/html; charset=utf-8", include_str!("../../ui/index.html"))
}

pub(super) async fn file(path: Result<Path<String>, PathRejection>) -> Result<Response, Failure> {
    let Path(path) = path?;
    let found = FILES.iter().find(|(known, _)| *known == path);
    let (_, content) =
        found.ok_or_else(|| Error::NotFound(format!("the explorer has no file {path:?}; it is at /")))?;
    let media_type = match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    Ok(serve(media_type, content))
}

fn serve(media_type: &'static str, content: &'static str) -> Response {
    let headers = [
        (CONTENT_TYPE, media_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        // After an upgrade no browser may mix old files with new.
        (CACHE_CONTROL, "no-cache"),
    ];
    (headers, content).into_response()
}

#[cfg(test)]
#[test]
fn every_file_of_the_page_is_built_in() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("ui");
    for entry in ["src", "style", "vendor"].iter().flat_map(|folder| walkdir::WalkDir::new(root.join(folder))) {
        let path = entry.unwrap().into_path();
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
        assert!(path.is_dir() || name.ends_with(".d.ts") || FILES.iter().any(|file| file.0 == name), "{name}");
    }
}
