//! Fuzzes the parser that `PARSER` names.
#![no_main]

use unwedge_fuzz::{ALL, Check};

static CHOSEN: std::sync::LazyLock<Check> = std::sync::LazyLock::new(|| {
    let name = std::env::var("PARSER").expect("PARSER names a directory of fuzz/seeds");
    ALL.iter()
        .find(|(known, _)| *known == name)
        .expect("no such parser")
        .1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHOSEN(input));
