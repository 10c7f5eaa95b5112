//! A short run of each target, the same each time.

use spawnpool_fuzz::TARGETS;

const SAMPLES: [&[u8]; 6] = [
    include_bytes!("../seeds/map/small"),
    include_bytes!("../seeds/scenario/small"),
    include_bytes!("../../crates/spawnpool-cli/tests/fixtures/profile-v1.jsonl"),
    include_bytes!("../../crates/spawnpool/tests/fixtures/plan-v1.toml"),
    include_bytes!("../../crates/spawnpool/tests/fixtures/saved-v1.json"),
    include_bytes!("../../crates/spawnpool/tests/fixtures/saved-v1.postcard"),
];

fn draws() -> impl FnMut(usize) -> usize {
    let mut state = 1u64;
    move |below| {
        state = state.wrapping_mul(0x5851_F42D_4C95_7F2D).wrapping_add(1);
        (state >> 33) as usize % below
    }
}

#[test]
fn each_allocator_matches_its_model_on_random_input() {
    let mut below = draws();
    for (_, target) in &TARGETS[..4] {
        (0..200).for_each(|_| target(&Vec::from_iter((0..1500).map(|_| below(256) as u8))));
    }
}

#[test]
fn each_parser_copes_with_damaged_samples() {
    let mut below = draws();
    let newest = include_bytes!("../../crates/spawnpool-cli/tests/fixtures/profile-v2.jsonl");
    for ((_, target), sample) in
        TARGETS[4..].iter().zip(SAMPLES).chain([(&TARGETS[6], &newest[..])])
    {
        for _ in 0..500 {
            let (mut bytes, at) = (sample.to_vec(), below(sample.len()));
            let insertions: [&[u8]; 6] =
                [b"", b"\n", b"99999999999999999", b"\x1b", b"-", &[below(256) as u8]];
            bytes.splice(at..sample.len().min(at + below(3)), insertions[below(6)].iter().copied());
            target(&bytes);
        }
    }
}
