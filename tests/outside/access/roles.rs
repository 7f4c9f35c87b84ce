//! Making and revoking tokens, and what each role may ask for.

use reqwest::Method;
use serde_json::Value as Json;
use trueup_harness::launcher::Client;

use super::{Guarded, PIPELINE};
use crate::support::{Must, Trueup, assert_mentions, failure};

/// Every route, and who may use it beside admins: anyone (`-`), a tenant, a reader or a writer.
const ROUTES: &[(&str, &str, &str)] = &[
    ("GET", "/health", "-trw"),
    ("GET", "/", "-trw"),
    ("GET", "/ui/{file}", "-trw"),
    ("GET", "/v1/whoami", "trw"),
    ("GET", "/v1/pipeline", "trw"),
    ("POST", "/v1/sql", "tr"),
    ("POST", "/v1/report", "tr"),
    ("GET", "/v1/models", "tr"),
    ("GET", "/v1/reports", "tr"),
    ("POST", "/v1/reports", "tr"),
    ("GET", "/v1/reports/{id}", "tr"),
    ("DELETE", "/v1/reports/{id}", "tr"),
    ("POST", "/v1/reports/{id}/cancel", "tr"),
    ("GET", "/v1/reports/{id}/result", "tr"),
    ("GET", "/v1/sessions/{name}", "tr"),
    ("GET", "/v1/feeds/{name}", "tr"),
    ("GET", "/metrics", "r"),
    ("GET", "/v1/status", "r"),
    ("GET", "/v1/feeds", "r"),
    ("GET", "/v1/jobs", "r"),
    ("GET", "/v1/jobs/{id}", "r"),
    ("POST", "/v1/streams/{name}", "w"),
    ("GET", "/v1/streams/{name}/shipments", "w"),
    ("POST", "/v1/streams/{name}/shipments", "w"),
    ("PUT", "/v1/dimensions/{name}", "w"),
    ("POST", "/v1/dimensions/{name}", "w"),
    ("POST", "/v1/dimensions/{name}/delete", "w"),
    ("POST", "/v1/dimensions/{name}/refresh", "w"),
    ("POST", "/v1/streams/{name}/resume", ""),
    ("POST", "/v1/streams/{name}/rejected/replay", ""),
    ("POST", "/v1/routes/{name}/replay", ""),
    ("POST", "/v1/checkpoint", ""),
    ("POST", "/v1/purge", ""),
    ("POST", "/v1/pipeline", ""),
    ("GET", "/v1/deliveries", ""),
    ("POST", "/v1/verify", ""),
    ("POST", "/v1/promote", ""),
    ("POST", "/v1/uploads", ""),
    ("POST", "/v1/corrections", ""),
    ("POST", "/v1/corrections/{id}/undo", ""),
    ("POST", "/v1/jobs/{id}/cancel", ""),
    ("GET", "/v1/tokens", ""),
    ("POST", "/v1/tokens", ""),
    ("DELETE", "/v1/tokens/{name}", ""),
];

fn status(client: &Client, method: &str, route: &str) -> u16 {
    let path = route.replace(['{', '}'], "");
    client.request(Method::from_bytes(method.as_bytes()).must(), &path).send().must().status().as_u16()
}

