//! The inputs in `fuzz/cases`, which hold a valid one for each parser and all that fuzzing has found, and seeded
//! changes of them.

use sengi_integration::{parsers, repository};

#[test]
fn no_bytes_make_a_parser_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for (name, parse) in parsers::ALL {
        for case in std::fs::read_dir(repository().join("fuzz/cases").join(name)).unwrap() {
            let original = std::fs::read(case.unwrap().path()).unwrap();
            parse(&original);
            for _ in 0..1000 {
                let mut changed = original.clone();
                (0..random.u8(1..4))
                    .for_each(|_| changed[random.usize(..original.len())] = random.u8(..));
                parse(&changed[..changed.len().min(random.usize(..4 * changed.len()))]);
            }
        }
    }
}
