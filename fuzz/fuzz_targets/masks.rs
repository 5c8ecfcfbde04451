#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| flotilla::properties::masks(input));
