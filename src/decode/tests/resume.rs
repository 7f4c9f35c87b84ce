//! Heads and marks: nothing lost and nothing doubled.

use super::*;

/// Gives its bytes in small pieces.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, into: &mut [u8]) -> std::io::Result<usize> {
        let len = into.len().min(1000);
        self.0.read(&mut into[..len])
    }
}

fn json_lines(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|n| format!("{{\"ts\":1772956800,\"n\":{n},\"s\":\"{n:0400}\"}}\n")).collect()
}

#[test]
fn a_load_resumes_after_any_block() {
    let lines = json_lines(0..25_000);
    let csv = (0..25_000).map(|n| format!("1772956800,{n},\"a\n{n:0400}\"\n")).collect::<String>();
    let inputs = [
        (format!("{lines}{{}}\n"), "f:25001"),
        (format!("[\n{}{{}}]", lines.replace('\n', ",\n")), "f:25002"),
        (format!("ts,n,s\n{csv},1,\n"), "f:50002"),
    ];
    for (input, bad_line) in inputs {
        let whole = drain(open(&simple(), origin(None), Trickle(input.as_bytes())).unwrap(), &[]).unwrap();
        assert!(whole.marks.len() > 2 && whole.rows.len() == 25_000);
        for taken in 0..=whole.marks.len() {
            let rest = resume(&simple(), &input, &whole.marks[..taken]).unwrap();
            assert_eq!(rest.skipped as usize + rest.rows.len() + rest.rejected.len(), 25_001);
            assert!(whole.rows.ends_with(&rest.rows) && rest.rejected_at().iter().all(|line| *line == bad_line));
            assert_eq!(rest.marks, whole.marks[taken..]);
        }
    }
}

#[test]
fn marks_of_other_files_with_the_same_head_are_passed_by() {
    let shared = json_lines(0..12_000);
    let [ours, theirs] = [json_lines(12_000..30_000), json_lines(50_000..90_000)].map(|tail| shared.clone() + &tail);
    let mut known = read(&simple(), &theirs).marks;
    known.extend(read(&simple(), json_lines(0..20_000)).marks);
    let rest = resume(&simple(), gzip(ours.as_bytes()), &known).unwrap();
    assert_eq!((rest.skipped, rest.rows.len()), (20_000, 10_000));
}

#[test]
fn a_file_read_at_any_length_and_again_when_whole_has_each_row_once() {
    let head = |text: &str| open(&simple(), origin(None), text.as_bytes()).unwrap().head();
    for (start, rest) in [
        ("{\"ts\":T,\"n\":1}\r\n", "{\"ts\":T,\"n\":2}\r\n\n{\"ts\":T,\"n\":3}\n"),
        ("n,s,ts\n1,a,T\n", "2,\"b\nc\",T\n3,d,T\n"),
        ("{\n \"ts\":T\n}\n", "{\n \"ts\":T,\n \"n\":2\n}\n{\n \"ts\":T,\n \"n\":3\n}\n"),
    ] {
        // In seconds, so that no part of a time is a time.
        let [start, whole] = [start.to_owned(), format!("{start}{rest}")].map(|text| text.replace('T', "1772956800"));
        for len in start.len()..=whole.len() {
            let first = read(&simple(), &whole[..len]);
            let second = resume(&simple(), &whole, &first.marks).unwrap();
            assert_eq!([first.rows, second.rows].concat(), read(&simple(), &whole).rows, "{:?}", &whole[..len]);
            assert_eq!((head(&whole[..len]), second.rejected), (head(&whole), vec![]));
        }
        assert_ne!(head(&whole), head(&whole.replace("800", "801")));
    }
}

#[test]
fn a_block_of_tiny_records_is_bounded() {
    let input = "{}\n".repeat(140_000);
    let outcome = read(&simple(), input);
    assert_eq!((outcome.marks.len(), outcome.rejected[139_999].origin.as_str()), (2, "f:140000"));
}
