//! The protocol itself, through a driver that describes each statement before it binds it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use chrono::NaiveDate;
use futures::{StreamExt, TryStreamExt};
use serde_json::json;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::{AWKWARD, ENDLESS, PIPELINE, Served};
use crate::shop::at;
use crate::support::{Must, eventually};

fn with_client(served: &mut Served, test: impl AsyncFnOnce(&mut Served, &mut Client)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().must();
    let (mut client, connection) = runtime.block_on(tokio_postgres::connect(&served.url(), NoTls)).must();
    runtime.spawn(connection);
    runtime.block_on(test(served, &mut client));
}

/// The harness's calls block, which they may not do within a runtime.
fn aside<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

fn state<T>(outcome: Result<T, tokio_postgres::Error>) -> String {
    outcome.err().and_then(|error| Some(error.code()?.code().to_owned())).unwrap_or_default()
}

fn message(kind: &[u8], body: &[u8]) -> Vec<u8> {
    [kind, &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

async fn text(client: &Client, sql: &str) -> String {
    let values = client.simple_query(sql).await.unwrap().into_iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
        _ => None,
    });
    values.collect::<Vec<_>>().join(" ")
}

#[test]
fn a_prepared_statement_has_types_and_reads_the_latest_epoch() {
    with_client(&mut Served::new(), async |served, client| {
        let sql =
            "select day, sales, cents, now(), $3::text from shop_daily where shop = any($1) and day >= $2 limit $4";
        let report = client.prepare(sql).await.unwrap();
        assert_eq!(report.params(), [Type::INT8_ARRAY, Type::DATE, Type::TEXT, Type::INT8]);
        let types: Vec<_> = report.columns().iter().map(|column| column.type_().clone()).collect();
        assert_eq!(types, [Type::DATE, Type::INT8, Type::NUMERIC, Type::TIMESTAMPTZ, Type::TEXT]);
        let day = NaiveDate::from_ymd_opt(2025, 1, 11).unwrap();
        let mut last_write = 0;
        for sales in 1..3_i64 {
            let row = client.query_one(&report, &[&vec![1_i64], &day, &AWKWARD, &9_i64]).await.unwrap();
            assert_eq!((row.get(0), row.get(1), row.get(4)), (day, sales, AWKWARD));
            let read: u64 = text(client, "show trueup.epoch").await.parse().must();
            let written = aside(|| served.server.post("sales", &[json!({ "ts": at(11, "13:00"), "shop": 1 })]));
            // A checkpoint may take an epoch in between.
            assert!((last_write..written.epoch).contains(&read) && read > 0);
            last_write = written.epoch;
        }
        let constant = client.query_typed("select id from kinds order by $1, id desc", &[(&1_i64, Type::INT8)]).await;
        assert_eq!(constant.unwrap()[0].get::<_, i64>(0), i64::MAX);
        let logged = aside(|| served.server.rows("select distinct sql from system.queries where sql like '%$4'"));
        assert_eq!(logged, json!([[sql]]));
    });
}

#[test]
fn a_repeatable_read_keeps_the_epoch_of_its_first_query() {
    with_client(&mut Served::new(), async |served, client| {
        let sell = || aside(|| served.server.post("sales", &[json!({ "ts": at(11, "13:00"), "shop": 1 })]));
        let counts = "select count(*) from sales; select sum(sales) + 1 from shop_daily where shop = 1";
        let openings = [
            "begin isolation level repeatable read, read only",
            "begin; set transaction isolation level serializable",
            "set session characteristics as transaction isolation level repeatable read; begin",
        ];
        for (opening, sales) in openings.into_iter().zip([5, 7, 9]) {
            client.batch_execute(opening).await.unwrap();
            sell();
            assert_eq!(text(client, counts).await, format!("{sales} {sales}"));
            sell();
            aside(|| served.server.run("checkpoint", &[]));
            assert_eq!(text(client, counts).await, format!("{sales} {sales}"));
            assert_eq!(state(client.batch_execute("set transaction isolation level read committed").await), "25001");
            assert_eq!(text(client, &format!("rollback; {counts}")).await, format!("{0} {0}", sales + 1));
        }
        let shown =
            "show transaction isolation level; begin isolation level read committed; show transaction_isolation";
        assert_eq!(text(client, shown).await, "repeatable read read committed");
    });
}

