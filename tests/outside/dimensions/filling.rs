//! Uploads: whole tables, upserts and deletes, and what is kept of them.

use reqwest::Method;
use serde_json::{Value as Json, json};

use super::{SHOPS, TAKINGS, load, pipeline, status, trade};
use crate::support::{Must, Trueup, assert_mentions, failure};

fn counts(edited: &Json) -> [u64; 4] {
    ["rows", "added", "changed", "deleted"].map(|name| edited[name].as_u64().unwrap())
}

#[test]
fn keys_that_vanish_stay_unless_they_are_to_be_deleted() {
    for (setting, rows) in
        [("", json!([[1, "Ulm"], [2, "Bonn"], [3, null]])), ("delete_missing = true", json!([[2, "Bonn"], [3, null]]))]
    {
        let server = Trueup::serve(&pipeline(setting), &[]);
        assert_eq!(status(&server, "state"), "empty");
        assert_eq!(counts(&load(&server, "", "1,Ulm\n2,Kiel")), [2, 2, 0, 0]);
        let edited = load(&server, "", "2,Bonn\n3,");
        assert_eq!(counts(&edited)[1..], [1, 1, u64::from(!setting.is_empty())]);
        assert_eq!(server.rows(SHOPS), rows);
        assert_eq!(counts(&load(&server, "", "2,Bonn\n3,"))[1..], [0, 0, 0]);
        assert_eq!(
            (status(&server, "state"), status(&server, "changed_epoch")),
            (json!("ok"), edited["epoch"].clone())
        );
    }
}

#[test]
fn http_takes_tables_upserts_and_deletes() {
    let server = Trueup::serve(&pipeline("delete_missing = true"), &[]);
    let client = server.client();
    let send = |method, path: &str, body: &'static str| {
        client.call::<Json>(client.request(method, &format!("/v1/dimensions/{path}")).body(body))
    };
    assert_eq!(counts(&send(Method::PUT, "shops", "shop;town\n1;Ulm\n2;Kiel").must()), [2, 2, 0, 0]);
    assert_eq!(counts(&send(Method::POST, "shops", r#"[{"shop": "3", "town": 7}]"#).must()), [3, 1, 0, 0]);
    assert_eq!(counts(&send(Method::POST, "shops/delete", "shop\n1\n1\n9").must()), [2, 0, 0, 1]);
    assert_eq!(server.rows(SHOPS), json!([[2, "Kiel"], [3, "7"]]));
    assert_eq!(server.rows("select town from shops where shop in (1, 3)"), json!([["7"]]));

    assert_mentions(&failure(send(Method::PUT, "shop", "")).1, &["did you mean `shops`"]);
    assert_mentions(&failure(send(Method::POST, "shops", r#"{"shop": 2}"#)).1, &["`town`"]);
    assert_mentions(&failure(send(Method::POST, "shops/refresh", "")).1, &["no `url`"]);
    assert_eq!(status(&server, "state"), "ok");
}

#[test]
fn a_table_that_is_wrong_changes_nothing_and_shows() {
    let mut server = Trueup::serve(&pipeline("delete_missing = true"), &[]);
    load(&server, "", "1,Ulm\n2,Kiel");
    for (file, cause) in [
        ("shop,town\n", "empty"),
        ("shop,town\n1,Bonn\n01,Jena", "shop = 1 comes twice"),
        ("shop,town\n1,Bonn\nx,Jena", "shops.csv:3"),
        ("shop,town\n,Bonn", "part of the `key`"),
        ("shop,twon\n1,Bonn", "`twon`"),
    ] {
        server.write("shops.csv", file);
        assert_mentions(&server.refusal("load shops.csv", &[]), &[cause]);
        assert_mentions(status(&server, "error").as_str().unwrap(), &[cause]);
        assert_eq!(server.rows(SHOPS), json!([[1, "Ulm"], [2, "Kiel"]]));
    }
    server.restart().must();
    assert_mentions(&server.cli(&["status"]).must(), &["shops", "failed", "`twon`"]);
    load(&server, "", "1,Ulm");
    assert_eq!((status(&server, "state"), status(&server, "error")), (json!("ok"), Json::Null));

    server.write("orders.jsonl", "");
    assert_mentions(&server.refusal("load --delete orders.jsonl", &[]), &["`orders` is a stream"]);
}

#[test]
fn the_files_of_a_folder_are_one_table() {
    let server = Trueup::serve(&pipeline("delete_missing = true"), &[]);
    load(&server, "", "9,Gera");
    server.write("export/shops/town=Ulm/part-0.csv", "shop\n1\n2");
    server.write("export/shops/town=Kiel/part-0.json", r#"{"shop": 3}"#);
    server.write("export/shops/town=Kiel/part-1.json", "");
    server.write("export/shops/_SUCCESS", "");
    server.write("export/orders.jsonl", crate::shop::order(10, "a", 5).to_string());
    let loaded = server.run("load export", &[]);
    assert_eq!((counts(&loaded["dimensions"]["shops"]), &loaded["accepted"]), ([3, 3, 0, 1], &json!(1)));
    assert_eq!(server.rows(SHOPS), json!([[1, "Ulm"], [2, "Ulm"], [3, "Kiel"]]));
}

#[test]
fn small_edits_leave_a_large_table_where_it_is() {
    let mut server = Trueup::serve(&pipeline(""), &[]);
    load(&server, "", &(0..20_000).map(|shop| format!("{shop},town {}\n", shop % 100)).collect::<String>());
    let [whole] = &server.stored_parquet()[..] else { panic!("one file") };
    for shop in 0..40 {
        load(&server, if shop % 4 == 0 { "--delete" } else { "--upsert" }, &format!("{shop},Ulm"));
    }
    server.run("checkpoint", &[]);
    assert!(whole.exists());
    server.kill();
    std::fs::remove_dir_all(server.cache()).must();
    server.restart().must();
    assert!(server.stored_parquet().len() <= 6, "small layers are merged");
    assert_eq!(server.rows("select count(*), count(*) filter (where town = 'Ulm') from shops"), json!([[19_990, 30]]));
}

#[test]
fn a_change_of_columns_keeps_what_it_can_and_loses_nothing_unasked() {
    let mut server = Trueup::serve(&pipeline(""), &[]);
    trade(&server);
    load(&server, "", "1,Ulm");
    let mut start = |columns: &str, flags: &[&str]| {
        server.kill();
        server.write("pipeline.toml", pipeline("").replace("town = \"text\"", columns));
        server.start(flags).map(|()| (server.rows(SHOPS), server.rows(TAKINGS))).map_err(|error| error.to_string())
    };
    assert_eq!(start("opened = 'timestamp', town = 'text'", &[]).must().0, json!([[1, null, "Ulm"]]));
    assert_mentions(&start("town = 'int'", &[]).unwrap_err(), &["shops", "`town`", "--force"]);
    assert_eq!(start("town = 'int'", &["--force"]).must().0, json!([[1, null]]));
    assert_eq!(start("town = 'text'", &["--force"]).must(), (json!([[1, null]]), json!([[null, 321]])));
}
