//! Fuzzes the parser that `TENSQL_FUZZ_TARGET` names. scripts/fuzz builds and runs it.

#![no_main]

mod targets;

use std::path::Path;
use std::sync::LazyLock;

use targets::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("TENSQL_FUZZ_TARGET").expect("TENSQL_FUZZ_TARGET is set");
    TARGETS.iter().find(|target| target.name == name).expect("there is such a target")
});

fn prepare() {
    // The fuzzer's own hook would stop at a panic that the readers catch. One that escapes still stops it.
    std::panic::set_hook(Box::new(|panic| eprintln!("{panic}")));
    let corpus = std::env::args().nth(1).expect("the first argument is the corpus");
    for (number, seed) in
        TARGET.seeds(Path::new("tests/data/files")).iter().enumerate().filter(|_| Path::new(&corpus).is_dir())
    {
        std::fs::write(format!("{corpus}/seed-{number}"), seed).expect("the corpus is writable");
    }
}

libfuzzer_sys::fuzz_target!(init: prepare(), |bytes: &[u8]| {
    (TARGET.check)(bytes);
});
