//! The conversion rules, which JSON and CSV must apply alike.

use super::*;

/// What a value becomes in a column: its text, or the reason why it is rejected.
fn converted(column: &str, value: &str) -> Result<String, String> {
    let pipeline = pipeline(&format!("ts = 'timestamp', v = {column}"), "");
    let mut inputs = vec![format!("{{\"ts\":1772956800,\"v\":{value:?}}}\n"), format!("ts,v\n1772956800,{value:?}\n")];
    if serde_json::from_str::<&serde_json::value::RawValue>(value).is_ok() {
        inputs.push(format!("{{\"ts\":1772956800,\"v\":{value}}}\n"));
    }
    let result = |input: &String| {
        let outcome = read(&pipeline, input);
        outcome
            .rows
            .first()
            .map(|row| row.trim_end_matches("|~").to_owned())
            .ok_or_else(|| outcome.rejected[0].reason.clone())
    };
    let results: Vec<_> = inputs.iter().map(result).collect();
    assert!(results.iter().all(|result| *result == results[0]), "{results:?}");
    results[0].clone()
}

fn check(column: &str, right: &[(&str, &str)], wrong: &[(&str, &str)]) {
    for (value, expected) in right {
        assert_eq!(converted(column, value).as_deref(), Ok(*expected), "{value}");
    }
    for (value, hint) in wrong {
        let reason = converted(column, value).expect_err(value);
        assert!(reason.contains("column `v`") && reason.contains(hint), "{value}: {reason}");
    }
}

#[test]
fn ints_are_exact() {
    let right = [
        ("9007199254740993", "9007199254740993"),
        ("9007199254740993.0", "9007199254740993"),
        ("-9223372036854775808", "-9223372036854775808"),
        ("1e3", "1000"),
        ("1200e-2", "12"),
        (" +007 ", "7"),
        ("-0", "0"),
        ("", "~"),
    ];
    let wrong = [
        ("9223372036854775808", "does not fit"),
        ("1e400", "does not fit"),
        ("1.5", "not a whole number"),
        ("1.23457E+15", "spreadsheet"),
        ("1,234", "not a number"),
        ("true", "not a number"),
        ("-", "not a number"),
    ];
    check("'int'", &right, &wrong);
}

#[test]
fn decimals_are_never_rounded() {
    let right = [("19.99", "19.99"), ("-0.3", "-0.30"), ("1.500", "1.50"), ("1e2", "100.00"), (".5", "0.50")];
    check("'decimal(5,2)'", &right, &[("0.30000000000000004", "more decimals"), ("1000", "too large")]);
    let nines = "9".repeat(38);
    check("'decimal(38,0)'", &[(&nines, &nines)], &[("1e38", "too large"), (&"9".repeat(39), "too large")]);
}

#[test]
fn other_types() {
    check("'float'", &[("0.1", "0.1"), ("3", "3.0")], &[("1e999", "too large"), ("x", "not a number")]);
    check("'bool'", &[("true", "true"), ("False", "false"), ("1", "true"), ("0", "false")], &[("2", "not true")]);
    check(
        "'text'",
        &[("42", "42"), ("12345678901234567890.10", "12345678901234567890.10"), ("", ""), (" a ", " a ")],
        &[],
    );
}

#[test]
fn times_without_a_format() {
    let midnight = "2026-03-08T00:00:00-08:00";
    let same = [
        "1772956800",
        "1772956800000",
        "1772956800000000",
        "1772956800000000999",
        "1.7729568e9",
        "2026-03-08T08:00:00Z",
        "2026-03-08 08:00:00 UTC",
        "2026-03-08T13:30+05:30",
        "2026-03-08 00:00:00-08",
        "2026-03-08 09:00:00.000 +0100",
        "2026/3/8 0:00",
        "2026-03-08",
        "20260308T080000Z",
        "Sun, 08 Mar 2026 08:00:00 GMT",
    ];
    let others = [
        ("1772956800.000001", "2026-03-08T00:00:00.000001-08:00"),
        ("2026-03-08T08:00:00.123456789Z", "2026-03-08T00:00:00.123456-08:00"),
        ("2026-03-08 02:30:00", "2026-03-08T03:30:00-07:00"),
        ("2025-11-02 01:30:00", "2025-11-02T01:30:00-07:00"),
        ("2025-11-02T01:30:00-08:00", "2025-11-02T01:30:00-08:00"),
    ];
    let right: Vec<_> = same.into_iter().map(|text| (text, midnight)).chain(others).collect();
    let wrong = ["0", "20260308", "17729568000", "03/08/2026", "2026-02-30", "2026-03-08 25:00", "2026-03-08 1:00 PM"];
    check("'timestamp'", &right, &wrong.map(|text| (text, "`format`")));
    check("'timestamp'", &[], &[("0000-01-01T00:00:00Z", "years 1 to 9999")]);
}

#[test]
fn times_with_a_format() {
    for (format, value, expected) in [
        ("%Y%m%d%H%M%S%3f", "20131021192300738", "2013-10-21T19:23:00.738-07:00"),
        ("%d/%m/%Y", "03/08/2026", "2026-08-03T00:00:00-07:00"),
        ("%y%m%d%H", "14102115", "2014-10-21T15:00:00-07:00"),
        ("%d/%b/%Y:%H:%M:%S %z", "08/Mar/2026:09:00:00 +0100", "2026-03-08T00:00:00-08:00"),
        ("%Y-%m-%dT%H:%M:%SZ", "2026-03-08T08:00:00Z", "2026-03-08T00:00:00-08:00"),
        ("%s", "86400", "1970-01-01T16:00:00-08:00"),
    ] {
        check(&format!("{{ type = 'timestamp', format = '{format}' }}"), &[(value, expected)], &[("soon", format)]);
    }
}

#[test]
fn steps_come_in_order() {
    let columns = "ts = 'timestamp', n = 'int', s = 'text', tenth = { type = 'int', sql = '10 / n' }";
    let pipeline = pipeline(columns, "id = ['s']\nwhere = 'tenth < 10'");
    let outcome = read(&pipeline, timed("ts,n,s\nT,2,a\nT,0,b\n,1,\nT,5,\n,5,c\nT,x,d\nT,,e\n"));
    assert_eq!(outcome.rows, ["2|a|5|~"]);
    assert_eq!(outcome.filtered, ["1|~|10|~", "~|e|~|~"]);
    assert_eq!(outcome.rejected_at(), ["f:3", "f:5", "f:6", "f:7"]);
    for (rejected, hint) in outcome.rejected.iter().zip(["`sql` failed", "`id`", "the time", "\"x\""]) {
        assert!(rejected.reason.contains(hint), "{rejected:?}");
    }
}
