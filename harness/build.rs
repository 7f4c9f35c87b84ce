//! Builds the shim for the harness to embed, since Cargo has no stable way to depend on a `cdylib`'s file.

use std::env;
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=shim/src");
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args(["shim/src/lib.rs", "--crate-name=shim", "--crate-type=cdylib", "--edition=2024", "-Cstrip=symbols"]);
    rustc.args(["-Copt-level=1", "--target", &env::var("TARGET")?, "-o", &format!("{}/shim.so", env::var("OUT_DIR")?)]);
    if rustc.status()?.success() { Ok(()) } else { Err("the shim did not compile".into()) }
}
