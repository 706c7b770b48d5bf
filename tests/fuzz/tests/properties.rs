//! The fuzzer's checks, on seeded mutations of its seeds.

use fastrand::Rng;

const PIECES: [&str; 16] = [
    "\n",
    "\r\n",
    "\"",
    "\\",
    " ",
    ": ",
    "é",
    "\u{1b}",
    "\0",
    "[",
    "{",
    "*",
    "-1",
    "99999999999999999999",
    "null",
    "&a",
];

fn mutate(rng: &mut Rng, input: &mut Vec<u8>, seeds: &[Vec<u8>]) {
    let start = rng.usize(..=input.len());
    let end = (start + rng.usize(..12) * rng.usize(..2)).min(input.len());
    let other = &seeds[rng.usize(..seeds.len())];
    let replacement = match rng.usize(..5) {
        0 => vec![rng.u8(..)],
        1 => vec![rng.alphanumeric() as u8; end - start],
        2 => other[rng.usize(..other.len())..].to_vec(),
        3 => Vec::new(),
        _ => rng.choice(PIECES).unwrap().into(),
    };
    input.splice(start..end, replacement);
}

#[test]
fn every_parser_keeps_its_properties() {
    std::thread::scope(|scope| {
        for (name, check) in unwedge_fuzz::ALL {
            scope.spawn(move || mutate_and_check(name, check));
        }
    });
}

fn mutate_and_check(name: &str, check: fn(&[u8])) {
    let mut paths: Vec<_> = std::path::Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("seeds")
        .join(name)
        .read_dir()
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    paths.sort();
    let seeds: Vec<Vec<u8>> = paths
        .iter()
        .map(|path| std::fs::read(path).unwrap())
        .collect();
    for seed in 0..1500 {
        let mut rng = Rng::with_seed(seed);
        let mut input = seeds[rng.usize(..seeds.len())].clone();
        (0..rng.usize(..4)).for_each(|_| mutate(&mut rng, &mut input, &seeds));
        let held = std::panic::catch_unwind(|| check(&input)).is_ok();
        assert!(
            held,
            "{name}, seed {seed}: {:?}",
            String::from_utf8_lossy(&input)
        );
    }
}

/// Or the check of what is minted would never run.
#[test]
fn a_seed_gets_as_far_as_minting() {
    assert!(unwedge_fuzz::mints(include_bytes!(
        "../seeds/secrets/authority"
    )));
}
