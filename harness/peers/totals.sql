-- What every system must agree on. A seller is known only for an event that found its request.
select * from (
    select sum(requests) as all_requests, sum(impressions) as all_impressions, sum(clicks) as all_clicks,
           sum(spend_micros) as all_spend, sum(units) as all_units, sum(revenue) as all_revenue,
           sum(case when seller_id > 0 then impressions else 0 end) as matched_impressions,
           sum(case when seller_id > 0 then spend_micros else 0 end) as matched_spend
    from seller_daily) sellers
cross join (
    select sum(requests) as placed, sum(seen) as all_seen, sum(clicked) as all_clicked from placement_hourly) funnel;
