/* How many people saw campaign 70 once, twice, and so on. */
select times, count(*) as people
from (select count(*) as times from ad_events where stream = 'impressions' and campaign_id = 70 group by user_id)
group by times
order by times
