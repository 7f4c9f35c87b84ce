//! Plans SQL over tables that the caller supplies.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef, TimeUnit};
use chrono_tz::Tz;
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{
    DFSchema, DFSchemaRef, Result, ScalarValue, TableReference, not_impl_err, plan_datafusion_err, plan_err,
};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, TypePlanner};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    AggregateUDF, EmptyRelation, Expr, ExprSchemable, HigherOrderUDF, LogicalPlan, Projection, ScalarUDF, TableSource,
    WindowUDF, cast, lit,
};
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::prelude::SessionConfig;
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use datafusion_pg_catalog::pg_catalog::{format_type, quote_ident_udf};

use super::{
    Expression, arithmetic, growth, outputs, parse, refusals, require_deterministic, rewrite, shift, sum, syntax, time,
    using,
};

/// Finds a table by its name.
type Tables<'a> = &'a dyn Fn(TableReference) -> Result<Arc<dyn TableSource>>;

pub struct Dialect {
    state: SessionState,
    time_type: DataType,
    capitalized: HashSet<String>,
}

impl std::fmt::Debug for Dialect {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Dialect").field("time_type", &self.time_type).finish_non_exhaustive()
    }
}

impl Dialect {
    /// `names` are the declared names of tables and columns.
    pub fn new(zone: Tz, names: impl IntoIterator<Item = String>) -> Result<Self> {
        let time_type = DataType::Timestamp(TimeUnit::Microsecond, Some(zone.name().into()));
        let mut config = SessionConfig::new()
            .with_create_default_catalog_and_schema(false)
            .with_default_catalog_and_schema("trueup", "public");
        let options = config.options_mut();
        options.execution.time_zone = Some(zone.name().to_owned());
        // It takes `-x as x` for `x`, and so keeps the wrong groups under `order by x limit n`.
        options.optimizer.enable_topk_aggregation = false;
        options.sql_parser.parse_float_as_decimal = true;
        options.sql_parser.map_string_types_to_utf8view = false;

        let mut builder = SessionStateBuilder::new().with_config(config).with_default_features();
        let planners = builder.expr_planners().get_or_insert_default();
        planners.insert(0, Arc::new(arithmetic::OperandPlanner));
        planners.insert(0, Arc::new(shift::DateShiftPlanner { time_type: time_type.clone() }));
        let rewrite = Arc::new(rewrite::Rewrite { zone: zone.name().into() });
        let mut state = builder.with_analyzer_rules(vec![Arc::new(ResolveGroupingFunction::new()), rewrite]).build();
        for function in time::binning_functions(&time_type) {
            state.register_udf(Arc::new(function))?;
        }
        // Postgres's tools call these on its catalog.
        for function in [format_type::create_format_type_udf(), quote_ident_udf::create_quote_ident_udf()] {
            state.register_udf(Arc::new(function))?;
        }
        for function in sum::functions() {
            state.register_udaf(Arc::new(function))?;
        }
        let capitalized = names.into_iter().filter(|name| name.chars().any(char::is_uppercase)).collect();
        Ok(Self { state, time_type, capitalized })
    }

    /// Its settings, functions and rules.
    pub fn state(&self) -> &SessionState {
        &self.state
    }

    /// The type of every time.
    pub fn time_type(&self) -> &DataType {
        &self.time_type
    }

    pub fn parse(&self, sql: &str) -> Result<Statement> {
        self.parse_tokens(parse::tokenize(sql)?)
    }

    pub fn parse_tokens(&self, tokens: Vec<TokenWithSpan>) -> Result<Statement> {
        let mut statements = parse::parser(tokens, &self.capitalized)?.parse_statements()?;
        match statements.pop_front() {
            Some(mut statement) if statements.is_empty() => {
                if let Some(tree) = tree_of(&mut statement) {
                    growth::check_statement(tree)?;
                    syntax::mend(tree);
                }
                Ok(statement)
            }
            Some(_) => plan_err!("give one SQL statement at a time"),
            None => plan_err!("the SQL is empty"),
        }
    }

    /// The plan has yet to be analyzed.
    pub fn plan(&self, mut statement: Statement, tables: Tables) -> Result<LogicalPlan> {
        let has = |table: &str, column: &str| {
            Some(tables(TableReference::bare(table)).ok()?.schema().column_with_name(column).is_some())
        };
        if let Some(tree) = tree_of(&mut statement) {
            supported(refusals::check(tree))?;
            supported(outputs::settle(tree))?;
            supported(using::write_out(tree, &has))?;
        }
        SqlToRel::new(&Context { dialect: self, tables }).statement_to_plan(statement)
    }

    /// Settles the types, and puts this dialect's arithmetic and times in place of DataFusion's.
    pub fn analyze(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        self.state.analyzer().execute_and_check(plan, self.state.config_options(), |_, _| {})
    }

    pub fn simplify(&self, expr: Expr, schema: &DFSchemaRef) -> Result<Expr> {
        self.simplifier(schema).simplify(expr)
    }

