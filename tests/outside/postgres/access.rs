//! Tokens, sellers and TLS on the Postgres port.

use std::process::Command;

use serde_json::Value as Json;
use trueup_harness::launcher::{free_port, output_of};

use super::{PIPELINE, Served, has_psql, psql};
use crate::support::{Must, Trueup, assert_mentions, has};

/// The secret of `trueup token create WORDS`.
fn create(served: &Served, admin: &str, words: &str) -> String {
    let words: Vec<_> = "token create --format json".split(' ').chain(words.split(' ')).collect();
    let made = output_of(served.server.command(&words).env("TRUEUP_TOKEN", admin)).must();
    serde_json::from_str::<Json>(&made).must()["tokens"][0]["secret"].as_str().unwrap().to_owned()
}

#[test]
fn a_seller_sees_only_its_rows_and_its_tables() {
    if !has_psql() {
        return;
    }
    let served = Served::new();
    let (url, admin) = (served.url(), create(&served, "", "root --role admin"));
    let seller = create(&served, &admin, "first --role read --tenant shop=1");
    let writer = create(&served, &admin, "writer --role write");
    for (password, why) in [("", "password"), ("guess", "unknown"), (&writer, "role `read`")] {
        assert_mentions(&psql(&url, password, &["select 1"]).unwrap_err(), &[why]);
    }
    assert_eq!(psql(&url, &admin, &["select count(*), current_user from sales"]).must(), "4|root\n");

    let ask = |commands: &[&str]| psql(&url, &seller, commands);
    let roads = [
        ("select string_agg(item, ',' order by cents) from sales", "tea,tea,cake\n"),
        ("select (select count(*) from public.sales where shop = 2), sum(cents) from shop_daily", "0|740\n"),
        ("select * from shop_daily where shop = any('{2}')", ""),
        ("select count(*) from sales, pg_class where relname = 'sales'", "3\n"),
        ("begin; declare c cursor for select shop from sales; fetch all from c", "1\n1\n1\n"),
        ("copy sales (shop) to stdout", "1\n1\n1\n"),
        ("begin isolation level repeatable read; select count(*) from sales; select max(shop) from sales", "3\n1\n"),
        ("set role root; set session authorization root; select max(shop) from sales", "1\n"),
        (r"\dt *.*", "public|sales|table|first\npublic|shop_daily|table|first\n"),
        (r"\dn", "public|first\n"),
        ("select count(distinct attrelid), count(*) from pg_attribute", "2|8\n"),
        ("select distinct table_name from information_schema.columns order by 1", "sales\nshop_daily\n"),
        ("select count(*) from trueup.information_schema.tables where table_name in ('kinds', 'days')", "0\n"),
        ("select count(*), to_regclass('kinds') from pg_tables", "2|\n"),
        ("select rolname from pg_roles", "first\n"),
    ];
    for (sql, expected) in roads {
        assert_eq!(ask(&[sql]).must(), expected, "{sql}");
    }
    for sql in ["select * from kinds", "select * from system.days", "select * from kind", "select 'kinds'::regclass"] {
        let refusal = ask(&[sql]).unwrap_err();
        assert!(refusal.contains("42P01") && !refusal.contains("mean `kinds"), "{refusal}");
    }
    assert_mentions(&ask(&["explain select * from sales"]).unwrap_err(), &["42501"]);

    let revoke = format!(
        r"\! TRUEUP_TOKEN={admin} '{}' token revoke first --url {}",
        crate::support::binary().display(),
        served.server.client().url("")
    );
    let after = ask(&["declare c cursor with hold for select item from sales", &revoke, "fetch all from c"]);
    assert_mentions(&after.unwrap_err(), &["28P01", "revoked"]);
    assert!(!served.server.log().contains(&seller));
}

#[test]
fn beyond_loopback_it_needs_tokens_and_tls() {
    for (flags, needed) in [(&[][..], "--tls-cert"), (&["--no-tls"], "no tokens")] {
        let refusal = Trueup::new(PIPELINE).start(&[&["--postgres", "0.0.0.0:0"], flags].concat()).unwrap_err();
        assert_mentions(&refusal.to_string(), &[needed]);
    }
}

#[test]
fn with_a_certificate_it_takes_no_password_in_clear() {
    if !has_psql() || !has("`openssl`", output_of(Command::new("openssl").arg("version")).is_ok()) {
        return;
    }
    let mut served = Served::new();
    let admin = create(&served, "", "root --role admin");
    let request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=trueup \
                   -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem";
    output_of(Command::new("openssl").args(request.split_whitespace()).current_dir(served.server.folder())).must();
    let (http, postgres) = (free_port().must(), format!("127.0.0.1:{}", served.port));
    served.server.launch(http, &["--postgres", &postgres, "--tls-cert", "cert.pem", "--tls-key", "key.pem"]).must();
    let verified =
        format!("{}?sslmode=verify-full&sslrootcert={}", served.url(), served.server.path("cert.pem").display());
    let answers = || psql(&verified, &admin, &["select count(*) from sales"]).is_ok_and(|count| count == "4\n");
    served.server.group().wait_until_ready(answers).must();
    let in_clear = psql(&format!("{}?sslmode=disable", served.url()), &admin, &["select 1"]);
    assert_mentions(&in_clear.unwrap_err(), &["needs TLS"]);
}
