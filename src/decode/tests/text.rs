//! JSON and CSV as they are really saved, and their bad rows.

use super::*;
use crate::decode::{Fields, MAX_RECORD_BYTES};

#[test]
fn every_way_of_saving_gives_the_same_rows() {
    let lines = timed("{\"ts\":T,\"n\":1,\"s\":\"é,\\\"x\\\"\"}\n{\"ts\":T,\"n\":2,\"s\":null}\n");
    let objects: Vec<serde_json::Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let texts = [
        lines.clone(),
        format!("\u{feff}\r\n{}  \r\n", lines.replace('\n', "\r\n\r\n")),
        lines.trim_end().replace(':', " : "),
        serde_json::to_string(&objects).unwrap(),
        serde_json::to_string_pretty(&objects).unwrap(),
        format!("{:#}\n{:#}", objects[0], objects[1]),
        timed("ts,n,s\nT,1,\"é,\"\"x\"\"\"\nT,2,\n"),
        timed("\u{feff}\"S\"; N ;ts\r\n\"é,\"\"x\"\"\";1;T\r\n;;\r\n\r\n;\"2\";T"),
        timed("ts, n, s\nT, 1, \"é,\"\"x\"\"\"\nT, 2, \n"),
        timed("ts\tn\ts\nT\t1\té,\"x\"\nT\t2\t\n"),
        timed("ts\tn\ts\nT\t1\t\"é,\"\"x\"\"\"\nT\t2\t\n"),
    ];
    for text in texts {
        let (start, end) = text.as_bytes().split_at(9);
        for bytes in [
            text.clone().into_bytes(),
            [gzip(start), gzip(end)].concat(),
            zstd::encode_all(text.as_bytes(), 1).unwrap(),
        ] {
            let outcome = read(&simple(), bytes);
            assert_eq!(outcome.rows, ["1|é,\"x\"|~", "2|~|~"], "{text}");
            assert_eq!((outcome.times[1].as_str(), outcome.rejected), ("2026-03-08T00:00:00-08:00", vec![]));
        }
    }
}

#[test]
fn empty_inputs_are_no_error() {
    for format in [None, Some(Format::Json), Some(Format::Csv), Some(Format::Parquet)] {
        assert_eq!(drain(open(&simple(), origin(format), &b""[..]).unwrap(), &[]).unwrap(), Outcome::default());
    }
    for text in ["\n \n", "[]", "[\n]\n", "ts,n,s", "\u{feff}"] {
        let outcome = read(&simple(), text);
        assert!(outcome.rows.is_empty() && outcome.rejected.is_empty());
    }
}

#[test]
fn unreadable_inputs_name_the_cause() {
    let lines = timed("{\"ts\":T}\n").repeat(100);
    for packed in [gzip(lines.as_bytes()), zstd::encode_all(lines.as_bytes(), 1).unwrap()] {
        (4..packed.len()).for_each(|len| assert!(error(&packed[..len]).contains("cut off")));
    }
    assert!(error(timed("[{\"ts\":T},\n{\"ts\":T}")).contains("not closed"));
    assert!(error(b"\xff\xfet\0s\0").contains("UTF-16"));
    assert!(error("ts,n\r1,2\r").contains("CR alone"));
    assert!(error("Daily report\nts,n\n").contains("above the header"));
    assert!(error("ts,n,n\n").contains("two columns"));
}

#[test]
fn a_bad_json_line_is_rejected_alone() {
    let deep = format!("{{\"ts\":1772956800,\"x\":{}{}}}", "[".repeat(64), "]".repeat(64));
    let bad: [&[u8]; 8] = [
        b"{\"ts\":",
        b"{\"s\":\"open",
        b"{\"a\":[",
        b"words",
        b"[1]",
        b"{\"s\":\"\xff\"}",
        b"{\"ts\":1772956800}}",
        deep.as_bytes(),
    ];
    let good = timed("{\"ts\":T,\"n\":1}");
    for bad in bad {
        let input = [bad, good.as_bytes(), bad, good.as_bytes(), b""].join(&b'\n');
        let outcome = drain(open(&simple(), origin(Some(Format::Json)), &input[..]).unwrap(), &[]).unwrap();
        assert_eq!((outcome.rows.len(), outcome.rejected_at()), (2, vec!["f:1", "f:3"]));
        assert_eq!(outcome.rejected[1].bytes, bad);
    }
}

#[test]
fn a_broken_pretty_object_is_rejected_alone() {
    let good = "{\n  \"ts\": T,\n  \"x\": [\n    {}\n  ]\n}\n";
    let outcome = read(&simple(), timed(&format!("{good}{{\n  \"ts\":\n{good}{{\n  \"s\": \"open\n}}\n{good}")));
    assert_eq!((outcome.rows.len(), outcome.rejected_at()), (3, vec!["f:7", "f:15"]));
}

#[test]
fn a_bad_csv_row_is_rejected_alone() {
    let outcome =
        read(&simple(), timed("ts,s,n\nT,\"open,1\nT,a,2\nT,\"b\nc\",3\nT,\"x\"y,4\nT,5\nT,\"\",6\nT,\"open,7\nT,d,8"));
    assert_eq!(outcome.rows, ["2|a|~", "3|b\nc|~", "6||~", "8|d|~"]);
    assert_eq!(outcome.rejected_at(), ["f:2", "f:6", "f:7", "f:9"]);
}

