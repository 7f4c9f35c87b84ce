-- Both rollups from {first_day} on, in one batch pass. A click counts under its request's hour, up to a day before.
-- A plain hash join will do, since each key of this traffic has one root.
create temporary table followers engine = Memory as
select stream, f.ts as ts, r.ts as root_ts, cityHash64(f.request_id, f.slot) as session, cost_micros, quantity, amount,
       dateDiff('millisecond', r.ts, f.ts) between -60000 and within_ms as matched,
       if(matched, r.seller_id, 0) as seller_id, if(matched, r.campaign_id, 0) as campaign_id,
       if(matched, r.listing_id, 0) as listing_id, if(matched, r.site, '') as site,
       if(matched, r.device, '') as device, r.placement as placement
from (select * from requests final) r
right join (
    select * from (
        select 'impressions' as stream, 3600000 as within_ms, ts, request_id, slot,
               0::Int64 as cost_micros, 0::Int64 as quantity, 0::Decimal(18, 2) as amount from impressions final
        union all
        select 'clicks', 86400000, ts, request_id, slot, cost_micros, 0, 0 from clicks final
        union all
        select 'sales', 2592000000, ts, request_id, slot, 0, quantity, amount from sales final)
    where ts >= toDateTime(toDate('{first_day}') - 1) - 60) f
using (request_id, slot);

insert into seller_daily{suffix}
select seller_id, toDate(ts), campaign_id, listing_id, site, device, count(), 0, 0, 0, 0, 0
from requests final where toDate(ts) >= '{first_day}' group by all;

insert into seller_daily{suffix}
select seller_id, toDate(ts), campaign_id, listing_id, site, device, 0, countIf(stream = 'impressions'),
       countIf(stream = 'clicks'), sum(cost_micros), sum(quantity), sum(amount)
from followers where toDate(ts) >= '{first_day}' group by all;

insert into placement_hourly{suffix}
select placement, toStartOfHour(ts), site, count(), 0, 0
from requests final where toDate(ts) >= toDate('{first_day}') - 1 group by all;

insert into placement_hourly{suffix}
select placement, toStartOfHour(root_ts), site, 0, uniqExactIf(session, stream = 'impressions'),
       uniqExactIf(session, stream = 'clicks')
from followers where matched and toDate(root_ts) >= toDate('{first_day}') - 1 group by all;
