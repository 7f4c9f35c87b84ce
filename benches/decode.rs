//! Time for each record to read, hash, frame and decode files, on one thread.
//!
//!     cargo bench --bench decode -- PIPELINE PATH

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use trueup::Pipeline;
use trueup::decode::{Format, Origin, Reader, find_files};

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

const ROUNDS: usize = 7;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [pipeline, path] = &arguments[..] else {
        eprintln!("usage: cargo bench --bench decode -- PIPELINE PATH");
        return Ok(());
    };
    let pipeline = Arc::new(Pipeline::read(pipeline)?);
    let streams: Vec<String> = pipeline.stream_names().into_iter().map(str::to_owned).collect();
    let files = find_files(path, &streams)?;

    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let (started, mut decoding, mut records, mut rejected) = (Instant::now(), Duration::ZERO, 0, 0);
        for file in &files {
            let stream = pipeline.stream(&file.stream)?;
            let (name, partition) = (file.relative.clone(), file.partition.clone());
            let origin = Origin { format: Format::of_name(&name), name, partition };
            let mut reader =
                Reader::open_file(&pipeline, stream, origin, File::open(&file.path)?, &std::env::temp_dir())?;
            while let Some(block) = reader.next_block()? {
                let started = Instant::now();
                let decoded = block.decode()?;
                decoding += started.elapsed();
                records += decoded.rows.num_rows() + decoded.filtered.num_rows() + decoded.rejected.len();
                rejected += decoded.rejected.len();
            }
        }
        rounds.push((started.elapsed(), decoding, records, rejected));
    }
    let (total, decoding, records, rejected) = rounds.into_iter().min().ok_or("no rounds")?;
    let [total, decoding] = [total, decoding].map(|time| time.as_nanos() / records.max(1) as u128);
    println!("{records} records, {rejected} rejected; best of {ROUNDS}: {total} ns each, {decoding} of them in decode");
    Ok(())
}