#[test]
fn every_route_is_for_its_roles_alone() {
    let guarded = Guarded::serve("", &[]);
    let anyone = guarded.server.client();
    let callers = [
        ('-', anyone.clone(), 401),
        ('-', anyone.with_token("trueup_guessed"), 401),
        ('t', guarded.client("t --tenant shop=1"), 403),
        ('r', guarded.client("r"), 403),
        ('w', guarded.client("w --role write"), 403),
    ];
    for (method, route, allowed) in ROUTES {
        assert!(![401, 403, 405].contains(&status(&guarded.admin, method, route)), "{method} {route}");
        for (letter, client, refusal) in &callers {
            let found = status(client, method, route);
            let is_right = if allowed.contains(*letter) { ![401, 403].contains(&found) } else { found == *refusal };
            assert!(is_right, "{method} {route} gave {letter} {found}");
        }
    }
    assert_eq!(status(anyone, "GET", "/v1/nothing"), 401);
    assert_eq!(status(anyone, "HEAD", "/metrics"), 401);
    assert_eq!(status(&guarded.admin, "GET", "/v1/nothing"), 404);

    let writer = guarded.create("loader --role write");
    guarded.server.write("orders.jsonl", "{\"ts\":\"2025-01-10T10:00:00Z\",\"cents\":4}\n");
    assert!(guarded.attempt(&writer, "load orders.jsonl", &[]).success);
    assert_mentions(&guarded.attempt(&writer, "query", &["select 1"]).stderr, &["role `read`", "loader"]);
    assert_mentions(&guarded.server.refusal("query", &["select 1"]), &["TRUEUP_TOKEN"]);
}

#[test]
fn tokens_outlast_a_restart_and_their_secrets_are_kept_nowhere() {
    let mut guarded = Guarded::serve("", &[]);
    guarded.server.write("shops.txt", (1..=2000).map(|shop| format!("{shop}\r\n")).collect::<String>());
    let made = guarded.run("token create shop --tenant shop --each shops.txt");
    let secret = |shop: usize| made["tokens"][shop - 1]["secret"].as_str().unwrap();
    guarded.run("checkpoint");
    guarded.run("token revoke shop-2");
    let late = guarded.create("late");
    guarded.server.restart().must();

    let shops = |secret| guarded.server.client().with_token(secret).sql("select distinct shop from visits order by 1");
    assert_eq!(shops(secret(3)).must().rows, [[3]]);
    assert_eq!(shops(&late).must().rows.len(), 4);
    assert_eq!(failure(shops(secret(2))).0, 401);
    let listed = guarded.run("token list");
    assert_eq!(listed["tokens"].as_array().unwrap().len(), 2001);
    let stored = guarded.server.stored_files().into_iter().map(|file| {
        let bytes = std::fs::read(file).must();
        String::from_utf8_lossy(&zstd::decode_all(bytes.as_slice()).unwrap_or(bytes)).into_owned()
    });
    let all: String = stored.chain([listed.to_string(), guarded.server.log()]).collect();
    assert!(all.contains("shop-1999"));
    for secret in [secret(1), &late, &guarded.secret] {
        assert!(!all.contains(&secret[8..]));
    }
}

#[test]
fn no_token_locks_the_operator_out_or_opens_the_server_again() {
    let open = Trueup::serve(PIPELINE, &[]);
    assert_mentions(&open.refusal("token create reader", &[]), &["--role admin"]);
    assert_eq!(failure(open.client().with_token("trueup_of_another_server").sql("select 1")).0, 401);
    assert_eq!(serde_json::from_str::<Json>(&open.client().get("/v1/whoami").must()).must()["open"], true);

    let guarded = Guarded::serve("", &[]);
    for (command, why) in [
        ("token revoke root", "last admin"),
        ("token revoke nobody", "token list"),
        ("token create root", "taken"),
        ("token create a --tenant shop=1 --role write", "only read"),
        ("token create a --tenant shop=one", "see nothing"),
        ("token create a --tenant shpo=1", "see nothing"),
        ("token create a --tenant shop", "COLUMN=VALUE"),
        ("token create a --rate 0", "zero"),
        ("token create ..", "begins with"),
    ] {
        assert_mentions(&guarded.attempt(&guarded.secret, command, &[]).stderr, &[why]);
    }
    let second = guarded.create("second/é --role admin");
    assert!(guarded.attempt(&second, "token revoke root", &[]).success);
    assert_mentions(&guarded.attempt(&second, "token revoke second/é", &[]).stderr, &["last admin"]);
    assert_eq!(failure(guarded.admin.sql("select 1")).0, 401);
    assert_eq!(failure(guarded.server.client().sql("select 1")).0, 401);
}
