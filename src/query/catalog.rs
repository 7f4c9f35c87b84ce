//! The tables of one query, by name. Each is made only when it is named.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::information_schema::InformationSchemaProvider;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider,
    SchemaProvider, TableProvider,
};
use datafusion::common::{Result, TableReference};
use datafusion::datasource::ViewTable;
use futures::FutureExt;

use super::table::Table;
use super::{Source, carry, views};
use crate::error::Error;
use crate::pipeline::{Followed as Public, Pipeline};
use crate::sql::unknown;

const CATALOG: &str = "trueup";
const PUBLIC: &str = "public";
const SYSTEM: &str = "system";

pub struct Catalog<'a> {
    pub pipeline: &'a Pipeline,
    pub source: Arc<dyn Source>,
}

impl Catalog<'_> {
    pub fn find(&self, name: &TableReference) -> Result<Arc<dyn TableProvider>> {
        let found = match name.schema().unwrap_or(PUBLIC) {
            _ if name.catalog().is_some_and(|catalog| catalog != CATALOG) => None,
            PUBLIC if let Some((_, at)) = self.dimensions().find(|(known, _)| *known == name.table()) => {
                Some(Arc::new(Table::dimension(self, at)) as _)
            }
            PUBLIC => {
                self.public().find(|(known, _)| known == name.table()).map(|(_, table)| self.open(table)).transpose()?
            }
            SYSTEM => self.system().find(|(known, _)| *known == name.table()).map(|(_, table)| table),
            // The settings are the operator's.
            "information_schema" if name.table() == "df_settings" && self.source.restricted().is_some() => None,
            // Nothing in memory has to be waited for.
            "information_schema" => self.information()?.table(name.table()).now_or_never().transpose()?.flatten(),
            _ => None,
        };
        found.ok_or_else(|| {
            let system = self.system().map(|(name, _)| format!("{SYSTEM}.{name}"));
            let dimensions = self.dimensions().map(|(name, _)| name.to_owned());
            let known: Vec<_> = self.public().map(|(name, _)| name).chain(dimensions).chain(system).collect();
            carry(Error::NotFound(unknown("table", &name.to_string(), known.iter().map(String::as_str))))
        })
    }

    pub fn tables(&self) -> Result<Vec<(&'static str, String, SchemaRef)>> {
        let public = self.public().map(|(name, table)| Ok((PUBLIC, name, self.open(table)?.schema())));
        let schema = |at: usize| Arc::clone(self.pipeline.dimensions[at].schema());
        let public = public.chain(self.dimensions().map(|(name, at)| Ok((PUBLIC, name.to_owned(), schema(at)))));
        public.chain(self.system().map(|(name, table)| Ok((SYSTEM, name.to_owned(), table.schema())))).collect()
    }

    /// Whether there is such a table, outside `system`.
    pub fn has(&self, name: &str) -> bool {
        self.public().any(|(known, _)| known == name) || self.dimensions().any(|(known, _)| known == name)
    }

    fn public(&self) -> impl Iterator<Item = (String, Public)> {
        let Pipeline { streams, sessions, rollups, .. } = self.pipeline;
        let rollups = rollups.iter().enumerate().map(|(index, rollup)| (rollup.name.clone(), Public::Rollup(index)));
        let streams = streams.iter().enumerate().map(|(index, stream)| (stream.name.clone(), Public::Stream(index)));
        let sessions = sessions.iter().enumerate().flat_map(|(index, session)| {
            [(session.events_table(), Public::Events(index)), (session.sessions_table(), Public::Sessions(index))]
        });
        let tenant = self.source.restricted().map(|source| &source.tenant);
        let is_shown = move |table: Public| tenant.is_none_or(|tenant| self.pipeline.has_tenant(table, tenant));
        rollups.chain(streams).chain(sessions).filter(move |(_, table)| is_shown(*table))
    }

    fn dimensions(&self) -> impl Iterator<Item = (&str, usize)> {
        let tenant = self.source.restricted().map(|source| &source.tenant);
        let is_shown = move |&at: &usize| tenant.is_none_or(|of| self.pipeline.tenant_in_dimension(at, of).is_some());
        (0..self.pipeline.dimensions.len()).filter(is_shown).map(|at| (self.pipeline.dimensions[at].name(), at))
    }

    fn open(&self, table: Public) -> Result<Arc<dyn TableProvider>> {
        Ok(match table {
            Public::Stream(stream) => Arc::new(Table::stream(self, stream)),
            Public::Rollup(rollup) => Arc::new(Table::rollup(self, rollup)),
            Public::Events(session) => Arc::new(ViewTable::new(views::events(self, session)?, None)),
            Public::Sessions(session) => Arc::new(ViewTable::new(views::sessions(self, session)?, None)),
        })
    }

    fn system(&self) -> impl Iterator<Item = (&'static str, Arc<dyn TableProvider>)> {
        self.source
            .system_tables()
            .into_iter()
            .map(|(name, schema)| (name, Arc::new(Table::system(self, name, schema)) as _))
    }

    fn information(&self) -> Result<InformationSchemaProvider> {
        let (public, system) = (MemorySchemaProvider::new(), MemorySchemaProvider::new());
        for (name, table) in self.public() {
            public.register_table(name, self.open(table)?)?;
        }
        for (name, at) in self.dimensions() {
            public.register_table(name.to_owned(), Arc::new(Table::dimension(self, at)))?;
        }
        for (name, table) in self.system() {
            system.register_table(name.to_owned(), table)?;
        }
        let catalog = MemoryCatalogProvider::new();
        catalog.register_schema(PUBLIC, Arc::new(public))?;
        catalog.register_schema(SYSTEM, Arc::new(system))?;
        let catalogs = MemoryCatalogProviderList::new();
        catalogs.register_catalog(CATALOG.to_owned(), Arc::new(catalog));
        Ok(InformationSchemaProvider::new(Arc::new(catalogs)))
    }
}
