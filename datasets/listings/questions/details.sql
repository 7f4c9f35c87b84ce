/* Every click that campaign 70 was billed for. */
select click_id, listing_id, keyword, nth, cost_micros
from ad_events
where stream = 'clicks' and campaign_id = 70
order by click_id
