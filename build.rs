//! Here only so that Cargo runs the checks of `trueup-prerequisites`, a build dependency.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
}
