-- The listings pipeline as a streaming job, from the start of each topic to its end. {kafka} is the connector's settings.
create table requests_topic (
    ts bigint, request_id string, slot bigint, seller_id bigint, campaign_id bigint, listing_id bigint, site string,
    device string, placement string, arrived as proctime()) with ({kafka}, 'topic' = 'requests');
create table impressions_topic (
    ts bigint, request_id string, slot bigint, arrived as proctime()) with ({kafka}, 'topic' = 'impressions');
create table clicks_topic (
    ts bigint, request_id string, slot bigint, click_id string, cost_micros bigint, arrived as proctime())
    with ({kafka}, 'topic' = 'clicks');
create table sales_topic (
    ts bigint, request_id string, slot bigint, order_id bigint, quantity bigint, amount decimal(18, 2),
    arrived as proctime()) with ({kafka}, 'topic' = 'sales');

-- Of lines that were delivered twice, the first counts.
create view requests as select * from (
    select *, row_number() over (partition by request_id, slot order by arrived) as n from requests_topic) where n = 1;
create view followers as
select 'impressions' as kind, cast(3600000 as bigint) as within_ms, ts, request_id, slot,
       cast(0 as bigint) as cost_micros, cast(0 as bigint) as quantity, cast(0 as decimal(18, 2)) as amount
from (select *, row_number() over (partition by request_id, slot, ts order by arrived) as n from impressions_topic)
where n = 1
union all
select 'clicks', 86400000, ts, request_id, slot, cost_micros, 0, 0
from (select *, row_number() over (partition by click_id order by arrived) as n from clicks_topic) where n = 1
union all
select 'sales', 2592000000, ts, request_id, slot, 0, quantity, amount
from (select *, row_number() over (partition by order_id order by arrived) as n from sales_topic) where n = 1;

-- A regular join, since an interval join would drop what comes after its watermark.
create view events as
select kind, f.ts, r.ts as root_ts, f.request_id, f.slot, cost_micros, quantity, amount,
       seller_id, campaign_id, listing_id, site, device, placement
from followers f left join requests r
on f.request_id = r.request_id and f.slot = r.slot and f.ts - r.ts between -60000 and within_ms
union all
select 'requests', ts, ts, request_id, slot, 0, 0, 0, seller_id, campaign_id, listing_id, site, device, placement
from requests;

create view seller_daily as
select seller_id, cast(to_timestamp_ltz(ts, 3) as date) as `day`, campaign_id, listing_id, site, device,
       count(*) filter (where kind = 'requests') as requests, count(*) filter (where kind = 'impressions') as impressions,
       count(*) filter (where kind = 'clicks') as clicks, sum(cost_micros) as spend_micros, sum(quantity) as units,
       sum(amount) as revenue
from events group by seller_id, cast(to_timestamp_ltz(ts, 3) as date), campaign_id, listing_id, site, device;

create view placement_hourly as
select placement, root_ts / 3600000 as `hour`, site, count(*) filter (where kind = 'requests') as requests,
       count(distinct ad) filter (where kind = 'impressions') as seen, count(distinct ad) filter (where kind = 'clicks') as clicked
from (select *, request_id || '/' || cast(slot as string) as ad from events where root_ts is not null)
group by placement, root_ts / 3600000, site;
