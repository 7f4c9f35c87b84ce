use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::*;

fn live(traffic: &Traffic, stream: Stream, slices: u64) -> String {
    let mut bytes = Vec::new();
    for range in traffic.slices(slices) {
        traffic.write_live(stream, range, &mut bytes).unwrap();
    }
    String::from_utf8(bytes).unwrap()
}

fn cleaned(traffic: &Traffic, stream: Stream, day_ms: Range<i64>, cleaning: Cleaning) -> String {
    let mut bytes = Vec::new();
    traffic.write_cleaned(stream, day_ms, cleaning, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn column(lines: &str, name: &str) -> Vec<i64> {
    lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()[name].as_i64().unwrap()).collect()
}

#[test]
fn logs_depend_on_the_seed_and_not_on_the_slicing() {
    for stream in Stream::ALL {
        let whole = live(&Traffic::new(1, 20_000), stream, 1);
        assert_eq!(whole, live(&Traffic::new(1, 20_000), stream, 37));
        assert_ne!(whole, live(&Traffic::new(2, 20_000), stream, 1));
    }
}

#[test]
fn the_funnel_narrows_as_documented() {
    let traffic = Traffic::new(1, 100_000);
    for (stream, expected) in Stream::ALL.into_iter().zip([99_500..99_900, 29_000..31_000, 1_200..1_800, 80..160]) {
        let rows = column(&live(&traffic, stream, 1), "ts").len();
        assert!(expected.contains(&rows), "{rows} {}", stream.name());
    }
}

#[test]
fn some_rows_are_lost_doubled_or_hours_late() {
    let requests = live(&Traffic::new(1, 50_000), Stream::Requests, 1);
    let distinct = requests.lines().collect::<HashSet<_>>().len();
    assert!((180..320).contains(&(50_000 - distinct)));
    assert!((60..140).contains(&(requests.lines().count() - distinct)));
    let late = column(&requests, "ts").windows(2).filter(|pair| pair[0] - pair[1] > HOUR_MS).count();
    assert!((60..250).contains(&late), "{late}");
}

#[test]
fn one_seller_can_have_half_the_traffic() {
    let traffic = Traffic { largest_seller_share: 0.5, ..Traffic::new(1, 400_000) };
    let mut bytes = Vec::new();
    let rows = traffic.write_live(Stream::Requests, 0..10_000, &mut bytes).unwrap();
    let mut by_seller = HashMap::<i64, u64>::new();
    for seller in column(str::from_utf8(&bytes).unwrap(), "seller_id") {
        *by_seller.entry(seller).or_default() += 1;
    }
    assert!(by_seller.len() > 50 && by_seller.values().any(|&count| count > rows / 2));
}

#[test]
fn a_cleaned_day_is_that_part_of_all_cleaned_time() {
    let traffic = Traffic { span_ms: 240 * HOUR_MS, ..Traffic::new(3, 30_001) };
    let day = traffic.start_ms + 100 * HOUR_MS..traffic.start_ms + 124 * HOUR_MS;
    for stream in Stream::ALL {
        let mut expected = column(&cleaned(&traffic, stream, 0..i64::MAX / 2, Cleaning::Ordinary), "ts");
        expected.retain(|time| day.contains(time));
        assert_eq!(column(&cleaned(&traffic, stream, day.clone(), Cleaning::Ordinary), "ts"), expected);
    }
}

#[test]
fn cleaning_changes_few_rows_or_all() {
    let traffic = Traffic::new(1, 50_000);
    for stream in Stream::ALL {
        let logged = live(&traffic, stream, 1);
        let logged: HashSet<_> = logged.lines().collect();
        let share_kept = |cleaning| {
            let copy = cleaned(&traffic, stream, CORRECTED_DAY_MS, cleaning);
            copy.lines().filter(|line| logged.contains(line)).count() as f64 / copy.lines().count() as f64
        };
        assert!(share_kept(Cleaning::Ordinary) > 0.7);
        assert_eq!(share_kept(Cleaning::EveryRow), 0.0);
    }
}
