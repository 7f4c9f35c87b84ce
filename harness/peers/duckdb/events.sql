-- `ad_events` over the loaded logs. Each key has one request, so a hash join does. The seller is among the
-- columns that `nth` is counted by, so that a filter on it can go below the window.
create macro followed(name, window_ms) as table
select name as stream, f.* exclude (ts), f.ts as event_time, r.ts as session_time,
       case when r.ts is not null then row_number() over (partition by seller_id, f.request_id, f.slot order by f.ts) end as nth,
       r.* exclude (ts, request_id, slot)
from query_table(name) f left join requests r
  on f.request_id = r.request_id and f.slot = r.slot and f.ts - r.ts between -60000 and window_ms;

create view ad_events as
select 'requests' as stream, ts as event_time, ts as session_time, 1 as nth, * exclude (ts) from requests
union all by name from followed('impressions', 3600000)
union all by name from followed('clicks', 86400000)
union all by name from followed('sales', 2592000000);

-- The same stored a second time, already joined.
create table joined_events as from ad_events;
