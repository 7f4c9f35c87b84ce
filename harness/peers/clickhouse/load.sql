-- Logs and rollups are partitioned by day, so that a correction can swap days. Lines that were delivered twice merge.
create table requests (
    ts DateTime64(3, 'America/Los_Angeles'), request_id String, slot Int64, user_id String, seller_id Int64,
    campaign_id Int64, listing_id Int64, site LowCardinality(String), device LowCardinality(String),
    placement LowCardinality(String), keyword String, bid_micros Int64)
engine = ReplacingMergeTree partition by toDate(ts) order by (request_id, slot, ts) settings fsync_after_insert = 1;

create table impressions (ts DateTime64(3, 'America/Los_Angeles'), request_id String, slot Int64, view_ms Int64)
engine = ReplacingMergeTree partition by toDate(ts) order by (request_id, slot, ts) settings fsync_after_insert = 1;

create table clicks (
    ts DateTime64(3, 'America/Los_Angeles'), request_id String, slot Int64, click_id String, cost_micros Int64)
engine = ReplacingMergeTree partition by toDate(ts) order by (click_id, ts) settings fsync_after_insert = 1;

create table sales (
    ts DateTime64(3, 'America/Los_Angeles'), request_id String, slot Int64, order_id Int64, quantity Int64,
    amount Decimal(18, 2))
engine = ReplacingMergeTree partition by toDate(ts) order by (order_id, ts) settings fsync_after_insert = 1;

create table seller_daily (
    seller_id Int64, day Date, campaign_id Int64, listing_id Int64, site LowCardinality(String),
    device LowCardinality(String), requests Int64, impressions Int64, clicks Int64, spend_micros Int64, units Int64,
    revenue Decimal(18, 2))
engine = SummingMergeTree partition by day order by (seller_id, day, campaign_id, listing_id, site, device)
settings fsync_after_insert = 1, index_granularity = 1024;

create table placement_hourly (
    placement LowCardinality(String), hour DateTime('America/Los_Angeles'), site LowCardinality(String),
    requests Int64, seen Int64, clicked Int64)
engine = SummingMergeTree partition by toDate(hour) order by (placement, hour, site) settings fsync_after_insert = 1;

-- With input_format_read_datetime_number_as_raw_value, the times are read as milliseconds.
insert into requests select * from file('{folder}/live/*/requests.jsonl', JSONEachRow);
insert into impressions select * from file('{folder}/live/*/impressions.jsonl', JSONEachRow);
insert into clicks select * from file('{folder}/live/*/clicks.jsonl', JSONEachRow);
insert into sales select * from file('{folder}/live/*/sales.jsonl', JSONEachRow);
