//! Seeded choices.

pub type Random = fastrand::Rng;

/// `SEED` repeats a run's choices. The seed is printed, so a failing test shows it.
pub fn seed() -> u64 {
    let seed = std::env::var("SEED")
        .map_or_else(|_| fastrand::u32(..).into(), |seed| seed.parse().unwrap());
    println!("SEED={seed}");
    seed
}
