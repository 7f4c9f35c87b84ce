//! The queries to compare, from files or from the server's log, and the order that each asks for.

use std::path::Path;

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Expr, OrderByKind, SelectItem, SetExpr, Value};

use super::super::client::Client;
use super::super::{file_error, output};
use super::trueup;
use crate::sql::{Mistake, Places, parser, statements, tokenize};
use crate::{Error, Result};

/// A logged query with one of these is about the server or the moment, has parameters, or might be split into words
/// differently by the other system. Its author may be a seller, who must not be able to ask that system anything else.
const NOT_PORTABLE: [&str; 13] = [
    "system.",
    "information_schema",
    "pg_",
    "now(",
    "current_",
    "version(",
    "random(",
    "uuid(",
    "$",
    "\\",
    "`",
    "#",
    "\0",
];

pub struct Query {
    pub sql: String,
    pub other_sql: String,
}

pub fn of_files(file: &Path, other_file: Option<&Path>) -> Result<Vec<Query>> {
    let own = read(file)?;
    let other = other_file.map_or_else(|| Ok(own.clone()), read)?;
    if own.len() != other.len() {
        let counts = format!("{} has {} queries, and --other-file has {}", file.display(), own.len(), other.len());
        return Err(Error::Input(format!("{counts}; give each query its counterpart, in the same order")));
    }
    Ok(own.into_iter().zip(other).map(|(sql, other_sql)| Query { sql, other_sql }).collect())
}

fn read(file: &Path) -> Result<Vec<String>> {
    let text = std::fs::read_to_string(file).map_err(file_error("read", file))?;
    let text = text.trim_start_matches('\u{feff}');
    let wrong = |why: &str| Error::Input(format!("cannot read the queries in {}: {why}", file.display()));
    let (tokens, mut places) =
        (tokenize(text).map_err(|error| wrong(&Mistake::from(&error).message))?, Places::new(text));
    let queries: Vec<_> = statements(&tokens).map(|tokens| places.text_of(tokens).to_owned()).collect();
    if queries.is_empty() { Err(wrong("there are none")) } else { Ok(queries) }
}

pub async fn of_log(client: &Client, most: usize) -> Result<Vec<Query>> {
    let sql = "select sql from system.queries where outcome = 'ok' group by sql order by max(time) desc";
    let logged = trueup::ask(client, sql).await?.0.values;
    let is_portable = |sql: &String| {
        let lower = sql.to_lowercase().replace('"', "");
        !NOT_PORTABLE.iter().any(|part| lower.contains(part))
    };
    // Written anew, each is without its comments.
    let selects = logged.into_iter().flatten().flatten().filter_map(|sql| Some(parse(&sql)?.to_string()));
    let (portable, others): (indexmap::IndexSet<_>, indexmap::IndexSet<_>) = selects.partition(is_portable);
    if portable.is_empty() || most == 0 {
        return Err(Error::Input("the server's log has no query to compare; run some first, or give a file".into()));
    }
    if !others.is_empty() {
        output::note(&format!("left out {} of the log's queries, which another system cannot be asked", others.len()));
    }
    Ok(portable.into_iter().take(most).rev().map(|sql| Query { other_sql: sql.clone(), sql }).collect())
}

fn parse(sql: &str) -> Option<ast::Query> {
    let statement = parser(tokenize(sql).ok()?, &Default::default()).ok()?.parse_statement().ok()?;
    let Statement::Statement(statement) = statement else { return None };
    if let ast::Statement::Query(query) = *statement { Some(*query) } else { None }
}

/// The columns that must come in the same order from both systems, so that ties may fall either way. Ties on what
/// the answer does not show cannot be told, and then that is every column.
pub fn order(sql: &str, names: &[String]) -> Vec<usize> {
    let Some(mut query) = parse(sql) else { return Vec::new() };
    while let (None, SetExpr::Query(inner)) = (&query.order_by, &*query.body) {
        query = (**inner).clone();
    }
    let columns = match query.order_by.as_ref().map(|order| &order.kind) {
        None => return Vec::new(),
        Some(OrderByKind::All(_)) => None,
        Some(OrderByKind::Expressions(keys)) => {
            keys.iter().map(|key| column_of(&key.expr, &query.body, names)).collect()
        }
    };
    columns.unwrap_or_else(|| (0..names.len()).collect())
}

fn column_of(key: &Expr, body: &SetExpr, names: &[String]) -> Option<usize> {
    let by_name = match key {
        Expr::Value(value) => match &value.value {
            Value::Number(digits, _) => digits.parse::<usize>().ok()?.checked_sub(1),
            _ => None,
        },
        Expr::Identifier(name) => names.iter().position(|known| known.eq_ignore_ascii_case(&name.value)),
        _ => None,
    };
    let by_expression = || {
        let items = body.as_select()?.projection.iter().map_while(|item| match item {
            SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr.to_string()),
            _ => None,
        });
        items.into_iter().position(|item| item.eq_ignore_ascii_case(&key.to_string()))
    };
    by_name.or_else(by_expression).filter(|&index| index < names.len())
}
