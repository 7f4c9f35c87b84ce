//! A stream, rollup, dimension or system table of a [`Source`], as DataFusion sees it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::catalog::Catalog;
use super::scan::ScanExec;
use super::{ScanColumn, Source, StreamScan, pushdown};

/// A part that gathers roots takes a whole day of followers, and so weighs as much as this many others.
const LINKED_WEIGHT: usize = 3;

#[derive(Clone)]
pub struct Table {
    schema: SchemaRef,
    kind: Kind,
    source: Arc<dyn Source>,
}

#[derive(Clone, Debug)]
enum Kind {
    /// `columns` begins with the stream's own.
    Stream {
        stream: usize,
        session: Option<usize>,
        columns: Vec<ScanColumn>,
    },
    /// `first` is the column that is the first grouping expression.
    Rollup {
        rollup: usize,
        first: Option<usize>,
    },
    /// `key` is the first column of its key.
    Dimension {
        dimension: usize,
        key: usize,
    },
    System(&'static str),
}

impl std::fmt::Debug for Table {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.kind.fmt(formatter)
    }
}

impl Table {
    pub fn stream(catalog: &Catalog, stream: usize) -> Self {
        let schema = catalog.pipeline.streams[stream].schema.clone();
        let columns = (0..schema.fields().len()).map(ScanColumn::Own).collect();
        Self { schema, kind: Kind::Stream { stream, session: None, columns }, source: catalog.source.clone() }
    }

    /// A session's member, with ids and, for a follower, `nth` and its root's columns, all under reserved names.
    pub fn member(catalog: &Catalog, session: usize, member: usize) -> Self {
        let (members, streams) = (&catalog.pipeline.sessions[session].members, &catalog.pipeline.streams);
        let (stream, root) = (members[member].stream, &streams[members[0].stream].schema);
        let own = streams[stream].schema.fields().iter().enumerate();
        let mut columns: Vec<_> = own.map(|(index, field)| (ScanColumn::Own(index), field.as_ref().clone())).collect();
        let id = if member == 0 { ScanColumn::OwnId } else { ScanColumn::RootId };
        columns.push((id, Field::new("_trueup_root", DataType::UInt64, true)));
        if member > 0 {
            columns.push((ScanColumn::Nth, Field::new("_trueup_nth", DataType::Int64, true)));
            columns.extend(root.fields().iter().enumerate().map(|(index, field)| {
                (ScanColumn::Root(index), field.as_ref().clone().with_name(format!("_trueup_root_{}", field.name())))
            }));
        }
        let (columns, fields): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let kind = Kind::Stream { stream, session: (member > 0).then_some(session), columns };
        Self { schema: Arc::new(Schema::new(fields)), kind, source: catalog.source.clone() }
    }

    pub fn rollup(catalog: &Catalog, index: usize) -> Self {
        let rollup = &catalog.pipeline.rollups[index];
        let kind = Kind::Rollup { rollup: index, first: rollup.indexed_column() };
        Self { schema: rollup.schema.clone(), kind, source: catalog.source.clone() }
    }

    pub fn dimension(catalog: &Catalog, dimension: usize) -> Self {
        let declared = &catalog.pipeline.dimensions[dimension];
        let kind = Kind::Dimension { dimension, key: declared.key()[0] };
        Self { schema: declared.schema().clone(), kind, source: catalog.source.clone() }
    }

    pub fn system(catalog: &Catalog, name: &'static str, schema: SchemaRef) -> Self {
        Self { schema, kind: Kind::System(name), source: catalog.source.clone() }
    }

    /// The table that a plan scans, if it is one of these.
    pub fn of(scan: &TableScan) -> Option<Self> {
        source_as_provider(&scan.source).ok()?.downcast_ref::<Self>().cloned()
    }

    pub fn as_rollup(&self) -> Option<usize> {
        let Kind::Rollup { rollup, .. } = self.kind else { return None };
        Some(rollup)
    }

    /// The same table over [`Source::for_sums`].
    pub fn for_sums(self) -> Self {
        Self { source: self.source.for_sums().unwrap_or(self.source), ..self }
    }

    pub fn as_dimension(&self) -> Option<usize> {
        let Kind::Dimension { dimension, .. } = self.kind else { return None };
        Some(dimension)
    }

    /// The name of one of a stream's columns.
    pub fn name_of(&self, column: ScanColumn) -> Option<&str> {
        let Kind::Stream { columns, .. } = &self.kind else { return None };
        Some(self.schema.field(columns.iter().position(|known| *known == column)?).name())
    }

    /// The values to which `filters` hold a rollup's first grouping column.
    pub fn first(&self, filters: &[Expr]) -> Option<Vec<ScalarValue>> {
        let Kind::Rollup { rollup, first: Some(first) } = self.kind else { return None };
        if let Some(own) = self.source.restricted().and_then(|source| source.first(rollup)) {
            return Some(vec![own]);
        }
        filters.iter().filter_map(|filter| pushdown::values(filter, self.schema.field(first))).min_by_key(Vec::len)
    }

    /// An estimate, where there is one.
    pub fn rows(&self) -> Option<u64> {
        match self.kind {
            Kind::Stream { stream, .. } => Some(self.source.stream_rows(stream)),
            Kind::Dimension { dimension, .. } => Some(self.source.dimension_rows(dimension)),
            _ => None,
        }
    }
}

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let wanted = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let mut is_linked = false;
        let parts = match &self.kind {
            Kind::Stream { stream, session, columns } => {
                let (mut bounds, mut tests) = (Vec::new(), Vec::new());
                for &index in wanted.iter().filter(|&&index| columns[index].own().or(columns[index].root()).is_some()) {
                    let comparisons = pushdown::comparisons(filters, self.schema.field(index));
                    bounds.extend(columns[index].own().and_then(|own| pushdown::bound(&comparisons, own)));
                    tests.extend(comparisons.into_iter().map(|test| (columns[index], test)));
                }
                let columns: Vec<_> = wanted.iter().map(|&index| columns[index]).collect();
                is_linked = columns.iter().any(|column| column.is_linked());
                let session = session.filter(|_| is_linked || self.source.restricted().is_some());
                self.source.stream(StreamScan { stream: *stream, session, columns, bounds, tests })
            }
            Kind::Rollup { rollup, .. } => self.source.rollup(*rollup, &wanted, self.first(filters).as_deref()),
            Kind::Dimension { dimension, key } => {
                let values = filters.iter().find_map(|filter| pushdown::values(filter, self.schema.field(*key)));
                self.source.dimension(*dimension, &wanted, values.as_deref().map(|values| (*key, values)))
            }
            Kind::System(name) => self.source.system(name, &wanted),
        };
        let schema = Arc::new(self.schema.project(&wanted)?);
        let weight = parts.len() * if is_linked { LINKED_WEIGHT } else { 1 };
        Ok(Arc::new(ScanExec::new(schema, parts, weight, session.config().target_partitions(), self.rows())))
    }
}
