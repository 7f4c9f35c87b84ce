/* The ten keywords that brought the most impressions. */
select keyword, count(*) filter (where stream = 'impressions') as impressions,
       count(*) filter (where stream = 'clicks') as clicks
from ad_events
where keyword is not null
group by keyword
order by impressions desc, keyword
limit 10
