//! `pg_catalog` and `information_schema`, as one caller may see them. A table is made when a query names it.

mod layout;

use std::cell::{Cell, OnceCell};
use std::collections::HashSet;

use arrow::array::RecordBatch;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::fault::{Fault, LIMIT_EXCEEDED, Outcome};
use super::settings::Settings;
use super::types::{Column, standard_name};
use crate::engine::Engine;

pub const DATABASE: &str = "trueup";
/// Tables from this id up are not on the search path.
pub const FIRST_HIDDEN_TABLE: i64 = 1 << 30;
/// Postgres keeps the ids below for itself.
const FIRST_TABLE: i64 = 16_384;
const MOST_QUESTIONS: usize = 1000;
const OWNER: i64 = 10;
const SCHEMAS: [(i64, &str); 4] =
    [(11, "pg_catalog"), (2200, "public"), (2201, "system"), (2202, "information_schema")];
/// The ids of the catalog's own tables that clients ask for.
const OWN_TABLES: [(i64, &str); 6] = [
    (1247, "pg_type"),
    (1255, "pg_proc"),
    (1259, "pg_class"),
    (1262, "pg_database"),
    (2606, "pg_constraint"),
    (2615, "pg_namespace"),
];

/// What a statement can learn of its session.
#[derive(Clone)]
pub struct Identity {
    pub user: String,
    pub process: i32,
    pub settings: Settings,
}

pub struct Catalog<'a> {
    engine: &'a Engine,
    pub identity: &'a Identity,
    tables: OnceCell<Vec<Table>>,
    questions: Cell<usize>,
}

struct Table {
    id: i64,
    schema: &'static str,
    name: String,
    columns: Vec<Column>,
}

impl<'a> Catalog<'a> {
    pub fn new(engine: &'a Engine, identity: &'a Identity) -> Self {
        Self { engine, identity, tables: OnceCell::new(), questions: Cell::new(0) }
    }

    /// An answer can be much longer than its question, so a statement may ask only so many.
    pub fn count_question(&self) -> Outcome {
        self.questions.set(self.questions.get() + 1);
        let message = || format!("a statement looks up at most {MOST_QUESTIONS} settings and names in the catalog");
        (self.questions.get() <= MOST_QUESTIONS).then_some(()).ok_or_else(|| Fault::new(LIMIT_EXCEEDED, message()))
    }

    /// An id follows from the name, so that it outlasts a restart and a change of the pipeline.
    fn tables(&self) -> Outcome<&[Table]> {
        if let Some(tables) = self.tables.get() {
            return Ok(tables);
        }
        let mut taken = HashSet::new();
        let tables = self.engine.tables()?.into_iter().map(|(schema, name, fields)| {
            let first = if schema == "public" { FIRST_TABLE } else { FIRST_HIDDEN_TABLE };
            let mut id = first + (xxh3_64(name.as_bytes()) >> 35) as i64;
            while !taken.insert(id) {
                id += 1;
            }
            let columns = fields.fields().iter().map(|field| Column::new(field.name(), field.data_type())).collect();
            Table { id, schema, name, columns }
        });
        Ok(self.tables.get_or_init(|| tables.collect()))
    }

    /// Each table's id, and its name as a query would write it.
    pub fn table_names(&self) -> Outcome<Vec<(i64, String)>> {
        let tables = self.tables()?.iter().map(|Table { id, schema, name, .. }| {
            (*id, if *schema == "public" { name.clone() } else { format!("{schema}.{name}") })
        });
        Ok(tables.chain(OWN_TABLES.map(|(id, name)| (id, name.to_owned()))).collect())
    }

    pub fn table_id(&self, name: &str) -> Outcome<Option<i64>> {
        let name = name.replace('"', "");
        let name = name.trim_start_matches("pg_catalog.").trim_start_matches("public.");
        Ok(name.parse().ok().or(id_of(name, self.table_names()?)))
    }

    pub fn schema_names() -> Vec<(i64, String)> {
        SCHEMAS.map(|(id, name)| (id, name.to_owned())).into()
    }

    pub fn schema_id(name: &str) -> Option<i64> {
        id_of(name, Self::schema_names())
    }

