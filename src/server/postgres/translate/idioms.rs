//! Postgres's operators, types and functions about the session, in the dialect's terms.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, BinaryOperator, CaseWhen, DataType, Expr, Function, Value, VisitMut, visit_expressions_mut,
};
use tokio_postgres::types::Type;

use super::super::array::array_items;
use super::super::catalog::{Catalog, DATABASE, FIRST_HIDDEN_TABLE};
use super::super::fault::{Fault, Outcome, UNDEFINED_OBJECT, UNDEFINED_TABLE, flow, outcome};
use super::super::settings::VERSION;
use super::super::types::standard_name;
use crate::sql::tree::{
    arguments, array, as_text, call, cast, dotted, folded, null, number, take, text, truth, without_brackets,
};

pub fn rewrite(tree: &mut impl VisitMut, catalog: &Catalog) -> Outcome {
    outcome(visit_expressions_mut(tree, |expr| {
        flow(replacement(expr, catalog).map(|found| found.into_iter().for_each(|found| *expr = found)))
    }))
}

fn replacement(expr: &mut Expr, catalog: &Catalog) -> Outcome<Option<Expr>> {
    Ok(match expr {
        Expr::Function(function) => session_function(function, catalog)?,
        Expr::Identifier(name) if name.quote_style.is_none() && folded(name) == "current_schema" => {
            Some(text("public"))
        }
        Expr::Cast { expr: value, data_type, .. } => special_cast(value, data_type, catalog)?,
        Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => among(left, right, false)?,
        Expr::AllOp { left, compare_op: BinaryOperator::NotEq, right } => among(left, right, true)?,
        Expr::BinaryOp { left, op: op @ (BinaryOperator::PGLikeMatch | BinaryOperator::PGNotLikeMatch), right } => {
            let (expr, pattern) = (take(left).into(), take(right).into());
            let negated = *op == BinaryOperator::PGNotLikeMatch;
            Some(Expr::Like { negated, any: false, expr, pattern, escape_char: None })
        }
        Expr::Like { pattern, escape_char, .. } | Expr::ILike { pattern, escape_char, .. } => {
            if let Some(Value::SingleQuotedString(escape)) = escape_char.as_ref().map(|escape| &escape.value)
                && let (Ok(escape), Some(whole)) = (escape.parse(), joined_text(pattern))
            {
                (**pattern, *escape_char) = (text(&with_backslashes(&whole, escape)), None);
            }
            None
        }
        _ => None,
    })
}

fn joined_text(expr: &Expr) -> Option<String> {
    match expr {
        Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right } => {
            Some(joined_text(left)? + &joined_text(right)?)
        }
        Expr::Nested(inner) => joined_text(inner),
        other => as_text(other).map(str::to_owned),
    }
}

/// The dialect's `like` knows no other escape.
fn with_backslashes(pattern: &str, escape: char) -> String {
    let (mut rewritten, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        let (is_literal, character) = match character {
            _ if character == escape => (true, characters.next().unwrap_or(escape)),
            _ => (character == '\\', character),
        };
        rewritten.extend((is_literal && "%_\\".contains(character)).then_some('\\').into_iter().chain([character]));
    }
    rewritten
}

/// Takes the items out of an array, if it is written in the statement.
fn take_items(expr: &mut Expr) -> Outcome<Option<Vec<Expr>>> {
    let item = |item: Option<String>| item.map_or_else(null, |item| text(&item));
    match without_brackets(expr) {
        Expr::Array(items) => Ok(Some(std::mem::take(&mut items.elem))),
        other => as_text(other).map(|list| Ok(array_items(list)?.into_iter().map(item).collect())).transpose(),
    }
}

/// As `in (…)`, which can be an index look-up.
fn among(value: &mut Expr, items: &mut Expr, negated: bool) -> Outcome<Option<Expr>> {
    if *items == null() {
        return Ok(Some(cast(null(), DataType::Boolean)));
    }
    Ok(take_items(items)?.map(|list| match list.is_empty() {
        true => truth(negated),
        false => Expr::InList { expr: take(value).into(), list, negated },
    }))
}

