//! Plainer words for the mistakes that are made most, which DataFusion tells apart only by its own words.

/// Functions of DuckDB, Postgres and ClickHouse that have another form here.
const COUNTERPARTS: [(&str, &str); 17] = [
    ("date", "cast(ts as date)"),
    ("year quarter month week day hour minute second epoch", "extract(UNIT from ts)"),
    ("date_diff datediff age", "a - b, which is days for dates, or extract(epoch from a - b) for seconds"),
    ("date_add dateadd date_sub", "ts + interval '1 day'"),
    ("strftime", "to_char(ts, '%Y-%m-%d')"),
    ("strptime", "to_timestamp(text, '%Y-%m-%d %H:%M')"),
    ("time_bucket", "date_bin(interval '5 minutes', ts)"),
    ("count_if countif", "count(*) filter (where …)"),
    ("sum_if sumif", "sum(x) filter (where …)"),
    ("if iif", "case when … then … else … end"),
    ("arg_min arg_max argmin argmax min_by max_by first last", "first_value(x order by y), or last_value"),
    ("variance", "var_samp(x)"),
    ("list", "array_agg(x)"),
    ("len", "length(text)"),
    ("uniq uniqexact approx_count_distinct", "count(distinct x)"),
    ("regexp_matches", "text ~ 'pattern'"),
    ("regexp_extract", "regexp_match(text, '(pattern)')[1]"),
];

fn between<'a>(text: &'a str, before: &str, after: &str) -> Option<&'a str> {
    Some(text.split_once(before)?.1.split_once(after)?.0)
}

pub fn plainer(message: &str) -> Option<String> {
    if let Some(name) = between(message, "Invalid function '", "'") {
        return Some(unknown_function(name, between(message, "Did you mean '", "'")));
    }
    if let Some(own) = between(message, "user-defined coercion failed with: Error during planning: ", ". No function") {
        return Some(own.to_owned());
    }
    if let Some(call) = between(message, "No function matches the given name and argument types '", "'. You might") {
        return Some(format!("no function takes the arguments of `{call}`: check their number, or cast them"));
    }
    if let Some(column) = between(message, "While expanding wildcard, column \"", "\" must appear in the GROUP BY") {
        return Some(format!("`{column}` is neither in `group by` nor inside an aggregate: put it in one of them"));
    }
    let is_twice = message.starts_with("Projections require unique expression names");
    is_twice.then(|| "two columns of a select would have the same name: give one another with `as`".to_owned())
}

fn unknown_function(name: &str, nearest: Option<&str>) -> String {
    let counterpart = COUNTERPARTS.iter().find(|(names, _)| names.split(' ').any(|known| known == name));
    let hint = match (counterpart, nearest.filter(|nearest| strsim::jaro_winkler(name, nearest) >= 0.85)) {
        (Some((_, form)), _) => format!("write {form}"),
        (_, Some(nearest)) => format!("did you mean `{nearest}`?"),
        _ => "`show functions` lists them".to_owned(),
    };
    format!("unknown function `{name}`; {hint}")
}

/// Without the dump of a tree with which it may end.
pub fn unsupported(what: &str) -> &str {
    let expression = what.strip_prefix("Physical plan does not support logical expression ").unwrap_or_default();
    if ["ScalarSubquery", "InSubquery", "Exists", "OuterReference"].iter().any(|kind| expression.starts_with(kind)) {
        return "a subquery in this place: write it as a join";
    }
    if expression.starts_with("AggregateFunction") {
        return "an aggregate in this place: give it a name in the select, and use that";
    }
    if what.contains(" { ") { what.split(['(', '{']).next().unwrap_or(what).trim_end() } else { what }
}