#[test]
fn a_repeatable_read_ends_at_its_tokens_time_limit() {
    let served = Served::new();
    served.server.write("next.toml", format!("{PIPELINE}[access.limits]\nseconds = 1\n"));
    served.server.run("apply next.toml", &[]);
    let mut socket = TcpStream::connect(("127.0.0.1", served.port)).must();
    let messages = [message(b"", b"\0\x03\0\0\0"), message(b"Q", b"begin isolation level serializable; select 1\0")];
    let mut answers = Vec::new();
    socket.write_all(&messages.concat()).and_then(|()| socket.read_to_end(&mut answers)).must();
    assert!(String::from_utf8_lossy(&answers).contains("C25P04"), "{answers:?}");
}

#[test]
fn a_session_follows_a_change_of_the_pipeline() {
    with_client(&mut Served::new(), async |served, client| {
        let all = client.prepare("select * from shop_daily").await.unwrap();
        let some = client.prepare("select sales from shop_daily where shop = 2").await.unwrap();
        served
            .server
            .write("next.toml", PIPELINE.replace("count(*) as sales", "2 * count(*) as sales, sum(shop) as top"));
        aside(|| served.server.cli(&["apply", "next.toml"]).must());
        assert_eq!(state(client.query(&all, &[]).await), "0A000");
        assert_eq!(client.query_one(&some, &[]).await.unwrap().get::<_, i64>(0), 2);
        let columns = "select attname from pg_attribute where attrelid = 'shop_daily'::regclass order by attnum";
        assert_eq!(text(client, columns).await, "shop day sales top cents");
    });
}

#[test]
fn errors_have_their_states_and_leave_the_session_usable() {
    with_client(&mut Served::new(), async |_, client| {
        let mistakes = [
            ("selec 1", "42601"),
            ("select 'open", "42601"),
            ("select * from nowhere", "42P01"),
            ("select nothing from sales", "42703"),
            ("select nothing(1)", "42883"),
            ("select cents / 0 from sales", "22012"),
            ("select id + id from kinds", "22003"),
            ("select item::int from sales", "22P02"),
            ("select 'never'::timestamp", "22007"),
            ("delete from sales", "25006"),
            ("select * into copied from sales", "25006"),
            ("create external table secrets stored as csv location 'pipeline.toml'", "25006"),
            ("copy sales to 'copied.csv'", "0A000"),
            ("copy sales to stdout (format binary)", "0A000"),
            ("copy (delete from sales) to stdout", "25006"),
            ("begin isolation level chaos", "22023"),
            ("show nothing", "42704"),
            ("set statement_timeout = 'soon'", "22023"),
            ("fetch 1 from nothing", "34000"),
            ("savepoint outside", "25P01"),
        ];
        for (sql, expected) in mistakes {
            assert_eq!(
                [state(client.simple_query(sql).await), state(client.query(sql, &[]).await)],
                [expected; 2],
                "{sql}"
            );
        }
        let deepest = format!("select {} from shop_daily where shop = 2", vec!["cents"; 480].join(" + "));
        assert_eq!(text(client, &deepest).await, (480 * 7).to_string());
        let ids = Vec::from_iter(0..60_000_i64);
        let among = |times| format!("select count(*) from sales where {}", vec!["cents = any($1)"; times].join(" or "));
        assert_eq!(client.query_one(&among(1), &[&ids]).await.unwrap().get::<_, i64>(0), 4);
        assert_eq!(state(client.query(&among(100), &[&ids]).await), "54000");
        let repeated = format!("with c as ({}) {}", among(1), vec!["select * from c"; 100].join(" union all "));
        let refusal = client.query(&repeated, &[&ids]).await.unwrap_err();
        assert!(refusal.as_db_error().unwrap().message().contains("written out"), "{refusal:?}");
        assert_eq!(state(client.simple_query(&"reset all;".repeat(2000)).await), "54000");
        assert_eq!(state(client.simple_query("select $1").await), "42P02");
        assert_eq!(state(client.prepare("select 1; select 2").await), "42601");
        assert_eq!(state(client.simple_query(&format!("select {}", vec!["1"; 2000].join("+"))).await), "42000");
        assert_eq!(state(client.batch_execute("begin; set my.note = 'lost'; select 1 / 0; commit").await), "22012");
        assert_eq!(state(client.simple_query("select 1").await), "25P02");
        assert_eq!(state(client.simple_query("commit; show my.note").await), "42704");
        assert_eq!(text(client, "set timezone = 'UTC';; show timezone; -- stays\nselect 2").await, "Europe/Berlin 2");
    });
}

