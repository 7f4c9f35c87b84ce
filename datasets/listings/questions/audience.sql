/* The people who saw campaign 70 three times or more, and did not click. */
select user_id
from ad_events
where campaign_id = 70
group by user_id
having count(*) filter (where stream = 'impressions') >= 3 and count(*) filter (where stream = 'clicks') = 0
order by user_id
