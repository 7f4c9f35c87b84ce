-- The live logs, less the lines that were delivered twice. Times stay in epoch milliseconds.
create table requests as select distinct * from read_json('live/*/requests.jsonl', columns = {
    ts: 'bigint', request_id: 'text', slot: 'bigint', user_id: 'text', seller_id: 'bigint', campaign_id: 'bigint',
    listing_id: 'bigint', site: 'text', device: 'text', placement: 'text', keyword: 'text', bid_micros: 'bigint'});
create table impressions as select distinct * from read_json('live/*/impressions.jsonl', columns = {
    ts: 'bigint', request_id: 'text', slot: 'bigint', view_ms: 'bigint'});
create table clicks as select distinct * from read_json('live/*/clicks.jsonl', columns = {
    ts: 'bigint', request_id: 'text', slot: 'bigint', click_id: 'text', cost_micros: 'bigint'});
create table sales as select distinct * from read_json('live/*/sales.jsonl', columns = {
    ts: 'bigint', request_id: 'text', slot: 'bigint', order_id: 'bigint', quantity: 'bigint', amount: 'decimal(18,2)'});
