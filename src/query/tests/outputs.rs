use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

use super::*;

const ODD: &str =
    "select '' as \"a,b\", null as nothing, 'say \"hi\"' || chr(10) as text, -0.05 as money, 'inf'::float as far,
    sum(cost) as big, true as yes, min(ts)::date as day, min(ts) + interval '1 millisecond' as at from clicks";

#[test]
fn csv_tells_null_from_empty_text() {
    let shop = Fixture::shop();
    assert_eq!(
        shop.text(ODD, Output::Csv),
        "\"a,b\",nothing,text,money,far,big,yes,day,at\n\
         \"\",,\"say \"\"hi\"\"\n\",-0.05,inf,18446744073709551674,true,2026-11-01,2026-11-01T01:30:00.001-07:00\n"
    );
    assert_eq!(shop.text("select listing from requests order by 1", Output::Csv), "listing\n1\n2\n\n");
}

#[test]
fn json_keeps_every_digit() {
    let shop = Fixture::shop();
    let columns = r#"["a,b","nothing","text","money","far","big","yes","day","at"]"#;
    let row = r#"["",null,"say \"hi\"\n",-0.05,"inf",18446744073709551674,true,"2026-11-01","2026-11-01T01:30:00.001-07:00"]"#;
    assert_eq!(shop.text(ODD, Output::Json), format!("{{\"epoch\":42,\"columns\":{columns},\"rows\":[{row}]}}\n"));
    assert!(shop.text("select score from requests order by 1", Output::Json).contains("[[0.1],[1e300],[null]]"));
    assert!(shop.text("select 1 from requests where false", Output::Json).contains("\"rows\":[]"));
}

#[test]
fn a_table_is_safe_for_a_terminal() {
    let shop = Fixture::shop();
    let expected = [
        "+--------+---------+",
        "| text   | listing |",
        "+--------+---------+",
        "| \\u{1b} |       1 |",
        "| \\u{1b} |       2 |",
        "| \\u{1b} |    NULL |",
        "+--------+---------+",
        "3 rows at epoch 42\n",
    ];
    assert_eq!(
        shop.text("select chr(27) as text, listing from requests order by 2", Output::Table),
        expected.join("\n")
    );
    assert!(shop.text("select 1 as one where false", Output::Table).contains("| one |"));
    assert!(shop.text("select * from range(2500)", Output::Table).ends_with("2500 rows at epoch 42\n"));
}

#[test]
fn parquet_reads_back() {
    let shop = Fixture::shop();
    let bytes = bytes::Bytes::from(shop.write(ODD, Output::Parquet).unwrap());
    let read = ParquetRecordBatchReader::try_new(bytes, 10).unwrap().next().unwrap().unwrap();
    assert_eq!(
        read.columns(),
        shop.queries.run(shop.source.clone(), ODD, &Arc::default()).unwrap().next().unwrap().unwrap().columns()
    );
}
