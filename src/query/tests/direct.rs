use super::*;

const DAILY: &str = "select seller, event_time::date as day, date_trunc('hour', event_time) as hour, stream, listing,
    listing > 2 as high, count(*) as events, sum(cost) as spend, sum(amount) as revenue from ad_events group by all";

impl Fixture {
    fn is_direct(&self, sql: &str) -> bool {
        let catalog = Catalog { pipeline: &self.queries.pipeline, source: self.source.clone() };
        self.queries.direct.answer(&catalog, &sql.into(), &Ticket::default()).unwrap().is_some()
    }
}

#[test]
fn a_lookup_without_planning_equals_the_planned_one() {
    let shop = Fixture::with_rollup(DAILY);
    let conditions = [
        "seller = 7",
        "8 = r.seller",
        "seller = -1",
        "SELLER in (7, 9007199254740993, 8, 7) and stream <> 'sales'",
        "(seller = 7 and day between '2026-11-01' and date '2026-11-02') and (listing = 5 or listing is null)",
        "seller = 7 and seller = 8",
        "seller = 7 and '2026-11-01T01:00:00-07:00' < hour and hour <= timestamp '2026-11-03'",
        "seller = 7 and high = false and listing < 5.5",
        "seller = 7 and listing in (5, null)",
    ];
    let shapes = [
        "select * from r where ? order by seller, hour, stream, listing",
        "select day, sum(spend), count(*), avg(events), min(stream) from r where ? group by day order by day desc",
        "select count(*), sum(revenue), min(listing), max(hour), count(distinct stream) from r where ?",
        "select stream, count(distinct day), sum(events) filter (where high) from r where ? group by 1 order by 1",
        "select high, listing, sum(events) * 2 as n from r where ? group by all having n > 2 order by 1, 2 nulls first",
        "select distinct upper(stream) as name from public.r as r where ? order by 1 limit 1 offset 1",
        "select stream from r where ? group by 1 order by max(hour), 1 limit 9",
        "select 1 from r where ?",
    ];
    for sql in shapes.iter().flat_map(|shape| conditions.map(|condition| shape.replace('?', condition))) {
        assert!(shop.is_direct(&sql), "{sql}");
        let planned = format!("with unused as (select 1) {sql}");
        assert!(!shop.is_direct(&planned));
        assert_eq!(shop.text(&sql, Output::Json), shop.text(&planned, Output::Json), "{sql}");
    }
}

#[test]
fn what_is_no_plain_lookup_is_left_to_the_planner() {
    let shop = Fixture::with_rollup(DAILY);
    for sql in [
        "select count(*) from r where seller > 7",
        "select count(*) from r where seller = 7 or seller = 8 or high",
        "select count(*) from r where seller = 7 and day < current_date",
        "select count(*) from r where seller = 7 and random() < 0.5",
        "select count(*) from r where seller = 7 and spend in (select spend from r)",
        "select count(*) from r as x (day, seller, c, d, e, f, g, h, i) where seller = '2026-11-01'",
        "select stream, count(*) from r where seller = 7 group by rollup (stream)",
        "select rank() over (order by day) from r where seller = 7",
    ] {
        assert!(!shop.is_direct(sql), "{sql}");
        shop.rows(sql);
    }
    assert_eq!(shop.error("select 1 / (events - 1) from r where seller = 7").to_string(), "division by zero");
    assert!(matches!(shop.error("select * into copied from r where seller = 7"), Error::Query(_)));
    assert!(matches!(shop.error("select * from r where x.seller = 7"), Error::Query(_)));
}

#[test]
fn only_a_left_join_of_a_dimension_by_its_key_is_a_step() {
    let names = "[dimension.names]\nkey = 'listing'\ncolumns = { name = 'text', listing = 'int' }";
    let pipeline = format!("{SHOP}{names}\n[rollup.r]\nsql = \"\"\"{DAILY}\"\"\"");
    let shop = Fixture::new(&pipeline, 64 << 20);
    let select = |join: &str| format!("select distinct n.name from r {join} where seller = 7 order by 1");
    for join in ["left join names n on r.listing = n.listing", "left join names n using (listing)"] {
        assert!(shop.is_direct(&select(join)), "{join}");
        assert_eq!(shop.rows(&select(join)), "1 5 9 ");
    }
    for join in [
        "join names n on r.listing = n.listing",
        "left join names n on r.listing < n.listing",
        "left join names n on r.listing = n.listing and high",
    ] {
        assert!(!shop.is_direct(&select(join)), "{join}");
    }
}

#[test]
fn a_text_is_known_again_only_where_compared_constants_differ() {
    let shop = Fixture::with_rollup(DAILY);
    for (template, fillings) in [
        ("select count(*) from r\nwhere stream = '?' and seller = 7", &["clicks", "", "sales", "é", "it''s"][..]),
        ("select 'é', count(*) from r where seller in (?, 8) -- 7", &["7", "8", "99999999999999999999", "7.0", "7e0"]),
        ("select count(*) from r where seller = 7 and listing > -?", &["1", "9", "0"]),
        ("select count(*) from r where seller = 7 and listing + 0 > ?", &["1", "9", "0"]),
        ("select count(*) from r where seller = 7 and day <= '?'", &["2026-11-01", "2026-11-03", "2026-11-2"]),
        ("select ?, '?' as \"?\" from r where seller = 7 limit ?", &["1", "2"]),
        ("select count(*) /* it's */ from r where seller = ? /* ' */", &["7", "8"]),
        ("select count(*) from r where seller = 7 /* ? */", &["1", "1 */ and false /* 1"]),
    ] {
        for sql in fillings.iter().chain(fillings).map(|filling| template.replace('?', filling)) {
            let planned = shop.text(&format!("with unused as (select 1) {sql}"), Output::Json);
            assert_eq!(shop.text(&sql, Output::Json), planned, "{sql}");
        }
    }
}

#[test]
fn shapes_that_print_alike_are_told_apart() {
    let shop = Fixture::with_rollup(DAILY);
    shop.check(&[
        ("select distinct 'a''b' as x from r where seller = 7", "a'b"),
        ("select distinct 'a''''b' as x from r where seller = 7", "a''b"),
    ]);
}
