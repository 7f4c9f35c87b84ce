//! `NAME_events` and `NAME_sessions`, as plans over the session's streams.
//!
//! They are inlined into the query, so the optimizer drops the streams and columns that it does not need, and
//! moves its filters down to the scans.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Column, Result, ScalarValue, TableReference, internal_datafusion_err};
use datafusion::datasource::provider_as_source;
use datafusion::functions_aggregate::expr_fn::{count, min};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Union, ident, lit, when};

use super::ScanColumn;
use super::catalog::Catalog;
use super::table::Table;
use crate::pipeline::{Input, Origin, Session, Stream};

/// One stream of a session.
struct Member<'a> {
    stream: &'a Stream,
    table: Table,
}

impl<'a> Member<'a> {
    fn all(catalog: &Catalog<'a>, session: usize) -> Vec<Self> {
        let pipeline = catalog.pipeline;
        let members = pipeline.sessions[session].members.iter().enumerate();
        members
            .map(|(index, member)| Self {
                stream: &pipeline.streams[member.stream],
                table: Table::member(catalog, session, index),
            })
            .collect()
    }

    fn name(&self) -> TableReference {
        TableReference::bare(self.stream.name.as_str())
    }

    fn scan(&self) -> Result<LogicalPlanBuilder> {
        LogicalPlanBuilder::scan(self.name(), provider_as_source(Arc::new(self.table.clone())), None)
    }

    fn column(&self, column: ScanColumn) -> Result<Expr> {
        let name =
            self.table.name_of(column).ok_or_else(|| internal_datafusion_err!("no {column:?} in {}", self.name()))?;
        Ok(Expr::Column(Column::new(Some(self.name()), name)))
    }

    fn value(&self, origin: &Origin, data_type: &DataType) -> Result<Expr> {
        match origin {
            Origin::Input(Input::Own(index)) => self.column(ScanColumn::Own(*index)),
            Origin::Input(Input::Root(index)) => self.column(ScanColumn::Root(*index)),
            Origin::Input(Input::Nth) => self.column(ScanColumn::Nth),
            Origin::Constant(value) => Ok(lit(value.clone())),
            Origin::Null => ScalarValue::try_from(data_type).map(lit),
        }
    }
}

pub fn events(catalog: &Catalog, session: usize) -> Result<LogicalPlan> {
    let columns = &catalog.pipeline.sessions[session].events;
    let mut branches = Vec::new();
    for (index, member) in Member::all(catalog, session).iter().enumerate() {
        let values = columns
            .iter()
            .map(|column| Ok(member.value(&column.origins[index], &column.data_type)?.alias(&column.name)));
        branches.push(Arc::new(member.scan()?.project(values.collect::<Result<Vec<_>>>()?)?.build()?));
    }
    Ok(LogicalPlan::Union(Union::try_new_with_loose_types(branches)?))
}

pub fn sessions(catalog: &Catalog, session: usize) -> Result<LogicalPlan> {
    let members = Member::all(catalog, session);
    let root = &members[0];
    let mut rows = root.scan()?;
    let mut columns = vec![root.column(ScanColumn::Own(root.stream.time))?.alias("session_time")];
    for (index, column) in root.stream.untimed_columns() {
        columns.push(root.column(ScanColumn::Own(index))?.alias(&column.name));
    }
    for (index, follower) in members.iter().enumerate().skip(1) {
        let (events, first) = (format!("_trueup_count_{index}"), format!("_trueup_first_{index}"));
        let (root_id, time) =
            (follower.column(ScanColumn::RootId)?, follower.column(ScanColumn::Own(follower.stream.time))?);
        let tallies = follower
            .scan()?
            .aggregate([root_id.clone()], [count(lit(1i64)).alias(&events), min(time).alias(&first)])?;
        rows = rows.join_on(tallies.build()?, JoinType::Left, [root.column(ScanColumn::OwnId)?.eq(root_id)])?;
        columns.push(when(ident(&events).is_null(), lit(0i64)).otherwise(ident(&events))?.alias(&follower.stream.name));
        columns.push(ident(first).alias(Session::first_time_column(follower.stream)));
    }
    rows.project(columns)?.build()
}