fn special_cast(value: &mut Expr, data_type: &DataType, catalog: &Catalog) -> Outcome<Option<Expr>> {
    let name = match data_type {
        DataType::Array(ArrayElemTypeDef::SquareBracket(element, _)) if !matches!(**element, DataType::Array(_)) => {
            let convert = |mut item| {
                Ok(special_cast(&mut item, element, catalog)?.unwrap_or_else(|| cast(item, (**element).clone())))
            };
            let items = take_items(value)?.map(|items| items.into_iter().map(convert).collect::<Outcome<_>>());
            return Ok(items.transpose()?.map(array));
        }
        DataType::Text | DataType::Varchar(None) => return Ok(as_text(value).map(text)),
        DataType::Regclass => "regclass".to_owned(),
        DataType::CharacterVarying(None) | DataType::Uuid => "name".to_owned(),
        DataType::Custom(name, _) => dotted(name),
        _ => return Ok(None),
    };
    if name.starts_with("reg") {
        catalog.count_question()?;
    }
    let missing = |code, name| Fault::new(code, format!("there is no `{name}`"));
    Ok(Some(match (name.as_str(), as_text(value)) {
        ("oid", _) => cast(take(value), DataType::BigInt(None)),
        ("name" | "char" | "bpchar", _) => cast(take(value), DataType::Text),
        ("regclass", Some(name)) => number(catalog.table_id(name)?.ok_or_else(|| missing(UNDEFINED_TABLE, name))?),
        ("regtype", Some(name)) => number(type_id(name).ok_or_else(|| missing(UNDEFINED_OBJECT, name))?),
        ("regnamespace", Some(name)) => number(Catalog::schema_id(name).ok_or_else(|| missing("3F000", name))?),
        // The catalog holds functions by their names.
        ("regproc", Some(name)) => text(name.trim_start_matches("pg_catalog.")),
        ("regtype", None) => call("format_type", vec![take(value), number(-1)]),
        ("regclass", None) => name_by_id(take(value), catalog.table_names()?),
        ("regnamespace", None) => name_by_id(take(value), Catalog::schema_names()),
        _ => return Ok(None),
    }))
}

fn type_id(name: &str) -> Option<i64> {
    let mut types = (0..10_000).filter_map(Type::from_oid);
    types.find(|kind| [kind.name(), standard_name(kind)].contains(&name)).map(|kind| kind.oid().into())
}

fn name_by_id(id: Expr, names: Vec<(i64, String)>) -> Expr {
    let when = |(id, name): (i64, String)| CaseWhen { condition: number(id), result: text(&name) };
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: Some(id.into()),
        conditions: names.into_iter().chain([(0, "-".to_owned())]).map(when).collect(),
        else_result: None,
    }
}

fn session_function(function: &mut Function, catalog: &Catalog) -> Outcome<Option<Expr>> {
    let (name, identity) = (dotted(&function.name), catalog.identity);
    if name.starts_with("to_reg") || name == "current_setting" {
        catalog.count_question()?;
    }
    let id = |id: Option<i64>| id.map_or_else(|| cast(null(), DataType::BigInt(None)), number);
    Ok(Some(match (name.as_str(), arguments(function).as_mut_slice()) {
        ("version", []) => text(&format!("PostgreSQL {VERSION}")),
        ("current_database" | "current_catalog", []) => text(DATABASE),
        ("current_schema", []) => text("public"),
        ("current_schemas", [with_implicit]) if **with_implicit == truth(false) => array(vec![text("public")]),
        ("current_schemas", [_]) => array(vec![text("pg_catalog"), text("public")]),
        ("current_user" | "session_user", []) | ("pg_get_userbyid", [_]) => text(&identity.user),
        ("pg_backend_pid", []) => cast(number(identity.process.into()), DataType::Int4(None)),
        ("pg_encoding_to_char", [_]) => text("UTF8"),
        ("pg_is_in_recovery", []) => truth(false),
        ("current_setting", [name, missing_ok @ ..]) => match as_text(name).map(|name| identity.settings.get(name)) {
            Some(Ok((_, value))) => text(value),
            Some(Err(fault)) if missing_ok.first().is_none_or(|flag| **flag != truth(true)) => return Err(fault),
            _ => cast(null(), DataType::Text),
        },
        ("to_regclass", [name]) => id(as_text(name).map_or(Ok(None), |name| catalog.table_id(name))?),
        ("to_regtype", [name]) => id(as_text(name).and_then(type_id)),
        ("pg_table_is_visible", [table]) => Expr::Nested(Box::new(Expr::BinaryOp {
            left: take(table).into(),
            op: BinaryOperator::Lt,
            right: number(FIRST_HIDDEN_TABLE).into(),
        })),
        (_, [_]) if name.starts_with("pg_") && name.ends_with("_is_visible") => truth(true),
        (_, [.., privilege]) if name.starts_with("has_") && name.ends_with("_privilege") => {
            let privilege = as_text(privilege).unwrap_or_default().to_lowercase();
            truth(["select", "usage", "connect"].iter().any(|held| privilege.contains(held)))
        }
        // No table has a comment, a default, an index or a size of its own.
        ("pg_relation_size" | "pg_table_size" | "pg_total_relation_size" | "pg_database_size", _) => id(None),
        ("obj_description" | "col_description" | "shobj_description" | "pg_size_pretty", _) => {
            cast(null(), DataType::Text)
        }
        // Arrays begin at 1.
        ("array_lower", [_, _]) => number(1),
        ("array_upper", [items, dimension]) => {
            cast(call("array_length", vec![take(items), take(dimension)]), DataType::BigInt(None))
        }
        ("pg_advisory_unlock_all", []) => text(""),
        _ if name.starts_with("pg_get_") || name.starts_with("pg_stat_get_") => cast(null(), DataType::Text),
        _ => return Ok(None),
    }))
}
