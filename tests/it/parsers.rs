//! The fuzzer's laws, on a few thousand seeded changes to valid inputs.

#[path = "../../fuzz/src/targets.rs"]
mod targets;

use std::path::Path;

use fastrand::Rng;

const CHANGES: usize = 400;

/// Sizes and counts that lie at an edge, as text and as bytes.
const EDGES: [&[u8]; 7] =
    [b"0", b"-1", b"2147483648", b"18446744073709551615", b"\xff\xff\xff\x7f", b"\0\0\0\0", "é".as_bytes()];

fn changed(seed: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = seed.to_vec();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=bytes.len());
        let end = (start + random.usize(..8)).min(bytes.len());
        let edge = EDGES[random.usize(..EDGES.len())];
        match random.u8(..5) {
            0 => bytes.truncate(start),
            1 => drop(bytes.splice(start..start, bytes[start..end].repeat(random.usize(..40)))),
            2 => drop(bytes.splice(start..end, edge.iter().copied())),
            3 => bytes[start..].iter_mut().zip(edge).for_each(|(byte, new)| *byte = *new),
            _ => bytes[start..].iter_mut().take(1).for_each(|byte| *byte = random.u8(..)),
        }
    }
    bytes
}

#[test]
fn no_parser_panics_or_breaks_its_law() {
    let (files, mut random) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/files"), Rng::with_seed(0));
    for target in &targets::TARGETS {
        for (number, seed) in target.seeds(&files).iter().enumerate() {
            assert!((target.check)(seed), "{} refuses its seed {number}", target.name);
            let accepted = (0..CHANGES).filter(|_| (target.check)(&changed(seed, &mut random))).count();
            assert!(accepted < CHANGES, "{} accepts anything", target.name);
        }
    }
}
