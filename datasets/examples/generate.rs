//! Writes an example's logs to a folder: `generate video|yahoo FOLDER [COUNT]`. Without a count, its sample.

use std::path::Path;

use trueup_datasets::video::Breaks;
use trueup_datasets::yahoo::Events;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let count = arguments.get(2).map(|count| count.parse()).transpose()?;
    match (arguments.first().map(String::as_str), arguments.get(1).map(Path::new)) {
        (Some("video"), Some(folder)) => {
            count.map_or(Breaks::SAMPLE, |count| Breaks { seed: 1, count }).write_folder(folder)?
        }
        (Some("yahoo"), Some(folder)) => {
            count.map_or(Events::sample(), |count| Events::new(1, count)).write_folder(folder)?
        }
        _ => return Err("usage: generate video|yahoo FOLDER [COUNT]".into()),
    }
    Ok(())
}
