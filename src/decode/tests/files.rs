//! Names of files and folders.

use crate::decode::{Format, classify, find_files};

fn streams() -> [String; 2] {
    ["requests".to_owned(), "clicks".to_owned()]
}

#[test]
fn formats_by_name_and_media_type() {
    assert_eq!(Format::of_name("a.2026.JSONL.gz"), Some(Format::Json));
    assert_eq!(Format::of_name("part-0.snappy.parquet"), Some(Format::Parquet));
    assert_eq!(["csv", "a.txt", "a.log.zst"].map(Format::of_name), [None; 3]);
    assert_eq!(Format::of_media_type("Text/CSV; charset=utf-8"), Some(Format::Csv));
    assert_eq!(Format::of_media_type("application/x-ndjson"), Some(Format::Json));
    assert_eq!(Format::of_media_type("application/x-www-form-urlencoded"), None);
}

#[test]
fn a_path_gives_its_stream_and_partition() {
    let found = classify("requests/clicks/at=10%3A00+1/part.csv", &streams()).unwrap();
    assert_eq!(found, Some(("clicks".to_owned(), vec![("at".to_owned(), "10:00+1".to_owned())])));
    assert_eq!(classify("clicks/requests.jsonl.gz", &streams()).unwrap().unwrap().0, "requests");
    assert_eq!(classify("a/clicks-2026-03-08.csv", &streams()).unwrap().unwrap().0, "clicks");
    assert!(classify("a/clicks_old.csv", &streams()).is_err());
    for path in ["clicks/_SUCCESS", "clicks/.part.crc", "clicks/_temporary/0/part.csv", "clicks/"] {
        assert_eq!(classify(path, &streams()).unwrap(), None);
    }
    assert!(classify("a/notes.txt", &streams()).unwrap_err().to_string().contains("a/notes.txt"));
}

#[test]
fn folders_are_walked_in_order() {
    let root = tempfile::tempdir().unwrap();
    let expected = ["0/requests.csv", "0/clicks.csv", "1/requests/d=1/a.csv", "1/clicks/d=1/a.csv"];
    for path in expected.iter().chain(&["_manifest.json", "1/_temporary/a.csv"]).map(|path| root.path().join(path)) {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, "ts\n").unwrap();
    }
    let find = |name: &str, path: &str| find_files(&format!("{name}{}/{path}", root.path().display()), &streams());
    assert_eq!(find("", "").unwrap().iter().map(|file| &file.relative).collect::<Vec<_>>(), expected);
    for path in ["1/clicks", "1/clicks/d=1", "1/clicks/d=1/a.csv"] {
        let file = find("", path).unwrap().remove(0);
        assert_eq!((file.stream.as_str(), file.partition.len(), file.size), ("clicks", 1, 3));
    }
    assert!(find("clicks=", "0").unwrap().iter().all(|file| file.stream == "clicks"));
    assert!(find("click=", "0").unwrap_err().to_string().contains("no stream `click`"));
    assert!(find("", "2").unwrap_err().to_string().contains("cannot read"));
}
