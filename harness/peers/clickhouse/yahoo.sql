-- The events are stored, as trueup stores them, and a materialized view counts each block as it is inserted.
create table ads (ad_id String, campaign_id String) engine = Join(any, left, ad_id);
insert into ads select * from file('{folder}/ads.jsonl', JSONEachRow);

create table events (
    event_time DateTime64(3), user_id String, page_id String, ad_id String, ad_type LowCardinality(String),
    event_type LowCardinality(String), ip_address String)
engine = MergeTree partition by toDate(event_time) order by event_time settings fsync_after_insert = 1;

create table campaign_views (campaign_id String, window_start DateTime, views UInt64)
engine = SummingMergeTree order by (campaign_id, window_start) settings fsync_after_insert = 1;

create materialized view counting to campaign_views as
select joinGet(ads, 'campaign_id', ad_id) as campaign_id,
       toStartOfInterval(event_time, interval 10 second) as window_start, count() as views
from events where event_type = 'view' group by all;

insert into events select * from file('{folder}/events.jsonl', JSONEachRow);