    fn simplifier(&self, schema: &DFSchemaRef) -> ExprSimplifier {
        let context = SimplifyContext::builder().with_config_options(self.state.config_options().clone());
        ExprSimplifier::new(context.with_schema(schema.clone()).build())
    }

    /// One expression, as it is written.
    pub fn parse_syntax(&self, sql: &str) -> Result<ast::Expr> {
        let mut parsed = parse::parser(parse::tokenize(sql)?, &self.capitalized)?.parse_into_expr()?;
        syntax::mend(&mut parsed.expr);
        supported(refusals::check(&parsed.expr))?;
        if let Some(alias) = parsed.alias {
            return plan_err!("`{alias}` follows the end of the expression");
        }
        Ok(parsed.expr)
    }

    /// One expression over `schema`, which may yet hold aggregates and wrong types.
    pub fn parse_expr(&self, sql: &str, schema: &DFSchema) -> Result<Expr> {
        let context = Context { dialect: self, tables: &|_| plan_err!("an expression cannot read a table") };
        SqlToRel::new(&context).sql_to_expr(self.parse_syntax(sql)?, schema, &mut PlannerContext::new())
    }

    /// A deterministic expression over `schema`: cast to `target`, or else a condition.
    pub fn expression(&self, sql: &str, schema: &SchemaRef, target: Option<&DataType>) -> Result<Expression> {
        let schema = Arc::new(DFSchema::try_from(schema.clone())?);
        let expr = self.parse_expr(sql, &schema)?;
        require_deterministic(&expr)?;
        let found = expr.get_type(&schema)?;
        if target.is_none() && found != DataType::Boolean {
            return plan_err!(
                "a condition must be true or false, and this is of type {found}: compare it with a value"
            );
        }
        let expr = cast(expr, target.cloned().unwrap_or(DataType::Boolean));
        let rows = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema: schema.clone() });
        let plan = self.analyze(LogicalPlan::Projection(Projection::try_new(vec![expr], Arc::new(rows))?))?;
        Expression::new(&self.simplify(plan.expressions().remove(0).unalias(), &schema)?, &schema, self)
    }
}

fn supported(refusal: ControlFlow<&str>) -> Result<()> {
    refusal.break_value().map_or(Ok(()), |what| not_impl_err!("{what}"))
}

/// DataFusion's series take times in no other unit.
fn in_nanoseconds(argument: Expr) -> Result<Expr> {
    match &argument {
        Expr::Literal(time @ ScalarValue::TimestampMicrosecond(_, zone), _) => {
            time.cast_to(&DataType::Timestamp(TimeUnit::Nanosecond, zone.clone())).map(lit)
        }
        _ => Ok(argument),
    }
}

/// What a statement runs or explains.
pub fn tree_of(statement: &mut Statement) -> Option<&mut ast::Statement> {
    match statement {
        Statement::Explain(explain) => tree_of(&mut explain.statement),
        Statement::Statement(tree) => Some(tree),
        _ => None,
    }
}

/// Gives `timestamp`, `int` and `float` the meaning that they have in the pipeline file.
#[derive(Debug)]
struct Types {
    time_type: DataType,
}

impl TypePlanner for Types {
    fn plan_type_field(&self, name: &ast::DataType) -> Result<Option<FieldRef>> {
        let data_type = match name {
            ast::DataType::Timestamp(..) | ast::DataType::Datetime(_) => self.time_type.clone(),
            ast::DataType::Int(_) | ast::DataType::Integer(_) => DataType::Int64,
            ast::DataType::Float(_) => DataType::Float64,
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}

/// Borrows the state, where DataFusion's own way of naming tables would copy it for each query.
struct Context<'a> {
    dialect: &'a Dialect,
    tables: Tables<'a>,
}

impl ContextProvider for Context<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        (self.tables)(name)
    }

    fn get_table_function_source(&self, name: &str, args: Vec<Expr>) -> Result<Arc<dyn TableSource>> {
        let state = &self.dialect.state;
        let function = state.table_functions().get(name);
        let function = function.ok_or_else(|| plan_datafusion_err!("unknown table function `{name}`"))?;
        let schema = Arc::new(DFSchema::empty());
        let simplifier = self.dialect.simplifier(&schema);
        let args = args
            .into_iter()
            .map(|arg| simplifier.simplify(growth::bounded_argument(simplifier.coerce(arg, &schema)?)?));
        let args = args.map(|arg| in_nanoseconds(arg?)).collect::<Result<Vec<_>>>()?;
        Ok(provider_as_source(function.create_table_provider_with_args(TableFunctionArgs::new(&args, state))?))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.dialect.state.expr_planners()
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(Types { time_type: self.dialect.time_type.clone() }))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.dialect.state.scalar_functions().get(name).cloned()
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.dialect.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.dialect.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.dialect.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.dialect.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.dialect.state.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.dialect.state.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.dialect.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.dialect.state.window_functions().keys().cloned().collect()
    }
}
