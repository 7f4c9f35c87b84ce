//! Parquet files and Arrow batches.

use ::parquet::arrow::ArrowWriter;
use ::parquet::basic::{Compression, Encoding};
use ::parquet::data_type::{Int96, Int96Type};
use ::parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion};
use ::parquet::file::writer::SerializedFileWriter;
use ::parquet::schema::parser::parse_message_type;
use arrow::array::*;
use arrow::datatypes::Int32Type;
use xxhash_rust::xxh3::xxh3_128;

use super::*;
use crate::decode::decode_batch;

const MIDNIGHT: i64 = 1_772_956_800_000;

fn batch<const N: usize>(columns: [(&str, &dyn Array); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns.map(|(name, array)| (name, make_array(array.to_data())))).unwrap()
}

fn written(batch: &RecordBatch) -> Vec<u8> {
    written_with(batch, WriterProperties::builder())
}

/// Without statistics, so that the footer does not tell how long the texts are.
fn written_with(batch: &RecordBatch, properties: WriterPropertiesBuilder) -> Vec<u8> {
    let properties = properties.set_statistics_enabled(EnabledStatistics::None).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

pub fn numbered(rows: i64) -> Vec<u8> {
    let times = TimestampMillisecondArray::from_value(MIDNIGHT, rows as usize).with_timezone("UTC");
    written(&batch([("ts", &times), ("n", &Int64Array::from_iter_values(0..rows))]))
}

#[test]
fn columns_of_other_types_follow_the_same_rules() {
    let batch = batch([
        ("TS", &TimestampNanosecondArray::from_value(MIDNIGHT * 1_000_000, 5)),
        ("n", &Float64Array::from(vec![1.0, 1.5, 1e17, 4.0, 5.0])),
        ("s", &BinaryArray::from(vec![&b"\xc3\xa9"[..], b"", b"", b"\xff", b""])),
        ("d", &Decimal128Array::from(vec![1500, 0, 0, 0, 1]).with_precision_and_scale(9, 3).unwrap()),
        ("id", &UInt64Array::from_value(u64::MAX, 5)),
        ("extra", &DictionaryArray::<Int32Type>::from_iter(["x"; 5])),
    ]);
    let pipeline = pipeline("ts = 'timestamp', n = 'int', s = 'text', d = 'decimal(5,2)', id = 'text', b = 'bool'", "");
    let direct = Outcome::default().add(decode_batch(&pipeline, 0, "f", &batch).unwrap());
    for outcome in [direct, read(&pipeline, written(&batch))] {
        assert_eq!(outcome.times, ["2026-03-08T08:00:00-07:00"]);
        assert_eq!(outcome.rows, ["1|é|1.50|18446744073709551615|~|{\"extra\":\"x\"}"]);
        assert_eq!(outcome.rejected_at(), ["f:2", "f:3", "f:4", "f:5"]);
        assert!(String::from_utf8_lossy(&outcome.rejected[0].bytes).contains("\"n\":1.5"));
        assert_eq!(outcome.present, [true, true, true, true, true, false]);
    }
}

#[test]
fn a_nested_float_that_is_no_number_is_not_null() {
    let floats: ArrayRef = Arc::new(Float64Array::from(vec![f64::NAN, f64::NEG_INFINITY, 1e-7, 2.0]));
    let nested = StructArray::try_from(vec![("f", floats)]).unwrap();
    let rows = batch([("ts", &Int64Array::from_value(MIDNIGHT, 4)), ("a", &nested)]);
    let pipeline = pipeline("ts = 'timestamp', f = { type = 'float', from = 'a.f' }", "");
    assert_eq!(read(&pipeline, written(&rows)).rows, ["NaN|~", "-inf|~", "1e-7|~", "2.0|~"]);
}

#[test]
fn nested_columns_read_as_in_json() {
    let json =
        timed("{\"ts\":T,\"device\":{\"os\":\"ios\"},\"ads\":[{\"slot\":5},{\"slot\":6}]}\n{\"ts\":T,\"ads\":[]}\n");
    let (schema, _) = arrow::json::reader::infer_json_schema(json.as_bytes(), None).unwrap();
    let batch =
        arrow::json::ReaderBuilder::new(Arc::new(schema)).build(json.as_bytes()).unwrap().next().unwrap().unwrap();
    assert_eq!(read(&text::nested(), written(&batch)).rows, ["ios|5|1|~", "ios|6|2|~", "~|~|~|~"]);
    let whole = pipeline("ts = 'timestamp', device = 'text'", "keep_undeclared = false");
    assert_eq!(read(&whole, written(&batch)).rows, ["{\"os\":\"ios\"}|~", "~|~"]);
}

#[test]
fn a_streams_own_rows_read_back_unchanged() {
    let input = timed("{\"ts\":T,\"device\":{\"os\":\"ios\"},\"ads\":[{\"slot\":5}]}\n");
    let mut reader = open(&text::nested(), origin(None), input.as_bytes()).unwrap();
    let rows = reader.next_block().unwrap().unwrap().decode().unwrap().rows;
    assert_eq!(decode_batch(&text::nested(), 0, "query", &rows.project(&[3, 2, 1, 0]).unwrap()).unwrap().rows, rows);
}

#[test]
fn int96_is_utc_and_does_not_wrap() {
    let schema = Arc::new(parse_message_type("message m { required int96 ts; }").unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let days = [2_461_108, 2_816_788, 9_000_000, 105_000_000].map(|julian_day| Int96::from(vec![0, 0, julian_day]));
    column.typed::<Int96Type>().write_batch(&days, None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let outcome = read(&simple(), writer.into_inner().unwrap());
    assert_eq!(outcome.times, ["2026-03-07T16:00:00-08:00", "2999-12-31T16:00:00-08:00"]);
    assert_eq!(outcome.rejected_at(), ["f:3", "f:4"]);
    assert_eq!(outcome.rejected[1].bytes, br#"{"ts":"a time out of range"}"#);
}

#[test]
fn a_time_beyond_the_calendar_costs_a_text_column_only_its_row() {
    let times = TimestampMicrosecondArray::from(vec![Some(0), Some(i64::MAX), None]).with_timezone("UTC");
    let outcome = read(&simple(), written(&batch([("ts", &Int64Array::from_value(MIDNIGHT, 3)), ("s", &times)])));
    assert_eq!(outcome.rows, ["~|1970-01-01T00:00:00Z|~", "~|~|~"]);
    assert_eq!(outcome.rejected_at(), ["f:2"]);
}

#[test]
fn a_file_resumes_by_rows_and_is_refused_when_cut_off() {
    let file = numbered(40_000);
    let whole = read(&simple(), &file);
    assert_eq!(whole.marks.iter().map(|mark| mark.end).collect::<Vec<_>>(), [16_384, 32_768, 40_000]);
    let rest = resume(&simple(), &file, &whole.marks[..2]).unwrap();
    assert_eq!((rest.skipped, &rest.rows[..]), (32_768, &whole.rows[32_768..]));
    assert_eq!(resume(&simple(), numbered(39_999), &whole.marks).unwrap().skipped, 0);
    assert!(error(&file[..file.len() - 1]).contains("cut off"));

    let mut on_disk = tempfile::tempfile().unwrap();
    on_disk.write_all(&file).unwrap();
    let reader = Reader::open_file(&simple(), 0, origin(None), on_disk, "unused".as_ref()).unwrap();
    assert_eq!(drain(reader, &[]).unwrap().rows, whole.rows);
}

/// A column that has one text of `len` bytes in each row, and holds it once.
fn repeated(len: usize, rows: usize) -> ArrayRef {
    let text = StringViewArray::from(vec!["x".repeat(len)]);
    arrow::compute::take(&text, &UInt32Array::from_value(0, rows), None).unwrap()
}

fn in_one_list(values: ArrayRef) -> ListArray {
    let field = Arc::new(arrow::datatypes::Field::new_list_field(values.data_type().clone(), true));
    ListArray::new(field, arrow::buffer::OffsetBuffer::from_lengths([values.len()]), values, None)
}

#[test]
fn a_long_value_that_a_dictionary_repeats_is_expanded_a_few_rows_at_a_time() {
    let in_dictionary = || WriterProperties::builder().set_dictionary_page_size_limit(usize::MAX);
    let (times, texts) = (Int64Array::from_value(MIDNIGHT, 100), repeated(1 << 20, 100));
    let file = written_with(&batch([("ts", &times), ("s", &texts)]), in_dictionary());
    assert!(file.len() < 2 << 20);
    let (mut reader, mut rows) = (open(&simple(), origin(None), &file[..]).unwrap(), 0);
    while let Some(block) = reader.next_block().unwrap() {
        let texts = Arc::clone(block.decode().unwrap().rows.column(2));
        assert!(texts.len() <= 32 && texts.as_string::<i32>().iter().all(|text| text.unwrap().len() == 1 << 20));
        rows += texts.len();
    }
    assert_eq!(rows, 100);

    let one_row = batch([("ts", &times.slice(0, 1)), ("s", &in_one_list(texts))]);
    assert!(error(written_with(&one_row, in_dictionary())).contains("a row takes over 64 MiB"));
}

#[test]
fn a_long_prefix_that_many_values_share_is_refused_before_it_is_expanded() {
    let file = |len, rows| {
        let properties = WriterProperties::builder().set_dictionary_enabled(false).set_data_page_size_limit(usize::MAX);
        let rows = batch([("ts", &Int64Array::from_value(MIDNIGHT, rows)), ("s", &repeated(len, rows))]);
        written_with(&rows, properties.set_column_encoding("s".into(), Encoding::DELTA_BYTE_ARRAY))
    };
    assert_eq!(read(&simple(), file(300, 1100)).rows, vec![format!("~|{}|~", "x".repeat(300)); 1100]);
    assert!(error(file(1 << 20, 1100)).contains("grow to over 1 GiB"));
}

#[test]
fn a_page_is_refused_by_the_size_that_its_header_claims() {
    let properties = WriterProperties::builder().set_compression(Compression::ZSTD(Default::default()));
    let mut file = written_with(&batch([("ts", &Int64Array::from_value(MIDNIGHT, 1))]), properties);
    // The first page is a dictionary of 8 bytes, and now claims 2 GiB.
    assert_eq!(file[4..8], [0x15, 4, 0x15, 16]);
    file.splice(7..8, [0xfe, 0xff, 0xff, 0xff, 0x0f]);
    assert!(error(file).contains("grow to over 1 GiB"));
}

/// One page of 5 MiB that hardly compresses.
fn one_large_page(codec: Compression, version: WriterVersion) -> Vec<u8> {
    let noise: Vec<u8> = (0..5u32 << 16).flat_map(|n| xxh3_128(&n.to_le_bytes()).to_le_bytes()).collect();
    let noise = BinaryArray::from(vec![Some(&noise[..]), None]);
    let properties = WriterProperties::builder().set_compression(codec).set_writer_version(version);
    let properties = properties.set_dictionary_enabled(false).set_data_page_v2_compression_ratio_threshold(2.0);
    written_with(&batch([("noise", &noise), ("ts", &Int64Array::from_value(MIDNIGHT, 2))]), properties)
}

#[test]
fn a_page_that_understates_its_size_is_refused_before_it_is_unpacked() {
    let pipeline = pipeline("ts = 'timestamp'", "keep_undeclared = false");
    for codec in [Compression::GZIP(Default::default()), Compression::BROTLI(Default::default())] {
        for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
            let mut file = one_large_page(codec, version);
            assert_eq!(read(&pipeline, &file).times.len(), 2);
            // The last byte of the size that the first page claims.
            assert_eq!((file[6], file[10]), (0x15, 5));
            file[10] = 1;
            assert!(error(file).contains("larger than its header says"));
        }
    }

    let mut file = one_large_page(Compression::LZ4, WriterVersion::PARQUET_1_0);
    assert_eq!(read(&pipeline, &file).times.len(), 2);
    // Hadoop's form begins with the size, which the library checks. A frame does not say how large it grows.
    let body = file.windows(3).position(|size| size == [0, 0x50, 0]).unwrap();
    file[body..body + 4].copy_from_slice(b"\x04\x22\x4d\x18");
    assert!(error(file).contains("grow to over 1 GiB"));
}

#[test]
fn long_names_are_not_kept_with_more_rows_than_fit() {
    let (name, times) = ("x".repeat(1 << 20), Int64Array::from_value(MIDNIGHT, 1000));
    let file = written(&batch([("ts", &times), (&name, &times)]));
    let first = open(&simple(), origin(None), &file[..]).unwrap().next_block().unwrap().unwrap();
    assert!(first.mark().end <= 32);
    assert!(error(format!("ts,{name}\n{}", timed("T,1\n").repeat(1000))).contains("too long to keep"));
}

#[test]
fn maps_and_bytes_are_written_as_json() {
    let mut maps = MapBuilder::new(None, StringBuilder::new(), BinaryBuilder::new());
    maps.keys().append_value("a key of some length");
    maps.values().append_value(b"\xff");
    maps.append(true).unwrap();
    let rows = batch([("ts", &Int64Array::from_value(MIDNIGHT, 1)), ("s", &maps.finish())]);
    assert_eq!(read(&simple(), written(&rows)).rows, [r#"~|{"a key of some length":"ff"}|~"#]);
}

/// Small files with flat and nested columns, that between them have each codec, kind of page and encoding.
pub fn in_every_encoding() -> Vec<Vec<u8>> {
    use ::parquet::basic::Compression::*;
    use ::parquet::file::properties::WriterVersion::*;
    let line = |n: i64| {
        let ads = vec![serde_json::json!({ "slot": n, "seen": n % 2 == 0 }); n as usize % 3];
        let (s, device) = ((n % 4 > 0).then(|| format!("é{}", n % 3)), serde_json::json!({ "os": "ios" }));
        serde_json::json!({ "ts": MIDNIGHT + n, "n": n, "s": s, "d": n as f64 / 4.0, "device": device, "ads": ads })
    };
    let json: String = (0..12).map(|n| format!("{}\n", line(n))).collect();
    let (schema, _) = arrow::json::reader::infer_json_schema(json.as_bytes(), None).unwrap();
    let rows =
        arrow::json::ReaderBuilder::new(Arc::new(schema)).build(json.as_bytes()).unwrap().next().unwrap().unwrap();
    let settings = [
        (UNCOMPRESSED, PARQUET_1_0, true),
        (UNCOMPRESSED, PARQUET_1_0, false),
        (UNCOMPRESSED, PARQUET_2_0, false),
        (SNAPPY, PARQUET_2_0, true),
        (ZSTD(Default::default()), PARQUET_1_0, true),
        (GZIP(Default::default()), PARQUET_2_0, false),
        (LZ4, PARQUET_1_0, false),
    ];
    let file = |(codec, version, has_dictionary)| {
        let properties = WriterProperties::builder().set_compression(codec).set_writer_version(version);
        let properties =
            properties.set_dictionary_enabled(has_dictionary).set_statistics_enabled(EnabledStatistics::None);
        let properties = properties.set_column_encoding("d".into(), Encoding::BYTE_STREAM_SPLIT).build();
        let options = ::parquet::arrow::arrow_writer::ArrowWriterOptions::new().with_skip_arrow_metadata(true);
        let mut writer =
            ArrowWriter::try_new_with_options(Vec::new(), rows.schema(), options.with_properties(properties));
        writer.as_mut().unwrap().write(&rows).unwrap();
        writer.unwrap().into_inner().unwrap()
    };
    settings.into_iter().map(file).collect()
}

#[test]
fn counts_in_a_footer_that_would_end_the_process_are_refused() {
    // Thrift's compact form of the version and of a list of schema elements, and then whatever follows.
    let file = |count: &[u8], elements: &[u8], rest: &[u8]| {
        let footer = [b"\x15\x02\x19\xfc", count, elements, rest].concat();
        error([b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat())
    };
    let (group, leaf) = (b"\x35\x00\x18\x01a\x15\x02\x00", b"\x15\x02\x25\x00\x18\x01a\x00");
    let deep = [&group.repeat(1 << 14)[..], leaf].concat();
    assert!(file(b"\x81\x80\x01", &deep, b"\x16\x00\x19\x0c\x00").contains("nested more than 64"));
    assert!(file(b"\x01", b"\x48\x01a\x15\xfe\xff\xff\xff\x0f\x00", b"\x16\x00\x19\x0c\x00").contains("not whole"));
    let many_row_groups = b"\x16\x00\x19\xfc\xff\xff\xff\xff\x07\x00";
    assert!(file(b"\x02", &[&group[..], leaf].concat(), many_row_groups).contains("footer cannot be read"));
}
