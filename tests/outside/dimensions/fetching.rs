//! Dimensions that the server fetches by itself: from a URL, and from a real Postgres.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::json;
use trueup_harness::launcher::PostgresServer;

use super::{SHOPS, TAKINGS, pipeline, status, trade};
use crate::support::{Must, Trueup, assert_mentions, eventually, postgres_server};

const SECRET: &str = "open-sesame";

/// A web server that gives one answer to all who know the secret.
struct Site {
    port: u16,
    answer: Arc<Mutex<String>>,
}

impl Site {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").must();
        let site = Self { port: listener.local_addr().must().port(), answer: Arc::default() };
        let answer = Arc::downgrade(&site.answer);
        std::thread::spawn(move || {
            for (mut connection, answer) in
                listener.incoming().flatten().map_while(|one| Some((one, answer.upgrade()?)))
            {
                let head =
                    BufReader::new(&connection).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                let is_known =
                    head.filter(|line| line.starts_with("authorization") && line.ends_with(SECRET)).count() > 0;
                let answer = if is_known { answer.lock().must().clone() } else { "HTTP/1.1 401 \r\n\r\n".to_owned() };
                _ = connection.write_all(answer.as_bytes());
            }
        });
        site
    }

    /// The last `missing` bytes never come.
    fn answers(&self, status: u16, body: &str, missing: usize) {
        *self.answer.lock().must() =
            format!("HTTP/1.1 {status} \r\nContent-Length: {}\r\n\r\n{body}", body.len() + missing);
    }
}

#[track_caller]
fn wait_for_failure(server: &Trueup, cause: &str) {
    eventually(cause, || status(server, "error").as_str().is_some_and(|error| error.contains(cause)));
}

#[test]
fn a_url_is_fetched_on_its_schedule_and_failures_keep_the_old_rows() {
    let site = Site::start();
    site.answers(200, "shop,town\n1,Ulm\n2,Kiel\n", 0);
    let source =
        "url = { env = 'SHOPS' }\nheaders.Authorization = { env = 'LOGIN' }\nevery = '100ms'\ndelete_missing = true";
    let mut server = Trueup::new(&pipeline(source));
    server.set_env("SHOPS", &format!("http://127.0.0.1:{}/shops?key={SECRET}", site.port));
    server.set_env("LOGIN", SECRET);
    server.start(&[]).must();
    trade(&server);
    eventually("the first fetch", || server.rows(TAKINGS) == json!([["Kiel", 20], ["Ulm", 1], [null, 300]]));

    for (code, body, missing, cause) in [
        (500, "", 0, "500"),
        (200, "", 0, "empty"),
        (200, "shop,town\n1,Ulm\n", 7, "cannot fetch"),
        (200, "shop,town\n1,Ulm\n1,Bonn\n", 0, "twice"),
        (200, "<html>\n<p>Log in</p>\n</html>", 0, "names no column"),
    ] {
        site.answers(code, body, missing);
        wait_for_failure(&server, cause);
        assert_eq!(server.rows(SHOPS), json!([[1, "Ulm"], [2, "Kiel"]]));
        assert!(!status(&server, "error").to_string().contains(SECRET));
    }
    site.answers(200, r#"[{"shop": 3, "town": "Jena"}]"#, 0);
    eventually("the next fetch", || server.rows(TAKINGS) == json!([["Jena", 300], [null, 21]]));
    assert_eq!((status(&server, "source"), status(&server, "state")), (json!("url"), json!("ok")));
    assert!(!server.log().contains(SECRET));
}

#[test]
fn postgres_is_queried_and_its_values_keep_their_digits() {
    let Some(mut postgres) = postgres_server() else { return };
    let table = "create table shop (id bigint, town text, rent numeric, opened timestamptz, open bool, more json);
        insert into shop values (9007199254740993, e'U\"l\\nm', 12345678901234567890.12, '2020-01-02 03:04:05.678+02', true, e'{\"a\":\\n1}'),
                                (1, null, null, null, null, null)";
    postgres.execute(table).must();
    let source = format!(
        "postgres = '{}'\nquery = 'select id as shop, * from shop -- all\\n;'",
        postgres.url_without_password()
    );
    let columns = "town = 'text', rent = 'decimal(30,2)', opened = 'timestamp', open = 'bool', a = { type = 'int', from = 'more.a', optional = true }";
    let mut server = Trueup::new(&pipeline(&source).replace("town = \"text\"", columns));
    server.set_env("PGPASSWORD", PostgresServer::PASSWORD);
    server.start(&[]).must();
    trade(&server);
    eventually("the first fetch", || status(&server, "state") != "empty");
    let text = "select shop, town, cast(rent as text), opened, open, a from shops where shop > 1";
    let row =
        json!([9007199254740993_u64, "U\"l\nm", "12345678901234567890.12", "2020-01-02T02:04:05.678+01:00", true, 1]);
    assert_eq!(server.rows(text), json!([row]), "{}", status(&server, "error"));

    postgres.execute("update shop set town = 'Kiel' where id = 1").must();
    assert_eq!(server.run("refresh shops", &[])["changed"], 1);
    let takings = json!([["Kiel", 1], [null, 320]]);
    assert_eq!(server.rows(TAKINGS), takings);

    postgres.execute("alter table shop rename to gone").must();
    assert_mentions(&server.refusal("refresh shops", &[]), &["does not exist"]);
    postgres.execute("alter table gone rename to shop").must();
    postgres.kill();
    server.restart().must();
    wait_for_failure(&server, "check its address");
    assert_eq!((server.rows(TAKINGS), server.rows(text)), (takings, json!([row])));
    postgres.restart().must();
    eventually("a retry", || status(&server, "state") == "ok");
    assert!(!server.log().contains(PostgresServer::PASSWORD));
}
