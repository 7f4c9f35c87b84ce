//! Carries over a rollup that may have outlived its rows, when other columns will break its ties.
//!
//! It cannot be computed again, and what the stored rows give it may change. So what they gave is taken out, under
//! the old pipeline, and the back-fill puts in what they give now.

use std::collections::BTreeSet;
use std::sync::Arc;

use trueup_dataflows::Arrangement;

use super::course::Migration;
use crate::Result;
use crate::engine::core::{Core, everywhere};
use crate::store::{Checkpoint, Day, ParquetFile};

/// Rows that tie are the same to a kept rollup, but for the record of a row on which an expression failed, which has
/// that row's id. If its twin stood from now on, nothing would ever take the record back.
pub fn adjust_those_with_failures(old: &Core, migration: &mut Migration, base: &Checkpoint) -> Result<()> {
    for (number, rollup) in old.pipeline.rollups.iter().enumerate() {
        if !migration.keeps_rows && migration.kept.contains(&rollup.name) && has_failures(old, number, base)? {
            migration.adjusted.extend(migration.kept.take(&rollup.name));
        }
    }
    Ok(())
}

/// Failures that a later run takes back count too.
fn has_failures(old: &Core, rollup: usize, base: &Checkpoint) -> Result<bool> {
    let runs = base.runs.get(&old.layout.label(Arrangement::Rollup(rollup))).into_iter().flatten();
    for file in runs.filter_map(|run| base.rollup_files.get(&run.name)).flatten() {
        let file = ParquetFile::open(&old.files, file, None)?;
        let failures = file.schema().index_of("failure")?;
        for rows in file.read(&[failures], None)? {
            let rows = rows?;
            if rows.column(0).null_count() < rows.num_rows() {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Leaves in `base`, for each of `rollups`, only what the rows that are gone gave it.
pub fn take_out_stored_rows(old: &Arc<Core>, rollups: &BTreeSet<String>, base: &mut Checkpoint) -> Result<()> {
    if rollups.is_empty() {
        return Ok(());
    }
    let core = old.beside(Arc::clone(&old.layout), base.catalog.clone(), base.clone())?;
    let chosen: Vec<bool> = core.pipeline.rollups.iter().map(|rollup| rollups.contains(&rollup.name)).collect();
    let each_day = |sign: fn(i8) -> _| {
        for (table, _, day) in base.catalog.days() {
            let Ok(stream) = core.pipeline.stream(table) else { continue };
            old.check_running()?;
            core.send_difference(stream, &Day::default(), day, sign)?;
        }
        Ok::<_, crate::Error>(())
    };
    let retracted = (|| {
        core.restore(core.find_runs(base, &chosen, false)?.1, &base.catalog)?;
        core.count_since(&base.catalog, &vec![true; chosen.len()])?;
        each_day(everywhere)?;
        core.count_since(&base.catalog, &chosen.iter().map(|chosen| !chosen).collect::<Vec<_>>())?;
        each_day(|sign| everywhere(-sign))?;
        core.rehearse_checkpoint()
    })();
    core.stop();
    retracted?;
    let mut rest = std::mem::take(&mut core.last_checkpoint.lock().stored);
    base.rollup_files.append(&mut rest.rollup_files);
    for rollup in (0..chosen.len()).filter(|&rollup| chosen[rollup]) {
        let label = core.layout.label(Arrangement::Rollup(rollup));
        base.runs.insert(label.clone(), rest.runs.remove(&label).unwrap_or_default());
    }
    Ok(())
}