#[test]
fn rows_stream_and_a_query_ends_when_its_client_wants_no_more() {
    let mut served = Served::new();
    with_client(&mut served, async |_, client| {
        let transaction = client.transaction().await.unwrap();
        let portal = transaction.bind("select value from generate_series(1, 1000000000000)", &[]).await.unwrap();
        let mut next = 1_i64;
        for count in [1, 200_000, 3] {
            let rows = transaction.query_portal(&portal, count).await.unwrap();
            assert!(rows.iter().map(|row| row.get::<_, i64>(0)).eq(next..next + i64::from(count)));
            next += i64::from(count);
        }
        transaction.commit().await.unwrap();

        let canceller = client.cancel_token();
        let cancel_often = async {
            loop {
                tokio::time::sleep(Duration::from_millis(200)).await;
                canceller.cancel_query(NoTls).await.unwrap();
            }
        };
        tokio::select! {
            outcome = client.simple_query(ENDLESS) => assert_eq!(state(outcome), "57014"),
            () = cancel_often => {}
        }
        assert_eq!(state(client.batch_execute("set statement_timeout = '50ms'").await), "");
        assert_eq!(state(client.simple_query(ENDLESS).await), "57014");
    });
    with_client(&mut served, async |_, client| {
        let rows = client.simple_query_raw("select value + 1 from generate_series(1, 1000000000000)").await.unwrap();
        assert_eq!(rows.take(10).try_collect::<Vec<_>>().await.unwrap().len(), 10);
    });
    let ended = "select count(distinct sql) from system.queries where outcome = 'cancelled' and sql like '%series%'";
    eventually("the three queries to end", || served.server.value(ended) == 3);
}

#[test]
fn a_message_that_is_wrong_or_too_long_gets_an_error() {
    let served = Served::new();
    let mut socket = TcpStream::connect(("127.0.0.1", served.port)).must();
    let messages = [
        message(b"", b"\0\x03\0\x02user\0analyst\0\0"),
        message(b"B", b"\0\0\0\0\0\x01\0\0\0\x09short"),
        message(b"S", b""),
        message(b"Q", b"select '\xff'\0"),
        message(b"Q", b"select 'still' || ' here'\0"),
        b"Q\x7f\xff\xff\xff".to_vec(),
    ];
    let mut answers = Vec::new();
    socket.write_all(&messages.concat()).and_then(|()| socket.read_to_end(&mut answers)).must();
    let answers = String::from_utf8_lossy(&answers);
    let places = ["C08P01", "C22021", "still here", "C54000"].map(|part| answers.find(part).expect(&answers));
    assert!(answers.starts_with('v') && places.is_sorted(), "{answers}");
    assert!(!served.server.log().contains("panicked"));
}

#[test]
fn an_idle_session_does_not_hold_up_a_shutdown() {
    with_client(&mut Served::new(), async |served, client| {
        assert_eq!(text(client, "select 1").await, "1");
        assert!(aside(|| served.server.terminate().must()).success());
        assert!(!served.server.log().contains("cutting off"));
        assert!(client.simple_query("select 1").await.is_err());
    });
}
