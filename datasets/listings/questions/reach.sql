/* How many people saw each campaign on 7 and 8 March, and how often each of them did. */
select campaign_id, count(distinct user_id) as reach,
       cast(count(user_id) as float) / count(distinct user_id) as frequency
from ad_events
where stream = 'impressions' and campaign_id is not null
  and cast(event_time as date) between '2026-03-07' and '2026-03-08'
group by campaign_id
order by campaign_id
