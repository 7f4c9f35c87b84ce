//! `psql`, psycopg, SQLAlchemy and the JDBC driver.

use std::path::Path;
use std::process::Command;

use trueup_harness::launcher::output_of;

use super::{AWKWARD, LONG_PRICE, Served, has_psql, psql};
use crate::support::{Must, assert_mentions, has, postgres_server};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outside/postgres");
const JDBC_VERSION: &str = "42.7.15";

#[test]
fn psql_lists_and_describes_tables() {
    if !has_psql() {
        return;
    }
    let served = Served::new();
    let ask = |command| psql(&served.url(), "", &[command]).must();
    let tables = "public|kinds|table|local\npublic|sales|table|local\npublic|shop_daily|table|local\n";
    assert_eq!([ask(r"\d"), ask(r"\dt")], [tables, tables]);
    let columns = "ts|timestamp with time zone|||\nid|bigint|||\nwords|text|||\nratio|double precision|||\n\
                   flag|boolean|||\nprice|numeric(38,4)|||\n";
    assert_eq!(ask(r"\d kinds"), columns);
    assert_mentions(&ask(r"\d+ shop_daily"), &["day|date|", "sales|bigint|", "cents|numeric(38)|"]);
    assert_mentions(&ask(r"\dt+ system.*"), &["system|days|table", "system|queries|table"]);
    assert_mentions(&ask(r"\d system.days"), &["stream|text"]);
    assert!(ask(r"\l").starts_with("trueup|local|UTF8|"));
    assert_eq!(ask(r"\dn"), "public|local\nsystem|local\n");
    assert_mentions(&ask(r"\du"), &["local"]);
    assert_eq!([ask(r"\dv"), ask(r"\di"), ask(r"\df")], ["", "", ""]);
    let standard =
        "select data_type from information_schema.columns where table_name = 'shop_daily' order by ordinal_position";
    assert_eq!(ask(standard), "bigint\ndate\nbigint\nnumeric\n");
    assert_mentions(&ask("show tables"), &["shop_daily"]);
    let in_pieces = psql(&served.url(), "", &[r"\set FETCH_COUNT 3", "select cents from sales order by 1"]).must();
    assert_eq!(in_pieces, "7\n90\n250\n400\n");
}

#[test]
fn values_and_their_names_are_written_as_postgres_writes_them() {
    let Some(postgres) = postgres_server() else { return };
    let served = Served::new();
    let words = AWKWARD.replace('\'', "''");
    let fill = format!(
        "create table kinds (ts timestamptz, id int8, words text, ratio float8, flag bool, price numeric(38,4));
         insert into kinds values ('2025-07-01T10:00:00.25Z', {}, '{words}', 0.1, true, {LONG_PRICE}),
             ('2025-01-01T23:30:00Z', 2, '', -3, false, 0.07), ('2025-01-03T00:00:00Z', 3, null, null, null, null)",
        i64::MAX
    );
    postgres.execute(&fill).must();
    let commands = [
        r"\pset tuples_only off",
        r"\pset null -",
        "set time zone 'Europe/Berlin'",
        "select * from kinds order by id",
        "select count(*), sum(id), sum(price), min(ts), 1 + 1, 1 + 1, max(id)::text from kinds",
        "select id, id, ts::date, k.* from kinds k where words ~ '^it' and id = any('{2,9223372036854775807}')",
        "select array_agg(words order by id), array_agg(ts order by id), array_agg(flag order by id) from kinds",
        "select max(ts) - min(ts) > interval '1 day' as long, interval '14 months 2 days 3 hours 5.5 seconds' as span from kinds",
        "select id, ts - '2025-01-01'::timestamptz between interval '36 hours' and interval '1 month' as soon,
             interval '24 hours' in (interval '1 day') as same, least(interval '1 day', interval '50 hours')
         from kinds order by id",
        "select id from kinds order by id offset 1 rows fetch first 1 rows only",
        r"copy (select *, E'a\tb\n' as escaped from kinds order by id) to stdout",
        r"\copy (select * from kinds order by id) to stdout with csv header",
        "copy (select price, flag from kinds order by id) to stdout (format csv, delimiter ';', null 'f', header false)",
        r"select 'NaN'::float8 as a, '-inf'::float8 as b, E'a\tb' as c, $$'$$ as d, null as e, '10:30:00'::time as f",
        "select id from kinds where words like 'it/''%' escape '/'; select 'é;' as next",
    ];
    assert_eq!(psql(&served.url(), "", &commands).must(), psql(&postgres.url(), "", &commands).must());
}

#[test]
fn psycopg_queries_and_sqlalchemy_reflects() {
    let installed = output_of(Command::new("python3").args(["-c", "import psycopg, sqlalchemy"])).is_ok();
    if has("a `python3` with tests/outside/postgres/requirements.txt", installed) {
        let served = Served::new();
        let script = Path::new(SCRIPTS).join("python_clients.py");
        let printed = output_of(Command::new("python3").arg(script).args([&served.url(), AWKWARD, LONG_PRICE]));
        assert_eq!(printed.must(), "done\n");
    }
}

#[test]
fn jdbc_reads_metadata_and_rows() {
    let programs = [("java", "-version"), ("mvn", "--version")];
    let installed = programs.into_iter().all(|(program, flag)| output_of(Command::new(program).arg(flag)).is_ok());
    if !has("`java` (17 or later) and `mvn`", installed) {
        return;
    }
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let driver = cache.join(format!("postgresql-{JDBC_VERSION}.jar"));
    if !driver.exists() {
        let artifact = format!("-Dartifact=org.postgresql:postgresql:{JDBC_VERSION}");
        let goal = ["--batch-mode", "--quiet", "dependency:copy", &artifact, "-DoutputDirectory=."];
        output_of(Command::new("mvn").args(goal).current_dir(cache)).must();
    }
    let served = Served::new();
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-Duser.timezone=Asia/Tokyo", "-cp"]).arg(driver);
    java.arg(Path::new(SCRIPTS).join("Jdbc.java")).arg(format!("jdbc:postgresql://127.0.0.1:{}/trueup", served.port));
    let expected = format!(
        "tables [public kinds TABLE, public sales TABLE, public shop_daily TABLE]
columns [ts timestamptz 35, id int8 19, words text 2147483647, ratio float8 17, flag bool 1, price numeric 38]
schemas [information_schema, pg_catalog, public, system]
catalogs [trueup]
keys [] [] []
types true
session public 2 true
report [2025-01-10 2 650, 2025-01-11 1 90] in 7 runs of 7
kinds {LONG_PRICE} 2025-07-01T10:00:00.250Z in 7 runs of 7
fetched 25000
timeout 57014
"
    );
    assert_eq!(output_of(&mut java).must(), expected);
}
