//! The page in headless Chromium. The scenarios are in `ui/tests`, and each starts a server of its own.

use std::path::Path;
use std::process::Command;

use reqwest::Method;

use crate::support::{Must, Trueup, assert_mentions, binary, failure, has, runs};

fn in_chromium(scenarios: &str) {
    let ui = Path::new(env!("CARGO_MANIFEST_DIR")).join("ui");
    let is_ready = runs("chromium") && runs("node") && ui.join("node_modules").exists();
    if has("`chromium` and `node` (and `npm ci` run in ui/)", is_ready) {
        let output = Command::new("node").arg(scenarios).current_dir(ui).env("TRUEUP_BINARY", binary()).output().must();
        let printed = [output.stdout, output.stderr].concat();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&printed));
    }
}

#[test]
fn the_demo_is_live_and_a_day_is_previewed_applied_and_undone() {
    in_chromium("tests/demo.js");
}

#[test]
fn text_stays_text_and_a_seller_sees_only_its_own() {
    in_chromium("tests/shop.js");
}

#[test]
fn the_page_may_load_nothing_from_elsewhere_and_serves_only_its_own_files() {
    let server = Trueup::serve(trueup_datasets::listings::PIPELINE, &[]);
    let page = server.client().request(Method::GET, "/").send().must();
    let policy = page.headers()["content-security-policy"].to_str().must();
    assert_mentions(policy, &["default-src 'none'", "script-src 'self';", "frame-ancestors 'none'"]);
    assert_mentions(&server.client().get("/ui/vendor/uPlot.LICENSE").must(), &["MIT"]);
    assert_eq!(failure(server.client().get("/ui/package.json")).0, 404);
}