    /// `None` if the catalog has no table of that name.
    pub fn table(&self, name: &str) -> Outcome<Option<RecordBatch>> {
        if !name.starts_with("pg_") && !name.starts_with("information_schema.") {
            return Ok(None);
        }
        if let Some(rows) = layout::unchanging(name)? {
            return Ok(Some(rows));
        }
        layout::of(name)?.map(|schema| layout::fill(schema, self.rows(name)?)).transpose()
    }

    fn rows(&self, name: &str) -> Outcome<Vec<Value>> {
        let (tables, user) = (self.tables()?.iter(), &self.identity.user);
        let columns = tables.clone().flat_map(|table| (1..).zip(&table.columns).map(move |place| (table, place)));
        // A seller has no system tables.
        let schemas = SCHEMAS.iter().filter(|(_, name)| *name != "system" || self.engine.tenant().is_none());
        Ok(match name {
            "pg_namespace" => {
                schemas.map(|(id, name)| json!({ "oid": id, "nspname": name, "nspowner": OWNER })).collect()
            }
            "pg_class" => tables.map(class).collect(),
            "pg_attribute" => columns.map(|(table, (place, column))| attribute(table, place, column)).collect(),
            "pg_tables" => tables
                .map(|table| json!({ "schemaname": table.schema, "tablename": table.name, "tableowner": user }))
                .collect(),
            "pg_database" => vec![json!({
                "oid": 1, "datname": DATABASE, "datdba": OWNER, "encoding": 6, "datlocprovider": "c",
                "datcollate": "C", "datctype": "C", "datallowconn": true, "datconnlimit": -1, "dattablespace": 1663,
            })],
            "pg_roles" => {
                vec![
                    json!({ "oid": OWNER, "rolname": user, "rolinherit": true, "rolcanlogin": true, "rolconnlimit": -1 }),
                ]
            }
            "pg_user" => vec![json!({ "usesysid": OWNER, "usename": user })],
            "pg_settings" => {
                let settings = self.identity.settings.all().into_iter();
                settings.map(|(name, setting)| json!({ "name": name, "setting": setting })).collect()
            }
            "information_schema.schemata" => schemas
                .map(|(_, name)| json!({ "catalog_name": DATABASE, "schema_name": name, "schema_owner": user }))
                .collect(),
            "information_schema.tables" => tables
                .map(|Table { schema, name, .. }| {
                    json!({
                        "table_catalog": DATABASE, "table_schema": schema, "table_name": name,
                        "table_type": "BASE TABLE", "is_insertable_into": "NO",
                    })
                })
                .collect(),
            "information_schema.columns" => {
                columns.map(|(table, (place, column))| standard_column(table, place, column)).collect()
            }
            _ => Vec::new(),
        })
    }
}

fn id_of(name: &str, names: Vec<(i64, String)>) -> Option<i64> {
    names.into_iter().find(|(_, known)| known == name).map(|(id, _)| id)
}

fn class(table: &Table) -> Value {
    json!({
        "oid": table.id, "relname": table.name, "relnamespace": Catalog::schema_id(table.schema), "relowner": OWNER,
        "relkind": "r", "relpersistence": "p", "relreplident": "d", "relispopulated": true, "reltuples": -1,
        "relnatts": table.columns.len(),
    })
}

fn attribute(table: &Table, place: i32, column: &Column) -> Value {
    json!({
        "attrelid": table.id, "attname": column.name, "attnum": place, "atttypid": column.kind.oid(),
        "atttypmod": column.modifier, "attlen": column.length(), "attstattarget": -1, "attislocal": true,
        "attalign": "d", "attstorage": "p", "attcompression": "", "attidentity": "", "attgenerated": "",
    })
}

fn standard_column(table: &Table, place: i32, column: &Column) -> Value {
    let decimal = (column.modifier >= 4).then_some(column.modifier - 4);
    json!({
        "table_catalog": DATABASE, "table_schema": table.schema, "table_name": table.name,
        "column_name": column.name, "ordinal_position": place, "is_nullable": "YES",
        "data_type": standard_name(&column.kind), "udt_schema": "pg_catalog", "udt_name": column.kind.name(),
        "numeric_precision": decimal.map(|packed| packed >> 16), "numeric_scale": decimal.map(|packed| packed & 0xffff),
        "is_identity": "NO", "is_generated": "NEVER", "is_updatable": "NO",
    })
}
