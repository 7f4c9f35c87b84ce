//! The generic dialect, with a bound on the parser's work.
//!
//! The parser reads `cast(…`, `not …` and the like a second time, as a name, if the first reading fails. A mistake
//! inside 40 of those would keep it busy for days.

use std::any::TypeId;
use std::cell::Cell;

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};

const READINGS_OF_A_TOKEN: usize = 8;
const SPARE_READINGS: usize = 10_000;

thread_local! {
    static READINGS_LEFT: Cell<usize> = const { Cell::new(0) };
}

#[derive(Debug)]
pub struct Metered;

/// For one parse of that many tokens, on this thread.
pub fn dialect(tokens: usize) -> &'static dyn Dialect {
    READINGS_LEFT.set(tokens * READINGS_OF_A_TOKEN + SPARE_READINGS);
    &Metered
}

macro_rules! as_generic {
    ($($flag:ident)*) => {
        $(fn $flag(&self) -> bool { GenericDialect.$flag() })*
    };
}

impl Dialect for Metered {
    fn parse_prefix(&self, _: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let left = READINGS_LEFT.replace(READINGS_LEFT.get().saturating_sub(1));
        (left == 0).then_some(Err(ParserError::RecursionLimitExceeded))
    }

    fn dialect(&self) -> TypeId {
        GenericDialect.dialect()
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        GenericDialect.is_delimited_identifier_start(character)
    }

    fn is_identifier_start(&self, character: char) -> bool {
        GenericDialect.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        GenericDialect.is_identifier_part(character)
    }

    fn supports_order_by_all(&self) -> bool {
        true
    }

    /// Or `1_000` would be 1, under the name `_000`.
    fn supports_numeric_literal_underscores(&self) -> bool {
        true
    }

    // All that `GenericDialect` of sqlparser 0.62 overrides.
    as_generic! {
        supports_unicode_string_literal supports_partition_by_after_order_by supports_array_join_syntax
        supports_group_by_expr supports_group_by_with_modifier supports_left_associative_joins_without_parens
        supports_connect_by supports_match_recognize supports_pipe_operator supports_start_transaction_modifier
        supports_window_function_null_treatment_arg supports_dictionary_syntax
        supports_window_clause_named_window_reference supports_parenthesized_set_variables
        supports_select_wildcard_except support_map_literal_syntax allow_extract_custom allow_extract_single_quotes
        supports_extract_comma_syntax supports_create_view_comment_syntax supports_parens_around_table_factor
        supports_values_as_table_factor supports_create_index_with_clause supports_explain_with_utility_options
        supports_limit_comma supports_update_order_by supports_from_first_select supports_projection_trailing_commas
        supports_asc_desc_in_column_definition supports_try_convert supports_bitwise_shift_operators
        supports_comment_on supports_load_extension supports_named_fn_args_with_assignment_operator
        supports_struct_literal supports_empty_projections supports_nested_comments supports_multiline_comment_hints
        supports_user_host_grantee supports_string_escape_constant supports_array_typedef_with_brackets
        supports_match_against supports_set_names supports_comma_separated_set_assignments
        supports_filter_during_aggregation supports_select_wildcard_exclude supports_data_type_signed_suffix
        supports_interval_options supports_quote_delimited_string supports_select_wildcard_replace
        supports_select_wildcard_ilike supports_select_wildcard_rename supports_optimize_table supports_install
        supports_detach supports_prewhere supports_with_fill supports_limit_by supports_interpolate supports_settings
        supports_select_format supports_comment_optimizer_hint supports_constraint_keyword_without_name
        supports_key_column_option supports_comma_separated_trim supports_cte_without_as
        supports_select_item_multi_column_alias supports_xml_expressions
    }
}