#[test]
fn tsv_may_have_bare_quotes_and_no_header() {
    let settings = "csv = { delimiter = \"\\t\", header = false, null = ['null'] }";
    let pipeline = pipeline("ts = 'timestamp', s = 'text', n = 'int'", settings);
    let outcome = read(&pipeline, timed("T\t\"open\t1\nT\t27\"\tnull\nT\t\"a\" b\t3\nT\tnull\t4\n"));
    assert_eq!(outcome.rows, ["\"open|1|~", "27\"|~|~", "\"a\" b|3|~", "~|4|~"]);
}

#[test]
fn an_overlong_line_is_rejected_alone_and_can_be_resumed_past() {
    let input =
        timed(&format!("{{\"ts\":T,\"n\":1}}\n{}\n{{\"ts\":T,\"n\":2}}\nbad\n", "x".repeat(2 * MAX_RECORD_BYTES)));
    let whole = read(&simple(), &input);
    assert_eq!((whole.rows.len(), whole.rejected_at()), (2, vec!["f:2", "f:4"]));
    assert!(whole.rejected[0].reason.contains("16 MiB"));
    for taken in 2..whole.marks.len() {
        let rest = resume(&simple(), &input, &whole.marks[..taken]).unwrap();
        assert_eq!((rest.skipped, rest.rejected_at(), &rest.rows[..]), (2, vec!["f:4"], &whole.rows[1..]));
    }
}

fn absent_columns(pipeline: &Arc<Pipeline>, input: &str) -> Vec<String> {
    let block = open(pipeline, origin(None), input.as_bytes()).unwrap().next_block().unwrap().unwrap();
    Fields::of(&block.decode().unwrap()).absent_columns(&pipeline.streams[0])
}

#[test]
fn the_nearest_name_may_be_a_nested_one() {
    let absent = absent_columns(&nested(), &timed(r#"{"ts":T,"site":1,"device":{"OS":"a"},"ads":[{"slot_no":1}]}"#));
    let [os, slot] = &absent[..] else { panic!("{absent:?}") };
    assert!(os.contains("nearest is `device.OS`") && slot.contains("nearest is `ads.slot_no`"), "{absent:?}");
}

#[test]
fn undeclared_fields_are_kept_and_absent_columns_pointed_out() {
    let json = timed("{\"ts\":T,\"N_\":1.10,\"x\": {\"a\": [1]},\"s\":null}\n{\"ts\":T}\n");
    let outcome = read(&simple(), &json);
    assert_eq!(outcome.rows, ["~|~|{\"N_\":1.10,\"x\":{\"a\": [1]}}", "~|~|~"]);
    let absent = absent_columns(&simple(), &json);
    assert!(matches!(&absent[..], [only] if only.contains("`events.n`") && only.contains("`N_`")), "{absent:?}");

    assert_eq!(read(&simple(), timed(",ts,x,y\n0,T,a\\b,\n")).rows, [r#"~|~|{"column0":"0","x":"a\\b"}"#]);
    let outcome = read(&pipeline("ts = 'timestamp'", "keep_undeclared = false"), &json);
    assert_eq!((outcome.rows, outcome.undeclared.len()), (vec!["~".to_owned(); 2], 3));
}

#[test]
fn folders_give_the_fields_that_rows_lack() {
    let partition = vec![("n".to_owned(), "7".to_owned()), ("day".to_owned(), "8".to_owned())];
    let rows = |text: &str| {
        let origin = Origin { partition: partition.clone(), ..origin(None) };
        drain(open(&simple(), origin, timed(text).as_bytes()).unwrap(), &[]).unwrap().rows
    };
    assert_eq!(rows("{\"ts\":T}\n{\"ts\":T,\"n\":null}\n"), ["7|~|{\"day\":\"8\"}", "~|~|{\"day\":\"8\"}"]);
    assert_eq!(rows("ts,day\nT,9\n"), ["7|~|{\"day\":\"9\"}"]);
}

pub fn nested() -> Arc<Pipeline> {
    let columns = "ts = 'timestamp', os = { type = 'text', from = 'device.os' }, \
                   slot = { type = 'int', from = 'ads.slot' }, place = { type = 'int', from = 'ads.#' }";
    pipeline(columns, "unnest = 'ads'")
}

#[test]
fn nested_paths_and_unnest() {
    let input = r#"{"ts":T,"device":{"os":"ios","v":9},"ads":[{"slot":5},{"slot":"x"},{"slot":7,"bid":1}]}
{"ts":T,"device":null,"ads":[]}
{"ts":T,"device.os":"flat"}
{"ts":T,"ads":5}
"#;
    let outcome = read(&nested(), timed(input));
    let expected =
        [r#"ios|5|1|{"device":{"v":9}}"#, r#"ios|7|3|{"device":{"v":9},"ads":{"bid":1}}"#, "~|~|~|~", "flat|~|~|~"];
    assert_eq!(outcome.rows, expected);
    assert_eq!(outcome.rejected_at(), ["f:1#2", "f:4"]);
}
