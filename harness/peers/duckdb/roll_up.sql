-- Both rollups in one batch pass. A plain hash join will do, since each key of this traffic has one root.
create temp table followers as
select stream, f.ts, r.ts as root_ts, hash(request_id, slot) as session, cost_micros, quantity, amount,
       seller_id, campaign_id, listing_id, site, device, placement
from (select 'impressions' as stream, 3600000::bigint as within_ms, ts, request_id as id, slot as place from impressions
      union all by name
      select 'clicks' as stream, 86400000 as within_ms, ts, request_id as id, slot as place, cost_micros from clicks
      union all by name
      select 'sales' as stream, 2592000000 as within_ms, ts, request_id as id, slot as place, quantity, amount from sales) f
left join requests r on id = request_id and place = slot and f.ts - r.ts between -60000 and within_ms;

-- A table of hours keeps the time zone's arithmetic off the single events.
create or replace table seller_daily as
select seller_id, day, campaign_id, listing_id, site, device,
       count(*) filter (stream = 'requests') as requests, count(*) filter (stream = 'impressions') as impressions,
       count(*) filter (stream = 'clicks') as clicks, sum(cost_micros)::bigint as spend_micros,
       sum(quantity)::bigint as units, sum(amount) as revenue
from (from followers
      union all by name
      select 'requests' as stream, ts, seller_id, campaign_id, listing_id, site, device from requests)
join (select hour, to_timestamp(hour * 3600)::date as day from range(492000, 494000) t(hour)) on hour = ts // 3600000
group by all order by seller_id;

create or replace table placement_hourly as
select placement, hour, site, sum(requests) as requests, sum(seen) as seen, sum(clicked) as clicked
from (select placement, ts // 3600000 as hour, site, count(*) as requests from requests group by all
      union all by name
      select placement, root_ts // 3600000 as hour, site,
             count(distinct session) filter (stream = 'impressions') as seen,
             count(distinct session) filter (stream = 'clicks') as clicked
      from followers where root_ts is not null group by all)
group by all;

checkpoint;
