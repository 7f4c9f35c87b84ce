//! A dimension's layers read as one table: of the rows with a key, the newest counts.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::compute::{cast, interleave};
use arrow::datatypes::SchemaRef;
use datafusion::scalar::ScalarValue;

use crate::pipeline::Dimension;
use crate::query::tenant::others;
use crate::store::{Catalog, Files, Indexed};
use crate::{Result, codec};

/// A layer and a row in it.
pub type Place = (usize, usize);

#[derive(Clone)]
pub struct Current {
    schema: SchemaRef,
    key: Vec<usize>,
    /// Oldest first, each with whether it has each declared column.
    layers: Vec<(Arc<Indexed>, Vec<bool>)>,
    /// A column, and the value that a row must have there to give attributes.
    pub owner: Option<(usize, ScalarValue)>,
}

impl Current {
    pub fn open(files: &Arc<Files>, declared: &Dimension, catalog: &Catalog) -> Result<Self> {
        let mut current = Self {
            schema: Arc::clone(declared.schema()),
            key: declared.key().to_vec(),
            layers: Vec::new(),
            owner: None,
        };
        let Some(stored) = catalog.dimensions.get(declared.name()) else { return Ok(current) };
        for layer in &stored.layers {
            let rows = layer.load(files, &stored.state.key)?;
            let has =
                declared.rows.columns.iter().map(|column| {
                    stored.state.columns.get(&column.name).is_some_and(|column| column.since <= layer.epoch)
                });
            current.layers.push((rows, has.collect()));
        }
        Ok(current)
    }

    /// Its layers from `first` on, under one more that has the declared columns.
    pub fn under(&self, first: usize, newest: &Arc<Indexed>) -> Self {
        let layers = self.layers[first..].iter().cloned();
        let layers = layers.chain([(Arc::clone(newest), vec![true; self.schema.fields().len()])]).collect();
        Self { layers, ..self.clone() }
    }

    pub fn depth(&self) -> usize {
        self.layers.len()
    }

    pub fn key_at(&self, (layer, row): Place) -> &[u8] {
        self.layers[layer].0.key(row)
    }

    pub fn is_deleted(&self, (layer, row): Place) -> bool {
        self.layers[layer].0.is_deleted(row)
    }

    /// The current row of an encoded key.
    pub fn find(&self, key: &[u8]) -> Option<Place> {
        let mut layers = self.layers.iter().enumerate().rev();
        layers.find_map(|(layer, (rows, _))| Some((layer, rows.find(key)?))).filter(|&place| !self.is_deleted(place))
    }

    /// The newest row of every key, and only `with_deleted` of those that are gone.
    pub fn all(&self, with_deleted: bool) -> Vec<Place> {
        let mut places = Vec::new();
        for (layer, (rows, _)) in self.layers.iter().enumerate() {
            // Newer layers are smaller, so it is their keys that are looked up.
            let mut is_newest = vec![true; rows.rows()];
            for (newer, _) in &self.layers[layer + 1..] {
                (0..newer.rows()).filter_map(|row| rows.find(newer.key(row))).for_each(|row| is_newest[row] = false);
            }
            let counts = |&row: &usize| is_newest[row] && (with_deleted || !rows.is_deleted(row));
            places.extend((0..rows.rows()).filter(counts).map(|row| (layer, row)));
        }
        places
    }

    /// The rows that have one of `values` in a column, each once. As in SQL, a null equals nothing.
    pub fn among(&self, column: usize, values: &ArrayRef) -> Result<Vec<Place>> {
        let (field, mut places) = (self.schema.field(column), Vec::new());
        let values = cast(values, field.data_type())?;
        let rows = codec::Rows::of(std::slice::from_ref(&values))?;
        for (_, value) in rows.iter().enumerate().filter(|(at, _)| values.is_valid(*at)) {
            if self.key == [column] {
                places.extend(self.find(value));
                continue;
            }
            for (layer, (rows, _)) in self.layers.iter().enumerate().filter(|(_, (_, has))| has[column]) {
                let found = rows.with_value(field.name(), value)?.map(|row| (layer, row));
                places.extend(found.filter(|&place| self.find(self.key_at(place)) == Some(place)));
            }
        }
        places.sort_unstable();
        places.dedup();
        Ok(places)
    }

    /// Null where there is no place.
    pub fn columns(&self, columns: &[usize], places: impl Iterator<Item = Option<Place>>) -> Result<Vec<ArrayRef>> {
        let places: Vec<_> = places.collect();
        let column = |&column: &usize| {
            let field = self.schema.field(column);
            let mut sources = vec![new_null_array(field.data_type(), 1)];
            let mut source_of = Vec::new();
            for (rows, has) in &self.layers {
                let values = rows.batch().column_by_name(field.name()).filter(|_| has[column]);
                source_of.push(values.map(|_| sources.len()));
                // A file does not say the zone of its times.
                sources.extend(values.map(|values| cast(values, field.data_type())).transpose()?);
            }
            let source = |place: &Option<Place>| place.and_then(|(layer, row)| Some((source_of[layer]?, row)));
            let places: Vec<_> = places.iter().map(|place| source(place).unwrap_or((0, 0))).collect();
            Ok(interleave(&Vec::from_iter(sources.iter().map(AsRef::as_ref)), &places)?)
        };
        columns.iter().map(column).collect()
    }

    /// These columns for each row of `keys`, as a left join gives them.
    pub fn attributes(&self, keys: &[ArrayRef], columns: &[usize]) -> Result<Vec<ArrayRef>> {
        let mut places: Vec<_> = codec::Rows::of(keys)?.iter().map(|key| self.find(key)).collect();
        if let Some((column, value)) = &self.owner {
            let owners = self.columns(&[*column], places.iter().copied())?.remove(0);
            others(&owners, value)?.values().set_indices().for_each(|row| places[row] = None);
        }
        self.columns(columns, places.into_iter())
    }
}
