//! The columns of the catalog's tables, and the rows that are the same in every Postgres.

use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::{DataType, Field, Int32Type, Schema, SchemaRef};
use arrow::json::ReaderBuilder;
use datafusion::catalog::{CatalogProviderList, MemoryCatalogProviderList};
use datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_pg_catalog::pg_catalog::{PgCatalogSchemaProvider, PgCatalogStaticTables};
use serde_json::Value;

use super::super::fault::Outcome;
use crate::{Error, Result};

/// The columns that the library lacks. They hold text, unless `#` marks a number or `?` a boolean.
const MORE_COLUMNS: &[(&str, &str)] = &[
    ("pg_class", "relacl reloptions"),
    ("pg_user", "usename #usesysid ?usecreatedb ?usesuper"),
    ("pg_indexes", "schemaname tablename indexname tablespace indexdef"),
    ("pg_cursors", "name statement"),
    ("information_schema.schemata", "catalog_name schema_name schema_owner"),
    ("information_schema.tables", "table_catalog table_schema table_name table_type is_insertable_into"),
    (
        "information_schema.columns",
        "table_catalog table_schema table_name column_name #ordinal_position column_default is_nullable data_type \
         #character_maximum_length #character_octet_length #numeric_precision #numeric_precision_radix #numeric_scale \
         #datetime_precision collation_name udt_schema udt_name is_identity is_generated is_updatable",
    ),
    (
        "information_schema.table_constraints",
        "constraint_catalog constraint_schema constraint_name table_catalog table_schema table_name constraint_type",
    ),
    (
        "information_schema.key_column_usage",
        "constraint_catalog constraint_schema constraint_name table_catalog table_schema table_name column_name \
         #ordinal_position",
    ),
    ("information_schema.referential_constraints", "constraint_catalog constraint_schema constraint_name"),
];
/// From here up the library's types are those of its own views.
const FIRST_UNFIXED_TYPE: i32 = 10_000;

static LIBRARY: LazyLock<Result<Arc<PgCatalogStaticTables>>> = LazyLock::new(|| {
    PgCatalogStaticTables::try_new().map(Arc::new).map_err(|error| Error::Internal(error.to_string()))
});

pub fn unchanging(name: &str) -> Outcome<Option<RecordBatch>> {
    let library = LIBRARY.clone()?;
    let table = match name {
        "pg_type" => &library.pg_type,
        "pg_am" => &library.pg_am,
        "pg_tablespace" => &library.pg_tablespace,
        "pg_get_keywords" => &library.pg_get_keywords,
        _ => return Ok(None),
    };
    let all = concat_batches(&table.schema(), table.data())?;
    let rows = RecordBatch::try_new(Arc::new(Schema::new(plain_fields(&all.schema()))), all.columns().to_vec())?;
    if name != "pg_type" {
        return Ok(Some(rows));
    }
    let kept = BooleanArray::from_unary(rows["oid"].as_primitive::<Int32Type>(), |id| id < FIRST_UNFIXED_TYPE);
    Ok(Some(filter_record_batch(&rows, &kept)?))
}

pub fn of(name: &str) -> Outcome<Option<SchemaRef>> {
    let no_tables: Arc<dyn CatalogProviderList> = Arc::new(MemoryCatalogProviderList::new());
    let library = PgCatalogSchemaProvider::try_new(no_tables, LIBRARY.clone()?, EmptyContextProvider)?;
    let mut fields = library.build_table_by_name(name)?.map_or(Vec::new(), |table| plain_fields(&table.schema()));
    let more = MORE_COLUMNS.iter().filter(|(table, _)| *table == name).flat_map(|(_, names)| names.split_whitespace());
    fields.extend(more.map(|name| match name.split_at(1) {
        ("#", name) => Field::new(name, DataType::Int32, true),
        ("?", name) => Field::new(name, DataType::Boolean, true),
        _ => Field::new(name, DataType::Utf8, true),
    }));
    Ok((!fields.is_empty()).then(|| Arc::new(Schema::new(fields))))
}

/// Without the library's notes, which the planner would compare.
fn plain_fields(schema: &Schema) -> Vec<Field> {
    schema.fields().iter().map(|field| Field::new(field.name(), field.data_type().clone(), true)).collect()
}

/// A column of `pg_catalog` that a row leaves out is false, 0 or null, as its type allows.
pub fn fill(schema: SchemaRef, mut rows: Vec<Value>) -> Outcome<RecordBatch> {
    for row in rows.iter_mut().filter_map(Value::as_object_mut).filter(|row| !row.contains_key("table_catalog")) {
        for field in schema.fields() {
            row.entry(field.name()).or_insert(match field.data_type() {
                DataType::Boolean => false.into(),
                other if other.is_numeric() => 0.into(),
                _ => Value::Null,
            });
        }
    }
    let mut decoder = ReaderBuilder::new(schema.clone()).build_decoder()?;
    decoder.serialize(&rows)?;
    Ok(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(schema)))
}
