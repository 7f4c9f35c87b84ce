//! Which fields an input has had, for the hint about a column that no row has.

use indexmap::IndexSet;

use super::Decoded;
use super::layout::path_of;
use crate::pipeline::Stream;

const MOST_UNDECLARED_NAMES: usize = 256;

#[derive(Debug, Default)]
pub struct Fields {
    /// For each declared column; empty until there has been a record.
    present: Vec<bool>,
    pub undeclared: IndexSet<String>,
}

impl Fields {
    pub fn of(decoded: &Decoded) -> Self {
        match decoded.rows.num_rows() + decoded.filtered.num_rows() + decoded.rejected.len() {
            0 => Self::default(),
            _ => Self { present: decoded.present.clone(), undeclared: decoded.undeclared.iter().cloned().collect() },
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.present.resize(self.present.len().max(other.present.len()), false);
        self.present.iter_mut().zip(other.present).for_each(|(before, now)| *before |= now);
        self.undeclared.extend(other.undeclared);
        self.undeclared.truncate(MOST_UNDECLARED_NAMES);
    }

    /// A sentence for each column that is not `optional` and that the input lacks, with the nearest name that it has.
    pub fn absent_columns(&self, stream: &Stream) -> Vec<String> {
        let absent = stream.columns.iter().zip(&self.present).filter(|(column, had)| !**had && !column.optional);
        let sentence = |(column, _)| {
            let path = path_of(column);
            let likeness = |name: &str| strsim::jaro_winkler(&name.to_lowercase(), &path.to_lowercase());
            let fix = match self.undeclared.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
                Some(name) => {
                    format!("the nearest is `{name}`: if that is the one, give the column `from = {name:?}`;")
                }
                None => "add it to the input;".to_owned(),
            };
            format!(
                "no row has the field `{path}` for column `{}.{}`; {fix} if it may be absent, give it `optional = true`",
                stream.name, column.name
            )
        };
        absent.map(sentence).collect()
    }
}
